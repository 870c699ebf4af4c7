//! Keeps a device's library from changing how the process takes signals, and what its children inherit.

use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// The descriptors that would survive an `exec`.
fn inheritable() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: it only reads a flag, or fails.
    numbers.filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0).collect()
}

/// Runs `open`, which loads a library and opens a device. The threads that it starts take no signal, and
/// the handlers that it installs are removed: some providers would catch SIGTERM, or write a file on a crash.
/// The descriptors that it opens are closed on `exec`, which libfabric does not see to.
pub fn shielded<T>(open: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the set is valid");
    let current = |signal| {
        let mut action = MaybeUninit::zeroed();
        // SAFETY: it only reads the action.
        unsafe { libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr()) };
        (signal, action)
    };
    let actions: Vec<_> = Signal::iterator().map(current).collect();
    let (before, opened) = (inheritable(), open());
    for number in inheritable().into_iter().filter(|number| !before.contains(number)) {
        // SAFETY: it only sets a flag, or fails.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    for (signal, action) in actions {
        // SAFETY: the action was in force before. Those that can't be changed are refused.
        unsafe { libc::sigaction(signal as i32, action.as_ptr(), std::ptr::null_mut()) };
    }
    mask.thread_set_mask().expect("the set is valid");
    opened
}
