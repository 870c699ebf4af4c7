//! The receiver's half of a message: posting, probing, and taking data in.
//!
//! What no receive wants yet is held, within the bounds of [flow control](super::flow).

use outrigger_proto::rdma::RdmaOp;
use outrigger_proto::record::{ClearToSend, EAGER_RECEIVE, EagerHeader, Envelope, Kind, ReadyToSend};
use outrigger_proto::route::URGENT;
use outrigger_proto::{Id, Proc};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

use super::matching::Body;
use super::{Arrival, Brief, Engine, Needs, Outcome, Pattern, Purpose, Slot, State, Token};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::{Class, Error, Peer, Result, Status};

/// There may be so many placeholders before their senders are asked whether they are stale.
const FEW_PLACEHOLDERS: usize = 1024;

pub(crate) struct Receiving {
    buffer: Buffer,
    /// Once it is matched, the label of its message.
    pub(super) pattern: Pattern,
    /// Once it is matched, the length of its message and how much has come.
    stream: Option<(usize, usize)>,
    sink: Option<Sink>,
}

/// Takes the parts of a streamed message, each with its position, in place of the buffer.
pub(super) struct Sink(pub *const dyn Fn(usize, &[u8]));

// SAFETY: it belongs to a future, and like that is only touched under the engine's lock.
unsafe impl Send for Sink {}

#[derive(Default)]
pub(super) struct Inflow {
    /// The eager message that a neighbour is sending in parts, and the parts so far.
    partial: FxHashMap<Proc, (EagerHeader, Vec<u8>)>,
    /// How many placeholders there were at the last inquiry.
    inquired_at: usize,
}

fn cost(arrival: &Arrival) -> usize {
    /// With its entries in an index.
    const OVERHEAD: usize = 256;

    OVERHEAD + if let Body::Whole(data) = &arrival.body { data.len() } else { 0 }
}

impl Pattern {
    #[inline(always)]
    pub fn of(envelope: &Envelope) -> Pattern {
        Pattern { source: envelope.source, tag: envelope.tag }
    }

    /// Of a message with this label.
    #[inline(always)]
    pub fn status(self, bytes: usize) -> Status {
        Status { source: Peer::Rank(self.source as usize), tag: Some(self.tag), bytes, cancelled: false }
    }
}

/// Of a message of `bytes` that was received into `room` bytes.
#[inline(always)]
fn outcome(object: &Object, label: Pattern, bytes: usize, room: usize) -> Outcome {
    let mut outcome = Outcome::of(label.status(bytes.min(room)));
    if bytes > room {
        outcome.error = Some(misfit(Class::Truncate, bytes, room));
    } else if bytes < room && object.has(flag::EXACT_LENGTH) && label.tag >= 0 {
        outcome.error = Some(misfit(Class::Count, bytes, room));
    }
    outcome
}

#[cold]
fn misfit(class: Class, bytes: usize, room: usize) -> Error {
    let assertion = if class == Class::Count { ", despite mpi_assert_exact_length" } else { "" };
    Error::new(class, format!("a message of {bytes} bytes came for a buffer of {room}{assertion}"))
}

/// Receives a whole message, if that gives no error.
#[inline(always)]
pub(super) fn deliver_well<'a>(
    object: impl FnOnce() -> &'a Object,
    label: Pattern,
    data: &[u8],
    buffer: &Buffer,
) -> Option<Brief> {
    if data.len() != buffer.bytes() && (data.len() > buffer.bytes() || object().has(flag::EXACT_LENGTH)) {
        return None;
    }
    buffer.unpack(0, data);
    Some(Brief { label, bytes: data.len() })
}

/// Receives a whole message.
#[cold]
fn deliver(object: &Object, label: Pattern, data: &[u8], buffer: &Buffer) -> Outcome {
    buffer.unpack(0, &data[..data.len().min(buffer.bytes())]);
    outcome(object, label, data.len(), buffer.bytes())
}

