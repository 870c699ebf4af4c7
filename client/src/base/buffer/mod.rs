//! The memory that an operation reads or writes.
//!
//! [`Data`] and [`Room`] borrow it, and a call's [`Form`](crate::Form) sees to it that the borrow
//! outlasts the operation. Inside the library both are a [`Buffer`] with the same lifetime.

mod memory;
mod scratch;

use std::cell::RefCell;
use std::marker::PhantomData;

use outrigger_proto::shm::copy_past_caches;

pub(crate) use self::memory::Memory;
pub(crate) use self::scratch::{Footprint, Scratch, StackScratch};
use crate::{Datatype, Plain, Result, ensure};

/// Items of a datatype in memory that is valid for `'a`. Its clones and parts share the memory, as cells do.
#[derive(Clone)]
pub(crate) struct Buffer<'a> {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the memory is lent to the operation, whichever thread runs it.
unsafe impl Send for Buffer<'_> {}
// SAFETY: as above.
unsafe impl Sync for Buffer<'_> {}

impl<'a> Buffer<'a> {
    /// # Safety
    /// The items must stay valid, for writing if they are written, for `'a`.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Buffer<'a> {
        Buffer { base, count, datatype: datatype.clone(), borrow: PhantomData }
    }

    /// Bytes that are only read.
    #[inline(always)]
    pub fn of_bytes(bytes: &'a [u8]) -> Buffer<'a> {
        // SAFETY: they are borrowed for `'a`.
        unsafe { Buffer::new(bytes.as_ptr().cast_mut(), bytes.len(), Datatype::byte()) }
    }

    /// Bytes that may be written.
    #[inline(always)]
    pub fn of_bytes_mut(bytes: &'a mut [u8]) -> Buffer<'a> {
        // SAFETY: they are borrowed for `'a`.
        unsafe { Buffer::new(bytes.as_mut_ptr(), bytes.len(), Datatype::byte()) }
    }

    /// The items of a predefined datatype that lie in `bytes`, to be read.
    #[inline]
    pub fn of_items(bytes: &'a [u8], datatype: &Datatype) -> Buffer<'a> {
        assert!(datatype.as_named().is_some());
        let count = bytes.len() / datatype.extent() as usize;
        // SAFETY: such items start at their address, and so many fit.
        unsafe { Buffer::new(bytes.as_ptr().cast_mut(), count, datatype) }
    }

    /// As [`Buffer::of_items`], to be written too.
    #[inline]
    pub fn of_items_mut(bytes: &'a mut [u8], datatype: &Datatype) -> Buffer<'a> {
        let count = Buffer::of_items(bytes, datatype).count;
        // SAFETY: as above.
        unsafe { Buffer::new(bytes.as_mut_ptr(), count, datatype) }
    }

    #[inline(always)]
    pub fn empty() -> Buffer<'static> {
        Buffer::of_bytes(&[])
    }

    /// The buffer as the engine holds it, without its lifetime.
    ///
    /// # Safety
    /// Every operation that is given it must have ended before `'a` does.
    #[inline(always)]
    pub unsafe fn unbounded(&self) -> &Buffer<'static> {
        // SAFETY: only the lifetime changes, and the caller vouches for that.
        unsafe { std::mem::transmute::<&Buffer<'a>, &Buffer<'static>>(self) }
    }

    /// The same memory as bytes, if the items lie there as they would be packed.
    #[inline]
    pub fn dense(&self) -> Option<Buffer<'a>> {
        let start = self.base.wrapping_offset(self.datatype.contiguous_offset(self.count)?);
        // SAFETY: these are the buffer's own bytes.
        Some(unsafe { Buffer::new(start, self.bytes(), Datatype::byte()) })
    }

    /// The same memory as an array of a predefined datatype, if it is one that has been given as a derived one.
    pub fn as_basic(&self) -> Option<Buffer<'a>> {
        let basic = self.datatype.basic().filter(|_| self.datatype.as_named().is_none())?;
        let dense = self.dense().filter(|_| basic.extent() == basic.size() as isize && basic.size() > 0)?;
        // SAFETY: these are the buffer's own elements.
        Some(unsafe { Buffer::new(dense.base, dense.count / basic.size(), basic) })
    }

    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    unsafe fn checked(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Buffer<'a>> {
        // Nothing can be wrong with so few items of a predefined datatype.
        if !(datatype.is_predefined() && !base.is_null() && count <= u32::MAX as usize) {
            Buffer::check(base, count, datatype)?;
        }
        // SAFETY: the caller's.
        Ok(unsafe { Buffer::new(base, count, datatype) })
    }

    #[inline(never)]
    fn check(base: *mut u8, count: usize, datatype: &Datatype) -> Result<()> {
        ensure!(datatype.is_committed(), Type, "{datatype:?} is not committed");
        let fits = count.checked_mul(datatype.size()).is_some_and(|bytes| bytes <= isize::MAX as usize);
        ensure!(fits, Count, "{count} items of {datatype:?} are more than memory can hold");
        // A datatype of absolute addresses goes with a null base.
        let missing = base.is_null() && count > 0 && datatype.size() > 0 && datatype.true_lb() == 0;
        ensure!(!missing, Buffer, "the buffer for {count} items is null");
        Ok(())
    }

    /// Items of any datatype, if all lie inside `values`, and none in their padding. That holds for a [`Room`] too, as
    /// a broadcast or a reduction in place reads it.
    ///
    /// # Safety
    /// As for [`Buffer::new`], of `values`.
    unsafe fn within<T: Plain>(values: *mut [T], count: usize, datatype: &Datatype) -> Result<Buffer<'a>> {
        let end =
            datatype.span(count).and_then(|(first, bytes)| usize::try_from(first).ok()?.checked_add(bytes));
        let bytes = values.len() * size_of::<T>();
        ensure!(
            end.is_some_and(|end| end <= bytes),
            Buffer,
            "{count} of {datatype:?} do not fit {bytes} bytes"
        );
        // SAFETY: the caller's.
        let buffer = unsafe { Buffer::checked(exposed(values.cast()), count, datatype) }?;
        ensure!(
            datatype.avoids_padding_of::<T>(count),
            Type,
            "{count} of {datatype:?} reach into the padding of {}",
            std::any::type_name::<T>()
        );
        Ok(buffer)
    }

    /// Drops its datatype, so that it can be forgotten without a leak.
    #[inline(always)]
    pub fn release(&mut self) {
        if !self.datatype.is_predefined() {
            *self = Buffer::empty();
        }
    }

    #[inline(always)]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// The length of the packed items.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// `count` of the items, from the `first`.
    #[inline]
    pub fn part(&self, first: usize, count: usize) -> Buffer<'a> {
        assert!(first + count <= self.count);
        let base = self.base.wrapping_offset(self.datatype.extent().wrapping_mul(first as isize));
        Buffer { base, count, datatype: self.datatype.clone(), borrow: PhantomData }
    }

    /// Fills `out` with the packed bytes from `position` on.
    #[inline(always)]
    pub fn pack(&self, position: usize, out: &mut [u8]) {
        assert!(position + out.len() <= self.bytes());
        // SAFETY: the maker vouched for the items, and the stream is long enough.
        unsafe { self.datatype.pack(self.base, self.count, position, out) }
    }

    /// As [`Buffer::pack`], into shared memory. If its reader `is_far`, the bytes go past this core's caches.
    #[inline]
    pub fn pack_for(&self, is_far: bool, position: usize, out: &mut [u8]) {
        if is_far { self.pack_past_caches(position, out) } else { self.pack(position, out) }
    }

    #[inline(never)]
    fn pack_past_caches(&self, position: usize, out: &mut [u8]) {
        const STEP: usize = 16 << 10;

        if let Some(dense) = self.dense() {
            let part = dense.part(position, out.len());
            // SAFETY: the part is so many bytes, and nothing writes them during the copy.
            return copy_past_caches(unsafe { std::slice::from_raw_parts(part.base, part.count) }, out);
        }
        thread_local!(static STAGING: RefCell<Vec<u8>> = RefCell::new(vec![0; STEP]));
        let staged = STAGING.try_with(|staging| {
            for (index, out) in out.chunks_mut(STEP).enumerate() {
                let staging = &mut staging.borrow_mut()[..out.len()];
                self.pack(position + index * STEP, staging);
                copy_past_caches(staging, out);
            }
        });
        // A thread that is ending has none.
        staged.unwrap_or_else(|_| self.pack(position, out));
    }

    /// As [`Buffer::pack`], into a buffer of bytes.
    #[inline]
    pub fn pack_into(&self, position: usize, out: &Buffer<'_>) {
        assert!(out.datatype == *Datatype::byte());
        // SAFETY: that buffer is so many bytes, and nothing else reaches them during the copy.
        self.pack(position, unsafe { std::slice::from_raw_parts_mut(out.base, out.count) });
    }

    /// As [`Buffer::unpack`], from a buffer of bytes.
    #[inline]
    pub fn unpack_from(&self, position: usize, data: &Buffer<'_>) {
        assert!(data.datatype == *Datatype::byte());
        // SAFETY: that buffer is so many bytes, and nothing writes them during the copy.
        self.unpack(position, unsafe { std::slice::from_raw_parts(data.base, data.count) });
    }

    /// Has `fill` write to a buffer of bytes.
    #[inline]
    pub fn write_with<T>(&self, fill: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(self.datatype == *Datatype::byte());
        // SAFETY: the buffer is so many bytes, and nothing else reaches them meanwhile.
        fill(unsafe { std::slice::from_raw_parts_mut(self.base, self.count) })
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.bytes()];
        self.pack(0, &mut packed);
        packed
    }

    /// Stores `data` as the packed bytes from `position` on.
    #[inline(always)]
    pub fn unpack(&self, position: usize, data: &[u8]) {
        assert!(position + data.len() <= self.bytes());
        // SAFETY: as for `pack`.
        unsafe { self.datatype.unpack(self.base, self.count, position, data) }
    }

    /// Does what a message from `self` to `to` would. Copying a buffer onto itself does nothing.
    #[inline]
    pub fn copy_to(&self, to: &Buffer<'_>) -> Result<()> {
        let (bytes, room) = (self.bytes(), to.bytes());
        ensure!(bytes <= room, Truncate, "{bytes} bytes do not fit a buffer of {room}");
        if self.base != to.base || self.datatype != to.datatype {
            // SAFETY: the makers vouched for both, and MPI forbids them to overlap.
            unsafe { self.datatype.transfer(self.base, &to.datatype, to.base, bytes) };
        }
        Ok(())
    }

    /// As [`Buffer::copy_to`], where one of the two lies in a window, which others may access meanwhile.
    #[inline]
    pub fn copy_racily_to(&self, to: &Buffer<'_>) -> Result<()> {
        let (bytes, room) = (self.bytes(), to.bytes());
        ensure!(bytes <= room, Truncate, "{bytes} bytes do not fit a buffer of {room}");
        // SAFETY: the makers vouched for both.
        unsafe { self.datatype.transfer_racy(self.base, &to.datatype, to.base, bytes) };
        Ok(())
    }
}

