//! Temporary memory for items that are laid out as their datatype says.
//!
//! The items of a sparse datatype may lie gigabytes apart. Their scratch is a mapping of its own, in which
//! only the pages that hold items cost anything.

use std::mem::MaybeUninit;

use memmap2::{Advice, MmapMut, MmapOptions};

use super::Buffer;
use crate::{Class, Datatype, Error, Result};

/// A span is sparse if it is so long, and so many times as long as its data.
const SPARSE_BYTES: usize = 256 << 10;
const SPARSE_RATIO: usize = 4;
/// Up to here a length is rounded up to a power of two, so that the memory also fits the next use.
const ROUNDED_BYTES: usize = 4 << 20;

/// The memory that some items need.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    bytes: usize,
    /// From the start of the memory to the items' base address.
    shift: isize,
    is_sparse: bool,
}

impl Footprint {
    /// For `count` items, which may also be put up to `slack` bytes higher.
    #[inline]
    pub fn of(count: usize, datatype: &Datatype, slack: usize) -> Result<Footprint> {
        let too_much =
            || Error::new(Class::NoMem, format!("there is no memory for {count} items of {datatype:?}"));
        let (first, span) = datatype.span(count).ok_or_else(too_much)?;
        let padding = first.rem_euclid(size_of::<u128>() as isize);
        Ok(Footprint {
            bytes: span + padding as usize + slack,
            shift: padding - first,
            is_sparse: span >= SPARSE_BYTES && span / SPARSE_RATIO >= count * datatype.size(),
        })
    }

    /// For memory that is needed again, and longer than before. A run of such uses then takes few blocks.
    pub fn growing(self) -> Footprint {
        Footprint { bytes: self.bytes.next_power_of_two(), ..self }
    }

    /// For items of which few will be touched.
    pub fn sparse(self) -> Footprint {
        Footprint { is_sparse: true, ..self }
    }
}

/// Memory that is aligned for any element. It stays where it is when the value is moved.
pub(crate) enum Scratch {
    Dense(Vec<MaybeUninit<u128>>),
    Sparse(MmapMut),
}

impl Scratch {
    pub fn new(footprint: Footprint) -> Result<Scratch> {
        let Footprint { bytes, is_sparse, .. } = footprint;
        let refused = || Error::new(Class::NoMem, format!("there is no memory for {bytes} bytes of scratch"));
        if is_sparse {
            let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().map_err(|_| refused())?;
            // One item would bring in a whole huge page. A kernel that has none refuses the advice.
            let _ = map.advise(Advice::NoHugePage);
            return Ok(Scratch::Sparse(map));
        }
        let (mut words, bytes) =
            (Vec::new(), if bytes < ROUNDED_BYTES { bytes.next_power_of_two() } else { bytes });
        words.try_reserve_exact(bytes.div_ceil(size_of::<u128>())).map_err(|_| refused())?;
        Ok(Scratch::Dense(words))
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Scratch::Dense(words) => words.capacity() * size_of::<u128>(),
            Scratch::Sparse(map) => map.len(),
        }
    }

    #[inline]
    pub fn fits(&self, footprint: Footprint) -> bool {
        footprint.bytes <= self.bytes() && footprint.is_sparse == matches!(self, Scratch::Sparse(_))
    }

    /// The base address for items that it [`fits`](Scratch::fits). Dense memory is zeroed, because a rank with a
    /// wrong count may send too little, and the rest still reaches the program.
    #[inline]
    pub fn place(&mut self, footprint: Footprint) -> *mut u8 {
        assert!(self.fits(footprint));
        let start = match self {
            Scratch::Sparse(map) => map.as_mut_ptr(),
            Scratch::Dense(words) => {
                let start = words.as_mut_ptr().cast::<u8>();
                // SAFETY: the vector has room for so many bytes.
                unsafe { start.write_bytes(0, footprint.bytes) };
                start
            }
        };
        start.wrapping_offset(footprint.shift)
    }
}

/// Scratch of so many 16-byte words, in the caller's own frame.
pub(crate) struct StackScratch<const WORDS: usize>([MaybeUninit<u128>; WORDS]);

impl<const WORDS: usize> StackScratch<WORDS> {
    /// So many words are zeroed whatever is asked for, which takes no call.
    const ALWAYS_ZEROED: usize = 4;

    #[inline(always)]
    pub fn new() -> Self {
        StackScratch([MaybeUninit::uninit(); WORDS])
    }

    /// Zeroed room for as many items as `buffer` has, if they are of a named datatype and fit.
    #[inline(always)]
    pub fn like(&mut self, buffer: &Buffer<'_>) -> Option<Buffer<'_>> {
        let datatype = buffer.datatype();
        let words =
            datatype.as_named().map(|_| (buffer.count() * datatype.extent() as usize).div_ceil(16))?;
        self.0[..Self::ALWAYS_ZEROED].fill(MaybeUninit::new(0));
        if words > Self::ALWAYS_ZEROED {
            self.0.get_mut(..words)?.fill(MaybeUninit::new(0));
        }
        // SAFETY: such items start at their address, and these fit.
        Some(unsafe { Buffer::new(self.0.as_mut_ptr().cast(), buffer.count(), datatype) })
    }
}
