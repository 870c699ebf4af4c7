//! The calls that MPI 3.0 removed.

use std::ffi::c_void;

use outrigger::{Datatype, Result};

pub use super::datatypes::{type_create_hindexed, type_create_hvector, type_create_struct};
pub use super::handlers::{create_errhandler, get_errhandler, set_errhandler};
use crate::arg::Out;
use crate::c::Aint;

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
