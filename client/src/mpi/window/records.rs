//! The origin's half of an access that travels as records, and the flush that waits for them.
//!
//! What is written is copied at once. Each server answers in order, so an answer to the last record
//! covers all before it, and a flush sends a record of its own only if the last one asked for none.

use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::record::Kind;
use outrigger_proto::reduce::{Element, Operator};
use outrigger_proto::rma::{Access, Action, Pieces, Strided, StridedHeader};
use outrigger_proto::route::{SERVED, URGENT};
use outrigger_proto::{FloatMode, Proc};
use zerocopy::IntoBytes;

use super::access::Transfer;
use super::{Flavor, Server, Target, Window, epoch};
use crate::Result;
use crate::base::profile::{self, DataRoute};
use crate::progress::{Engine, Guard};
use crate::protocol::one_sided::{Elements, PendingAccess};
use crate::runtime::{Needs, Reason, Token};

/// In [`Target::last`]: the record asked for no answer.
const UNANSWERED: Token = Token::MAX;
/// An origin waits for a target once this much is on the way.
pub(super) const UNFLUSHED_LIMIT: usize = 1 << 20;

impl Window {
    fn header(&self, action: Action, token: Token) -> Access {
        let (operator, element) = (Operator::NoOp as u8, Element::Byte as u8);
        Access {
            window: self.id,
            token,
            position: 0,
            places: 0,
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
                Server::Rank if may_wait && self.epoch.load(Relaxed) == epoch::FENCE => 0,
                Server::Rank => URGENT,
            }
    }

    /// Who does a put or a get. In a fence's epoch the target is sure to call the library, and a direct lane to it is the
    /// quicker way. Accumulates then follow to the rank, so that is not chosen while the daemon may have some.
    pub(super) fn server_for_copy(&self, engine: &Engine, target: &Target) -> Server {
        let prefers_rank = self.epoch.load(Relaxed) == epoch::FENCE
            && target.last[Server::Daemon as usize].load(Relaxed) == 0
            && engine.links.has_lane(target.proc);
        if target.memory == 0 || prefers_rank { Server::Rank } else { Server::Daemon }
    }

    /// Starts an operation that waits for replies. Unless `has_request`, it ends by itself.
    fn await_replies(
        &self,
        engine: &mut Engine,
        target: Proc,
        result: Option<Elements>,
        has_request: bool,
    ) -> Token {
        let access = PendingAccess::new(result, (!has_request).then(|| self.exposed.clone()));
        let token = engine.begin_access(self, Needs::Peer(target), access);
        if !has_request {
            engine.abandon(token, None);
        }
        token
    }

    /// Asks the target's daemon to lock or unlock. The operation ends with its answer, and is cancelled if
    /// a lock that it only tried is busy.
    pub(super) fn ask_daemon(&self, engine: &mut Engine, target: Proc, action: Action) -> Token {
        if let Err(fault) = engine.check(self, Needs::Peer(target)) {
            return engine.or_failed(self, Err(fault));
        }
        let token = self.await_replies(engine, target, None, true);
        engine.links.send(target, self.kind(Server::Daemon, false), &[self.header(action, token).as_bytes()]);
        token
    }

