//! The receiver's half of a message: posting, probing, and taking data in.
//!
//! What no receive wants yet is held, within the bounds of [flow control](super::flow).

use std::borrow::Cow;

use outrigger_proto::Proc;
use outrigger_proto::record::{ClearToSend, EAGER_RECEIVE, EagerHeader, Envelope, Kind, ReadyToSend};
use outrigger_proto::route::URGENT;
use outrigger_proto::shm::Record;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::matching::Body;
use super::{Arrival, LEAST_EAGER_BYTES, Messages};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, Slot, flag};
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::protocol::{Runtime, Work};
use crate::runtime::{Needs, OpState, Outcome, ShortStatus, Token};
use crate::transport::{Loan, RemoteMemory};
use crate::{Class, Error, Result, Status};

/// Which messages a receive or a probe wants, and what ends it.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub pattern: Pattern,
    /// `None` for any source.
    pub from: Option<Proc>,
    pub needs: Needs,
}

impl Wanted {
    /// A message from one process, whose death ends the wait.
    #[inline(always)]
    pub fn from(sender: Proc, pattern: Pattern) -> Wanted {
        Wanted { pattern, from: Some(sender), needs: Needs::Peer(sender) }
    }
}

/// How a receive has started.
pub(crate) enum Received {
    /// It has ended, and needed no operation.
    Now(ShortStatus),
    Later(Token),
}

/// Takes the fragments of a rendezvous in place of the buffer, each with its position.
pub(crate) type FragmentSink<'a> = Box<dyn Fn(usize, &[u8]) + Send + 'a>;

pub(crate) struct Receiving {
    buffer: Buffer<'static>,
    /// Once it is matched, the label of its message.
    pattern: Pattern,
    matched: Option<Rendezvous>,
    sink: Option<FragmentSink<'static>>,
}

/// A message whose data has yet to come.
#[derive(Clone, Copy)]
struct Rendezvous {
    from: Proc,
    /// 0 if the message is eager, so that its sender wants no answer.
    send: Token,
    bytes: usize,
    received: usize,
}

impl Receiving {
    pub fn pattern(&self) -> Pattern {
        self.pattern
    }

    pub fn is_matched(&self) -> bool {
        self.matched.is_some()
    }
}

#[inline(always)]
fn begin_receive(
    rt: &mut Runtime,
    object: &Object,
    pattern: Pattern,
    buffer: &Buffer<'static>,
    needs: Needs,
) -> Token {
    let receiving = || Receiving { buffer: buffer.clone(), pattern, matched: None, sink: None };
    rt.begin(object.slot, needs, || OpState::Working(Work::Receive(receiving())))
}

#[inline(always)]
fn receiving(rt: &mut Runtime, token: Token) -> Option<&mut Receiving> {
    if let Work::Receive(receiving) = rt.ops.work(token)? { Some(receiving) } else { None }
}

/// Whether a message of `bytes` may be received into `room` bytes.
#[inline(always)]
fn fits<'a>(object: impl FnOnce() -> &'a Object, label: Pattern, bytes: usize, room: usize) -> bool {
    bytes == room || bytes < room && !(label.tag >= 0 && object().has(flag::EXACT_LENGTH))
}

/// The result of receiving a message of `bytes` into `room` bytes. An error has the status too.
#[inline(always)]
fn result<'a>(
    object: impl FnOnce() -> &'a Object,
    label: Pattern,
    bytes: usize,
    room: usize,
) -> Result<ShortStatus> {
    if fits(object, label, bytes, room) {
        Ok(ShortStatus { label, bytes })
    } else {
        Err(misfit(label, bytes, room))
    }
}

#[cold]
fn misfit(label: Pattern, bytes: usize, room: usize) -> Error {
    let (class, assertion) = if bytes > room {
        (Class::Truncate, "")
    } else {
        (Class::Count, ", despite mpi_assert_exact_length")
    };
    let mut error =
        Error::new(class, format!("a message of {bytes} bytes came for a buffer of {room}{assertion}"));
    error.set_status(label.status(bytes.min(room)));
    error
}

/// Stores an eager message, as far as it fits.
#[inline(always)]
fn deliver<'a>(
    object: impl FnOnce() -> &'a Object,
    label: Pattern,
    data: &[u8],
    buffer: &Buffer<'_>,
) -> Result<ShortStatus> {
    buffer.unpack(0, &data[..data.len().min(buffer.bytes())]);
    result(object, label, data.len(), buffer.bytes())
}

