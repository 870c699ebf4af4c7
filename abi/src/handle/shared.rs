//! Objects that the library hands out again, as `MPI_Type_get_contents` does.
//!
//! Programs compare such handles, so an object has at most one at a time. A word in the object holds
//! the handle and, above it, how often the program has still to free it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use outrigger::Result;

use super::{Handle, Handled};

const HOLD: usize = 1 << 32;

pub trait Shared: Handled + Clone {
    fn word(&self) -> &AtomicUsize;

    /// Its handle, if that is one of the ABI's constants.
    fn constant(&self) -> Option<usize>;

    /// Its handle, which must then be released once more.
    fn hold(&self) -> Result<Handle<Self>> {
        if let Some(constant) = self.constant() {
            return Ok(Handle::new(constant));
        }
        loop {
            let again = |word: usize| (word != 0).then(|| word.checked_add(HOLD).unwrap_or(word));
            if let Ok(word) = self.word().fetch_update(AcqRel, Acquire, again) {
                return Ok(Handle::new(word % HOLD));
            }
            let handle = Handle::insert(self.clone())?;
            if self.word().compare_exchange(0, HOLD + handle.value(), AcqRel, Acquire).is_ok() {
                return Ok(handle);
            }
            handle.remove()?;
        }
    }

    /// Whether the next release frees the handle.
    fn is_held_once(&self) -> bool {
        self.word().load(Acquire) / HOLD == 1
    }

    fn release(handle: Handle<Self>) -> Result<()> {
        let object = handle.get()?;
        let fewer = |word: usize| Some(if word < 2 * HOLD { 0 } else { word - HOLD });
        if !handle.is_predefined()
            && object.word().fetch_update(AcqRel, Acquire, fewer).is_ok_and(|word| word < 2 * HOLD)
        {
            handle.remove()?;
        }
        Ok(())
    }

    /// Lends the handle to a callback. The program may have freed its own by now.
    fn lend<R>(&self, callback: impl FnOnce(Handle<Self>) -> R) -> Result<R> {
        let handle = self.hold()?;
        let outcome = callback(handle);
        Self::release(handle).map(|()| outcome)
    }
}