    /// Sends a transfer on `runs`. The token is that of its result, or 0.
    pub(super) fn send(
        &self,
        guard: &mut Guard,
        (target, server): (&Target, Server),
        transfer: &Transfer<'_>,
        runs: &[Strided],
        has_request: bool,
    ) -> Result<Token> {
        let (action, (operator, element)) = (transfer.action, transfer.how);
        guard.poll_if_due();
        guard.check(self, Needs::Peer(target.proc))?;
        let route = || match guard.links.route(target.proc) {
            DataRoute::DirectLane if server == Server::Daemon => DataRoute::Daemons,
            route => route,
        };
        profile::count_message(target.proc, route, || runs.iter().map(|group| group.total()).sum());
        let result = transfer
            .result
            .clone()
            .map(|result| self.await_replies(guard, target.proc, Some(result), has_request));
        result.filter(|_| server == Server::Daemon).into_iter().for_each(|token| guard.note_transfer(token));
        target.has_reads.store(target.has_reads.load(Relaxed) || result.is_some(), Relaxed);
        let (operands, room) =
            (action.operands(operator), guard.links.limits(target.proc).record - size_of::<Access>());

        let (mut pieces, mut position) = (Pieces::of(runs), 0);
        while !pieces.is_empty() {
            let (mut batch, mut bytes) = (smallvec::SmallVec::<[StridedHeader; 4]>::new(), 0);
            while !pieces.is_empty() {
                let used = (batch.len() + 1) * size_of::<StridedHeader>() + bytes * operands.max(1);
                let elements = room.saturating_sub(used) / operands.max(1) / element.size();
                let Some(piece) = pieces.take(elements * element.size()) else { break };
                batch.push(piece.header());
                bytes += piece.total();
            }
            let front = size_of::<Access>() + size_of_val(&batch[..]);
            if guard.links.would_start_backlog(target.proc, front + bytes * operands) {
                await_room(guard, target.proc, front + bytes * operands);
                // A fault is for the epoch's end to report, or the request.
                if guard.check(self, Needs::Peer(target.proc)).is_err() {
                    break;
                }
            }
            // Only the target knows what a dynamic window holds.
            let acknowledgement = || {
                (self.flavor == Flavor::Dynamic).then(|| self.await_replies(guard, target.proc, None, false))
            };
            let token = result.or_else(acknowledgement).unwrap_or(0);
            let (operator, element) = (operator as u8, element as u8);
            let head = Access {
                position: position as u64,
                places: batch.len() as u32,
                operator,
                element,
                ..self.header(action, token)
            };
            let is_far = guard.links.is_far(target.proc, bytes * operands);
            guard.links.send_with(
                target.proc,
                self.kind(server, !has_request),
                front + bytes * operands,
                |body| {
                    let (front, data) = body.split_at_mut(front);
                    front[..size_of::<Access>()].copy_from_slice(head.as_bytes());
                    front[size_of::<Access>()..].copy_from_slice(batch.as_bytes());
                    transfer.operand.pack_for(is_far, position * operands, data);
                },
            );
            position += bytes;
            let is_answered = token != 0 && (result.is_none() || pieces.is_empty());
            target.last[server as usize].store(if is_answered { token } else { UNANSWERED }, Relaxed);
            self.list_as_accessed(guard, target);
            // A locked instruction would wait for the record to leave.
            let unflushed = target.unflushed.load(Relaxed);
            target.unflushed.store(unflushed + front + bytes, Relaxed);
            if unflushed > UNFLUSHED_LIMIT {
                // What went before may not have been urgent.
                target.last[server as usize].store(UNANSWERED, Relaxed);
                self.start_flush(guard, target, false);
                // A fault is for the epoch's end to report, or the request.
                let _ = self.await_flush(guard, target);
                target.has_reads.fetch_or(result.is_some(), Relaxed);
            }
        }
        Ok(result.filter(|_| has_request).unwrap_or(0))
    }

    /// For a fence whose message to each member follows the accesses to it: skips the flush of each target for which
    /// that message can stand in. True if it has skipped any.
    pub(super) fn leave_flushes_to_fence(&self, engine: &Engine) -> bool {
        if self.flavor == Flavor::Dynamic || engine.links.has_backlog() {
            return false;
        }
        // A later access to the target's daemon could pass what its rank has yet to read.
        let has_two_servers =
            |target: &Target| target.memory != 0 && target.last[Server::Rank as usize].load(Relaxed) != 0;
        // And a message on a lane could pass what is for the daemon.
        let has_two_ways = |target: &Target| target.memory != 0 && engine.links.has_lane(target.proc);
        let others = self.unflushed_targets(engine).into_iter().filter(|target| target.rank != self.rank);
        let written = others.filter(|target| {
            !(target.has_reads.load(Relaxed)
                || target.has_long_accesses.load(Relaxed)
                || has_two_servers(target)
                || has_two_ways(target))
        });
        written.map(Target::mark_flushed).count() > 0
    }

