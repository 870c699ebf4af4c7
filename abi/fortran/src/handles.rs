//! Handles, which are integers in Fortran.

#[cfg(openmpi)]
#[path = "../../src/handle/address.rs"]
mod address;

use std::ffi::c_int;

use smallvec::SmallVec;

#[cfg(openmpi)]
pub use self::address::Address as Word;
use crate::Pointer;

/// For each kind, the predefined handles that are not just their numbers.
pub mod objects {
    use super::Word;

    include!(concat!(env!("OUT_DIR"), "/objects.rs"));
}

/// A handle as C has it.
#[cfg(not(openmpi))]
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Word(usize);

#[cfg(not(openmpi))]
impl Word {
    #[inline(always)]
    pub const fn of(_predefined: &[Word], number: usize) -> Word {
        Word(number)
    }

    #[inline(always)]
    pub fn number(self) -> usize {
        self.0
    }
}

pub type Words = SmallVec<[Word; 64]>;

#[inline(always)]
pub unsafe fn read(predefined: &[Word], variable: Pointer) -> Word {
    // SAFETY: the program's promise.
    Word::of(predefined, unsafe { crate::read::<u32>(variable) } as usize)
}

#[inline(always)]
pub unsafe fn write(variable: Pointer, handle: Word) {
    // SAFETY: the program's promise.
    unsafe { crate::write(variable, handle.number() as c_int) }
}

/// A negative length is for C's function to refuse.
#[inline(always)]
pub unsafe fn read_all(words: &mut Words, predefined: &[Word], array: Pointer, length: impl TryInto<usize>) {
    let places = 0..length.try_into().unwrap_or(0);
    // SAFETY: the program's promise.
    words.extend(places.map(|place| unsafe { read(predefined, array.cast::<c_int>().add(place).cast()) }));
}

pub fn fill(words: &mut Words, predefined: &[Word], number: usize, length: impl TryInto<usize>) {
    words.resize(length.try_into().unwrap_or(0), Word::of(predefined, number));
}

#[inline(always)]
pub unsafe fn write_all(array: Pointer, words: &[Word]) {
    for (place, &word) in words.iter().enumerate() {
        // SAFETY: the program's promise.
        unsafe { write(array.cast::<c_int>().add(place).cast(), word) }
    }
}
