//! The parked thread, which drives the engine while the program is outside the library.
//!
//! It sleeps on a bell of its own, rung only for what cannot wait, and not while a thread of the
//! program attends the door. If it then finds the program
//! inside, it naps without listening, so a busy job wakes it at most once a nap. It goes back to deep
//! sleep only when it, or the program, has looked at everything since the bell was armed.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use outrigger_proto::shm::{Bell, NAP, Slate, Ticket};

use super::{Cx, core};
use crate::process::Process;

/// How long to stay after the last work, in case the peer follows up at once. Where cores are short,
/// staying would keep the answer from leaving.
const LINGER: Duration = Duration::from_micros(50);

/// Counts the program's rounds of progress that found nothing to do. Written under the engine's lock.
static IDLE_ROUNDS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub(super) fn note_idle_round() {
    IDLE_ROUNDS.store(IDLE_ROUNDS.load(Relaxed).wrapping_add(1), Relaxed);
}

pub(super) fn spawn(process: &'static Process) -> io::Result<()> {
    let ticket = process.door().bell.arm();
    spawn_without_signals("outrigger-park", move || {
        ask_for_short_slices();
        let linger = if process.crowded { Duration::ZERO } else { LINGER };
        serve(&process.door().bell, ticket, &process.block.slate(), linger)
    })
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

fn serve(bell: &Bell, mut ticket: Ticket, slate: &Slate, linger: Duration) -> ! {
    let mut answered = 0;
    loop {
        // The bell is armed here, so a later question rings it.
        if slate.question() != answered {
            answered = slate.question();
            intervene(|engine| slate.answer(answered, engine.snapshot()));
        }
        while !bell.has_rung(ticket) {
            watch(bell, ticket);
        }
        let has_visited = visit(linger);
        ticket = bell.arm();
        if has_visited && visit(Duration::ZERO) {
            bell.sleep(ticket, Some(NAP));
        } else {
            thread::sleep(NAP);
        }
    }
}

/// Makes sure that all has been seen that came before the bell was armed, and sleeps until it rings.
fn watch(bell: &Bell, ticket: Ticket) {
    let rounds = IDLE_ROUNDS.load(Relaxed);
    // The first of the program's rounds may have begun too early.
    while !bell.has_rung(ticket)
        && IDLE_ROUNDS.load(Relaxed).wrapping_sub(rounds) < 2
        && !visit(Duration::ZERO)
    {
        thread::sleep(NAP);
    }
    bell.sleep(ticket, None);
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
