//! Control messages of any size over a ring, in order. Sending never waits: what does not fit stays
//! with the sender until it flushes again.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Corrupt, Reader, Writer};

const LAST_PART: u8 = 1;
const PART: u8 = 2;
const MESSAGE_LIMIT: usize = 64 << 20;

/// The sending end of a control ring.
pub struct Outbox {
    ring: Writer,
    scratch: Vec<u8>,
    waiting: VecDeque<(u8, Box<[u8]>)>,
}

impl Outbox {
    /// Sends on this ring.
    pub fn new(ring: Writer) -> Outbox {
        Outbox { ring, scratch: Vec::new(), waiting: VecDeque::new() }
    }

    /// Writes a message, in as many records as it needs. Those that do not fit wait for [`Outbox::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.scratch.clear();
        postcard::to_io(message, &mut self.scratch).expect("a control message can be written to memory");
        let mut parts = self.scratch.chunks(self.ring.limit() / 2).peekable();
        while let Some(part) = parts.next() {
            let kind = if parts.peek().is_some() { PART } else { LAST_PART };
            if !self.waiting.is_empty()
                || !self.ring.push(kind, part.len(), |body| body.copy_from_slice(part))
            {
                self.waiting.push_back((kind, part.into()));
            }
        }
    }

    /// Moves what waits into the ring, as far as it fits. True if anything moved.
    pub fn flush(&mut self) -> bool {
        let before = self.waiting.len();
        while let Some((kind, part)) = self.waiting.front()
            && self.ring.push(*kind, part.len(), |body| body.copy_from_slice(part))
        {
            self.waiting.pop_front();
        }
        self.waiting.len() != before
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

/// The receiving end of a control ring.
pub struct Inbox {
    ring: Reader,
    /// Messages are decoded from this copy, which the writer cannot change.
    parts: Vec<u8>,
}

impl Inbox {
    /// Receives from this ring.
    pub fn new(ring: Reader) -> Inbox {
        Inbox { ring, parts: Vec::new() }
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
                Some(_) if self.parts.len() > MESSAGE_LIMIT => {
                    return Err(Corrupt("a control message is longer than 64 MiB"));
                }
                Some((PART, 1..)) => {}
                Some((LAST_PART, _)) => {
                    let message = postcard::from_bytes(&self.parts);
                    self.parts.clear();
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
}
