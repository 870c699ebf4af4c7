//! Where a rank that crashes leaves its stack. The daemon reads it once the rank has gone.

use serde::Serialize;

use super::Words;
use super::atomic::Ordering::{Acquire, Release};
use crate::stack::Crash;

pub(super) const CRASH_BYTES: usize = 4 << 10;

/// One rank's page for a [`Crash`].
pub struct CrashPage {
    /// It lies among words that are in use anyway, so that the page of a rank that has not crashed stays untouched.
    pub(super) length: Words,
    pub(super) text: Words,
}

impl CrashPage {
    /// Leaves out as many files as need be. It neither allocates nor locks, so a signal handler may call it.
    pub fn write(&self, crash: &mut Crash<impl Serialize>) {
        let mut room = [0; CRASH_BYTES];
        loop {
            if let Ok(bytes) = postcard::to_slice(crash, &mut room) {
                self.text.store_bytes(bytes);
                return self.length[0].store(bytes.len() as u64, Release);
            }
            if crash.files.pop().is_none() {
                return;
            }
        }
    }

    /// `None` if the rank has left nothing, or nothing that makes sense.
    pub fn read(&self) -> Option<Crash> {
        // Acquire pairs with the release in `write`.
        postcard::from_bytes(&self.text.load_bytes(self.length[0].load(Acquire) as usize)).ok()
    }
}
