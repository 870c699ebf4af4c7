//! Objects that others may go on using when the program has freed them, and that the library hands out
//! again: datatypes, groups and error handlers.
//!
//! Programs compare such handles, and use copies of one that they have freed. So, as in other MPIs, an
//! object has one handle for as long as it lives. A word in the object holds the handle and, above it, how
//! often the program has still to free it. While that is 0, the table's copy does not keep the object alive.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{mem, ptr};

use outrigger::{ForeignWord, Result};

use super::{Handle, Handled};

const HOLD: usize = 1 << 32;

/// A value of such a type is a counted pointer, and all its clones have the same bits.
pub trait Shared: Handled + Clone {
    fn word(&self) -> &ForeignWord;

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
                if word < HOLD {
                    // The count of the table's copy.
                    mem::forget(self.clone());
                }
                return Ok(Handle::new(word % HOLD));
            }
            let handle = Handle::insert(self.clone())?;
            if self.word().compare_exchange(0, HOLD + handle.value(), AcqRel, Acquire).is_ok() {
                self.word().on_drop(|handle| mem::forget(Self::table().remove(handle)));
                return Ok(handle);
            }
            handle.remove()?;
        }
    }

    /// Whether `handle` is the one that [`Shared::hold`] gives.
    fn has(&self, handle: Handle<Self>) -> bool {
        self.word().load(Acquire) % HOLD == handle.value()
    }

    /// Whether the next release is the program's last.
    fn is_held_once(&self) -> bool {
        self.word().load(Acquire) / HOLD == 1
    }

    fn release(handle: Handle<Self>) -> Result<()> {
        let object = handle.get()?;
        let fewer = |word: usize| word.checked_sub(HOLD);
        if !handle.is_predefined()
            && object.word().fetch_update(AcqRel, Acquire, fewer).is_ok_and(|word| word < 2 * HOLD)
        {
            // SAFETY: the table's copy gives up its count. It is never dropped, and it leaves the table
            // when the object goes.
            drop(unsafe { ptr::read(object) });
        }
        Ok(())
    }

    /// Lends the handle to a callback. The program may have freed its own by now.
    fn lend<R>(&self, callback: impl FnOnce(Handle<Self>) -> R) -> Result<R> {
        let loan = Loan(self.hold()?);
        Ok(callback(loan.0))
    }
}

/// Releases a handle, also if the callback unwinds.
struct Loan<K: Shared>(Handle<K>);

impl<K: Shared> Drop for Loan<K> {
    fn drop(&mut self) {
        K::release(self.0).expect("the lender keeps the object, and so its handle");
    }
}