impl Engine {
    /// Starts a receive. A message that has come from a process may be received after its death.
    #[inline(always)]
    pub fn receive(
        &mut self,
        object: &Object,
        pattern: Pattern,
        buffer: &Buffer,
        needs: Needs,
    ) -> Result<Token> {
        if self.contexts[object.slot].queues[pattern.queue()].has_unexpected()
            && let Some(started) = self.receive_unexpected(object, pattern, buffer.clone(), needs)
        {
            return started;
        }
        self.check(object, needs)?;
        let state =
            || State::Receiving(Receiving { buffer: buffer.clone(), pattern, stream: None, sink: None });
        let context = &mut self.contexts[object.slot];
        let token = self.ops.add(object.slot, needs, self.current, state);
        context.users += 1;
        context.queues[pattern.queue()].post(pattern, token);
        Ok(token)
    }

    #[inline(never)]
    fn receive_unexpected(
        &mut self,
        object: &Object,
        pattern: Pattern,
        buffer: Buffer,
        needs: Needs,
    ) -> Option<Result<Token>> {
        self.claim(object, pattern).map(|arrival| self.receive_claimed(object, arrival, &buffer, needs))
    }

    /// The status of the message that a receive would get.
    pub fn probe(&mut self, object: &Object, pattern: Pattern) -> Option<Status> {
        let queue = &mut self.contexts[object.slot].queues[pattern.queue()];
        let place = queue.find(pattern)?;
        queue.get(place).map(|arrival| arrival.label.status(arrival.bytes()))
    }

    /// Takes the message that a receive would get out of matching.
    #[inline(always)]
    pub fn claim(&mut self, object: &Object, pattern: Pattern) -> Option<Arrival> {
        let queue = &mut self.contexts[object.slot].queues[pattern.queue()];
        let place = queue.find(pattern)?;
        let arrival = queue.remove(place)?;
        self.discharge(arrival.from, cost(&arrival));
        Some(arrival)
    }

    pub fn receive_claimed(
        &mut self,
        object: &Object,
        arrival: Arrival,
        buffer: &Buffer,
        needs: Needs,
    ) -> Result<Token> {
        match arrival.body {
            Body::Whole(data) => Ok(match deliver_well(|| object, arrival.label, &data, buffer) {
                Some(brief) => self.succeeded(brief),
                None => self.finished(object.slot, deliver(object, arrival.label, &data, buffer)),
            }),
            Body::Offered { bytes, send, is_pledged } => {
                self.check(object, Needs::Peer(arrival.from))?;
                self.check(object, needs)?;
                let receiving =
                    Receiving { buffer: buffer.clone(), pattern: arrival.label, stream: None, sink: None };
                let token = self.begin(object.slot, needs, State::Receiving(receiving));
                self.accept(token, arrival.from, arrival.label, bytes, (send, is_pledged));
                Ok(token)
            }
        }
    }

    fn accept(
        &mut self,
        token: Token,
        from: Proc,
        label: Pattern,
        bytes: usize,
        (send, is_pledged): (Token, bool),
    ) {
        let Some(op) = self.ops.get(token) else { return };
        let State::Receiving(receiving) = &mut op.state else { return };
        if op.needs == Needs::Object {
            op.needs = Needs::Peer(from);
        }
        (receiving.pattern, receiving.stream) = (label, Some((bytes, 0)));
        let wanted = bytes.min(receiving.buffer.bytes());
        let room = (is_pledged && wanted > 0).then(|| receiving.buffer.clone());
        let pledge = room.and_then(|room| self.pledgeable(from, &room, wanted));
        if !pledge.is_some_and(|pledge| self.pledge(token, pledge, Purpose::Move(RdmaOp::Read(send), 0))) {
            self.ask_for_stream(token, from, send);
        }
    }

    pub(super) fn ask_for_stream(&mut self, token: Token, from: Proc, send: Token) {
        if let Some(State::Receiving(Receiving { buffer, stream: Some((bytes, _)), .. })) =
            self.ops.state(token)
        {
            let accept = ClearToSend { send, receive: token, bytes: buffer.bytes().min(*bytes) as u64 };
            self.links.send(from, Kind::ClearToSend as u8 | URGENT, &[accept.as_bytes()]);
            self.take_part(token, &[]);
        }
    }

