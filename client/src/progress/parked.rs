//! The progress thread, which drives the engine while the program is outside the library.
//!
//! It sleeps on a doorbell of its own, rung only for what cannot wait, and not while a thread of the
//! program attends the progress_doorbell. If it then finds the program
//! inside, it naps without listening, so a busy job wakes it at most once a nap. It goes back to deep
//! sleep only when it, or the program, has looked at everything since the doorbell was armed.
//!
//! It runs while a session is open. No thread of the library stays for good, because a process whose main
//! thread has called `pthread_exit` ends only with its last thread.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use outrigger_proto::shm::{Doorbell, NAP, Ticket};

use super::{Cx, core};
use crate::base::process::{self, Process};
use crate::base::threads::lock;

/// How long to stay after the last work, in case the peer follows up at once. Where cores are short,
/// staying would keep the answer from leaving.
const LINGER: Duration = Duration::from_micros(50);

/// The library's other threads end when they have had nothing to do for so long.
pub(crate) const IDLE_LIFE: Duration = Duration::from_millis(200);

static IS_RUNNING: Mutex<bool> = Mutex::new(false);

/// Counts the program's rounds of progress that found nothing to do. Written under the engine's lock.
static IDLE_ROUNDS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub(super) fn note_idle_round() {
    IDLE_ROUNDS.store(IDLE_ROUNDS.load(Relaxed).wrapping_add(1), Relaxed);
}

/// Starts the thread, unless it is there. The session has been counted as open.
pub(crate) fn session_opened(process: &'static Process) {
    let mut is_running = lock(&IS_RUNNING);
    if !*is_running {
        let ticket = process.progress_doorbell().inner.arm();
        spawn_without_signals("outrigger-park", move || {
            ask_for_short_slices();
            serve(process, ticket)
        })
        .unwrap_or_else(|cause| process::fail(format_args!("can't start a thread: {cause}"), 1));
        *is_running = true;
    }
}

/// Lets the thread end, if that was the last session. The session is no longer counted as open.
pub(crate) fn session_closed(process: &Process) {
    process.progress_doorbell().inner.ring();
}

/// Whether the thread is to end now.
fn resigns(process: &Process) -> bool {
    let mut is_running = lock(&IS_RUNNING);
    *is_running = process.block.open().load(SeqCst) != 0;
    !*is_running
}

/// Starts a thread of the library. The program's signals never go to it.
pub(crate) fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: both sets are valid, and the caller's mask is back before anything else runs on this thread.
    unsafe {
        let (mut all, mut former) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut former);
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &former, ptr::null_mut());
        spawned.map(drop)
    }
}

/// From Linux 6.12, a thread with a shorter slice preempts the computing one as it wakes. Older
/// kernels ignore the request.
fn ask_for_short_slices() {
    const SLICE_NS: u64 = 100_000;

    // SAFETY: the attributes are plain data of the size given.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size_of::<libc::sched_attr>(), 0) == 0 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

fn serve(process: &Process, mut ticket: Ticket) {
    let (doorbell, snapshot_page, mut answered) =
        (&process.progress_doorbell().inner, process.block.snapshot_page(), 0);
    let linger = if process.crowded { Duration::ZERO } else { LINGER };
    // The doorbell is armed here, so a later question, or the end of a session, rings it.
    while !resigns(process) {
        if snapshot_page.question() != answered {
            answered = snapshot_page.question();
            intervene(|engine| snapshot_page.answer(answered, engine.snapshot()));
        }
        while !doorbell.has_rung(ticket) {
            watch(doorbell, ticket);
        }
        let has_visited = visit(linger);
        ticket = doorbell.arm();
        if has_visited && visit(Duration::ZERO) {
            doorbell.sleep(ticket, Some(NAP));
        } else {
            thread::sleep(NAP);
        }
    }
}

/// Makes sure that all has been seen that came before the doorbell was armed, and sleeps until it rings.
fn watch(doorbell: &Doorbell, ticket: Ticket) {
    let rounds = IDLE_ROUNDS.load(Relaxed);
    // The first of the program's rounds may have begun too early.
    while !doorbell.has_rung(ticket)
        && IDLE_ROUNDS.load(Relaxed).wrapping_sub(rounds) < 2
        && !visit(Duration::ZERO)
    {
        thread::sleep(NAP);
    }
    doorbell.sleep(ticket, None);
}

/// Drives the engine until it has been idle for `linger`. False if the program is inside, or wants to be.
fn visit(linger: Duration) -> bool {
    let Some(guard) = core().try_visit() else { return false };
    let mut leave_at = None;
    while !guard.is_wanted() {
        if Cx::of(&guard).advance(false) {
            leave_at = Some(Instant::now() + linger);
        } else if leave_at.is_some_and(|time| Instant::now() < time) {
            std::hint::spin_loop();
        } else {
            return true;
        }
    }
    false
}

/// For another thread of the library: changes something in the engine, and lets that take effect.
pub(crate) fn intervene(change: impl FnOnce(&mut super::Engine)) {
    let guard = core().visit();
    let cx = Cx::of(&guard);
    change(&mut cx.engine());
    while cx.advance(false) && !guard.is_wanted() {}
}
