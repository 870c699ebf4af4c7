//! How a sleeper learns that there is something to read.
//!
//! The sleeper arms its doorbell, looks for work once more, and sleeps. A writer publishes, and then
//! looks at the doorbell. Each must not miss the other, which would take a fence on both sides, and a
//! fence makes a sender wait for its cache line on every message. So only the sleeper has one. A
//! writer that saw the doorbell unarmed has at most a store still on its way to the cache, and the
//! sleeper allows for it: its first sleep lasts only a [`NAP`], after which it looks again.

use std::time::Duration;

use rustix::thread::futex;

use super::Words;
use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicU64, fence};

/// The longest that a thread sleeps right after it has armed a doorbell.
pub const NAP: Duration = Duration::from_millis(1);

/// Odd while armed. It only counts up, so that a ring is not lost when another thread arms it again.
#[derive(Clone)]
pub struct Doorbell(Words);

/// The state of a doorbell when it was armed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

/// Keeps a load after a store in the program. The nap does the rest; a model gives it as a fence.
#[inline(always)]
pub(super) fn light_fence() {
    #[cfg(not(loom))]
    std::sync::atomic::compiler_fence(SeqCst);
    #[cfg(loom)]
    fence(SeqCst);
}

impl Doorbell {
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

    /// Asks to be rung. Look for work after this and before sleeping.
    pub fn arm(&self) -> Ticket {
        let ticket = Ticket(self.word().fetch_or(1, SeqCst) | 1);
        fence(SeqCst);
        ticket
    }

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

    /// The second half of ringing. Whoever buries a process does it for each doorbell that the process could reach,
    /// as that may have died after the first half, and no one else would then find the doorbell armed.
    #[cold]
    pub fn wake(&self) {
        // It fails only for a bad address.
        let _ = futex::wake(self.futex(), futex::Flags::empty(), i32::MAX as u32);
    }
}
