//! The origin's half of an access that travels as records, and the flush that waits for them.
//!
//! What is written is copied at once. Each server answers in order, so an answer to the last record
//! covers all before it, and a flush sends a record of its own only if the last one asked for none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::FloatMode;
use outrigger_proto::record::Kind;
use outrigger_proto::reduce::{Element, Operator};
use outrigger_proto::rma::{Access, Action, Reply, ReplyStatus, Run};
use outrigger_proto::route::{SERVED, URGENT};
use zerocopy::{IntoBytes, TryFromBytes};

use super::access::{Elements, Transfer};
use super::{Exposed, Flavor, Server, Target, Window, right};
use crate::base::threads::lock;
use crate::progress::{Engine, Inside, Needs, Outcome, Reason, State, Token, broken};
use crate::{Class, Error, Result, Status};

/// In [`Target::last`]: the record asked for no answer.
const UNANSWERED: Token = Token::MAX;
/// An origin waits for a target once this much is on the way.
const UNFLUSHED_LIMIT: usize = 1 << 20;

/// An operation that waits for replies.
pub(crate) struct Awaiting {
    result: Option<Elements>,
    /// How many bytes of it are yet to come.
    left: usize,
    /// Where to leave a refusal, if no request will report it.
    window: Option<Arc<Exposed>>,
}

impl Awaiting {
    /// For replies that fill `room`. The operation itself reports a refusal.
    pub(crate) fn filling(room: crate::base::buffer::Buffer) -> Awaiting {
        let bytes = room.bytes();
        Awaiting { result: Some(Elements { buffer: room, padded: None, bytes }), left: bytes, window: None }
    }
}

pub(crate) fn take_reply(engine: &mut Engine, body: &[u8]) {
    let (reply, data) = Reply::try_read_from_prefix(body).unwrap_or_else(|_| broken("a malformed reply"));
    let Some(State::Awaiting(awaiting)) = engine.ops.state(reply.token) else { return };
    let refusal = match reply.verdict {
        ReplyStatus::Done => {
            awaiting.result.iter().for_each(|result| result.store(reply.position as usize, data));
            awaiting.left -= data.len();
            if awaiting.left == 0 {
                engine.complete(reply.token, Outcome::EMPTY);
            }
            return;
        }
        ReplyStatus::Busy => {
            let status = Status { cancelled: true, ..Status::EMPTY };
            return engine.complete(reply.token, Outcome { status, ..Outcome::EMPTY });
        }
        ReplyStatus::OutOfRange => Error::new(Class::RmaRange, "the target has no such memory attached"),
        ReplyStatus::Poisoned => poisoned(),
        ReplyStatus::Gone => Error::new(Class::Revoked, "the target has freed the window"),
    };
    awaiting.window.iter().for_each(|window| *lock(&window.refusal) = Some(refusal.clone()));
    engine.complete(reply.token, refusal.into());
}

pub(super) fn poisoned() -> Error {
    Error::new(Class::ProcFailed, "a rank died while it held the exclusive lock")
}

impl Window {
    fn header(&self, action: Action, token: Token) -> Access {
        let (operator, element) = (Operator::NoOp as u8, Element::Byte as u8);
        Access {
            window: self.id,
            token,
            position: 0,
            runs: 0,
            action,
            operator,
            element,
            mode: FloatMode::current(),
        }
    }

    /// In a fence's epoch the target is sure to call the library, so its progress thread is left asleep.
    fn kind(&self, server: Server, may_wait: bool) -> u8 {
        Kind::Access as u8
            | match server {
                Server::Daemon => SERVED,
                Server::Rank if may_wait && self.right.load(Relaxed) == right::FENCE => 0,
                Server::Rank => URGENT,
            }
    }

    /// Starts an operation that waits for replies. Unless `has_request`, it ends by itself.
    fn await_replies(
        &self,
        engine: &mut Engine,
        target: &Target,
        result: Option<Elements>,
        has_request: bool,
    ) -> Token {
        let (left, window) =
            (result.as_ref().map_or(0, |result| result.bytes), (!has_request).then(|| self.exposed.clone()));
        let token = engine.begin(
            self.slot,
            Needs::Peer(target.proc),
            State::Awaiting(Awaiting { result, left, window }),
        );
        if !has_request {
            engine.abandon(token, None);
        }
        token
    }

    /// Asks the target's daemon to lock or unlock. The operation ends with its answer, and is cancelled if
    /// a lock that it only tried is busy.
    pub(super) fn ask_daemon(&self, engine: &mut Engine, target: &Target, action: Action) -> Token {
        if let Err(fault) = engine.check(self, Needs::Peer(target.proc)) {
            return engine.or_failed(self, Err(fault));
        }
        let token = self.await_replies(engine, target, None, true);
        engine.links.send(
            target.proc,
            self.kind(Server::Daemon, false),
            &[self.header(action, token).as_bytes()],
        );
        if action == Action::Unlock {
            target.last[Server::Daemon as usize].store(0, Relaxed);
        }
        token
    }

