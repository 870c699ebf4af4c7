//! The sender's half of a message.
//!
//! A message that the transport takes whole needs no operation. Any other that must be eager goes as a header and fragments
//! at once. A short synchronous one goes with its ready-to-send. The buffer of a long rendezvous is also registered with the
//! transport, so that the receiver can read it in place of answering.
//!
//! On a direct lane a message's first record brings its *head*, which is far longer than a record elsewhere. A message
//! that is no longer than that is eager. But one that the lane's device can read has no head. On a socket, most of a
//! very long one is [spliced](super::spliced).

use std::collections::VecDeque;

use outrigger_proto::Proc;
use outrigger_proto::record::{ClearToSend, EAGER_RECEIVE, EagerHeader, Envelope, Kind, ReadyToSend};
use outrigger_proto::route::URGENT;
use outrigger_proto::snapshot::Awaits;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

use super::Messages;
use super::spliced::{Next, Pages};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, ObjectKind, flag};
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::base::settings::EAGER_LIMIT;
use crate::protocol::{Runtime, Work};
use crate::runtime::{Needs, OpState, Outcome, ShortStatus, Token};
use crate::transport::{Links, Remainder, Sent};
use crate::{Result, Status};

/// Programs count on a send of so much to need no receive, however short the rings of a wide node are.
pub(crate) const LEAST_EAGER_BYTES: usize = 8 << 10;
/// A shorter message is not worth registering.
const REGISTERED_BYTES: usize = 32 << 10;
/// So much is streamed to one receiver in one poll, so that a rank which also receives gets to do both.
const STREAM_BUDGET: usize = 256 << 10;

/// A message to send, less its data.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing {
    pub to: Proc,
    pub envelope: Envelope,
    /// It ends only once a receive has matched it.
    pub synchronous: bool,
    /// The receiver acts on it even while it is outside the library.
    pub urgent: bool,
}

impl Outgoing {
    /// Whether a message of so many bytes ends only once a receive has matched it.
    #[inline(always)]
    fn awaits_receive(&self, bytes: usize) -> bool {
        let limit = EAGER_LIMIT.get();
        self.synchronous || limit != 0 && bytes > limit && self.envelope.tag >= 0
    }
}

pub(crate) struct Sending {
    outgoing: Outgoing,
    buffer: Buffer<'static>,
    phase: SendPhase,
    /// It passes the sends that are queued, and a pause.
    is_ahead: bool,
    pages: Pages,
}

impl Sending {
    #[inline(always)]
    fn new(outgoing: Outgoing, buffer: Buffer<'static>) -> Sending {
        Sending { outgoing, buffer, phase: SendPhase::Queued, is_ahead: false, pages: Pages::Private }
    }

    pub fn outgoing(&self) -> &Outgoing {
        &self.outgoing
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    pub(super) fn buffer(&self) -> &Buffer<'static> {
        &self.buffer
    }

    /// Whether it ends once the transport has given its buffer back.
    pub(super) fn is_only_lent(&self) -> bool {
        matches!(self.phase, SendPhase::Lent)
    }
}

enum SendPhase {
    Queued,
    /// Its header has gone, and so many bytes after that. Later sends wait for the rest.
    Eager {
        sent: usize,
    },
    /// Its ready-to-send waits for room.
    Announcing {
        is_registered: bool,
    },
    /// So many bytes have gone with its ready-to-send.
    AwaitingClearance {
        sent: usize,
    },
    Streaming {
        receive: Token,
        sent: usize,
        wanted: usize,
    },
    /// The transport has taken all of it, and has yet to give the buffer back.
    Lent,
}

#[derive(Default)]
pub(super) struct Sends {
    /// For each receiver that has any, the sends that have yet to start.
    queued: FxHashMap<Proc, VecDeque<Token>>,
    /// Receivers that want no message for now.
    paused: FxHashSet<Proc>,
    /// Receivers that want no heads for now.
    headless: FxHashSet<Proc>,
    /// For each receiver, the cleared messages. They end in turn, so the first is not kept waiting by the rest.
    streams: Vec<(Proc, VecDeque<Token>)>,
}

