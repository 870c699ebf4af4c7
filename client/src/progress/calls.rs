//! Starting, waiting for and giving up the protocols' operations.
//!
//! The engine keeps a buffer for as long as its operation is pending, so it takes only those that live for good. A
//! schedule, or a call's form, vouches for any other.

use std::sync::Arc;

use outrigger_proto::Proc;
use outrigger_proto::control::Value;
use outrigger_proto::record::Kind;
use outrigger_proto::shm::Record;
use zerocopy::IntoBytes;

use super::{Engine, Guard, Introduction};
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::base::pattern::Pattern;
use crate::protocol::Work;
use crate::protocol::exchange::{Posted, Sequence};
use crate::protocol::message::{Arrival, MessageCounts, Outgoing, Received, Wanted};
use crate::protocol::one_sided::{Exposed, PendingAccess};
use crate::runtime::{Driver, Garbage, Needs, OpState, Outcome, Reason, ShortStatus, Token};
use crate::{Class, Error, Result, Status};

impl Engine {
    /// Starts a send. The token is 0 if it has ended already.
    #[inline(always)]
    pub fn send(
        &mut self,
        object: &Object,
        outgoing: &Outgoing,
        data: &Buffer<'static>,
        needs: Needs,
    ) -> Result<Token> {
        self.messages.send(&mut self.rt, object, outgoing, data, needs)
    }

    /// Sends a message if that needs no operation.
    #[inline(always)]
    pub fn try_send(&mut self, object: &Object, outgoing: &Outgoing, data: &Buffer<'_>) -> bool {
        self.messages.try_send(&mut self.rt, object, outgoing, data)
    }

    /// Receives a message if that needs no operation. It may wait for some microseconds.
    #[inline(always)]
    pub fn try_receive(&mut self, object: &Object, wanted: Wanted, room: &Buffer<'_>) -> Option<ShortStatus> {
        self.messages.try_receive(&mut self.rt, object, wanted, room)
    }

    /// Starts a receive. One that `is_awaited` at once may wait for some microseconds here.
    #[inline(always)]
    pub fn receive(
        &mut self,
        object: &Object,
        wanted: Wanted,
        room: &Buffer<'static>,
        is_awaited: bool,
    ) -> Result<Received> {
        if is_awaited {
            if let Some(status) = self.try_receive(object, wanted, room) {
                return Ok(Received::Now(status));
            }
            self.take_revoke_from(object, wanted.from);
        }
        self.messages.receive(&mut self.rt, object, wanted, room)
    }

