//! Keeps a device's library from changing how the process takes signals, and what its children inherit.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::rdma::nic::Nic;

/// The descriptors that would survive an `exec`.
fn inheritable() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: it only reads a flag, or fails.
    numbers.filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0).collect()
}

/// Runs `start` so that the threads which it starts take no signal.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the set is valid");
    let started = start();
    mask.thread_set_mask().expect("the set is valid");
    started
}

/// Runs `open`, which loads a library and opens a device. The threads that it starts take no signal, and
/// the handlers that it installs are removed: some providers would catch SIGTERM, or write a file on a crash.
pub fn shield_signals<T>(open: impl FnOnce() -> T) -> T {
    // SAFETY: an action is plain data, and this only reads one.
    let current = |signal| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action
    };
    let actions: Vec<_> = Signal::iterator().map(|signal| (signal, current(signal))).collect();
    let opened = without_signals(open);
    for (signal, action) in actions {
        if current(signal).sa_sigaction != action.sa_sigaction {
            // SAFETY: the action was in force before.
            unsafe { libc::sigaction(signal as i32, &action, std::ptr::null_mut()) };
        }
    }
    opened
}

/// As [`shield_signals`]. The descriptors that are opened meanwhile are closed on `exec`, which libfabric does not see to.
pub fn shielded<T>(open: impl FnOnce() -> T) -> T {
    let (before, opened) = (inheritable(), shield_signals(open));
    for number in inheritable().into_iter().filter(|number| !before.contains(number)) {
        // SAFETY: it only sets a flag, or fails.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    opened
}

/// Opens a device [`without_signals`], on a thread that ends before this returns. The caller's stack may be too small for a library's
/// start, and some providers bind the thread that opens them to a core.
pub fn on_own_thread(open: impl FnOnce() -> io::Result<Box<dyn Nic>> + Send) -> io::Result<Box<dyn Nic>> {
    struct Opened(Box<dyn Nic>);
    // SAFETY: a device that has just been opened shares nothing, and its library lets any one thread use it.
    unsafe impl Send for Opened {}

    let builder = thread::Builder::new().name("outrigger-open".into());
    let joined = without_signals(|| {
        thread::scope(|scope| builder.spawn_scoped(scope, || open().map(Opened)).map(|it| it.join()))
    })?;
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|opened| opened.0)
}

static HIDES_PINNED_PAGES: AtomicBool = AtomicBool::new(false);

/// Whether a child of `fork` lacks the pages that are registered with a card.
pub fn hides_pinned_pages() -> bool {
    HIDES_PINNED_PAGES.load(Relaxed)
}

/// Lets the process fork, if `library` is libibverbs or rests on it. From Linux 5.12 a child gets its own copy of pinned
/// pages. Before that they must be kept from it, or the parent would be left with a copy of what the device uses.
///
/// # Safety
/// Nothing has been registered yet.
#[cfg(any(feature = "ofi", feature = "verbs"))]
pub unsafe fn allow_forks(library: &libloading::Library) {
    const UNNEEDED: i32 = 2;

    // SAFETY: both functions take nothing, and return a number.
    let call =
        |name: &[u8]| unsafe { library.get::<unsafe extern "C" fn() -> i32>(name).ok().map(|call| call()) };
    if call(b"ibv_is_fork_initialized\0") != Some(UNNEEDED) && call(b"ibv_fork_init\0") == Some(0) {
        HIDES_PINNED_PAGES.store(true, Relaxed);
    }
}
