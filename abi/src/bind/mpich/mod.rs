//! What programs built against MPICH import beyond MPI 5.0's C interface.

mod callbacks;
mod languages;
mod polled;
mod refused;
mod sentinels;

use std::ffi::{c_int, c_void};

use outrigger::{Datatype, Result, ensure};

pub use self::callbacks::{create_errhandler_x, note_operation, op_create_x};
pub use self::polled::{
    Polling, grequest_class_allocate, grequest_class_create, grequest_start_polled, poll_requests,
};
use self::sentinels::is_ignored_status;
pub use super::datatypes::{type_create_hindexed, type_create_hvector, type_create_struct};
pub use super::errors::{remove_error_class, remove_error_code, remove_error_string};
pub use super::handlers::{create_errhandler, get_errhandler, set_errhandler};
pub use super::languages::{from_int, to_int};
use crate::arg::{Out, Outs};
use crate::c::{Aint, Count, Iov, MPI_SUCCESS, Status};

/// `MPI_COMM_DUP_FN` and its kin.
#[unsafe(export_name = "MPIR_Dup_fn")]
extern "C" fn copy_attribute(
    _object: c_int,
    _keyval: c_int,
    _state: usize,
    value: usize,
    copy: &mut usize,
    flag: &mut c_int,
) -> c_int {
    (*copy, *flag) = (value, 1);
    MPI_SUCCESS
}

/// A status has the same layout in C and in both of Fortran's forms.
pub fn copy_status<From, To>(from: *const From, to: *mut To) -> Result<()> {
    ensure!(![from.addr(), to.addr()].into_iter().any(is_ignored_status), Arg, "a status is null or ignored");
    // SAFETY: the program gives two statuses.
    unsafe { to.cast::<Status>().copy_from(from.cast(), 1) };
    Ok(())
}

pub fn address(location: *mut c_void, address: Out<Aint>) -> Result<()> {
    super::datatypes::get_address(location, address)
}

pub fn type_extent(datatype: &Datatype, extent: Out<Aint>) -> Result<()> {
    extent.set(datatype.extent())
}

pub fn type_lb(datatype: &Datatype, bound: Out<Aint>) -> Result<()> {
    bound.set(datatype.lb())
}

pub fn type_ub(datatype: &Datatype, bound: Out<Aint>) -> Result<()> {
    bound.set(datatype.lb() + datatype.extent())
}

/// Counts the runs of memory at the start of an item that fit `most` bytes. A negative `most` means all.
pub fn type_iov_len(datatype: &Datatype, most: isize, runs: Out<Count>, bytes: Out<Count>) -> Result<()> {
    let (most, mut whole, mut total) = (datatype.size().min(most as usize), 0, 0);
    // One byte more tells whether the last run is cut.
    datatype.runs(1, 0, datatype.size().min(most + 1), |_, length| {
        if total + length <= most {
            (whole, total) = (whole + 1, total + length);
        }
    });
    runs.set(whole).and_then(|()| bytes.set(total as Count))
}

pub fn type_iov(datatype: &Datatype, first: usize, mut room: Outs<Iov>, stored: Out<Count>) -> Result<()> {
    let (wanted, mut index) = (first..first + room.capacity(), 0);
    datatype.runs(1, 0, datatype.size(), |offset, length| {
        if wanted.contains(&index) {
            room.set(index - first, Iov { offset, length });
        }
        index += 1;
    });
    stored.set((first..index.min(wanted.end)).len() as Count)
}

pub fn gpu_query_support(_kind: c_int, is_supported: Out<c_int>) -> Result<()> {
    is_supported.set(takes_gpu_buffers())
}

pub fn takes_gpu_buffers() -> c_int {
    0
}
