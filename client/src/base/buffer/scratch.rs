//! Temporary memory for items that are laid out as their datatype says.
//!
//! The items of a sparse datatype may lie gigabytes apart. Their scratch is a mapping of its own, in which
//! only the pages that hold items cost anything.

use std::mem::MaybeUninit;

use memmap2::{Advice, MmapMut, MmapOptions};
use smallvec::SmallVec;

use super::Buffer;
use crate::{Class, Datatype, Error, Result};

const INLINE_WORDS: usize = 8;
/// A span is sparse if it is so long, and so many times as long as its data.
const SPARSE_BYTES: usize = 256 << 10;
const SPARSE_RATIO: usize = 4;

/// Memory that is aligned for any element. A little of it lies in the value itself.
#[derive(Default)]
pub(crate) struct Scratch {
    dense: SmallVec<[MaybeUninit<u128>; INLINE_WORDS]>,
    sparse: Option<MmapMut>,
}

impl Scratch {
    /// One whose room stays where it is when the scratch is moved.
    pub fn on_the_heap() -> Scratch {
        Scratch { dense: SmallVec::with_capacity(INLINE_WORDS + 1), sparse: None }
    }

    /// Zeroed room for `count` items.
    ///
    /// # Safety
    /// The buffer, and the steps that use it, must end before the scratch is moved, dropped or used again.
    #[inline]
    pub unsafe fn room(&mut self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let base = self.place(count, datatype, 0)?;
        // SAFETY: the items lie in the scratch, and the caller keeps that alive.
        Ok(unsafe { Buffer::new(base, count, datatype) })
    }

    /// The base address of `count` zeroed items, which may also be put up to `slack` bytes higher.
    #[inline]
    pub fn place(&mut self, count: usize, datatype: &Datatype, slack: usize) -> Result<*mut u8> {
        let too_much =
            || Error::new(Class::NoMem, format!("there is no memory for {count} items of {datatype:?}"));
        let (first, span) = datatype.span(count).ok_or_else(too_much)?;
        let padding = first.rem_euclid(size_of::<u128>() as isize);
        let bytes = span + padding as usize + slack;
        let start = if span >= SPARSE_BYTES && span / SPARSE_RATIO >= count * datatype.size() {
            self.map(bytes)
        } else {
            self.reserve(bytes.div_ceil(size_of::<u128>()))
        };
        Ok(start.ok_or_else(too_much)?.wrapping_offset(padding - first))
    }

    #[inline]
    fn reserve(&mut self, words: usize) -> Option<*mut u8> {
        self.dense.try_reserve(words).ok()?;
        // A rank with a wrong count may send too little, and the rest still reaches the program.
        // SAFETY: so many words have been reserved.
        unsafe { self.dense.as_mut_ptr().write_bytes(0, words) };
        Some(self.dense.as_mut_ptr().cast())
    }

    #[cold]
    fn map(&mut self, bytes: usize) -> Option<*mut u8> {
        let map = self.sparse.insert(MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok()?);
        // One item would bring in a whole huge page. A kernel that has none refuses the advice.
        let _ = map.advise(Advice::NoHugePage);
        Some(map.as_mut_ptr())
    }
}
