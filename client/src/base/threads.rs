//! What the library's threads have in common.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{env, io, mem, ptr, thread};

use outrigger_proto::shm::NAP;

/// How long a thread of the library stays idle before it ends. The progress thread is exempt.
pub(crate) const IDLE_LIFE: Duration = Duration::from_millis(200);

pub(crate) static IS_UNDER_VALGRIND: LazyLock<bool> =
    LazyLock::new(|| env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("/vgpreload_")));

/// Empty unless the process is under Valgrind.
static JOINABLE: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// Tells the caller from all other threads that are alive. `thread::current` would leave a block on the heap of a thread
/// that C has started, which leak checkers report.
pub(crate) fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

/// Locks a mutex whose data stays sound if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread of the library. The program's signals never go to it.
pub(crate) fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = spawn_joinable(name, run)?;
    if *IS_UNDER_VALGRIND {
        let mut threads = lock(&JOINABLE);
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
    }
    Ok(())
}

/// For the end of a process under Valgrind, which reports the memory of a thread that is still there. The threads have been
/// told to end, but it gives up on one that takes long.
pub(crate) fn join_all() {
    const PATIENCE: Duration = Duration::from_secs(2);

    let start = Instant::now();
    for thread in mem::take(&mut *lock(&JOINABLE)) {
        while !thread.is_finished() && start.elapsed() < PATIENCE {
            thread::sleep(NAP);
        }
        if thread.is_finished() {
            drop(thread.join());
        }
    }
}

fn spawn_joinable(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // SAFETY: both sets are valid, and the caller's mask is back before anything else runs on this thread.
    unsafe {
        let (mut all, mut former) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut former);
        let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &former, ptr::null_mut());
        spawned
    }
}