    /// Ends a receive whose buffer a direct transfer has filled.
    pub(super) fn take_fetched(&mut self, token: Token) {
        if let Some(op) = self.ops.get(token)
            && let State::Receiving(Receiving { buffer, pattern, stream: Some((bytes, _)), .. }) = &op.state
        {
            let outcome = outcome(self.contexts[op.slot].object(), *pattern, *bytes, buffer.bytes());
            self.complete(token, outcome);
        }
    }

    /// The context for a message that has come, unless the message is to be dropped.
    #[inline(always)]
    fn addressee(&mut self, id: Id) -> Option<Slot> {
        let slot = self.contexts.find(id).or_else(|| self.placeholder(id))?;
        (!self.contexts[slot].object.as_ref().is_some_and(|object| object.has(flag::REVOKED))).then_some(slot)
    }

    /// A message from another node may come after its object has been retired, when it looks like
    /// one for an object that is yet to be made. Only its sender can tell which it is.
    pub(super) fn placeholder(&mut self, id: Id) -> Option<Slot> {
        if self.is_buried(id) {
            return None;
        }
        self.inflow.inquired_at = self.inflow.inquired_at.min(self.contexts.placeholders);
        if self.contexts.placeholders >= FEW_PLACEHOLDERS + 2 * self.inflow.inquired_at {
            self.inflow.inquired_at = self.contexts.placeholders;
            for (id, slot) in self.contexts.ids().filter(|&(_, slot)| self.contexts[slot].object.is_none()) {
                let sender = self.contexts[slot].queues.iter().find_map(|queue| queue.a_sender());
                if let Some(sender) = sender.filter(|&sender| self.process.local(sender).is_none()) {
                    self.links.send(sender, Kind::Check as u8, &[id.as_bytes()]);
                }
            }
        }
        Some(self.contexts.find_or_add(id))
    }

    #[inline(always)]
    pub(super) fn take_whole(&mut self, from: Proc, envelope: &Envelope, data: &[u8]) {
        // A revoke forgets the posted receives, so only a message that finds none need look for one.
        let Some(slot) = self.contexts.find(envelope.id) else {
            return self.hold_whole(from, *envelope, data);
        };
        let (label, context) = (Pattern::of(envelope), &mut self.contexts[slot]);
        if let Some(token) = context.queues[label.queue()].take_posted(label)
            && let Some(op) = self.ops.get(token)
            && let State::Receiving(Receiving { buffer, .. }) = &mut op.state
        {
            let Some(brief) = deliver_well(|| context.object(), label, data, buffer) else {
                let outcome = deliver(context.object(), label, data, buffer);
                return self.complete(token, outcome);
            };
            // The buffer's datatype is all that a receive owns.
            buffer.release();
            std::mem::forget(std::mem::replace(&mut op.state, State::Succeeded(brief)));
            if op.is_watched() || context.users == 1 {
                return self.announce_end(token);
            }
            // All that `announce_end` would do. The round of progress that this is part of rouses sleepers.
            context.users -= 1;
            self.ops.ended += 1;
            return;
        }
        self.hold_whole(from, *envelope, data);
    }

    #[inline(never)]
    fn hold_whole(&mut self, from: Proc, envelope: Envelope, data: &[u8]) {
        let Some(slot) = self.addressee(envelope.id) else { return };
        self.hold(
            slot,
            Arrival { label: Pattern::of(&envelope), from, body: Body::Whole(SmallVec::from_slice(data)) },
        );
    }

    /// Starts an eager message that comes in parts. It replaces one that its sender has given up.
    pub(super) fn take_head(&mut self, from: Proc, head: EagerHeader) {
        self.inflow.partial.insert(from, (head, Vec::new()));
    }

    /// Takes the next bytes for a receive, or for the message whose head has come.
    pub(super) fn take_streamed(&mut self, from: Proc, receive: Token, data: &[u8]) {
        if receive != EAGER_RECEIVE {
            return self.take_part(receive, data);
        }
        let Some((head, mut parts)) = self.inflow.partial.remove(&from) else { return };
        if data.len() as u64 == head.bytes {
            return self.take_whole(from, &head.envelope, data);
        }
        parts.extend_from_slice(data);
        if parts.len() as u64 >= head.bytes {
            self.take_whole(from, &head.envelope, &parts);
        } else {
            self.inflow.partial.insert(from, (head, parts));
        }
    }

