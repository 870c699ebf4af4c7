//! What programs built against MPICH import beyond MPI 5.0's C interface.

mod callbacks;
mod languages;

use std::ffi::{c_int, c_void};

use outrigger::{Datatype, Result, ensure};

pub use self::callbacks::{create_errhandler_x, op_create_x};
pub use super::datatypes::{type_create_hindexed, type_create_hvector, type_create_struct};
pub use super::handlers::{create_errhandler, get_errhandler, set_errhandler};
pub use super::languages::{from_int, to_int};
use crate::arg::Out;
use crate::c::{Aint, MPI_F08_STATUSES_IGNORE, MPI_SUCCESS, Status};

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
    // The constants for a status that is ignored are the least addresses.
    ensure!(from.addr().min(to.addr()) > MPI_F08_STATUSES_IGNORE, Arg, "a status is null or ignored");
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

pub fn gpu_query_support(_kind: c_int, is_supported: Out<c_int>) -> Result<()> {
    is_supported.set(takes_gpu_buffers())
}

pub fn takes_gpu_buffers() -> c_int {
    0
}
