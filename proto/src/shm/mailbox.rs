//! Control messages of any size over a ring, in order. Sending never waits: what does not fit stays
//! with the sender until it flushes again. A long message for many rings waits in one copy, and a short one may be sent
//! ahead of it.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Corrupt, Reader, Writer};

const LAST_PART: u8 = 1;
const PART: u8 = 2;
/// A whole message, which may lie between the parts of another.
const AHEAD: u8 = 3;
const MESSAGE_LIMIT: usize = 64 << 20;
/// A reader keeps so much room after a long message.
const KEPT_BYTES: usize = 64 << 10;

/// A message that has been encoded once, for any number of rings.
#[derive(Clone)]
pub struct SharedMessage(Arc<[u8]>);

impl SharedMessage {
    /// Encodes `message`.
    pub fn of(message: &impl Serialize) -> SharedMessage {
        SharedMessage(
            postcard::to_stdvec(message).expect("a control message can be written to memory").into(),
        )
    }
}

enum Waiting {
    Record(u8, Box<[u8]>),
    /// With how many of its bytes are in the ring.
    Shared(SharedMessage, usize),
}

/// The sending end of a control ring.
pub struct Outbox {
    ring: Writer,
    scratch: Vec<u8>,
    waiting: VecDeque<Waiting>,
    /// How many of them have been sent ahead, and so are first; and how many are shared.
    ahead: usize,
    shared: usize,
}

impl Outbox {
    /// Sends on this ring.
    pub fn new(ring: Writer) -> Outbox {
        Outbox { ring, scratch: Vec::new(), waiting: VecDeque::new(), ahead: 0, shared: 0 }
    }

    fn part_len(&self) -> usize {
        self.ring.limit() / 2
    }

    /// Writes a message, in as many records as it needs. Those that do not fit wait for [`Outbox::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.scratch.clear();
        postcard::to_io(message, &mut self.scratch).expect("a control message can be written to memory");
        let mut parts = self.scratch.chunks(self.ring.limit() / 2).peekable();
        while let Some(part) = parts.next() {
            push(
                &mut self.ring,
                &mut self.waiting,
                if parts.peek().is_some() { PART } else { LAST_PART },
                part,
            );
        }
    }

    /// As [`Outbox::send`], but a message of several records is not copied while it waits, and [can be
    /// passed](Outbox::send_ahead).
    pub fn send_shared(&mut self, message: &SharedMessage) {
        if message.0.len() <= self.part_len() {
            return push(&mut self.ring, &mut self.waiting, LAST_PART, &message.0);
        }
        self.waiting.push_back(Waiting::Shared(message.clone(), 0));
        self.shared += 1;
        self.flush();
    }

    /// As [`Outbox::send`], but if the message is one record and only long shared ones wait, it passes those.
    pub fn send_ahead(&mut self, message: &impl Serialize) {
        let may_pass = self.shared > 0 && self.ahead + self.shared == self.waiting.len();
        match may_pass.then(|| SharedMessage::of(message)).filter(|it| it.0.len() <= self.part_len()) {
            None => self.send(message),
            Some(SharedMessage(bytes)) => {
                self.waiting.insert(self.ahead, Waiting::Record(AHEAD, bytes[..].into()));
                self.ahead += 1;
                self.flush();
            }
        }
    }

    /// Moves what waits into the ring, as far as it fits. True if anything moved.
    pub fn flush(&mut self) -> bool {
        let mut has_moved = false;
        while let Some(first) = self.waiting.front_mut() {
            let (kind, part) = match first {
                Waiting::Record(kind, part) => (*kind, &part[..]),
                Waiting::Shared(message, sent) => {
                    match message.0[*sent..].split_at_checked(self.ring.limit() / 2) {
                        Some((part, [_, ..])) => (PART, part),
                        _ => (LAST_PART, &message.0[*sent..]),
                    }
                }
            };
            let len = part.len();
            if !self.ring.push(kind, len, |body| body.copy_from_slice(part)) {
                break;
            }
            has_moved = true;
            match first {
                Waiting::Shared(_, sent) if kind == PART => {
                    *sent += len;
                    continue;
                }
                Waiting::Shared(..) => self.shared -= 1,
                Waiting::Record(..) => self.ahead -= usize::from(kind == AHEAD),
            }
            self.waiting.pop_front();
        }
        has_moved
    }

    /// Whether all that was sent is in the ring.
    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether at least half of the ring is unread.
    pub fn is_half_full(&self) -> bool {
        self.ring.is_half_full()
    }
}

