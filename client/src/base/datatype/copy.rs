//! Moving a datatype's bytes: to and from the packed stream, and between buffers.
//!
//! The packed stream of `count` items is their data with no gaps. Any range of it can be moved
//! alone. A buffer's base may be null, for `MPI_BOTTOM`, so offsets from it wrap.

use std::mem::MaybeUninit;
use std::ops::Range;

use outrigger_proto::rma::{racy_copy, racy_copy_strided};
use outrigger_proto::shm::copy_long;

use super::Datatype;
use super::layout::{Visitor, nth};
use crate::{Class, Error, Result, ensure};

impl Datatype {
    /// Fills `out` with the packed stream of the `count` items at `base`, from `position` on.
    ///
    /// # Safety
    /// The items must be readable and lie apart from `out`, and the stream must be long enough.
    #[inline(always)]
    pub unsafe fn pack(&self, base: *const u8, count: usize, position: usize, out: &mut [u8]) {
        // SAFETY: the caller's promise. Packing does not write through the base.
        unsafe { self.stream::<true, false>(base.cast_mut(), count, position, out.as_mut_ptr(), out.len()) }
    }

    /// Stores `data` as the packed stream of the `count` items at `base`, from `position` on.
    ///
    /// # Safety
    /// The items must be writable and lie apart from `data`, and the stream must be long enough.
    #[inline(always)]
    pub unsafe fn unpack(&self, base: *mut u8, count: usize, position: usize, data: &[u8]) {
        // SAFETY: the caller's promise. Unpacking does not write to the stream.
        unsafe { self.stream::<false, false>(base, count, position, data.as_ptr().cast_mut(), data.len()) }
    }

    /// Packs or unpacks `bytes` bytes. Contiguous items take one copy, with no walk over the layout.
    #[inline(always)]
    unsafe fn stream<const PACK: bool, const RACY: bool>(
        &self,
        base: *mut u8,
        count: usize,
        position: usize,
        packed: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: the caller vouches for the items and for `bytes` bytes at `packed`.
        unsafe {
            match self.contiguous_offset(count) {
                _ if bytes == 0 => {}
                Some(offset) => StreamCopy::<PACK, RACY> { base, packed }
                    .run(offset.wrapping_add_unsigned(position), bytes),
                None => self.stream_with_gaps::<PACK, RACY>(base, position, packed, bytes),
            }
        }
    }

    #[inline(never)]
    unsafe fn stream_with_gaps<const PACK: bool, const RACY: bool>(
        &self,
        base: *mut u8,
        position: usize,
        packed: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: as for `stream`.
        unsafe {
            self.inner().map.layout.walk(
                self.extent(),
                position,
                bytes,
                &mut StreamCopy::<PACK, RACY> { base, packed },
            )
        }
    }

    /// Calls `visit(offset, length)` on the runs of memory that hold `bytes` bytes of the packed
    /// stream from `position`, in packed order. No run is empty or starts where the last one ended.
    #[inline]
    pub fn runs(&self, count: usize, position: usize, bytes: usize, visit: impl FnMut(isize, usize)) {
        let mut coalescer = Coalescer { offset: 0, length: 0, visit };
        // SAFETY: this visitor touches no memory.
        unsafe { self.walk(count, position, bytes, &mut coalescer) };
        coalescer.flush();
    }

    /// Calls `visit(offset, length, count, stride)` on groups of equal runs that hold the first `bytes` bytes of the packed
    /// stream, in packed order. None is empty, and runs that touch may be apart.
    #[inline]
    pub(crate) fn strided_runs(
        &self,
        count: usize,
        bytes: usize,
        visit: impl FnMut(isize, usize, usize, isize),
    ) {
        // SAFETY: this visitor touches no memory.
        unsafe { self.walk(count, 0, bytes, &mut Groups(visit)) }
    }

    /// Calls `visit(offset, elements)` on the arrays of [`Datatype::basic`] that make up `count` items.
    /// It visits nothing if there is no such type.
    pub fn arrays(&self, count: usize, mut visit: impl FnMut(isize, usize)) {
        let Some(basic) = self.basic() else { return };
        let (size, dense) = (basic.size(), basic.extent() == basic.size() as isize);
        // Runs skip the padding of a pair, so there each element is found by its first byte.
        let mut next = 0;
        self.runs(count, 0, self.size() * count, |offset, length| {
            if dense {
                return visit(offset, length / size);
            }
            while next < length {
                visit(offset.wrapping_add_unsigned(next), 1);
                next += size;
            }
            next -= length;
        });
    }

