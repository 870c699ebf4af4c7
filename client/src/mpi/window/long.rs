//! The origin's half of a long access: a dense put or get whose data goes as a message.
//!
//! Its buffer is not copied, so a flush waits for it. It keeps no order with other accesses, and MPI asks for none.

use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::Proc;
use outrigger_proto::rma::Run;

use super::{Target, Window};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::profile;
use crate::base::threads::lock;
use crate::progress::{Engine, Guard, enter};
use crate::protocol::one_sided::PendingAccess;
use crate::runtime::{Needs, Reason, Token};

/// From here on a message needs no copy on a direct lane.
pub(super) const LONG_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct LongAccesses {
    /// Their targets and operations. Some may have ended.
    pending: Vec<(Proc, Token)>,
    begun: u32,
}

impl Window {
    /// Starts a put, or a get if it `is_get`. The token is that of its request, or 0.
    pub(super) fn start_long(
        &self,
        engine: &mut Engine,
        (target, run): (&Target, Run),
        (buffer, is_get): (&Buffer<'static>, bool),
        has_request: bool,
    ) -> Result<Token> {
        let mut long = lock(&self.long);
        long.begun = (long.begun + 1) % (1 << 30);
        let tag = (2 * long.begun) as i32 + i32::from(is_get);
        let reply =
            |message| PendingAccess::beside(message, (!has_request || !is_get).then(|| self.exposed.clone()));
        let tokens @ [message, reply] =
            engine.start_long_access(self, (target.proc, run), (tag, buffer), reply)?;
        profile::count_message(target.proc, || engine.links.route(target.proc), || run.bytes as usize);
        engine.abandon(reply, None);
        if !has_request {
            engine.abandon(message, None);
        }
        if long.pending.len() + tokens.len() > long.pending.capacity() {
            long.pending.retain(|&(_, token)| engine.ops.is_pending(token));
        }
        long.pending.extend(tokens.map(|token| (target.proc, token)));
        target.has_long_accesses.store(true, Relaxed);
        self.list_as_accessed(engine, target);
        Ok(if has_request { message } else { 0 })
    }

    /// Returns once no long access touches memory that has been detached, or belongs to a part that is closed.
    pub(super) fn end_stray_accesses(&self) {
        let mut guard = enter();
        guard.abort_long_accesses(self).into_iter().for_each(|message| guard.await_quiescence(message));
    }

    /// The operations of the long accesses to a target, or to any.
    pub(super) fn long_accesses(&self, target: Option<Proc>) -> Vec<Token> {
        let long = lock(&self.long);
        long.pending
            .iter()
            .filter(|(proc, _)| target.is_none_or(|it| it == *proc))
            .map(|&(_, token)| token)
            .collect()
    }

    /// Waits until the long accesses to a target have ended, well or not.
    pub(super) fn await_long(&self, guard: &mut Guard, target: &Target) -> Result<()> {
        if !target.has_long_accesses.load(Relaxed) {
            return Ok(());
        }
        await_all(guard, self.long_accesses(Some(target.proc)));
        let pending = &mut lock(&self.long).pending;
        pending.retain(|&(_, token)| guard.ops.is_pending(token));
        // Another thread may have started more.
        target.has_long_accesses.store(pending.iter().any(|&(proc, _)| proc == target.proc), Relaxed);
        guard.check(self, Needs::Peer(target.proc))
    }

    /// Checks for the faults that end a flush before it has begun. No device has the buffers then either.
    pub(super) fn check_before_flush(&self, guard: &mut Guard, needs: Needs) -> Result<()> {
        let target = if let Needs::Peer(proc) = needs { Some(proc) } else { None };
        guard.check(self, needs).inspect_err(|_| await_all(guard, self.long_accesses(target)))
    }
}

fn await_all(guard: &mut Guard, tokens: Vec<Token>) {
    let mut left = &tokens[..];
    guard.wait(
        || Reason::Operations(tokens.clone()),
        |engine| {
            while left.first().is_some_and(|&token| !engine.ops.is_pending(token)) {
                left = &left[1..];
            }
            left.is_empty().then_some(())
        },
    );
}