    pub(super) fn take_offer(&mut self, from: Proc, offer: ReadyToSend) {
        let Some(slot) = self.addressee(offer.envelope.id) else { return };
        let (label, bytes, send) = (Pattern::of(&offer.envelope), offer.bytes as usize, offer.send);
        let is_pledged = offer.is_registered != 0;
        match self.contexts[slot].queues[label.queue()].take_posted(label) {
            Some(token) => self.accept(token, from, label, bytes, (send, is_pledged)),
            None => self.hold(slot, Arrival { label, from, body: Body::Offered { bytes, send, is_pledged } }),
        }
    }

    /// Gives a sink to a receive that has only just been started.
    pub(super) fn divert(&mut self, token: Token, sink: Sink) {
        if let Some(State::Receiving(receiving)) = self.ops.state(token) {
            receiving.sink = Some(sink);
        }
    }

    /// Takes the next bytes of an accepted message.
    fn take_part(&mut self, token: Token, data: &[u8]) {
        let Some(op) = self.ops.get(token) else { return };
        let State::Receiving(Receiving { buffer, pattern, stream: Some((bytes, received)), sink }) =
            &mut op.state
        else {
            return;
        };
        match sink {
            // SAFETY: a sink outlives its receive.
            Some(sink) if !data.is_empty() => unsafe { (*sink.0)(*received, data) },
            _ => buffer.unpack(*received, data),
        }
        *received += data.len();
        if *received == buffer.bytes().min(*bytes) {
            let outcome = outcome(self.contexts[op.slot].object(), *pattern, *bytes, buffer.bytes());
            self.complete(token, outcome);
        }
    }

    /// Drops an offer that its sender has cancelled, unless it has been matched.
    pub(super) fn take_withdrawal(&mut self, from: Proc, offer: ReadyToSend) {
        if let Some(slot) = self.contexts.find(offer.envelope.id) {
            let label = Pattern::of(&offer.envelope);
            let queue = &mut self.contexts[slot].queues[label.queue()];
            let Some(arrival) = queue.find_offer(from, offer.send).and_then(|place| queue.remove(place))
            else {
                return;
            };
            self.discharge(from, cost(&arrival));
        }
        self.links.send(from, Kind::Cancelled as u8, &[offer.send.as_bytes()]);
    }

    /// Takes a receive out of its queue. False if it is not in one.
    pub fn unpost(&mut self, token: Token) -> bool {
        let Some(op) = self.ops.get(token) else { return false };
        let State::Receiving(Receiving { pattern, stream: None, .. }) = op.state else { return false };
        self.contexts[op.slot].queues[pattern.queue()].unpost(pattern, token);
        true
    }

    /// For a receive from any source that is not matched: the error of an unacknowledged death.
    pub fn stall(&mut self, token: Token) -> Option<Error> {
        if !self.has_deaths() {
            return None;
        }
        let op = self.ops.get(token).filter(|op| op.needs == Needs::Object)?;
        let State::Receiving(_) = op.state else { return None };
        let object = self.contexts[op.slot].object().clone();
        let mut error = self.check_wildcard(&object, Class::ProcFailedPending).err()?;
        error.set_owner(object.owner().clone());
        Some(error)
    }

    /// For a call that leaves no request behind. Tells whether the operation is still pending.
    #[inline]
    pub(super) fn fail_if_stalled(&mut self, token: Token) -> bool {
        if let Some(stall) = self.stall(token) {
            self.abort(token, Error::new(Class::ProcFailed, stall.detail().to_owned()).into());
        }
        self.ops.is_pending(token)
    }

    #[inline]
    fn hold(&mut self, slot: Slot, arrival: Arrival) {
        self.charge(arrival.from, cost(&arrival));
        self.contexts[slot].queues[arrival.label.queue()].hold(arrival);
    }

    /// Drops the unexpected messages of a context, and forgets its posted receives.
    #[inline]
    pub(super) fn clear_queues(&mut self, slot: Slot) {
        let mut dropped = Vec::new();
        for queue in &mut self.contexts[slot].queues {
            queue.clear(|arrival| dropped.push((arrival.from, cost(arrival))));
        }
        dropped.into_iter().for_each(|(from, bytes)| self.discharge(from, bytes));
    }
}