    /// Makes sure that an answer is coming to all that has been sent to `target`.
    pub(super) fn start_flush(&self, engine: &mut Engine, target: &Target, may_wait: bool) {
        for server in [Server::Rank, Server::Daemon] {
            let last = &target.last[server as usize];
            if last.load(Relaxed) == UNANSWERED && engine.check(self, Needs::Peer(target.proc)).is_ok() {
                let token = self.await_replies(engine, target.proc, None, false);
                if server == Server::Daemon {
                    engine.note_transfer(token);
                }
                engine.links.send(
                    target.proc,
                    self.kind(server, may_wait),
                    &[self.header(Action::Flush, token).as_bytes()],
                );
                last.store(token, Relaxed);
            }
        }
    }

    pub(super) fn await_flush(&self, guard: &mut Guard, target: &Target) -> Result<()> {
        // Another thread may send more meanwhile, which must stay marked.
        let (awaited, unflushed) =
            (target.last.each_ref().map(|last| last.load(Relaxed)), target.unflushed.load(Relaxed));
        guard.wait(
            || Reason::Operations(awaited.into()),
            |engine| awaited.iter().all(|&token| !engine.ops.is_pending(token)).then_some(()),
        );
        guard.check(self, Needs::Peer(target.proc)).inspect_err(|_| target.mark_flushed())?;
        if awaited == target.last.each_ref().map(|last| last.load(Relaxed))
            && unflushed == target.unflushed.load(Relaxed)
            && !awaited.contains(&UNANSWERED)
        {
            target.mark_flushed();
        }
        Ok(())
    }

    /// Waits until all accesses are done at their targets.
    pub(super) fn flush_all_targets(&self, guard: &mut Guard, may_wait: bool) -> Result<()> {
        let targets = self.unflushed_targets(guard);
        self.flush_targets(guard, targets.iter().copied(), may_wait)
    }

    /// Waits until all accesses to `targets` are done there.
    pub(super) fn flush_targets<'a>(
        &self,
        guard: &mut Guard,
        targets: impl Iterator<Item = &'a Target> + Clone,
        may_wait: bool,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let busy = targets.filter(|target| !target.is_flushed());
        busy.clone().for_each(|target| self.start_flush(guard, target, may_wait));
        for target in busy {
            // Another thread may have sent more while this one waited for the last target.
            self.start_flush(guard, target, may_wait);
            outcome = outcome.and(self.await_flush(guard, target)).and(self.await_long(guard, target));
        }
        outcome.and(self.exposed.take_refusal().map_or(Ok(()), Err))
    }
}

/// Gives a neighbour some microseconds to make room in its ring, which is quicker than two more copies through the backlog.
/// Meanwhile this rank serves the others, as the neighbour may be waiting for the same.
#[inline(never)]
fn await_room(guard: &mut Guard, target: Proc, len: usize) {
    const POLLS: usize = 1 << 10;

    for _ in 0..if guard.process.must_yield() { 0 } else { POLLS } {
        if !guard.poll_without_callbacks() {
            std::hint::spin_loop();
        }
        if !guard.links.would_start_backlog(target, len) {
            return;
        }
    }
}

impl Target {
    #[inline(always)]
    pub(super) fn is_flushed(&self) -> bool {
        self.unflushed.load(Relaxed) == 0 && !self.has_long_accesses.load(Relaxed)
    }

    fn mark_flushed(&self) {
        self.last.iter().for_each(|last| last.store(0, Relaxed));
        self.unflushed.store(0, Relaxed);
        self.has_reads.store(false, Relaxed);
    }
}
