//! Collective communication.

use std::ffi::c_void;

use outrigger::{Comm, Datatype, Op, Result};

use crate::arg::{Buffer, Form};
use crate::handle::Handle;

#[inline(always)]
pub fn barrier(comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.ibarrier(form.chosen()))
}

#[inline(always)]
pub fn allreduce(
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    let data = Buffer::new(data, count, datatype).data_unless_in_place()?;
    form.finish(comm.iallreduce(form.chosen(), data, Buffer::new(result, count, datatype).room()?, op))
}
