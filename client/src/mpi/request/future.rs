//! Requests as futures, under any executor.
//!
//! A poll makes progress itself. If that does not end the operation, it arms the rank's doorbell and leaves
//! its waker with a thread that wakes all of them when the doorbell rings. That thread comes and goes as
//! it is needed, and never touches the engine.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::task::{Poll, Waker};

use outrigger_proto::shm::{Doorbell, NAP, Ticket};

use super::{AnyRequest, Outcome};
use crate::base::process;
use crate::base::threads::lock;
use crate::progress::{IDLE_LIFE, enter, has_paused_senders, spawn_without_signals};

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

        let inside = enter();
        let (cx, doorbell) = (inside.cx(), inside.cx().engine().process.doorbell());
        let mut ticket = None;
        while cx.engine().ops.is_pending(self.token) {
            let armed = doorbell.arm();
            if !cx.progress() {
                ticket = Some(armed);
                break;
            }
        }
        let found = cx.engine().find(self.token, true);
        let Some(found) = found else {
            COUNTED.call_once(|| cx.engine().sleepers += 1);
            // No record says that a pause has lasted too long.
            if has_paused_senders() {
                cx.looked_in_vain();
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
        drop(inside);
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
