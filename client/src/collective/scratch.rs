//! Temporary buffers for collectives.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::{Class, Datatype, Error, Result};

/// Memory that is aligned for any element. A little of it lies in the future itself.
#[derive(Default)]
pub(crate) struct Scratch(SmallVec<[MaybeUninit<u128>; 8]>);

impl Scratch {
    /// Room for `count` items, with arbitrary content.
    ///
    /// # Safety
    /// The buffer, and the steps that use it, must end before the scratch is moved, dropped or used again.
    #[inline]
    pub unsafe fn room(&mut self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let too_much =
            || Error::new(Class::NoMem, format!("there is no memory for {count} items of {datatype:?}"));
        let (first, bytes) = datatype.span(count).ok_or_else(too_much)?;
        let padding = first.rem_euclid(size_of::<u128>() as isize);
        self.0.try_reserve((bytes + padding as usize).div_ceil(size_of::<u128>())).map_err(|_| too_much())?;
        // SAFETY: the items' span lies in the reserved memory, and the caller keeps that alive.
        Ok(unsafe {
            Buffer::new(self.0.as_mut_ptr().cast::<u8>().wrapping_offset(padding - first), count, datatype)
        })
    }
}
