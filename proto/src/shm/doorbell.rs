//! How a sleeping thread learns that there is something to read.
//!
//! The sleeper *arms* its doorbell, looks for work once more, and sleeps. A writer publishes its work, and then
//! *rings*: it looks at the doorbell, and wakes the sleeper if that is armed. To be sure that one of them sees the other
//! would take a fence on both sides, and a fence makes a sender wait for its cache line on every message. So only the
//! sleeper has one. A writer that found the doorbell unarmed has at most a store still on its way to the cache, and the
//! sleeper allows for it: its first sleep lasts only a [`NAP`], after which it looks again.
//!
//! So this relies on a processor making a store visible to the others within a nap. Real ones drain
//! their stores far sooner, but no memory model promises a time.

#[cfg(not(all(test, loom)))]
use std::sync::atomic::compiler_fence;
use std::time::Duration;

use rustix::thread::futex;

use super::Words;
use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicU64, fence};
#[cfg(all(test, loom))]
use super::models::compiler_fence;

/// The longest that a thread sleeps right after it has armed a doorbell.
pub const NAP: Duration = Duration::from_millis(1);

/// For a thread that sleeps until it has urgent work. From Linux 6.12, one with a shorter slice preempts a computing one
/// as it wakes. Older kernels ignore the request. What the thread starts does not inherit it.
pub fn ask_for_short_slices(are_wanted: bool) {
    const SLICE_NS: u64 = 100_000;

    // SAFETY: the attributes are plain data of the size given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size_of::<libc::sched_attr>(), 0) == 0 {
            attributes.sched_runtime = if are_wanted { SLICE_NS } else { 0 };
            attributes.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}

/// A word of shared memory that threads sleep on. It is odd while armed, and only counts up, so that a wake-up is not
/// lost when another thread arms it again.
#[derive(Clone)]
pub struct Doorbell(Words);

/// The state of a doorbell when it was armed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

/// Keeps a load after a store in the program. The processor may still swap them, which the nap makes up for.
#[inline(always)]
pub(super) fn light_fence() {
    compiler_fence(SeqCst);
}

impl Doorbell {
    /// The doorbell that lies in `word`, which must be exactly one word.
    pub fn new(word: Words) -> Doorbell {
        assert_eq!(word.len(), 1);
        Doorbell(word)
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU64 {
        // SAFETY: `new` checked the length.
        unsafe { self.0.get_unchecked(0) }
    }

    fn futex(&self) -> &std::sync::atomic::AtomicU32 {
        let low_half = self.0.address(0).wrapping_add(if cfg!(target_endian = "big") { 4 } else { 0 });
        // SAFETY: the word is aligned and alive, and only the kernel reads it at this width.
        unsafe { &*low_half.cast() }
    }

    /// Asks to be woken. Look for work after this and before sleeping.
    pub fn arm(&self) -> Ticket {
        let ticket = Ticket(self.word().fetch_or(1, SeqCst) | 1);
        fence(SeqCst);
        ticket
    }

    /// Whether the doorbell has rung since it gave out `ticket`.
    pub fn has_rung(&self, ticket: Ticket) -> bool {
        self.word().load(SeqCst) != ticket.0
    }

    /// Sleeps until the doorbell has rung, `limit` has passed or a signal has come.
    pub fn sleep(&self, ticket: Ticket, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        // Every outcome means the same: look again.
        let _ = futex::wait(self.futex(), futex::Flags::empty(), ticket.0 as u32, limit.as_ref());
    }

    /// Disarms the doorbell. True if it was armed: its owner may be asleep, and the caller must wake it.
    #[inline(always)]
    pub fn disarm(&self) -> bool {
        light_fence();
        let state = self.word().load(Relaxed);
        state & 1 != 0 && self.word().compare_exchange(state, state.wrapping_add(1), SeqCst, Relaxed).is_ok()
    }

    /// Wakes those who [`Doorbell::sleep`]. Costs one load of a shared line when no one does.
    #[inline(always)]
    pub fn ring(&self) {
        if self.disarm() {
            self.wake();
        }
    }

    /// Wakes all sleepers, armed or not. When a process dies, call it on each doorbell that the process could reach:
    /// it may have died between disarming and waking, and no one else would then find the doorbell armed.
    #[cold]
    pub fn wake(&self) {
        // It fails only for a bad address.
        let _ = futex::wake(self.futex(), futex::Flags::empty(), i32::MAX as u32);
    }

    /// Whether its owner is asleep or about to be. It is only a hint.
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.word().load(Relaxed) & 1 != 0
    }
}
