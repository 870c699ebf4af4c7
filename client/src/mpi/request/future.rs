//! Requests as futures, under any executor.
//!
//! A poll makes progress itself. If the operation is still pending, it arms the rank's doorbell and leaves its
//! waker with the waker thread, which sleeps on the doorbell and wakes all futures when it rings. That thread
//! starts on demand, ends when idle, and never touches the engine.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::task::{Poll, Waker};

use outrigger_proto::shm::{Doorbell, NAP, Ticket};

use super::any::test_operation;
use super::{AnyRequest, Outcome};
use crate::base::process;
use crate::base::threads::{IDLE_LIFE, lock, spawn_without_signals};
use crate::progress::enter;
use crate::runtime::{lane_thread, ticks_are_wanted};

struct PendingFutures {
    /// Each with the doorbell's ticket from its poll. Tickets only grow, so the first is the oldest.
    wakers: Vec<(Ticket, Waker)>,
    has_thread: bool,
}

static PENDING: Mutex<PendingFutures> = Mutex::new(PendingFutures { wakers: Vec::new(), has_thread: false });
static HAS_PENDING: Condvar = Condvar::new();

impl AnyRequest {
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Outcome> {
        static COUNTED: Once = Once::new();

        let mut guard = enter();
        let doorbell = guard.process.doorbell();
        let mut ticket = None;
        while guard.ops.is_pending(self.token) {
            let armed = doorbell.arm();
            if !guard.poll() {
                ticket = Some(armed);
                break;
            }
        }
        let found = test_operation(&mut guard, self.token, true);
        let Some(found) = found else {
            guard.links.arm();
            COUNTED.call_once(|| guard.add_sleeper());
            // A timeout rings no doorbell. So while one is running, have the future polled again at once.
            if ticks_are_wanted() {
                guard.note_fruitless_look();
                doorbell.ring();
            }
            let mut pending = lock(&PENDING);
            if !std::mem::replace(&mut pending.has_thread, true) {
                spawn_without_signals("outrigger-wake", || wake_futures(doorbell))
                    .unwrap_or_else(|cause| process::fail(format_args!("can't start a thread: {cause}"), 1));
            }
            if !pending.wakers.last().is_some_and(|(_, last)| last.will_wake(waker)) {
                pending.wakers.extend(ticket.map(|ticket| (ticket, waker.clone())));
            }
            HAS_PENDING.notify_one();
            return Poll::Pending;
        };
        drop(guard);
        Poll::Ready(self.complete_with(found))
    }
}

/// The waker thread. Its first sleep on a ticket is a short one, which covers a ring that raced with the
/// arming.
fn wake_futures(doorbell: &Doorbell) {
    let mut napped_on = None;
    loop {
        let waited =
            HAS_PENDING.wait_timeout_while(lock(&PENDING), IDLE_LIFE, |pending| pending.wakers.is_empty());
        let (mut pending, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(&(ticket, _)) = pending.wakers.first() else {
            pending.has_thread = false;
            return;
        };
        drop(pending);
        lane_thread::watch_for_sleeper();
        doorbell.sleep(ticket, (napped_on.replace(ticket) != Some(ticket)).then_some(NAP));
        let woken = std::mem::take(&mut lock(&PENDING).wakers);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
