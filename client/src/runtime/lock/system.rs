//! All that the lock needs of the machine. Its model puts `loom` in the place of this file.

use std::sync::LazyLock;
pub(super) use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};
pub(super) use std::sync::{Mutex, MutexGuard};
pub(super) use std::thread::yield_now;

use rustix::thread::{MembarrierCommand, membarrier};

/// Whether [`fence_all_threads`] works. A sandbox may refuse the system call, and then no lock is biased.
pub(super) fn can_fence_all_threads() -> bool {
    static IS_REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
    *IS_REGISTERED
}

/// Has every thread of the process pass through a full fence before this returns.
pub(super) fn fence_all_threads() {
    membarrier(MembarrierCommand::PrivateExpedited).expect("membarrier works once it is registered");
}

/// A number above 1 that no other living thread has. A call to the C library would spill the caller's registers.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn this_thread() -> usize {
    let thread;
    // SAFETY: the x86-64 ABI has the first word of a thread's control block point to itself.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, nomem, preserves_flags))
    };
    thread
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}