/// What an unexpected message counts for in flow control.
fn cost(arrival: &Arrival) -> usize {
    /// With its entries in an index.
    const OVERHEAD: usize = 256;

    match &arrival.body {
        Body::Eager(data) => OVERHEAD + data.len(),
        Body::Lent(_) => OVERHEAD + arrival.bytes(),
        Body::Rendezvous { head, .. } => OVERHEAD + head.len(),
    }
}

impl Messages {
    /// Starts a receive. A message that has come from a process may be received after its death.
    #[inline(always)]
    pub fn receive(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        Wanted { pattern, needs, .. }: Wanted,
        buffer: &Buffer<'static>,
    ) -> Result<Received> {
        let mut queue = &mut self.queues.at(object.slot)[pattern.queue()];
        if queue.has_unexpected() {
            if let Some(received) = self.receive_unexpected(rt, object, pattern, buffer.clone(), needs) {
                return received;
            }
            queue = &mut self.queues.at(object.slot)[pattern.queue()];
        }
        rt.check(object, needs)?;
        let token = begin_receive(rt, object, pattern, buffer, needs);
        queue.post(pattern, token);
        Ok(Received::Later(token))
    }

    /// Receives a message if that needs no operation: it is eager, fits, and is the next record in its sender's ring,
    /// and nothing else could match it or wants this thread. It may wait some microseconds for that record.
    #[inline(always)]
    pub fn try_receive(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        Wanted { pattern, from, .. }: Wanted,
        buffer: &Buffer<'_>,
    ) -> Option<ShortStatus> {
        let (queue, from, room) = (&mut self.queues.at(object.slot)[pattern.queue()], from?, buffer.bytes());
        let has_come = queue.has_unexpected() && queue.find(pattern).is_some();
        if has_come || queue.has_posted() || object.has(flag::FAULT) || rt.has_callbacks_due() {
            return None;
        }
        let may_spin = |rt: &mut Runtime| {
            let could_be_eager = room <= LEAST_EAGER_BYTES || room <= rt.links.limits(from).message;
            // A profile times only the general wait.
            let may_spin = !(rt.process.must_yield() | profile::is_on());
            may_spin && could_be_eager && self.sends.is_idle() && rt.is_idle()
        };
        rt.take_next_if(
            from,
            may_spin,
            #[inline(always)]
            |Record { kind, body }| {
                let (envelope, data) = Envelope::read_from_prefix(body).ok()?;
                let label = Pattern::of(&envelope);
                let is_wanted =
                    kind & !URGENT == Kind::Eager as u8 && envelope.id == object.id && pattern.matches(label);
                if !(is_wanted && fits(|| object, label, data.len(), room)) {
                    return None;
                }
                buffer.unpack(0, data);
                Some(ShortStatus { label, bytes: data.len() })
            },
        )
    }

    #[inline(never)]
    fn receive_unexpected(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        pattern: Pattern,
        buffer: Buffer<'static>,
        needs: Needs,
    ) -> Option<Result<Received>> {
        self.claim(rt, object, pattern)
            .map(|arrival| self.receive_claimed(rt, object, arrival, &buffer, needs))
    }

    /// The status of the message that a receive would get.
    pub fn probe(&mut self, object: &Object, pattern: Pattern) -> Option<Status> {
        let queue = &mut self.queues.at(object.slot)[pattern.queue()];
        queue.find(pattern).and_then(|position| queue.get(position)).map(Arrival::status)
    }

    /// Takes the message that a receive would get out of matching.
    #[inline(always)]
    pub fn claim(&mut self, rt: &mut Runtime, object: &Object, pattern: Pattern) -> Option<Arrival> {
        let queue = &mut self.queues.at(object.slot)[pattern.queue()];
        let arrival = queue.find(pattern).and_then(|position| queue.remove(position))?;
        self.discharge(rt, arrival.from, cost(&arrival));
        Some(arrival)
    }

    pub fn receive_claimed(
        &mut self,
        rt: &mut Runtime,
        object: &Object,
        Arrival { label, from, body }: Arrival,
        buffer: &Buffer<'static>,
        needs: Needs,
    ) -> Result<Received> {
        match body {
            Body::Eager(data) => deliver(|| object, label, &data, buffer).map(Received::Now),
            Body::Lent(loans) => {
                let mut position = 0_usize;
                for data in loans.iter().map(Loan::bytes) {
                    let start = position.min(buffer.bytes());
                    buffer.unpack(start, &data[..data.len().min(buffer.bytes() - start)]);
                    position += data.len();
                }
                result(|| object, label, position, buffer.bytes()).map(Received::Now)
            }
            Body::Rendezvous { bytes, send, is_registered, head } => {
                rt.check(object, Needs::Peer(from))?;
                rt.check(object, needs)?;
                if head.len() == bytes {
                    acknowledge(rt, from, send);
                    return deliver(|| object, label, &head, buffer).map(Received::Now);
                }
                let token = begin_receive(rt, object, label, buffer, needs);
                fetch(rt, token, label, Rendezvous { from, send, bytes, received: 0 }, is_registered);
                store_fragment(rt, token, &head);
                Ok(Received::Later(token))
            }
        }
    }