    /// Copies `count` items to a buffer of the same layout, and leaves its gaps alone.
    ///
    /// # Safety
    /// Both buffers must hold the items, and no byte of data may be in both.
    #[inline]
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.walk(count, 0, self.size() * count, &mut SameLayoutCopy { from, to }) }
    }

    /// Moves the first `bytes` bytes of the stream at `from` into items of type `target` at `to`.
    ///
    /// # Safety
    /// Both buffers must hold items for that many bytes, and no byte of data may be in both.
    #[inline(always)]
    pub unsafe fn transfer(&self, from: *const u8, target: &Datatype, to: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.contiguous_offset(usize::MAX), target.contiguous_offset(usize::MAX)) {
                _ if bytes == 0 => {}
                (Some(ours), Some(theirs)) => {
                    copy_run(from.wrapping_offset(ours), to.wrapping_offset(theirs), bytes)
                }
                _ => self.transfer_with_gaps::<false>(from, target, to, bytes),
            }
        }
    }

    /// As [`Datatype::transfer`], where others may access either buffer meanwhile, as they may a window.
    ///
    /// # Safety
    /// Both buffers must hold items for that many bytes.
    pub(crate) unsafe fn transfer_racy(&self, from: *const u8, target: &Datatype, to: *mut u8, bytes: usize) {
        if bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.transfer_with_gaps::<true>(from, target, to, bytes) }
        }
    }

    /// # Safety
    /// As for [`Datatype::transfer`], of at least one byte.
    unsafe fn transfer_with_gaps<const RACY: bool>(
        &self,
        from: *const u8,
        target: &Datatype,
        to: *mut u8,
        bytes: usize,
    ) {
        const BOUNCE_BYTES: usize = 8 << 10;

        let (from, sent, received) =
            (from.cast_mut(), bytes.div_ceil(self.size()), bytes.div_ceil(target.size()));
        // SAFETY: the caller's promise. A contiguous buffer is its own packed stream, and only what
        // was just written to the bounce buffer is read from it.
        unsafe {
            if let Some(offset) = target.contiguous_offset(received) {
                self.stream::<true, RACY>(from, sent, 0, to.wrapping_offset(offset), bytes);
            } else if let Some(offset) = self.contiguous_offset(sent) {
                target.stream::<false, RACY>(to, received, 0, from.wrapping_offset(offset), bytes);
            } else {
                let mut bounce = MaybeUninit::<[u8; BOUNCE_BYTES]>::uninit();
                for position in (0..bytes).step_by(BOUNCE_BYTES) {
                    let length = BOUNCE_BYTES.min(bytes - position);
                    self.stream::<true, RACY>(from, sent, position, bounce.as_mut_ptr().cast(), length);
                    target.stream::<false, RACY>(to, received, position, bounce.as_mut_ptr().cast(), length);
                }
            }
        }
    }

    #[inline]
    unsafe fn walk(&self, count: usize, position: usize, bytes: usize, visitor: &mut impl Visitor) {
        debug_assert!(position + bytes <= self.size().saturating_mul(count), "the stream is too short");
        // SAFETY: the caller vouches for the visitor.
        unsafe {
            match self.contiguous_offset(count) {
                _ if bytes == 0 => {}
                Some(offset) => visitor.run(offset.wrapping_add_unsigned(position), bytes),
                None => self.inner().map.layout.walk(self.extent(), position, bytes, visitor),
            }
        }
    }

    /// `MPI_Pack_size`: the bytes of data in `count` items.
    #[inline]
    pub fn pack_size(&self, count: usize) -> Result<usize> {
        self.total(self.size(), count)
    }

    /// `MPI_Pack`: appends `count` items to `out` at `position`, and advances that.
    ///
    /// # Safety
    /// The items must be readable and lie apart from `out`.
    pub unsafe fn pack_into(
        &self,
        base: *const u8,
        count: usize,
        out: &mut [u8],
        position: &mut usize,
    ) -> Result<()> {
        let place = self.claim(self.pack_size(count)?, out.len(), position)?;
        // SAFETY: the caller's promise.
        unsafe { self.pack(base, count, 0, &mut out[place]) };
        Ok(())
    }

    /// `MPI_Unpack`: takes `count` items from `data` at `position`, and advances that.
    ///
    /// # Safety
    /// The items must be writable and lie apart from `data`.
    pub unsafe fn unpack_from(
        &self,
        base: *mut u8,
        count: usize,
        data: &[u8],
        position: &mut usize,
    ) -> Result<()> {
        let place = self.claim(self.pack_size(count)?, data.len(), position)?;
        // SAFETY: the caller's promise.
        unsafe { self.unpack(base, count, 0, &data[place]) };
        Ok(())
    }

    #[inline]
    pub(super) fn total(&self, each: usize, count: usize) -> Result<usize> {
        let total = each.checked_mul(count).filter(|&total| total <= isize::MAX as usize);
        total.ok_or_else(|| {
            Error::new(Class::Count, format!("{count} items of {self:?} do not fit in memory"))
        })
    }

    /// Advances `position` by `bytes` in a packed buffer of `capacity`, and returns the range that it passed.
    pub(super) fn claim(&self, bytes: usize, capacity: usize, position: &mut usize) -> Result<Range<usize>> {
        let start = *position;
        ensure!(self.is_committed(), Type, "{self:?} is not committed");
        ensure!(start <= capacity, Arg, "position {start} is outside a packed buffer of {capacity} bytes");
        let left = capacity - start;
        ensure!(
            bytes <= left,
            Truncate,
            "the items take {bytes} bytes, but the packed buffer has {left} left"
        );
        *position += bytes;
        Ok(start..*position)
    }
}