/// The same address, with any exposed provenance that allows the accesses. It costs nothing.
///
/// Every [`Data`] and [`Room`] is made through this. Mostly that provenance is the pointer's own. But a
/// [`Standing`](crate::Standing) keeps its buffers after it has lent the values out again, which ends the borrow that
/// they were made from. For them it is the provenance of the whole allocation, which the `Standing` has exposed.
#[inline(always)]
fn exposed(pointer: *const u8) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(pointer.expose_provenance())
}

/// What an operation reads. A reference to a slice, array, vector or value of [`Plain`] data converts to one.
#[derive(Clone)]
pub struct Data<'a>(pub(crate) Buffer<'a>);

/// Where an operation writes. A mutable reference to a slice, array, vector or value of [`Plain`] data converts to one.
pub struct Room<'a>(pub(crate) Buffer<'a>, PhantomData<&'a mut [u8]>);

impl<'a> Data<'a> {
    /// `count` items of a committed `datatype`, counted from the start of `values`. It fails with
    /// [`Class::Buffer`](crate::Class) if they don't lie inside the values, and with [`Class::Type`](crate::Class)
    /// if they touch a byte that the datatype of `T` leaves out, such as padding.
    pub fn typed<T: Plain>(values: &'a [T], count: usize, datatype: &Datatype) -> Result<Data<'a>> {
        // SAFETY: the values are borrowed for `'a`, and data is only read.
        Ok(Data(unsafe { Buffer::within(std::ptr::from_ref(values).cast_mut(), count, datatype) }?))
    }

    /// A buffer as C gives it: `count` items of a committed `datatype`, counted from `base`.
    ///
    /// # Safety
    /// The items must be initialized and readable, and not be written, until the operation has ended.
    #[inline(always)]
    pub unsafe fn from_raw(base: *const u8, count: usize, datatype: &Datatype) -> Result<Data<'a>> {
        // SAFETY: the caller's.
        Ok(Data(unsafe { Buffer::checked(exposed(base), count, datatype) }?))
    }
}

