//! What the library's threads have in common.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem, ptr, thread};

/// How long a thread of the library stays idle before it ends. The progress thread is exempt.
pub(crate) const IDLE_LIFE: Duration = Duration::from_millis(200);

/// Locks a mutex whose data stays sound if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