/// Copies runs to the packed stream, or from it. If it is `RACY`, others may access the memory meanwhile.
struct StreamCopy<const PACK: bool, const RACY: bool> {
    base: *mut u8,
    packed: *mut u8,
}

impl<const PACK: bool, const RACY: bool> StreamCopy<PACK, RACY> {
    #[inline(always)]
    fn next(&mut self, offset: isize, length: usize) -> (*const u8, *mut u8) {
        let (item, packed) = (self.base.wrapping_offset(offset), self.packed);
        self.packed = packed.wrapping_add(length);
        if PACK { (item, packed) } else { (packed, item) }
    }
}

impl<const PACK: bool, const RACY: bool> Visitor for StreamCopy<PACK, RACY> {
    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, length: usize) {
        let (from, to) = self.next(offset, length);
        // SAFETY: the caller's promise.
        unsafe { if RACY { racy_copy(from, to, length) } else { copy_run(from, to, length) } }
    }

    unsafe fn strided(&mut self, offset: isize, length: usize, count: usize, stride: isize) {
        let (from, to) = self.next(offset, length * count);
        let (from_stride, to_stride) =
            if PACK { (stride, length as isize) } else { (length as isize, stride) };
        // SAFETY: the caller's promise.
        unsafe {
            match RACY {
                true => racy_copy_strided((from, from_stride), (to, to_stride), length, count),
                false => copy_strided(from, from_stride, to, to_stride, length, count),
            }
        }
    }
}

/// Copies runs to the same place in another buffer.
struct SameLayoutCopy {
    from: *const u8,
    to: *mut u8,
}

impl Visitor for SameLayoutCopy {
    #[inline(always)]
    unsafe fn run(&mut self, offset: isize, length: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy_run(self.from.wrapping_offset(offset), self.to.wrapping_offset(offset), length) }
    }

    unsafe fn strided(&mut self, offset: isize, length: usize, count: usize, stride: isize) {
        let (from, to) = (self.from.wrapping_offset(offset), self.to.wrapping_offset(offset));
        // SAFETY: the caller's promise.
        unsafe { copy_strided(from, stride, to, stride, length, count) }
    }
}

/// Joins adjacent runs: it holds each back until it is known not to touch the next.
struct Coalescer<F> {
    offset: isize,
    length: usize,
    visit: F,
}

impl<F: FnMut(isize, usize)> Coalescer<F> {
    #[inline(always)]
    fn flush(&mut self) {
        if self.length > 0 {
            (self.visit)(self.offset, self.length);
        }
    }
}

impl<F: FnMut(isize, usize)> Visitor for Coalescer<F> {
    #[inline]
    unsafe fn run(&mut self, offset: isize, length: usize) {
        if self.offset.wrapping_add_unsigned(self.length) == offset {
            self.length += length;
        } else {
            self.flush();
            (self.offset, self.length) = (offset, length);
        }
    }
}

/// Hands on runs as the layout groups them.
struct Groups<F>(F);

impl<F: FnMut(isize, usize, usize, isize)> Visitor for Groups<F> {
    #[inline]
    unsafe fn run(&mut self, offset: isize, length: usize) {
        self.0(offset, length, 1, 0);
    }

    #[inline]
    unsafe fn strided(&mut self, offset: isize, length: usize, count: usize, stride: isize) {
        if count > 0 {
            self.0(offset, length, count, stride);
        }
    }
}

/// Copies `count` runs of `length` bytes. The common lengths get a loop in which each is one load and one
/// store.
#[inline(always)]
unsafe fn copy_strided(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    length: usize,
    count: usize,
) {
    macro_rules! each {
        ($copy:expr, $length:expr) => {
            for i in 0..count {
                let from = from.wrapping_offset(nth(0, i, from_stride));
                let to = to.wrapping_offset(nth(0, i, to_stride));
                // SAFETY: the caller vouches for each run.
                unsafe { $copy(from, to, $length) }
            }
        };
    }
    match length {
        1 => each!(std::ptr::copy_nonoverlapping, 1),
        2 => each!(std::ptr::copy_nonoverlapping, 2),
        4 => each!(std::ptr::copy_nonoverlapping, 4),
        8 => each!(std::ptr::copy_nonoverlapping, 8),
        16 => each!(std::ptr::copy_nonoverlapping, 16),
        _ => each!(copy_run, length),
    }
}

/// Copies at least one byte. A short run is two moves that may overlap, which is cheaper than a call.
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, length: usize) {
    macro_rules! both_ends {
        ($width:literal) => {{
            from.copy_to_nonoverlapping(to, $width);
            from.add(length - $width).copy_to_nonoverlapping(to.add(length - $width), $width);
        }};
    }
    // SAFETY: the caller vouches for `length` bytes, and no width is larger than that.
    unsafe {
        match length {
            8..=16 => both_ends!(8),
            65.. => copy_long(from, to, length),
            33.. => both_ends!(32),
            17.. => both_ends!(16),
            4.. => both_ends!(4),
            2.. => both_ends!(2),
            _ => from.copy_to_nonoverlapping(to, 1),
        }
    }
}