    /// Takes an eager message for the object or placeholder in `slot`.
    #[inline(always)]
    pub fn take_eager(&mut self, rt: &mut Runtime, slot: Slot, from: Proc, label: Pattern, data: &[u8]) {
        let posted = self.queues.at(slot)[label.queue()].take_posted(label);
        if !posted.is_some_and(
            #[inline(always)]
            |token| end_with_whole(rt, slot, token, label, data),
        ) {
            self.hold_eager(rt, slot, from, label, data);
        }
    }

    #[inline(never)]
    fn hold_eager(&mut self, rt: &mut Runtime, slot: Slot, from: Proc, label: Pattern, data: &[u8]) {
        self.hold(rt, slot, Arrival { label, from, body: Body::Eager(SmallVec::from_slice(data)) });
    }

    /// A revoke forgets the posted receives, so only a message that finds none need look for one.
    #[inline]
    pub(super) fn hold(&mut self, rt: &mut Runtime, slot: Slot, arrival: Arrival) {
        if !rt.objects.has(slot, flag::REVOKED) {
            self.flow.charge(rt, arrival.from, cost(&arrival));
            self.queues.at(slot)[arrival.label.queue()].hold(arrival);
        }
    }

    /// Starts an eager message that comes in fragments. It replaces one that its sender has given up.
    pub fn take_eager_header(&mut self, from: Proc, header: EagerHeader) {
        self.partial.insert(from, (header, Vec::new()));
    }

