//! Buffers: an address, a count and a datatype.

use std::ffi::{c_int, c_void};

use outrigger::{Class, Datatype, Error, Result, ensure};

use super::convert;
use crate::c::{Count, MPI_IN_PLACE};
use crate::handle::Handle;

/// Items that a call reads.
pub struct Data<'a> {
    pub base: *const u8,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// Items that a call writes.
pub struct Room<'a> {
    pub base: *mut u8,
    pub count: usize,
    pub datatype: &'a Datatype,
}

macro_rules! buffers {
    ($($buffer:ident $pointer:ty, $count:ty;)*) => {$(
        convert! {
            ((base, count, datatype): ($pointer, $count, Handle<Datatype>), name) -> $buffer<'_> {
                let (count, datatype) = (usize::from_c(count, "count")?, datatype.get()?);
                check_items(base, count, datatype, name)?;
                Ok($buffer { base: base.cast(), count, datatype })
            }
        }
    )*};
}

buffers! {
    Data *const c_void, c_int;
    Data *const c_void, Count;
    Room *mut c_void, c_int;
    Room *mut c_void, Count;
}

/// Refuses a datatype that is not committed, and an address at which the items cannot be.
#[inline(always)]
pub fn check_items(base: *const c_void, count: usize, datatype: &Datatype, name: &str) -> Result<()> {
    if base.addr() > MPI_IN_PLACE && datatype.is_committed() {
        Ok(())
    } else {
        check_closely(base, count, datatype, name)
    }
}

#[cold]
fn check_closely(base: *const c_void, count: usize, datatype: &Datatype, name: &str) -> Result<()> {
    ensure!(datatype.is_committed(), Type, "{datatype:?} is not committed");
    let is_empty = count == 0 || datatype.size() == 0;
    ensure!(is_empty || base.is_null(), Buffer, "{name} cannot be MPI_IN_PLACE here");
    // With `MPI_BOTTOM` the datatype holds the addresses.
    ensure!(is_empty || datatype.true_lb() != 0, Buffer, "{name} is a null pointer");
    Ok(())
}

/// A buffer of plain bytes, at an address that a slice may have.
pub fn bytes(base: *const c_void, size: usize, name: &'static str) -> Result<*mut [u8]> {
    match base.cast::<u8>().cast_mut() {
        _ if size == 0 => Ok(&mut []),
        base if base.is_null() => Err(Error::new(Class::Buffer, format!("{name} is a null pointer"))),
        base => Ok(std::ptr::slice_from_raw_parts_mut(base, size)),
    }
}
