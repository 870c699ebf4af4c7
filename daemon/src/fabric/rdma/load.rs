//! Keeps a device's library from changing how the daemon takes signals.

use std::mem::MaybeUninit;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Runs `open`, which loads a library and opens a device. The threads that it starts take no signal, and
/// the handlers that it installs are removed: some providers would catch SIGTERM, or write a file on a crash.
pub fn shielded<T>(open: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the set is valid");
    let current = |signal| {
        let mut action = MaybeUninit::zeroed();
        // SAFETY: it only reads the action.
        unsafe { libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr()) };
        (signal, action)
    };
    let actions: Vec<_> = Signal::iterator().map(current).collect();
    let opened = open();
    for (signal, action) in actions {
        // SAFETY: the action was in force before. Those that can't be changed are refused.
        unsafe { libc::sigaction(signal as i32, action.as_ptr(), std::ptr::null_mut()) };
    }
    mask.thread_set_mask().expect("the set is valid");
    opened
}
