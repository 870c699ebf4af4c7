//! Takes the stacks of other threads, by a real-time signal that the program does not use.
//!
//! A signal cuts calls such as `sleep` short, so this is only for a job that is about to be ended. The handler stays, as a
//! signal may come late.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use outrigger_proto::shm::NAP;
use outrigger_proto::stack::DEPTH;

use super::tasks::KernelThread;
use crate::base::unwind::walk_interrupted;

/// How long all threads together have to answer.
const PATIENCE: Duration = Duration::from_millis(1500);

/// A thread that was asleep stays in the handler for so many seconds, or until the signal that ends the job. It would else
/// go on as if its sleep were over, and release the other ranks before they have answered.
const STAY: u32 = 3;

/// The id of the thread that is asked. It makes that [`BUSY`], and then [`DONE`].
static TARGET: AtomicI32 = AtomicI32::new(DONE);
const BUSY: i32 = -1;
const DONE: i32 = 0;

static WAS_ASLEEP: AtomicBool = AtomicBool::new(false);
static FRAMES: [AtomicUsize; DEPTH] = [const { AtomicUsize::new(0) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// A stack for each thread. It is empty if the thread blocks the signal, or is late. Only one thread may call this.
pub(crate) fn stacks_of(threads: &[KernelThread]) -> Vec<Vec<usize>> {
    static SIGNAL: OnceLock<Option<c_int>> = OnceLock::new();

    let deadline = Instant::now() + PATIENCE;
    let stack = |thread| ask(thread, (*SIGNAL.get_or_init(take_free_signal))?, deadline);
    threads.iter().map(|thread| stack(thread).unwrap_or_default()).collect()
}

fn ask(thread: &KernelThread, signal: c_int, deadline: Instant) -> Option<Vec<usize>> {
    if thread.blocks(signal) || TARGET.load(SeqCst) != DONE {
        return None;
    }
    COUNT.store(0, SeqCst);
    WAS_ASLEEP.store(!thread.is_running, SeqCst);
    TARGET.store(thread.id, SeqCst);
    // SAFETY: the call takes no pointer, and the signal has our handler.
    let is_sent = unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread.id, signal) } == 0;
    while is_sent && TARGET.load(SeqCst) != DONE && Instant::now() < deadline {
        thread::sleep(NAP);
    }
    let has_answered = TARGET.compare_exchange(thread.id, DONE, SeqCst, SeqCst) == Err(DONE);
    has_answered.then(|| FRAMES[..COUNT.load(SeqCst)].iter().map(|frame| frame.load(SeqCst)).collect())
}

fn take_free_signal() -> Option<c_int> {
    // SAFETY: actions are plain data, and the handler neither allocates nor takes a lock of the program's.
    (libc::SIGRTMIN()..=libc::SIGRTMAX()).rev().find(|&signal| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL && {
            (action.sa_sigaction, action.sa_flags) = (answer as *const () as usize, libc::SA_RESTART);
            libc::sigaction(signal, &action, ptr::null_mut()) == 0
        }
    })
}

extern "C" fn answer(_signal: c_int) {
    if TARGET.compare_exchange(rustix::thread::gettid().as_raw_pid(), BUSY, SeqCst, SeqCst).is_err() {
        return;
    }
    // SAFETY: each thread has an `errno`.
    let errno = unsafe { *libc::__errno_location() };
    walk_interrupted(|number, frame| {
        FRAMES[number].store(frame.address, SeqCst);
        COUNT.store(number + 1, SeqCst);
    });
    let stay = if WAS_ASLEEP.load(SeqCst) { STAY } else { 0 };
    TARGET.store(DONE, SeqCst);
    // SAFETY: a signal handler may call `sleep`.
    unsafe {
        libc::sleep(stay);
        *libc::__errno_location() = errno;
    }
}
