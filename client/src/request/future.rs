//! Requests as futures, under any executor.
//!
//! A poll makes progress itself. If that does not end the operation, it arms the rank's bell and leaves
//! its waker with a thread that wakes all of them when the bell rings. That thread starts at the first
//! such poll, and never touches the engine.

use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::task::{Poll, Waker};

use outrigger_proto::shm::{Bell, NAP, Ticket};

use super::{AnyRequest, Outcome};
use crate::engine::{enter, spawn_without_signals};
use crate::process;
use crate::sync::lock;

/// The wakers, each with the ticket of the bell at its poll. Tickets only grow.
static WAITING: Mutex<Vec<(Ticket, Waker)>> = Mutex::new(Vec::new());
static HAS_WAITING: Condvar = Condvar::new();

impl AnyRequest {
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Outcome> {
        static STARTED: Once = Once::new();

        let inside = enter();
        let (cx, bell) = (inside.cx(), inside.cx().engine().process.bell());
        let mut ticket = None;
        while cx.engine().ops.is_pending(self.token) {
            let armed = bell.arm();
            if !cx.progress() {
                ticket = Some(armed);
                break;
            }
        }
        let found = cx.engine().find(self.token, true);
        let Some(found) = found else {
            STARTED.call_once(|| {
                cx.engine().sleepers += 1;
                spawn_without_signals("outrigger-wake", || wake_futures(bell))
                    .unwrap_or_else(|cause| process::fail(format_args!("can't start a thread: {cause}"), 1));
            });
            let mut waiting = lock(&WAITING);
            if !waiting.last().is_some_and(|(_, last)| last.will_wake(waker)) {
                waiting.extend(ticket.map(|ticket| (ticket, waker.clone())));
            }
            HAS_WAITING.notify_one();
            return Poll::Pending;
        };
        drop(inside);
        Poll::Ready(self.conclude(found))
    }
}

fn wake_futures(bell: &Bell) {
    let mut napped_on = None;
    loop {
        let waiting = HAS_WAITING.wait_while(lock(&WAITING), |waiting| waiting.is_empty());
        let ticket = waiting.unwrap_or_else(PoisonError::into_inner)[0].0;
        bell.sleep(ticket, (napped_on.replace(ticket) != Some(ticket)).then_some(NAP));
        let woken = std::mem::take(&mut *lock(&WAITING));
        woken.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
