//! The progress thread, which drives the engine while the program is outside the library.
//!
//! It sleeps on a doorbell of its own, which is rung only for what cannot wait, and not while a thread of the program
//! waits in the library. If it finds the program inside, it naps without arming the doorbell, so a busy job wakes it at
//! most once a nap. It sleeps for good only when it, or the program, has polled since the doorbell was armed.
//!
//! It runs while a session is open. No thread of the library stays for good, because a process whose main
//! thread has called `pthread_exit` ends only with its last thread.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use outrigger_proto::attach::Crowding;
use outrigger_proto::shm::{Doorbell, NAP, Question, Ticket, ask_for_short_slices};

use super::{Driver, GuardOf, inquiry, lane_thread};
use crate::base::process::{self, Process};
use crate::base::profile;
use crate::base::threads::{lock, spawn_without_signals};

/// How long to stay after the last work, in case the peer follows up at once. Where cores are short,
/// staying would keep the answer from leaving.
const LINGER: Duration = Duration::from_micros(50);

static IS_RUNNING: Mutex<bool> = Mutex::new(false);

/// Counts the program's polls that found nothing to do. Written under the engine's lock.
static IDLE_POLLS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub(super) fn note_idle_poll() {
    IDLE_POLLS.store(IDLE_POLLS.load(Relaxed).wrapping_add(1), Relaxed);
}

thread_local!(static IS_CURRENT: Cell<bool> = const { Cell::new(false) });

/// Whether the caller runs on it.
pub(crate) fn is_current() -> bool {
    IS_CURRENT.get()
}

/// Starts the thread, unless it is there. The session has been counted as open.
pub(crate) fn session_opened<E: Driver>(process: &'static Process) {
    let mut is_running = lock(&IS_RUNNING);
    profile::note_sessions(process.block.open().load(SeqCst));
    if !*is_running {
        let ticket = process.progress_doorbell().inner.arm();
        spawn_without_signals("outrigger-prog", move || {
            IS_CURRENT.set(true);
            ask_for_short_slices(true);
            serve::<E>(process, ticket)
        })
        .unwrap_or_else(|cause| process::fail(format_args!("can't start a thread: {cause}"), 1));
        *is_running = true;
    }
    if !lane_thread::start::<E>(process) {
        process::fail(format_args!("can't start a thread"), 1);
    }
}

/// Lets the thread end, if that was the last session. The session is no longer counted as open.
pub(crate) fn session_closed(process: &Process) {
    profile::note_sessions(process.block.open().load(SeqCst));
    process.progress_doorbell().inner.ring();
    lane_thread::session_closed();
}

/// Whether a thread that runs while a session is open is to end now.
pub(super) fn should_end(process: &Process, is_running: &Mutex<bool>) -> bool {
    let mut is_running = lock(is_running);
    *is_running = process.block.open().load(SeqCst) != 0;
    !*is_running
}

pub(super) fn linger(process: &Process) -> Duration {
    if process.crowding == Crowding::None { LINGER } else { Duration::ZERO }
}

fn serve<E: Driver>(process: &Process, mut ticket: Ticket) {
    let (doorbell, snapshot_page, mut answered) =
        (&process.progress_doorbell().inner, process.block.snapshot_page(), Question::default());
    let linger = linger(process);
    // The doorbell is armed here, so a later question, or the end of a session, rings it.
    while !should_end(process, &IS_RUNNING) {
        if snapshot_page.question() != answered {
            answered = snapshot_page.question();
            snapshot_page.answer(answered, inquiry::take_snapshot::<E>(process, answered.wants_stacks()));
        }
        while !doorbell.has_rung(ticket) {
            watch::<E>(doorbell, ticket);
        }
        let has_driven = drive::<E>(linger);
        ticket = doorbell.arm();
        if has_driven && drive::<E>(Duration::ZERO) {
            doorbell.sleep(ticket, Some(NAP));
        } else {
            thread::sleep(NAP);
        }
    }
}

/// Makes sure that all has been seen that came before the doorbell was armed, and sleeps until it rings.
fn watch<E: Driver>(doorbell: &Doorbell, ticket: Ticket) {
    let polls = IDLE_POLLS.load(Relaxed);
    // The first of the program's polls may have begun too early.
    while !doorbell.has_rung(ticket)
        && IDLE_POLLS.load(Relaxed).wrapping_sub(polls) < 2
        && !drive::<E>(Duration::ZERO)
    {
        thread::sleep(NAP);
    }
    doorbell.sleep(ticket, None);
}

/// Drives the engine until it has been idle for `linger`. False if the program is inside, or wants to be.
pub(super) fn drive<E: Driver>(linger: Duration) -> bool {
    let has_finished = GuardOf::<E>::visit(false, |guard| {
        let mut leave_at = None;
        while !guard.is_wanted() {
            if guard.advance(false) {
                leave_at = Some(Instant::now() + linger);
            } else if leave_at.is_some_and(|time| Instant::now() < time) {
                std::hint::spin_loop();
            } else {
                guard.links.arm();
                return true;
            }
        }
        false
    });
    has_finished.unwrap_or(false)
}

/// For any thread of the library: changes something in the engine, and lets that take effect.
pub(super) fn intervene<E: Driver, T>(change: impl FnOnce(&mut E) -> T) -> T {
    let value = GuardOf::<E>::visit(true, |guard| {
        let value = change(guard);
        while guard.advance(false) && !guard.is_wanted() {}
        value
    });
    value.expect("a visit that may wait gets the lock")
}
