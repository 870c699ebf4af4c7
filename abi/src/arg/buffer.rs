//! Buffers: an address, a count and a datatype.
//!
//! A binding takes the client's `Data` or `Room`, or else a [`Buffer`] if it may have to ignore it.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use outrigger::window::At;
use outrigger::{Class, Data, Datatype, Error, Peer, Result, Room, ensure};

use super::convert;
use super::number::negative;
use crate::c::{Aint, Count, MPI_BYTE, MPI_IN_PLACE};
use crate::handle::Handle;

/// A buffer that has not been checked.
#[derive(Clone, Copy)]
pub struct Buffer {
    base: *mut u8,
    count: Count,
    datatype: Handle<Datatype>,
}

macro_rules! buffers {
    ($($count:ty)*) => {$(
        convert! {
            ((base, count, datatype): (*const c_void, $count, Handle<Datatype>), _) -> Buffer {
                Ok(Buffer { base: base.cast_mut().cast(), count: count.into(), datatype })
            }
            ((base, count, datatype): (*mut c_void, $count, Handle<Datatype>), name) -> Buffer {
                Buffer::from_c((base.cast_const(), count, datatype), name)
            }
            (parts: (*const c_void, $count, Handle<Datatype>), name) -> Data<'static> {
                Buffer::from_c(parts, name)?.data()
            }
            (parts: (*mut c_void, $count, Handle<Datatype>), name) -> Room<'static> {
                Buffer::from_c(parts, name)?.room()
            }
            ((rank, displacement, count, datatype): (c_int, Aint, $count, Handle<Datatype>), name) -> At<'_> {
                let count = usize::from_c(count, "target_count")?;
                let layout = Some((count, datatype.for_items(count)?));
                Ok(At { rank: Peer::from_c(rank, name)?, displacement, layout })
            }
        }
    )*};
}

buffers!(c_int Count);

impl Handle<Datatype> {
    /// The datatype of `count` items. MPICH does not look at the handle if there are none, and programs
    /// pass `MPI_DATATYPE_NULL` then.
    #[inline(always)]
    pub fn for_items<'a>(self, count: usize) -> Result<&'a Datatype> {
        match self.find() {
            Some(datatype) if count > 0 || datatype.is_committed() => Ok(datatype),
            _ => self.first_use_or_empty(count),
        }
    }

    #[cold]
    fn first_use_or_empty<'a>(self, count: usize) -> Result<&'a Datatype> {
        /// Every operation is defined on it.
        static EMPTY: LazyLock<Datatype> = LazyLock::new(|| {
            Datatype::contiguous(0, Datatype::byte())
                .inspect(Datatype::commit)
                .expect("nothing is not too large")
        });
        if count > 0 {
            return self.get();
        }
        let found = (!self.is_null()).then(|| self.get().ok()).flatten();
        Ok(found.filter(|datatype| datatype.is_committed()).unwrap_or(&EMPTY))
    }
}

impl Buffer {
    /// From a call's separate arguments.
    #[inline(always)]
    pub fn new(base: *const c_void, count: usize, datatype: Handle<Datatype>) -> Buffer {
        Buffer { base: base.cast_mut().cast(), count: count as Count, datatype }
    }

    pub fn nothing() -> Buffer {
        Buffer::new(std::ptr::null(), 0, Handle::new(MPI_BYTE))
    }

    /// Nothing, unless this rank needs it.
    #[inline]
    pub fn only_if(self, is_needed: bool) -> Buffer {
        if is_needed { self } else { Buffer::nothing() }
    }

    /// So many blocks, one after another, of which this is the first.
    #[inline]
    pub fn times(self, blocks: usize) -> Result<Buffer> {
        ensure!(self.count >= 0 || blocks == 0, Count, "count cannot be {}", self.count);
        let too_many =
            || Error::new(Class::Count, format!("{blocks} blocks of {} are too many items", self.count));
        let count = self.count.checked_mul(blocks as Count).ok_or_else(too_many)?;
        Ok(Buffer { count, ..self }.only_if(blocks > 0))
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.base.addr() == MPI_IN_PLACE
    }

    #[inline(always)]
    fn items<'a>(self) -> Result<(usize, &'a Datatype)> {
        let count = usize::try_from(self.count).map_err(|_| negative(self.count, "count"))?;
        ensure!(!self.is_in_place() || count == 0, Buffer, "MPI_IN_PLACE cannot be used here");
        Ok((count, self.datatype.for_items(count)?))
    }

    #[inline(always)]
    pub fn data(self) -> Result<Data<'static>> {
        let (count, datatype) = self.items()?;
        // SAFETY: the program lends the items until the operation has ended.
        unsafe { Data::from_raw(self.base, count, datatype) }
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn data_unless_in_place(self) -> Result<Option<Data<'static>>> {
        if self.is_in_place() { Ok(None) } else { self.data().map(Some) }
    }

    #[inline(always)]
    pub fn room(self) -> Result<Room<'static>> {
        let (count, datatype) = self.items()?;
        // SAFETY: as for `data`.
        unsafe { Room::from_raw(self.base, count, datatype) }
    }

    /// `None` for `MPI_IN_PLACE`.
    pub fn room_unless_in_place(self) -> Result<Option<Room<'static>>> {
        if self.is_in_place() { Ok(None) } else { self.room().map(Some) }
    }

    /// The address, count and datatype, once they have been checked.
    pub fn parts<'a>(self) -> Result<(*mut u8, usize, &'a Datatype)> {
        self.data()?;
        self.items().map(|(count, datatype)| (self.base, count, datatype))
    }
}

/// A buffer of plain bytes, at an address that a slice may have.
pub fn bytes(base: *const c_void, size: usize, name: &'static str) -> Result<*mut [u8]> {
    match base.cast::<u8>().cast_mut() {
        _ if size == 0 => Ok(&mut []),
        base if base.is_null() => Err(Error::new(Class::Buffer, format!("{name} is a null pointer"))),
        base => Ok(std::ptr::slice_from_raw_parts_mut(base, size)),
    }
}