    /// Takes the next bytes for a receive, or of the eager message whose header has come. If they complete such a
    /// message, that is returned for [`Messages::take_eager`].
    pub fn take_fragment<'a>(
        &mut self,
        rt: &mut Runtime,
        from: Proc,
        receive: Token,
        data: &'a [u8],
    ) -> Option<(Envelope, Cow<'a, [u8]>)> {
        if receive != EAGER_RECEIVE {
            store_fragment(rt, receive, data);
            return None;
        }
        let (header, mut so_far) = self.partial.remove(&from)?;
        if data.len() as u64 == header.bytes {
            return Some((header.envelope, data.into()));
        }
        so_far.extend_from_slice(data);
        if so_far.len() as u64 >= header.bytes {
            return Some((header.envelope, so_far.into()));
        }
        self.partial.insert(from, (header, so_far));
        None
    }

    pub fn take_ready_to_send(
        &mut self,
        rt: &mut Runtime,
        slot: Slot,
        from: Proc,
        ready: ReadyToSend,
        head: &[u8],
    ) {
        let (label, bytes, send) = (Pattern::of(&ready.envelope), ready.bytes as usize, ready.send);
        let is_registered = ready.is_registered != 0;
        match self.queues.at(slot)[label.queue()].take_posted(label) {
            Some(token) if head.len() == bytes => {
                acknowledge(rt, from, send);
                end_with_whole(rt, slot, token, label, head);
            }
            Some(token) => {
                fetch(rt, token, label, Rendezvous { from, send, bytes, received: 0 }, is_registered);
                store_fragment(rt, token, head);
            }
            None => self.hold(
                rt,
                slot,
                Arrival {
                    label,
                    from,
                    body: Body::Rendezvous { bytes, send, is_registered, head: head.into() },
                },
            ),
        }
    }

    /// Matches a message whose data is about to come, if a receive is posted for it. An eager one has the `send` 0.
    pub fn match_early(
        &mut self,
        rt: &mut Runtime,
        slot: Slot,
        from: Proc,
        ready: ReadyToSend,
    ) -> Option<Token> {
        let (label, bytes, send) = (Pattern::of(&ready.envelope), ready.bytes as usize, ready.send);
        let token = self.queues.at(slot)[label.queue()].take_posted(label)?;
        fetch(rt, token, label, Rendezvous { from, send, bytes, received: 0 }, ready.is_registered != 0);
        Some(token)
    }

    /// Has `fill` write the next bytes of a matched receive in place, if they lie together. It returns how many it wrote.
    pub fn fill(&mut self, rt: &mut Runtime, token: Token, fill: impl FnOnce(&mut [u8]) -> usize) {
        if let Some(Receiving {
            buffer, matched: Some(Rendezvous { bytes, received, .. }), sink: None, ..
        }) = receiving(rt, token)
            && let Some(dense) = buffer.dense()
        {
            let wanted = dense.bytes().min(*bytes);
            *received += dense.part(*received, wanted - *received).write_with(fill);
            if *received == wanted {
                end_rendezvous(rt, token, false);
            }
        }
    }

    /// Takes the end of the late copy of a send or a receive. If it has not moved all bytes, fragments do.
    pub fn take_ended_copy(&mut self, rt: &mut Runtime, token: Token, has_moved_all: bool) {
        match (rt.ops.work(token), has_moved_all) {
            (Some(Work::Send(send)), _) if has_moved_all || send.is_only_lent() => {
                rt.complete(token, Outcome::EMPTY)
            }
            (Some(Work::Receive(_)), true) => end_rendezvous(rt, token, false),
            (Some(Work::Receive(_)), false) => clear_to_send(rt, token),
            _ => {}
        }
    }

    /// Gives a sink to a receive that has only just been started. If all of its message comes in fragments, the sink gets
    /// them and the status counts no bytes. Their positions are multiples of `FRAGMENT_GRAIN`.
    pub fn divert(&mut self, rt: &mut Runtime, token: Token, sink: FragmentSink<'static>) {
        if let Some(receiving) =
            receiving(rt, token).filter(|it| it.matched.is_none_or(|it| it.received == 0))
        {
            receiving.sink = Some(sink);
        }
    }

    /// Drops a ready-to-send that its sender has cancelled, unless it has been matched.
    pub fn take_cancel(&mut self, rt: &mut Runtime, from: Proc, ready: ReadyToSend) {
        if let Some(slot) = rt.objects.find(ready.envelope.id) {
            let queue = &mut self.queues.at(slot)[Pattern::of(&ready.envelope).queue()];
            let arrival = queue.find_rendezvous(from, ready.send).and_then(|position| queue.remove(position));
            let Some(arrival) = arrival else { return };
            self.discharge(rt, from, cost(&arrival));
        }
        rt.links.send(from, Kind::Cancelled as u8, &[ready.send.as_bytes()]);
    }

    /// Takes a receive out of its queue. False if it is not in one.
    pub fn unpost(&mut self, rt: &mut Runtime, token: Token) -> bool {
        let Some(op) = rt.ops.get(token) else { return false };
        let Some(&Work::Receive(Receiving { pattern, matched: None, .. })) = op.work() else { return false };
        self.queues.at(op.slot)[pattern.queue()].unpost(pattern, token);
        true
    }

    /// For a receive from any source that is not matched: the error of an unacknowledged death.
    #[inline]
    pub fn stall(&self, rt: &mut Runtime, token: Token) -> Option<Error> {
        if rt.deaths().is_empty() { None } else { stall(rt, token) }
    }

    /// The sender of some unexpected message in a slot.
    pub fn any_sender(&mut self, slot: Slot) -> Option<Proc> {
        self.queues.existing(slot)?.iter().find_map(|queue| queue.a_sender())
    }

    /// Drops the unexpected messages of a slot, and forgets its posted receives.
    #[inline]
    pub fn clear(&mut self, rt: &mut Runtime, slot: Slot) {
        let mut dropped = Vec::new();
        for queue in self.queues.existing(slot).into_iter().flatten() {
            queue.clear(|arrival| dropped.push((arrival.from, cost(arrival))));
        }
        dropped.into_iter().for_each(|(from, bytes)| self.discharge(rt, from, bytes));
    }
}

/// Ends a posted receive with all the data of its message. False if it is not pending.
#[inline(always)]
fn end_with_whole(rt: &mut Runtime, slot: Slot, token: Token, label: Pattern, data: &[u8]) -> bool {
    let Some(Work::Receive(Receiving { buffer, sink, .. })) = rt.ops.work(token) else { return false };
    match deliver(|| rt.objects.object(slot), label, data, buffer) {
        Ok(status) if sink.is_none() => {
            buffer.release();
            rt.complete_quickly(token, status);
        }
        result => complete(rt, token, result),
    }
    true
}