    /// Takes a sender's next record if that revokes the object, so that a receive which it would end is not posted.
    #[inline(never)]
    fn take_revoke_from(&mut self, object: &Object, sender: Option<Proc>) {
        let Engine { rt, messages, faults, lifecycle, .. } = self;
        let revoke = |Record { kind, body }: Record<'_>| {
            (kind == Kind::Revoke as u8 && body == object.id.as_bytes()).then_some(())
        };
        if sender.and_then(|sender| rt.take_next_if(sender, |_| false, revoke)).is_some() {
            lifecycle.stop_waiting_for_other_jobs(object.id);
            faults.mark_revoked(rt, messages, object.slot);
        }
    }

    /// The token of a receive, however it has started.
    #[inline(always)]
    pub fn token_of(&mut self, object: &Object, started: Result<Received>) -> Token {
        match started {
            Ok(Received::Later(token)) => token,
            Ok(Received::Now(status)) => self.rt.succeeded(status),
            Err(error) => self.rt.finished(object.slot, error.into()),
        }
    }

    /// The status of the message that a receive would get.
    pub fn probe(&mut self, object: &Object, pattern: Pattern) -> Option<Status> {
        self.messages.probe(object, pattern)
    }

    /// Takes the message that a receive would get out of matching.
    pub fn claim(&mut self, object: &Object, pattern: Pattern) -> Option<Arrival> {
        self.messages.claim(&mut self.rt, object, pattern)
    }

    pub fn receive_claimed(
        &mut self,
        object: &Object,
        arrival: Arrival,
        room: &Buffer<'static>,
    ) -> Result<Received> {
        self.messages.receive_claimed(&mut self.rt, object, arrival, room, Needs::Object)
    }

    /// For a receive from any source that is not matched: the error of an unacknowledged death.
    #[inline]
    pub fn stall(&mut self, token: Token) -> Option<Error> {
        self.messages.stall(&mut self.rt, token)
    }

    /// For a call that leaves no request behind. Tells whether the operation is still pending.
    #[inline]
    pub(super) fn fail_if_stalled(&mut self, token: Token) -> bool {
        if let Some(stall) = self.stall(token) {
            self.abort(token, Error::new(Class::ProcFailed, stall.detail().to_owned()).into());
        }
        self.rt.ops.is_pending(token)
    }

    /// Whether an operation has ended in error, or is a receive that a death has stalled.
    pub fn has_failed(&mut self, token: Token) -> bool {
        self.rt.has_error(token) || self.stall(token).is_some()
    }

    /// For a request that is dropped: a receive with no message ends now, and anything else by itself.
    pub fn give_up(&mut self, token: Token, keep: Option<Garbage>) {
        if self.messages.unpost(&mut self.rt, token) {
            self.rt.complete(token, Outcome::EMPTY);
        }
        self.rt.abandon(token, keep);
    }

    /// `MPI_Cancel`: ends a send or receive that has not been matched.
    pub fn cancel(&mut self, token: Token) {
        if self.messages.unpost(&mut self.rt, token) || self.messages.cancel_send(&mut self.rt, token) {
            self.rt.complete(token, Outcome::of(Status::CANCELLED));
        }
    }

    /// Whether a send is pending, or a device still copies, on an object for which `wanted` holds.
    pub fn is_sending_on(&self, wanted: impl Fn(&Object) -> bool) -> bool {
        let mut sends =
            self.rt.ops.pending().filter(|(_, op)| {
                matches!(op.state, OpState::Working(Work::Send(_)) | OpState::Quiescing(_))
            });
        sends.any(|(_, op)| self.rt.objects.get(op.slot).is_some_and(|object| wanted(object)))
    }

    pub fn message_counts(&self) -> MessageCounts {
        self.messages.counts()
    }

    /// Has this rank serve others' accesses to a window, until it is freed.
    pub fn expose(&mut self, window: &Object, exposed: Arc<Exposed>) {
        self.one_sided.expose(window.slot, exposed);
    }

    /// Starts the operation that waits for a one-sided access. The caller sends that with its token.
    pub fn begin_access(&mut self, object: &Object, needs: Needs, access: PendingAccess) -> Token {
        self.rt.begin(object.slot, needs, || OpState::Working(Work::Access(access)))
    }

    /// Starts an exchange. An `urgent` one is read even by members outside the library.
    pub(super) fn exchange(
        &mut self,
        object: &Object,
        sequence: Sequence,
        value: Value,
        needs: Needs,
        urgent: bool,
    ) -> Result<Token> {
        let posted = self.exchanges.post(&mut self.rt, object, (sequence, value), needs, urgent)?;
        Ok(self.exchanges.await_posts(&mut self.rt, object, posted, needs))
    }

    /// Leaves a value for the object's members on this node, to be read after its next exchange.
    pub fn leave_note(&mut self, object: &Object, note: &[u8]) -> Result<()> {
        self.exchanges.leave_note(&mut self.rt, object, note)
    }

    pub fn read_note(&self, object: &Object, member: Proc) -> Option<Value> {
        self.exchanges.read_note(self.rt.process, object, member)
    }

    /// The serial that the object's next exchange in `sequence` will have.
    pub fn next_serial(&mut self, object: &Object, sequence: Sequence) -> u64 {
        self.exchanges.counts(object.slot, sequence).posted
    }

    /// The daemon's next answer to a request for its address.
    pub fn take_introduction(&mut self) -> Option<Introduction> {
        self.introductions.pop_front()
    }
}

/// Scraps an operation if its wait unwinds, as it does when another operation's callback throws.
struct Awaited<'a>(&'a mut Guard, Token);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.scrap(self.1);
    }
}

impl Guard {
    /// Waits for the one operation of a blocking call. That has ended when this returns or unwinds.
    #[inline(never)]
    pub fn wait_for(&mut self, token: Token) -> Outcome {
        self.wait_because(move || Reason::Operations(vec![token]), token)
    }

    #[inline(always)]
    pub(super) fn wait_because(&mut self, reason: impl Fn() -> Reason, token: Token) -> Outcome {
        let awaited = Awaited(self, token);
        let outcome = awaited.0.wait_on(reason, token, |engine| {
            if engine.fail_if_stalled(token) { None } else { engine.take(token) }
        });
        std::mem::forget(awaited);
        outcome
    }

    /// The exchange of a blocking collective on one node. `take` gets each member's rank and value, in order. Only a
    /// wait that goes on for long, or meets a fault, needs an operation.
    #[inline(always)]
    pub fn exchange_on_boards(
        &mut self,
        name: &'static str,
        object: &Object,
        own: Value,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        self.poll_if_due();
        let Engine { rt, exchanges, .. } = &mut **self;
        let mut posted = exchanges.post(rt, object, (Sequence::Collective, own), Needs::Everyone, false)?;
        let mut has_ended = None;
        self.wait_briefly(|Engine { rt, exchanges, .. }| {
            has_ended = exchanges.read_posts(rt, object, &mut posted, &mut take);
            has_ended != Some(false) || object.has(flag::FAULT)
        });
        if has_ended == Some(true) {
            Ok(())
        } else {
            self.wait_for_other_posts(name, object, posted, &mut take)
        }
    }

    #[cold]
    fn wait_for_other_posts(
        &mut self,
        name: &'static str,
        object: &Object,
        posted: Posted,
        take: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (read, Engine { rt, exchanges, .. }) = (posted.read, &mut **self);
        let token = exchanges.await_posts(rt, object, posted, Needs::Everyone);
        // The sweep for a fault may have come before the operation.
        if let Err(error) = self.check(object, Needs::Everyone) {
            self.abort(token, error.into());
        }
        let posts = self.wait(|| Reason::Steps(name, object.slot), |engine| engine.take_posts(token));
        self.run_deferred();
        posts?.iter().enumerate().skip(read).for_each(|(rank, (value, _))| take(rank, value));
        Ok(())
    }
}