impl Sends {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.streams.is_empty()
    }

    pub fn queued_count(&self) -> usize {
        self.queued.values().map(VecDeque::len).sum()
    }

    /// Whether a new message may go ahead now.
    fn is_clear(&self, object: &Object, to: Proc, tag: i32) -> bool {
        let may_overtake = object.has(flag::OVERTAKING) && tag >= 0;
        !self.paused.contains(&to) && (may_overtake || !self.queued.contains_key(&to))
    }
}

/// Sends a message whole, if it may be eager and the transport can.
#[inline(always)]
fn try_eager(links: &mut Links, outgoing: &Outgoing, buffer: &Buffer<'_>) -> bool {
    let &Outgoing { to, envelope, urgent, .. } = outgoing;
    !outgoing.awaits_receive(buffer.bytes())
        && links.try_send_message(to, Kind::Eager as u8 | if urgent { URGENT } else { 0 }, envelope, buffer)
}

/// Counts a message for the profile. Partitions, whose tags lie below those of collectives, are counted where they start.
#[cold]
fn count(links: &Links, object: &Object, &Outgoing { to, envelope, .. }: &Outgoing, bytes: usize) {
    if envelope.tag >= 0 && object.kind == ObjectKind::Communicator {
        profile::count_message(to, || links.route(to), || bytes);
    } else if envelope.tag >= Pattern::LEAST_COLLECTIVE_TAG {
        profile::count_collective(Some(to), links.route(to), bytes);
    }
}

impl Sending {
    /// Goes on with an eager message that is too long for one record. True once it has gone.
    fn send_in_fragments(&mut self, links: &mut Links, send: Token) -> bool {
        let Sending { outgoing: Outgoing { to, envelope, .. }, buffer, phase, .. } = self;
        let header = EagerHeader { envelope: *envelope, bytes: buffer.bytes() as u64 };
        if matches!(phase, SendPhase::Queued)
            && links.try_send(*to, Kind::EagerHeader as u8, header.as_bytes())
        {
            *phase = SendPhase::Eager { sent: 0 };
        }
        let SendPhase::Eager { sent } = phase else { return false };
        while *sent < buffer.bytes() {
            let bytes = buffer.bytes() - *sent;
            let rest = Remainder {
                receive: EAGER_RECEIVE,
                send,
                buffer,
                position: *sent,
                bytes,
                is_last: false,
                is_spliced: false,
            };
            let Some(Sent { bytes, .. }) = links.try_copy_fragment(*to, rest) else { return false };
            *sent += bytes;
        }
        true
    }
}

fn sending(rt: &mut Runtime, token: Token) -> Option<&mut Sending> {
    if let Work::Send(sending) = rt.ops.work(token)? { Some(sending) } else { None }
}

impl Messages {
    /// Starts a send. The token is 0 if it has ended already.
    #[inline(always)]
    pub fn send(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        outgoing: &Outgoing,
        buffer: &Buffer<'static>,
        needs: Needs,
    ) -> Result<Token> {
        rt.check(object, needs)?;
        if self.try_send(rt, object, outgoing, buffer) {
            return Ok(0);
        }
        Ok(self.begin_send(rt, object, *outgoing, buffer.clone(), needs))
    }

