//! Requests as futures, under any executor.
//!
//! A poll makes progress itself. If that does not end the operation, it arms the rank's doorbell and leaves
//! its waker with a thread that wakes all of them when the doorbell rings. That thread comes and goes as
//! it is needed, and never touches the engine.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::task::{Poll, Waker};

use outrigger_proto::shm::{Doorbell, NAP, Ticket};

use super::any::find;
use super::{AnyRequest, Outcome};
use crate::base::process;
use crate::base::threads::{IDLE_LIFE, lock, spawn_without_signals};
use crate::progress::enter;
use crate::runtime::ticks_are_wanted;

struct Waiting {
    /// Each with the ticket of the doorbell at its poll. Tickets only grow.
    wakers: Vec<(Ticket, Waker)>,
    has_thread: bool,
}

static WAITING: Mutex<Waiting> = Mutex::new(Waiting { wakers: Vec::new(), has_thread: false });
static HAS_WAITING: Condvar = Condvar::new();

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
        let found = find(&mut guard, self.token, true);
        let Some(found) = found else {
            COUNTED.call_once(|| guard.add_sleeper());
            // No record says that a pause has lasted too long.
            if ticks_are_wanted() {
                guard.note_fruitless_look();
                doorbell.ring();
            }
            let mut waiting = lock(&WAITING);
            if !std::mem::replace(&mut waiting.has_thread, true) {
                spawn_without_signals("outrigger-wake", || wake_futures(doorbell))
                    .unwrap_or_else(|cause| process::fail(format_args!("can't start a thread: {cause}"), 1));
            }
            if !waiting.wakers.last().is_some_and(|(_, last)| last.will_wake(waker)) {
                waiting.wakers.extend(ticket.map(|ticket| (ticket, waker.clone())));
            }
            HAS_WAITING.notify_one();
            return Poll::Pending;
        };
        drop(guard);
        Poll::Ready(self.conclude(found))
    }
}

fn wake_futures(doorbell: &Doorbell) {
    let mut napped_on = None;
    loop {
        let waited =
            HAS_WAITING.wait_timeout_while(lock(&WAITING), IDLE_LIFE, |waiting| waiting.wakers.is_empty());
        let (mut waiting, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(&(ticket, _)) = waiting.wakers.first() else {
            waiting.has_thread = false;
            return;
        };
        drop(waiting);
        doorbell.sleep(ticket, (napped_on.replace(ticket) != Some(ticket)).then_some(NAP));
        let woken = std::mem::take(&mut lock(&WAITING).wakers);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
