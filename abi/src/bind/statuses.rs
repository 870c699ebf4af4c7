//! Reading and writing the fields of a status.

use std::ffi::c_int;

use outrigger::{Class, Datatype, Error, Result};

use crate::arg::{Out, OutNumber};
use crate::c::Status;
use crate::handle::Handle;

/// In MPICH's ABI, the datatype of an empty message may be null, as it was in the receive.
#[inline]
fn counted<'a>(status: &Status, datatype: Handle<Datatype>) -> Result<&'a Datatype> {
    if cfg!(mpich) { datatype.for_items(status.bytes()) } else { datatype.get() }
}

#[inline]
pub fn get_count(status: &Status, datatype: Handle<Datatype>, count: OutNumber) -> Result<()> {
    count.set_or_undefined(counted(status, datatype)?.items_in(status.bytes()))
}

pub fn get_elements(status: &Status, datatype: Handle<Datatype>, count: OutNumber) -> Result<()> {
    count.set_or_undefined(counted(status, datatype)?.elements_in(status.bytes()))
}

pub fn test_cancelled(status: &Status, flag: Out<c_int>) -> Result<()> {
    flag.set(status.is_cancelled())
}

pub fn status_get_source(status: &Status, source: Out<c_int>) -> Result<()> {
    source.set(status.source)
}

pub fn status_get_tag(status: &Status, tag: Out<c_int>) -> Result<()> {
    tag.set(status.tag)
}

pub fn status_get_error(status: &Status, error: Out<c_int>) -> Result<()> {
    error.set(status.error)
}

pub fn status_set_source(status: &mut Status, source: c_int) -> Result<()> {
    status.source = source;
    Ok(())
}

pub fn status_set_tag(status: &mut Status, tag: c_int) -> Result<()> {
    status.tag = tag;
    Ok(())
}

pub fn status_set_error(status: &mut Status, error: c_int) -> Result<()> {
    status.error = error;
    Ok(())
}

pub fn status_set_elements(status: &mut Status, datatype: Handle<Datatype>, count: usize) -> Result<()> {
    let datatype = datatype.get()?;
    let bytes = datatype.bytes_in(count).filter(|&bytes| isize::try_from(bytes).is_ok());
    let refused = || Error::new(Class::Count, format!("no message has {count} elements of {datatype:?}"));
    status.set_outcome(bytes.ok_or_else(refused)?, status.is_cancelled());
    Ok(())
}

pub fn status_set_cancelled(status: &mut Status, cancelled: bool) -> Result<()> {
    status.set_outcome(status.bytes(), cancelled);
    Ok(())
}