    /// Sends a message if that needs no operation.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        outgoing: &Outgoing,
        buffer: &Buffer<'_>,
    ) -> bool {
        // One branch serves for all that is rare.
        if self.sends.queued.len() | self.sends.paused.len() | usize::from(profile::is_on()) == 0 {
            try_eager(&mut rt.links, outgoing, buffer)
        } else {
            self.try_send_with_care(rt, object, *outgoing, buffer.clone())
        }
    }

    /// It takes copies, so that the caller's own values can stay in registers.
    #[cold]
    #[inline(never)]
    fn try_send_with_care(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        outgoing: Outgoing,
        buffer: Buffer<'_>,
    ) -> bool {
        let is_sent = self.sends.is_clear(object, outgoing.to, outgoing.envelope.tag)
            && try_eager(&mut rt.links, &outgoing, &buffer);
        if is_sent && profile::is_on() {
            count(&rt.links, object, &outgoing, buffer.bytes());
        }
        is_sent
    }

    #[inline(never)]
    fn begin_send(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        outgoing: Outgoing,
        buffer: Buffer<'static>,
        needs: Needs,
    ) -> Token {
        if profile::is_on() {
            count(&rt.links, object, &outgoing, buffer.bytes());
        }
        let sending = || OpState::Working(Work::Send(Sending::new(outgoing, buffer)));
        let token = rt.begin(object.slot, needs, sending);
        if self.sends.queued.contains_key(&outgoing.to)
            || !start(rt, (&self.sends.paused, &self.sends.headless), token)
        {
            self.sends.queued.entry(outgoing.to).or_default().push_back(token);
        }
        token
    }

    /// Starts a send whose label is its own, and whose receive is sure to be posted. So it keeps no order with the others,
    /// and flow control does not hold it back.
    pub fn send_ahead(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        outgoing: Outgoing,
        buffer: &Buffer<'static>,
    ) -> Result<Token> {
        let needs = Needs::Peer(outgoing.to);
        rt.check(object, needs)?;
        let sending = Sending { is_ahead: true, ..Sending::new(outgoing, buffer.clone()) };
        let token = rt.begin(object.slot, needs, || OpState::Working(Work::Send(sending)));
        if !start(rt, (&self.sends.paused, &self.sends.headless), token) {
            self.sends.queued.entry(outgoing.to).or_default().push_front(token);
        }
        Ok(token)
    }

    /// What a send needs in order to go on.
    pub fn awaited_by(&self, send: &Sending) -> Awaits {
        match send.phase {
            SendPhase::Queued if self.sends.paused.contains(&send.outgoing.to) => Awaits::FlowControl,
            SendPhase::Queued | SendPhase::Eager { .. } | SendPhase::Announcing { .. } => Awaits::Room,
            SendPhase::AwaitingClearance { .. } => Awaits::Receive,
            SendPhase::Streaming { .. } | SendPhase::Lent => Awaits::Other,
        }
    }

    /// Whether no send is queued or streaming.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.sends.is_idle()
    }

    /// Moves queued and streaming sends on, as far as there is room. True if anything went.
    pub fn flush(&mut self, rt: &mut Runtime) -> bool {
        const FEW_RECEIVERS: usize = 8;

        let (Sends { queued, paused, headless, streams }, mut has_sent) = (&mut self.sends, false);
        if !queued.is_empty() {
            queued.retain(|_, tokens| {
                while tokens.pop_front_if(|&mut token| start(rt, (paused, headless), token)).is_some() {
                    has_sent = true;
                }
                !tokens.is_empty()
            });
            // Each poll visits the whole table.
            queued.shrink_to(FEW_RECEIVERS.max(2 * queued.len()));
        }
        streams.retain_mut(|(to, tokens)| {
            has_sent |= stream(rt, *to, tokens);
            !tokens.is_empty()
        });
        // No one is always first to the transport's buffers.
        let first = streams.len().min(1);
        streams.rotate_left(first);
        has_sent
    }

    pub fn take_pause(&mut self, from: Proc, is_paused: bool) {
        _ = if is_paused { self.sends.paused.insert(from) } else { self.sends.paused.remove(&from) };
    }

    pub fn allow_heads(&mut self, from: Proc, are_allowed: bool) {
        _ = if are_allowed { self.sends.headless.remove(&from) } else { self.sends.headless.insert(from) };
    }

    pub fn take_clear_to_send(&mut self, rt: &mut Runtime, clearance: ClearToSend) {
        let ClearToSend { send, receive, bytes } = clearance;
        let is_lent = rt.ops.get(send).is_some_and(|op| op.is_lent());
        let Some(Sending { phase, buffer, outgoing, .. }) = sending(rt, send) else { return };
        let SendPhase::AwaitingClearance { sent } = *phase else { return };
        if sent == buffer.bytes() && !is_lent {
            buffer.release();
            return rt.complete_quickly(send, ShortStatus::EMPTY);
        }
        let (wanted, receiver) = (buffer.bytes().min(bytes as usize), outgoing.to);
        *phase = SendPhase::Streaming { receive, sent, wanted };
        // The receiver would not have answered if it were reading the buffer.
        rt.deregister(send);
        rt.note_transfer(send);
        match self.sends.streams.iter_mut().rfind(|(to, _)| *to == receiver) {
            _ if wanted <= sent => rt.complete(send, Outcome::EMPTY),
            Some((_, tokens)) => tokens.push_back(send),
            None => self.sends.streams.push((receiver, [send].into())),
        }
    }

    pub fn take_drained(&mut self, rt: &mut Runtime, send: Token) {
        sending(rt, send).into_iter().for_each(|sending| sending.pages = Pages::Private);
    }

    /// Tries to take a send back. True if it has not left yet; else the receiver has the last word.
    pub fn cancel_send(&mut self, rt: &mut Runtime, token: Token) -> bool {
        let Some(Work::Send(Sending { outgoing, phase, .. })) = rt.ops.work(token) else { return false };
        if let SendPhase::AwaitingClearance { .. } = phase {
            let ready = ReadyToSend { envelope: outgoing.envelope, bytes: 0, send: token, is_registered: 0 };
            rt.links.send(outgoing.to, Kind::Cancel as u8 | URGENT, &[ready.as_bytes()]);
        }
        matches!(phase, SendPhase::Queued | SendPhase::Eager { .. } | SendPhase::Announcing { .. })
    }

    pub fn take_cancelled(&mut self, rt: &mut Runtime, token: Token) {
        if let Some(Sending { phase: SendPhase::AwaitingClearance { .. }, .. }) = sending(rt, token) {
            rt.complete(token, Outcome::of(Status::CANCELLED));
        }
    }
}

