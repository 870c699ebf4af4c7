//! Copies that finish later: operations whose buffers are *lent* to a device or to another thread.
//!
//! Such an operation may get its outcome early, as from a fault. It then stays pending until the last loan is back,
//! so no request ends while something can touch its buffer. It *quiesces* in the table, and holds up no other call.

use outrigger_proto::Proc;

use super::{Garbage, Needs, OpState, Outcome, RuntimeOf, Token};
use crate::base::buffer::Buffer;
use crate::transport::{LateCopy, Links, RemoteMemory, WindowPlace};

pub(crate) struct Quiescing<W> {
    outcome: Outcome,
    /// The task that may end only after this step has, or 0.
    holds_back: Token,
    /// It may own what is lent.
    _former: OpState<W>,
}

impl<W> RuntimeOf<W> {
    /// Lets `peer` read the first `bytes` of a send's buffer. Like the next two, it returns false if the transport
    /// can't. Otherwise the end of the copy comes from [`RuntimeOf::next_ended_copy`].
    pub fn register(&mut self, token: Token, peer: Proc, buffer: &Buffer<'static>, bytes: usize) -> bool {
        self.start_copy(token, buffer, bytes, |links, copy| links.register(peer, copy))
    }

    pub fn read(
        &mut self,
        token: Token,
        (peer, source): (Proc, RemoteMemory),
        room: &Buffer<'static>,
        bytes: usize,
    ) -> bool {
        self.start_copy(token, room, bytes, |links, copy| links.read(peer, copy, source))
    }

    pub fn write(
        &mut self,
        token: Token,
        (peer, target): (Proc, WindowPlace),
        data: &Buffer<'static>,
        bytes: usize,
    ) -> bool {
        self.start_copy(token, data, bytes, |links, copy| links.write(peer, copy, target))
    }

    fn start_copy(
        &mut self,
        token: Token,
        buffer: &Buffer<'static>,
        bytes: usize,
        start: impl FnOnce(&mut Links, LateCopy<'_>) -> bool,
    ) -> bool {
        let copy = LateCopy { token, buffer, bytes, heap: &mut self.heap, daemon: &mut self.daemon };
        let has_started = start(&mut self.links, copy);
        if has_started {
            self.lend(token);
        }
        has_started
    }

    /// Undoes [`RuntimeOf::register`] for a buffer that the peer is known not to read.
    pub fn deregister(&mut self, token: Token) {
        if self.links.cancel_copy(&mut self.daemon, token, false) {
            self.end_loan(token);
        }
    }

    /// The operation of a copy that has ended, and whether all bytes have moved. The operation may have ended too.
    pub fn next_ended_copy(&mut self) -> Option<(Token, bool)> {
        self.links.next_ended_copy().inspect(|&(token, _)| self.end_loan(token))
    }

    /// Keeps a pending operation from ending until [`RuntimeOf::end_loan`].
    pub fn lend(&mut self, token: Token) {
        self.ops.get(token).into_iter().for_each(|op| op.loans += 1);
    }

    pub(super) fn end_loan(&mut self, token: Token) {
        let Some(op) = self.ops.get(token) else { return };
        op.loans -= 1;
        if op.loans == 0
            && let OpState::Quiescing(quiescing) = &mut op.state
        {
            let (outcome, task) =
                (std::mem::replace(&mut quiescing.outcome, Outcome::EMPTY), quiescing.holds_back);
            self.complete(token, outcome);
            self.end_loan(task);
        }
    }

    /// Sets aside the outcome of an operation with loans, and asks for those back. That takes as long as the few
    /// megabytes that are on their way; or, if the other node hangs, until it is declared dead.
    #[cold]
    pub(super) fn quiesce(&mut self, token: Token, outcome: Outcome) {
        let Some(op) = self.ops.get(token).filter(|op| !matches!(op.state, OpState::Quiescing(_))) else {
            return;
        };
        if outcome.error.is_some() {
            self.links.disown(token);
        }
        let former = std::mem::replace(&mut op.state, OpState::Manual);
        op.state = OpState::Quiescing(Box::new(Quiescing { outcome, holds_back: 0, _former: former }));
        op.needs = Needs::Nothing;
        self.links.cancel_copy(&mut self.daemon, token, true);
    }

    /// For a step that has been dropped: if it is still quiescing, `scratch` stays and its task is pending until it ends.
    pub(super) fn outlast_step(&mut self, step: Token, scratch: Garbage) {
        if let Some(op) = self.ops.get(step)
            && let OpState::Quiescing(quiescing) = &mut op.state
        {
            (quiescing.holds_back, op.keep) = (op.waiter, Some(scratch));
            let task = op.waiter;
            self.lend(task);
        }
    }
}