/// Answers a ready-to-send whose head was the whole message.
#[inline]
fn acknowledge(rt: &mut Runtime, sender: Proc, send: Token) {
    let clearance = ClearToSend { send, receive: 0, bytes: 0 };
    let write = |body: &mut [u8]| body.copy_from_slice(clearance.as_bytes());
    rt.links.send_with(sender, Kind::ClearToSend as u8 | URGENT, size_of::<ClearToSend>(), write);
}

#[inline(never)]
fn complete(rt: &mut Runtime, token: Token, result: Result<ShortStatus>) {
    rt.complete(token, result.map_or_else(Outcome::from, |short| Outcome::of(short.status())));
}

#[cold]
fn stall(rt: &mut Runtime, token: Token) -> Option<Error> {
    let op = rt.ops.get(token).filter(|op| op.needs == Needs::Object)?;
    let Work::Receive(_) = op.work()? else { return None };
    let object = rt.objects.object(op.slot).clone();
    let mut error = rt.check_wildcard(&object, Class::ProcFailedPending).err()?;
    error.set_owner(object.owner().clone());
    Some(error)
}

/// Gets the data of a rendezvous that a receive has matched: by reading the sender's buffer, or else by asking for it.
fn fetch(rt: &mut Runtime, token: Token, label: Pattern, rendezvous: Rendezvous, is_registered: bool) {
    rt.note_transfer(token);
    let Some(op) = rt.ops.get(token) else { return };
    let OpState::Working(Work::Receive(receiving)) = &mut op.state else { return };
    if op.needs == Needs::Object {
        op.needs = Needs::Peer(rendezvous.from);
    }
    (receiving.pattern, receiving.matched) = (label, Some(rendezvous));
    let (wanted, source) =
        (rendezvous.bytes.min(receiving.buffer.bytes()), RemoteMemory::Send(rendezvous.send));
    let room = (is_registered && wanted > 0).then(|| receiving.buffer.clone());
    let own_room = (rendezvous.from == rt.process.proc).then(|| receiving.buffer.clone());
    if own_room.is_some_and(|room| take_own(rt, rendezvous.send, &room)) {
        end_rendezvous(rt, token, false);
    } else if !room.is_some_and(|room| rt.read(token, (rendezvous.from, source), &room, wanted)) {
        clear_to_send(rt, token);
    }
}

/// Ends a send of this rank to itself by one copy. False if that has ended already, or is too long for `room`.
#[cold]
fn take_own(rt: &mut Runtime, send: Token, room: &Buffer<'_>) -> bool {
    let is_copied = matches!(rt.ops.work(send), Some(Work::Send(sending)) if sending.buffer().copy_racily_to(room).is_ok());
    if is_copied {
        rt.complete(send, Outcome::EMPTY);
    }
    is_copied
}

fn clear_to_send(rt: &mut Runtime, token: Token) {
    if let Some(&mut Receiving { ref buffer, matched: Some(Rendezvous { from, send, bytes, .. }), .. }) =
        receiving(rt, token)
    {
        let clearance = ClearToSend { send, receive: token, bytes: buffer.bytes().min(bytes) as u64 };
        if send != 0 {
            rt.links.send(from, Kind::ClearToSend as u8 | URGENT, &[clearance.as_bytes()]);
        }
        if clearance.bytes == 0 {
            end_rendezvous(rt, token, false);
        }
    }
}

pub(super) fn store_fragment(rt: &mut Runtime, token: Token, data: &[u8]) {
    let Some(Receiving { buffer, matched: Some(Rendezvous { bytes, received, .. }), sink, .. }) =
        receiving(rt, token)
    else {
        return;
    };
    // A head is sent before the room is known.
    let data = &data[..data.len().min(buffer.bytes().min(*bytes) - *received)];
    match sink {
        _ if data.is_empty() => return,
        Some(sink) => sink(*received, data),
        None => buffer.unpack(*received, data),
    }
    *received += data.len();
    if *received == buffer.bytes().min(*bytes) {
        let was_diverted = sink.is_some();
        end_rendezvous(rt, token, was_diverted);
    }
}

fn end_rendezvous(rt: &mut Runtime, token: Token, was_diverted: bool) {
    if let Some(op) = rt.ops.get(token)
        && let Some(Work::Receive(Receiving { buffer, pattern, matched: Some(rendezvous), .. })) = op.work()
    {
        let result = result(|| rt.objects.object(op.slot), *pattern, rendezvous.bytes, buffer.bytes());
        complete(
            rt,
            token,
            result.map(|status| if was_diverted { ShortStatus { bytes: 0, ..status } } else { status }),
        );
    }
}