/// Sends a queued message if it is eager, and else its ready-to-send. False if that must be tried again.
fn start(rt: &mut Runtime, (paused, headless): (&FxHashSet<Proc>, &FxHashSet<Proc>), token: Token) -> bool {
    let Some(Work::Send(send)) = rt.ops.work(token) else { return true };
    let (outgoing, bytes) = (send.outgoing, send.buffer.bytes());
    if matches!(send.phase, SendPhase::Queued) && !send.is_ahead && paused.contains(&outgoing.to) {
        return false;
    }
    let limits = rt.links.limits(outgoing.to);
    let is_queued = matches!(send.phase, SendPhase::Queued);
    // One that goes ahead must not come between another's fragments.
    let longest =
        limits.message.max(LEAST_EAGER_BYTES).max(if send.is_ahead { 0 } else { EAGER_LIMIT.get() });
    let is_eager = matches!(send.phase, SendPhase::Eager { .. })
        || is_queued && bytes <= longest && !outgoing.awaits_receive(bytes);
    if is_queued && try_eager(&mut rt.links, &outgoing, &send.buffer)
        || is_eager && bytes > limits.message && send.send_in_fragments(&mut rt.links, token)
    {
        rt.complete(token, Outcome::EMPTY);
        return true;
    }
    if is_eager {
        return false;
    }
    let is_for_device = matches!(send.phase, SendPhase::Announcing { is_registered: true })
        || bytes >= REGISTERED_BYTES
            && rt.links.has_device_lane(outgoing.to)
            && send.buffer.dense().is_some();
    if !(is_for_device || headless.contains(&outgoing.to))
        && let Some(limit) = rt.links.head_limit(outgoing.to, &send.buffer)
    {
        return send_head(rt, token, bytes.min(limit));
    }
    let is_registered = match send.phase {
        SendPhase::Announcing { is_registered } => is_registered,
        _ if bytes < REGISTERED_BYTES => false,
        _ => {
            let buffer = send.buffer.clone();
            rt.register(token, outgoing.to, &buffer, bytes)
        }
    };
    let ready = ReadyToSend {
        envelope: outgoing.envelope,
        bytes: bytes as u64,
        send: token,
        is_registered: is_registered.into(),
    };
    let Some(Work::Send(send)) = rt.ops.work(token) else { return true };
    let is_short = bytes <= LEAST_EAGER_BYTES.min(limits.record - size_of::<ReadyToSend>());
    let sent = if is_short && !headless.contains(&outgoing.to) { bytes } else { 0 };
    let (kind, len) = (Kind::ReadyToSend as u8 | URGENT, size_of::<ReadyToSend>() + sent);
    let has_gone = rt.links.try_send_with(outgoing.to, kind, len, |body| {
        let (header, head) = body.split_at_mut(size_of::<ReadyToSend>());
        send.buffer.pack(0, head);
        header.copy_from_slice(ready.as_bytes());
    });
    send.phase = if has_gone {
        SendPhase::AwaitingClearance { sent }
    } else {
        SendPhase::Announcing { is_registered }
    };
    has_gone
}