impl<'a> Room<'a> {
    /// `count` items of `datatype`, counted from the start of `values`. It fails as [`Data::typed`] does.
    pub fn typed<T: Plain>(values: &'a mut [T], count: usize, datatype: &Datatype) -> Result<Room<'a>> {
        // SAFETY: the values are borrowed for `'a`, and any bytes make a valid `T`.
        Ok(Room(unsafe { Buffer::within(values, count, datatype) }?, PhantomData))
    }

    /// A buffer as C gives it: `count` items of a committed `datatype`, counted from `base`.
    ///
    /// # Safety
    /// The items must be writable, and be left alone, until the operation has ended. If the operation reads them too,
    /// as the root of a broadcast does, they must be initialized.
    #[inline(always)]
    pub unsafe fn from_raw(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Room<'a>> {
        // SAFETY: the caller's.
        Ok(Room(unsafe { Buffer::checked(exposed(base), count, datatype) }?, PhantomData))
    }
}

impl<'a, T: Plain> From<&'a [T]> for Data<'a> {
    #[inline(always)]
    fn from(values: &'a [T]) -> Data<'a> {
        // SAFETY: the values are borrowed for `'a`, and data is only read.
        Data(unsafe { Buffer::new(exposed(values.as_ptr().cast()), values.len(), T::datatype()) })
    }
}

impl<'a, T: Plain> From<&'a mut [T]> for Room<'a> {
    #[inline(always)]
    fn from(values: &'a mut [T]) -> Room<'a> {
        // SAFETY: the values are borrowed for `'a`, and any bytes make a valid `T`.
        Room(
            unsafe { Buffer::new(exposed(values.as_mut_ptr().cast()), values.len(), T::datatype()) },
            PhantomData,
        )
    }
}

impl<'a, T: Plain> From<&'a T> for Data<'a> {
    #[inline(always)]
    fn from(value: &'a T) -> Data<'a> {
        let (datatype, count) = T::elements();
        // SAFETY: the value is borrowed for `'a`, and is so many elements.
        Data(unsafe { Buffer::new(exposed(std::ptr::from_ref(value).cast()), count, datatype) })
    }
}

impl<'a, T: Plain> From<&'a mut T> for Room<'a> {
    #[inline(always)]
    fn from(value: &'a mut T) -> Room<'a> {
        let (datatype, count) = T::elements();
        // SAFETY: as for data, and any bytes make a valid `T`.
        Room(unsafe { Buffer::new(exposed(std::ptr::from_mut(value).cast()), count, datatype) }, PhantomData)
    }
}

impl<'a, T: Plain> From<&'a Vec<T>> for Data<'a> {
    #[inline(always)]
    fn from(values: &'a Vec<T>) -> Data<'a> {
        values.as_slice().into()
    }
}

impl<'a, T: Plain> From<&'a mut Vec<T>> for Room<'a> {
    #[inline(always)]
    fn from(values: &'a mut Vec<T>) -> Room<'a> {
        values.as_mut_slice().into()
    }
}
