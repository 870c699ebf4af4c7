//! The ABI's types and constants. The numbers and the status's fields come from `constants.txt`.

use std::ffi::{c_int, c_void};

pub use self::generated::*;

#[allow(dead_code)]
mod generated {
    use std::ffi::c_int;

    use outrigger::Class;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    pub const CLASSES: &[(Class, c_int, &str)] = classes!();
}

pub type Aint = isize;
#[cfg(not(mpich))]
pub type Fint = c_int;
pub type Count = i64;
pub type Offset = i64;

/// What holds a handle of any kind but a file.
#[cfg(mpich)]
pub type Word = u32;
#[cfg(not(mpich))]
pub type Word = WideWord;
#[cfg(not(openmpi))]
pub type WideWord = usize;
#[cfg(openmpi)]
pub type WideWord = crate::handle::address::Address;

/// A run of memory, as `MPIX_Type_iov` gives it.
#[cfg(mpich)]
#[repr(C)]
pub struct Iov {
    pub offset: isize,
    pub length: usize,
}

/// The address of a function, or one of the constants that stand for one.
pub type Callback = *const c_void;

/// The first two of the internal fields hold the length in bytes, and in their top bit whether the
/// request was cancelled.
impl Status {
    const CANCELLED: usize = 1 << 63;

    #[inline]
    fn word(&self) -> usize {
        self.internal[0] as u32 as usize | (self.internal[1] as usize) << 32
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.word() & !Status::CANCELLED
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.word() & Status::CANCELLED != 0
    }

    #[inline]
    pub fn set_outcome(&mut self, bytes: usize, cancelled: bool) {
        let word = bytes | if cancelled { Status::CANCELLED } else { 0 };
        (self.internal[0], self.internal[1]) = (word as c_int, (word >> 32) as c_int);
    }
}