/// As [`start`], with the first `head` bytes of the message in the same record.
fn send_head(rt: &mut Runtime, send: Token, head: usize) -> bool {
    let Some(Work::Send(Sending { outgoing, buffer, phase, .. })) = rt.ops.work(send) else {
        return true;
    };
    let (Outgoing { to, envelope, .. }, bytes) = (*outgoing, buffer.bytes());
    let ready = ReadyToSend { envelope, bytes: bytes as u64, send, is_registered: 0 };
    let is_eager = head == bytes && !outgoing.awaits_receive(bytes);
    let (kind, header) =
        if is_eager { (Kind::Eager, envelope.as_bytes()) } else { (Kind::ReadyToSend, ready.as_bytes()) };
    let part =
        Remainder { receive: 0, send, buffer, position: 0, bytes: head, is_last: false, is_spliced: false };
    let Some(Sent { is_lent, .. }) = rt.links.try_send_head(to, kind as u8 | URGENT, header, part) else {
        return false;
    };
    *phase = if is_eager { SendPhase::Lent } else { SendPhase::AwaitingClearance { sent: head } };
    // The receiver may ask for no more heads.
    rt.poll_at_next_call();
    if is_lent && is_eager {
        rt.note_transfer(send);
    }
    if is_lent {
        rt.lend(send);
    } else if is_eager {
        rt.complete(send, Outcome::EMPTY);
    }
    true
}

/// Sends fragments to one receiver until its budget is spent or there is no room. True if anything went.
fn stream(rt: &mut Runtime, to: Proc, tokens: &mut VecDeque<Token>) -> bool {
    let mut spent = 0;
    while let Some(&token) = tokens.front()
        && spent < STREAM_BUDGET
    {
        let is_lent = rt.ops.get(token).is_some_and(|op| op.is_lent());
        let Some(Work::Send(Sending { buffer, phase, pages, is_ahead, .. })) = rt.ops.work(token) else {
            tokens.pop_front();
            continue;
        };
        let SendPhase::Streaming { receive, sent, wanted } = phase else {
            unreachable!("it has been cleared")
        };
        // A put that a fault ends would leave in the window whatever its buffer holds next, and the target would not know.
        let can_splice = || !*is_ahead && rt.links.can_splice(to, buffer);
        let (bytes, is_spliced) = match pages.next(*sent..*wanted, can_splice) {
            Next::Splice(bytes) => (bytes, true),
            Next::Copy(bytes) => (bytes, false),
            // The question would make the lane owe the rest of a loan whose send fails.
            Next::AskToDrain if is_lent => break,
            Next::AskToDrain => {
                *pages = Pages::Draining;
                rt.links.send(to, Kind::Drain as u8 | URGENT, &[token.as_bytes()]);
                spent += 1;
                continue;
            }
            Next::AwaitAnswer => break,
        };
        let rest = Remainder {
            receive: *receive,
            send: token,
            buffer,
            position: *sent,
            bytes,
            is_last: tokens.len() == 1,
            is_spliced,
        };
        let Some(Sent { bytes, is_lent }) = rt.links.try_send_fragment(to, rest) else { break };
        (*sent, spent) = (*sent + bytes, spent + bytes);
        if is_spliced {
            *pages = Pages::Spliced;
        }
        let is_whole = sent == wanted;
        if is_whole {
            *phase = SendPhase::Lent;
            tokens.pop_front();
        }
        if is_lent {
            rt.lend(token);
        } else if is_whole {
            rt.complete(token, Outcome::EMPTY);
        }
    }
    spent > 0
}