/// Writes a record, or else has it wait.
#[inline]
fn push(ring: &mut Writer, waiting: &mut VecDeque<Waiting>, kind: u8, part: &[u8]) {
    if !waiting.is_empty() || !ring.push(kind, part.len(), |body| body.copy_from_slice(part)) {
        waiting.push_back(Waiting::Record(kind, part.into()));
    }
}

/// The receiving end of a control ring.
pub struct Inbox {
    ring: Reader,
    /// Messages are decoded from this copy, which the writer cannot change.
    parts: Vec<u8>,
    limit: usize,
}

impl Inbox {
    /// Receives from this ring.
    pub fn new(ring: Reader) -> Inbox {
        Inbox { ring, parts: Vec::new(), limit: MESSAGE_LIMIT }
    }

    /// As [`Inbox::new`], for a rank. It takes messages of any length from its daemon.
    pub fn unlimited(ring: Reader) -> Inbox {
        Inbox { limit: usize::MAX, ..Inbox::new(ring) }
    }

    /// Whether the ring holds no record.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// The next message, if all of its records have arrived.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Corrupt> {
        loop {
            let part = self.ring.pop(|record| {
                self.parts.extend_from_slice(record.body);
                (record.kind, record.body.len())
            })?;
            match part {
                None => return Ok(None),
                Some(_) if self.parts.len() > self.limit => {
                    return Err(Corrupt("a control message is longer than 64 MiB"));
                }
                Some((PART, 1..)) => {}
                Some((kind @ (LAST_PART | AHEAD), len)) => {
                    let start = if kind == AHEAD { self.parts.len() - len } else { 0 };
                    let message = postcard::from_bytes(&self.parts[start..]);
                    self.parts.truncate(start);
                    if start == 0 {
                        self.parts.shrink_to(KEPT_BYTES);
                    }
                    return message.map(Some).map_err(|_| Corrupt("a control message is malformed"));
                }
                Some(_) => return Err(Corrupt("a control record is of no known kind")),
            }
        }
    }

    /// See [`Reader::take_stalled`].
    pub fn take_stalled(&self) -> bool {
        self.ring.take_stalled()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::super::Ring;
    use super::*;

    #[test]
    fn messages_larger_than_the_ring_arrive_whole_and_in_order() {
        let ring = Ring::private(512);
        let (mut outbox, mut inbox) =
            (Outbox::new(ring.writer().unwrap()), Inbox::new(ring.reader().unwrap()));
        let sent: Vec<Vec<u32>> = [3, 5000, 0, 70].map(|len| (0..len).collect()).into();
        sent.iter().for_each(|message| outbox.send(message));
        let mut received: Vec<Vec<u32>> = Vec::new();
        while outbox.flush() || !inbox.is_empty() {
            received.extend(inbox.receive().unwrap());
        }
        assert_eq!(received, sent);
    }

    #[test]
    fn a_short_message_passes_long_shared_ones_and_nothing_else() {
        let ring = Ring::private(512);
        let (mut outbox, mut inbox) =
            (Outbox::new(ring.writer().unwrap()), Inbox::new(ring.reader().unwrap()));
        let message = |len: u32| Vec::from_iter(0..len);
        let shared = SharedMessage::of(&message(5000));
        outbox.send_shared(&SharedMessage::of(&message(1)));
        outbox.send_shared(&shared);
        outbox.send_ahead(&message(2));
        outbox.send_shared(&shared);
        outbox.send_ahead(&message(3));
        outbox.send(&message(4));
        outbox.send_ahead(&message(5));
        assert_eq!(Arc::strong_count(&shared.0), 3);
        let mut received: Vec<Vec<u32>> = Vec::new();
        while outbox.flush() || !inbox.is_empty() {
            received.extend(inbox.receive().unwrap());
        }
        assert_eq!(received, [1, 2, 3, 5000, 5000, 4, 5].map(message));
        assert_eq!((outbox.ahead, outbox.shared, outbox.is_flushed()), (0, 0, true));
    }
}
