//! The memory that an operation reads or writes.
//!
//! [`Data`] and [`Room`] borrow it, and a call's [`Form`](crate::Form) sees to it that the borrow
//! outlasts the operation. Inside the library both are a [`Buffer`], whose maker has promised that.

mod scratch;

use std::marker::PhantomData;

pub(crate) use self::scratch::Scratch;
use crate::{Datatype, Plain, Result, ensure};

/// Items of a datatype in memory that is valid for as long as the operation which holds them runs.
#[derive(Clone)]
pub(crate) struct Buffer {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
}

// SAFETY: the memory is lent to the operation, whichever thread runs it.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    /// The items must stay valid, for writing if they are written, while the buffer is in use.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Buffer {
        Buffer { base, count, datatype: datatype.clone() }
    }

    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn of_bytes(bytes: *const [u8]) -> Buffer {
        // SAFETY: the caller's.
        unsafe { Buffer::new(bytes.cast_mut().cast(), bytes.len(), Datatype::byte()) }
    }

    #[inline(always)]
    pub fn empty() -> Buffer {
        // SAFETY: there are no items.
        unsafe { Buffer::of_bytes(&[]) }
    }

    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    unsafe fn checked(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Buffer> {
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

    /// Items of any datatype, if all lie inside `memory`.
    ///
    /// # Safety
    /// As for [`Buffer::new`], of `memory`.
    unsafe fn within(memory: *mut [u8], count: usize, datatype: &Datatype) -> Result<Buffer> {
        let end =
            datatype.span(count).and_then(|(first, bytes)| usize::try_from(first).ok()?.checked_add(bytes));
        let bytes = memory.len();
        ensure!(
            end.is_some_and(|end| end <= bytes),
            Buffer,
            "{count} of {datatype:?} do not fit {bytes} bytes"
        );
        // SAFETY: the caller's.
        unsafe { Buffer::checked(memory.cast(), count, datatype) }
    }

    /// Lets go of what it owns, after which it may be forgotten but not used.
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
    pub fn part(&self, first: usize, count: usize) -> Buffer {
        assert!(first + count <= self.count);
        let base = self.base.wrapping_offset(self.datatype.extent().wrapping_mul(first as isize));
        Buffer { base, count, datatype: self.datatype.clone() }
    }

    /// Fills `out` with the packed bytes from `position` on.
    #[inline(always)]
    pub fn pack(&self, position: usize, out: &mut [u8]) {
        assert!(position + out.len() <= self.bytes());
        // SAFETY: the maker vouched for the items, and the stream is long enough.
        unsafe { self.datatype.pack(self.base, self.count, position, out) }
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
    pub fn copy_to(&self, to: &Buffer) -> Result<()> {
        let (bytes, room) = (self.bytes(), to.bytes());
        ensure!(bytes <= room, Truncate, "{bytes} bytes do not fit a buffer of {room}");
        if self.base != to.base || self.datatype != to.datatype {
            // SAFETY: the makers vouched for both, and MPI forbids them to overlap.
            unsafe { self.datatype.transfer(self.base, &to.datatype, to.base, bytes) };
        }
        Ok(())
    }
}

/// What an operation reads: a slice, array, vector or value of [`Plain`] data, or items of any datatype.
#[derive(Clone)]
pub struct Data<'a>(pub(crate) Buffer, PhantomData<&'a [u8]>);

/// Where an operation writes. It is made from the same things as [`Data`].
pub struct Room<'a>(pub(crate) Buffer, PhantomData<&'a mut [u8]>);

impl<'a> Data<'a> {
    /// `count` items of `datatype`, counted from the start of `values`.
    pub fn typed<T: Plain>(values: &'a [T], count: usize, datatype: &Datatype) -> Result<Data<'a>> {
        let memory =
            std::ptr::slice_from_raw_parts_mut(values.as_ptr().cast_mut().cast(), size_of_val(values));
        // SAFETY: the values are borrowed for `'a`, and data is only read.
        Ok(Data(unsafe { Buffer::within(memory, count, datatype) }?, PhantomData))
    }

    /// # Safety
    /// The items must be readable, and not be written, until the operation has ended.
    #[inline(always)]
    pub unsafe fn from_raw(base: *const u8, count: usize, datatype: &Datatype) -> Result<Data<'a>> {
        // SAFETY: the caller's.
        Ok(Data(unsafe { Buffer::checked(base.cast_mut(), count, datatype) }?, PhantomData))
    }
}

impl<'a> Room<'a> {
    /// `count` items of `datatype`, counted from the start of `values`.
    pub fn typed<T: Plain>(values: &'a mut [T], count: usize, datatype: &Datatype) -> Result<Room<'a>> {
        let memory = std::ptr::slice_from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values));
        // SAFETY: the values are borrowed for `'a`, and any bytes make a valid `T`.
        Ok(Room(unsafe { Buffer::within(memory, count, datatype) }?, PhantomData))
    }

    /// # Safety
    /// The items must be writable, and be left alone, until the operation has ended.
    #[inline(always)]
    pub unsafe fn from_raw(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Room<'a>> {
        // SAFETY: the caller's.
        Ok(Room(unsafe { Buffer::checked(base, count, datatype) }?, PhantomData))
    }
}

impl<'a, T: Plain> From<&'a [T]> for Data<'a> {
    #[inline(always)]
    fn from(values: &'a [T]) -> Data<'a> {
        // SAFETY: the values are borrowed for `'a`, and data is only read.
        Data(
            unsafe { Buffer::new(values.as_ptr().cast_mut().cast(), values.len(), T::datatype()) },
            PhantomData,
        )
    }
}

impl<'a, T: Plain> From<&'a mut [T]> for Room<'a> {
    #[inline(always)]
    fn from(values: &'a mut [T]) -> Room<'a> {
        // SAFETY: the values are borrowed for `'a`, and any bytes make a valid `T`.
        Room(unsafe { Buffer::new(values.as_mut_ptr().cast(), values.len(), T::datatype()) }, PhantomData)
    }
}

impl<'a, T: Plain> From<&'a T> for Data<'a> {
    #[inline(always)]
    fn from(value: &'a T) -> Data<'a> {
        let (datatype, count) = T::elements();
        // SAFETY: the value is borrowed for `'a`, and is so many elements.
        Data(
            unsafe { Buffer::new(std::ptr::from_ref(value).cast_mut().cast(), count, datatype) },
            PhantomData,
        )
    }
}

impl<'a, T: Plain> From<&'a mut T> for Room<'a> {
    #[inline(always)]
    fn from(value: &'a mut T) -> Room<'a> {
        let (datatype, count) = T::elements();
        // SAFETY: as for data, and any bytes make a valid `T`.
        Room(unsafe { Buffer::new(std::ptr::from_mut(value).cast(), count, datatype) }, PhantomData)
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