    /// Sends a transfer on `runs`. The token is that of its result, or 0.
    pub(super) fn send(
        &self,
        inside: &mut Inside,
        (target, server): (&Target, Server),
        transfer: &Transfer,
        runs: &[Run],
        has_request: bool,
    ) -> Result<Token> {
        let (action, (operator, element), cx) = (transfer.action, transfer.how, inside.cx());
        cx.heed();
        cx.engine().check(self, Needs::Peer(target.proc))?;
        let result = transfer
            .result
            .clone()
            .map(|result| self.await_replies(&mut cx.engine(), target, Some(result), has_request));
        target.has_reads.fetch_or(result.is_some(), Relaxed);
        let (operands, room) =
            (action.operands(operator), cx.engine().links.limit(target.proc) - size_of::<Access>());

        let (mut runs, mut position) = (runs.iter().copied().peekable(), 0);
        while runs.peek().is_some() {
            let (mut batch, mut bytes) = (smallvec::SmallVec::<[Run; 4]>::new(), 0);
            while let Some(run) = runs.peek_mut() {
                let free =
                    room.saturating_sub(size_of_val(&batch[..]) + size_of::<Run>() + bytes * operands.max(1));
                let taken = run.bytes.min((free / operands.max(1) / element.size() * element.size()) as u64);
                if taken == 0 {
                    break;
                }
                batch.push(Run { bytes: taken, ..*run });
                *run = Run { offset: run.offset + taken, bytes: run.bytes - taken };
                bytes += taken as usize;
                runs.next_if(|run| run.bytes == 0);
            }
            let mut engine = cx.engine();
            // Only the target knows what a dynamic window holds.
            let verdict = || {
                (self.flavor == Flavor::Dynamic).then(|| self.await_replies(&mut engine, target, None, false))
            };
            let token = result.or_else(verdict).unwrap_or(0);
            let (operator, element) = (operator as u8, element as u8);
            let head = Access {
                position: position as u64,
                runs: batch.len() as u32,
                operator,
                element,
                ..self.header(action, token)
            };
            let front = size_of::<Access>() + size_of_val(&batch[..]);
            engine.links.send_with(
                target.proc,
                self.kind(server, !has_request),
                front + bytes * operands,
                |body| {
                    let (front, data) = body.split_at_mut(front);
                    front[..size_of::<Access>()].copy_from_slice(head.as_bytes());
                    front[size_of::<Access>()..].copy_from_slice(batch.as_bytes());
                    transfer.operand.pack(position * operands, data);
                },
            );
            position += bytes;
            let is_answered = token != 0 && (result.is_none() || runs.peek().is_none());
            target.last[server as usize].store(if is_answered { token } else { UNANSWERED }, Relaxed);
            drop(engine);
            if target.unflushed.fetch_add(front + bytes, Relaxed) > UNFLUSHED_LIMIT {
                // What went before may not have been urgent.
                target.last[server as usize].store(UNANSWERED, Relaxed);
                self.start_flush(&mut cx.engine(), target, false);
                // A fault is for the epoch's end to report, or the request.
                let _ = self.await_flush(inside, target);
                target.has_reads.fetch_or(result.is_some(), Relaxed);
            }
        }
        Ok(result.filter(|_| has_request).unwrap_or(0))
    }

    /// Spares a fence of two ranks its flush where the barrier's message does as well: that follows the
    /// writes to the other on one way, as will all later accesses, and no third rank can come between.
    pub(super) fn leave_to_barrier(&self, engine: &Engine) {
        if self.size() != 2 {
            return;
        }
        let target = &self.targets[1 - self.rank];
        let has_two_ways = target.memory != 0 && target.last[Server::Rank as usize].load(Relaxed) != 0;
        let awaits_answers = target.has_reads.load(Relaxed) || self.flavor == Flavor::Dynamic;
        if !has_two_ways && !awaits_answers && !engine.links.has_backlog() {
            target.forget();
        }
    }

    /// Makes sure that an answer is coming to all that has been sent to `target`.
    pub(super) fn start_flush(&self, engine: &mut Engine, target: &Target, may_wait: bool) {
        for server in [Server::Rank, Server::Daemon] {
            let last = &target.last[server as usize];
            if last.load(Relaxed) == UNANSWERED && engine.check(self, Needs::Peer(target.proc)).is_ok() {
                let token = self.await_replies(engine, target, None, false);
                engine.links.send(
                    target.proc,
                    self.kind(server, may_wait),
                    &[self.header(Action::Flush, token).as_bytes()],
                );
                last.store(token, Relaxed);
            }
        }
    }

    pub(super) fn await_flush(&self, inside: &mut Inside, target: &Target) -> Result<()> {
        // Another thread may send more meanwhile, which must stay marked.
        let (awaited, unflushed) =
            (target.last.each_ref().map(|last| last.load(Relaxed)), target.unflushed.load(Relaxed));
        inside.wait(
            || Reason::Operations(awaited.into()),
            |cx| awaited.iter().all(|&token| !cx.engine().ops.is_pending(token)).then_some(()),
        );
        inside.cx().engine().check(self, Needs::Peer(target.proc)).inspect_err(|_| target.forget())?;
        if awaited == target.last.each_ref().map(|last| last.load(Relaxed))
            && unflushed == target.unflushed.load(Relaxed)
            && !awaited.contains(&UNANSWERED)
        {
            target.forget();
        }
        Ok(())
    }

    /// Waits until all accesses to `targets` are done there.
    pub(super) fn flush_targets<'a>(
        &self,
        inside: &mut Inside,
        targets: impl Iterator<Item = &'a Target> + Clone,
        may_wait: bool,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let busy = targets.filter(|target| !target.is_flushed());
        busy.clone().for_each(|target| self.start_flush(&mut inside.cx().engine(), target, may_wait));
        for target in busy {
            // Another thread may have sent more while this one waited for the last target.
            self.start_flush(&mut inside.cx().engine(), target, may_wait);
            outcome = outcome.and(self.await_flush(inside, target));
        }
        outcome.and(lock(&self.exposed.refusal).take().map_or(Ok(()), Err))
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn is_flushed(&self) -> bool {
        self.unflushed.load(Relaxed) == 0
    }

    fn forget(&self) {
        self.last.iter().for_each(|last| last.store(0, Relaxed));
        self.unflushed.store(0, Relaxed);
        self.has_reads.store(false, Relaxed);
    }
}
