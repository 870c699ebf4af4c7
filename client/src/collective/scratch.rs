//! Temporary buffers for collectives.

use std::mem::MaybeUninit;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::{Class, Datatype, Error, Result};

const INLINE_WORDS: usize = 8;

/// Memory that is aligned for any element. A little of it lies in the future itself.
#[derive(Default)]
pub(crate) struct Scratch(SmallVec<[MaybeUninit<u128>; INLINE_WORDS]>);

impl Scratch {
    /// Zeroed room for `count` items.
    ///
    /// # Safety
    /// The buffer, and the steps that use it, must end before the scratch is moved, dropped or used again.
    #[inline]
    pub unsafe fn room(&mut self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let too_much =
            || Error::new(Class::NoMem, format!("there is no memory for {count} items of {datatype:?}"));
        let (first, bytes) = datatype.span(count).ok_or_else(too_much)?;
        let padding = first.rem_euclid(size_of::<u128>() as isize);
        let words = (bytes + padding as usize).div_ceil(size_of::<u128>());
        self.0.try_reserve(words).map_err(|_| too_much())?;
        // A rank with a wrong count may send too little, and the rest still reaches the program.
        // SAFETY: so many words have been reserved.
        unsafe { self.0.as_mut_ptr().write_bytes(0, words) };
        // SAFETY: the items' span lies in the reserved memory, and the caller keeps that alive.
        Ok(unsafe {
            Buffer::new(self.0.as_mut_ptr().cast::<u8>().wrapping_offset(padding - first), count, datatype)
        })
    }
}

/// A buffer that owns its memory. The steps that use it must end, or be dropped, before it is.
pub(super) struct Spare {
    buffer: Buffer,
    _memory: Scratch,
}

impl Spare {
    /// Zeroed room for `count` items.
    pub fn new(count: usize, datatype: &Datatype) -> Result<Spare> {
        let mut memory = Scratch(SmallVec::with_capacity(INLINE_WORDS + 1));
        // SAFETY: the memory is on the heap, so it stays put for as long as the spare lives.
        Ok(Spare { buffer: unsafe { memory.room(count, datatype) }?, _memory: memory })
    }

    pub fn like(buffer: &Buffer) -> Result<Spare> {
        Spare::new(buffer.count(), buffer.datatype())
    }

    /// Room for packed data.
    pub fn bytes(bytes: usize) -> Result<Spare> {
        Spare::new(bytes, Datatype::byte())
    }
}

impl Deref for Spare {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}
