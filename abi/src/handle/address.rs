//! Open MPI's form of a handle, which is a pointer. The Fortran library has this file too.
//!
//! A predefined handle is the address of an exported object, which starts with the handle's number. An executable may
//! have moved the object by a copy relocation, so code takes the address from the global offset table. Any other handle is
//! its number behind a tag that no address has.

use std::ptr;

const TAG: usize = 1 << 62;
/// Nothing is mapped below this address.
const LOWEST: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Address(*const u32);

// SAFETY: the number that it leads to is never written.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    /// `object` starts with the handle's number for as long as the word is used.
    pub const fn at(object: *const u32) -> Address {
        Address(object)
    }

    /// `predefined` has the handles of its kind, by their numbers.
    #[inline(always)]
    pub const fn of(predefined: &[Address], number: usize) -> Address {
        if number < predefined.len() {
            predefined[number]
        } else {
            Address(ptr::without_provenance(TAG | number as u32 as usize))
        }
    }

    /// That of a null pointer names nothing.
    #[inline(always)]
    pub fn number(self) -> usize {
        match self.0.addr() {
            // SAFETY: as with Open MPI, a program passes no pointer but a handle.
            LOWEST..TAG => unsafe { self.0.read() as usize },
            TAG.. => self.0.addr() - TAG,
            _ => u32::MAX as usize,
        }
    }
}
