//! How others get a rank to read its rings, whatever its program is doing: they wake its progress thread.
//!
//! A thread of the program that waits in the library reads the rings anyway, so it *suppresses* those wake-ups. If
//! one was suppressed, the thread looks at the rings once more as it leaves. Both sides then have a fence, so either
//! that look finds the record, or the writer finds wake-ups enabled. One that finds them enabled at once needs none: it rings,
//! and the thread's nap allows for a store that is still on its way.

use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::fence;
use super::{Doorbell, Words};

const ENABLED: u64 = 0;
const SUPPRESSED: u64 = 1;
/// Suppressed, and someone has tried to wake the thread meanwhile.
const MISSED: u64 = 2;

/// The doorbell of a rank's progress thread.
#[derive(Clone)]
pub struct ProgressDoorbell {
    /// What the thread sleeps on. Ring it directly for what only that thread can do.
    pub inner: Doorbell,
    state: Words,
}

impl ProgressDoorbell {
    pub(super) fn new(words: Words) -> ProgressDoorbell {
        ProgressDoorbell { inner: Doorbell::new(words.part(0, 1)), state: words.part(1, 1) }
    }

    /// Has the rank read its rings soon. Call it after writing a record that cannot wait for the rank's next call.
    #[inline]
    pub fn wake(&self) {
        if !self.defers_to_waiter() {
            self.inner.ring();
        }
    }

    /// Whether wake-ups are suppressed, in which case this notes that one was missed.
    #[inline]
    pub(super) fn defers_to_waiter(&self) -> bool {
        if self.state[0].load(Relaxed) == ENABLED {
            return false;
        }
        fence(SeqCst);
        match self.state[0].load(Relaxed) {
            SUPPRESSED => self.state[0].compare_exchange(SUPPRESSED, MISSED, SeqCst, Relaxed) != Err(ENABLED),
            state => state == MISSED,
        }
    }

    /// Suppresses wake-ups, since a thread of the rank will read the rings until [`Self::resume`]. Only the rank calls
    /// it, and only while they are enabled.
    #[inline]
    pub fn suppress(&self) {
        self.state[0].store(SUPPRESSED, Relaxed);
    }

    /// Enables wake-ups again. If it returns true one was missed: look for work, or else ring the doorbell.
    #[inline]
    #[must_use]
    pub fn resume(&self) -> bool {
        let was_missed = self.state[0].swap(ENABLED, SeqCst) == MISSED;
        if was_missed {
            fence(SeqCst);
        }
        was_missed
    }
}
