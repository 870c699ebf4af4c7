//! How others get a rank to read its rings, whatever its program is doing.
//!
//! They knock, which rings the bell of the rank's parked thread. But a thread of the program that waits
//! in the library *attends* the door: it reads the rings anyway, so the parked thread is left asleep. If
//! anyone has knocked meanwhile, it looks at the rings once more as it leaves. Both sides have a fence,
//! so either that look finds the record, or the knock finds the door unattended.

use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::fence;
use super::{Bell, Words};

const UNATTENDED: u64 = 0;
const ATTENDED: u64 = 1;
const KNOCKED: u64 = 2;

#[derive(Clone)]
pub struct Door {
    /// For what only the parked thread can do.
    pub bell: Bell,
    state: Words,
}

impl Door {
    pub(super) fn new(words: Words) -> Door {
        Door { bell: Bell::new(words.part(0, 1)), state: words.part(1, 1) }
    }

    /// Call it after writing what cannot wait for the rank's next call.
    #[inline]
    pub fn knock(&self) {
        if !self.reaches_attendant() {
            self.bell.ring();
        }
    }

    #[inline]
    pub(super) fn reaches_attendant(&self) -> bool {
        fence(SeqCst);
        match self.state[0].load(Relaxed) {
            ATTENDED => self.state[0].compare_exchange(ATTENDED, KNOCKED, SeqCst, Relaxed) != Err(UNATTENDED),
            state => state == KNOCKED,
        }
    }

    /// For the rank, while the door is unattended.
    #[inline]
    pub fn attend(&self) {
        self.state[0].store(ATTENDED, Relaxed);
    }

    /// Ends the attendance. If it returns true, look for work or else ring the bell.
    #[inline]
    #[must_use]
    pub fn leave(&self) -> bool {
        let has_knocked = self.state[0].swap(UNATTENDED, SeqCst) == KNOCKED;
        if has_knocked {
            fence(SeqCst);
        }
        has_knocked
    }
}
