//! Checkpoints in the daemons' memory.

use std::borrow::Cow;
use std::ffi::c_int;

use outrigger::{Comm, Data, Result, Room, checkpoint};

use crate::arg::{Form, Out, Statuses};

pub fn checkpoint_save(name: Cow<str>, data: Data<'static>, comm: &Comm, form: Form) -> Result<()> {
    form.finish(checkpoint::isave(form.chosen(), &name, data, comm))
}

pub fn checkpoint_probe(name: Cow<str>, rank: usize, flag: Out<c_int>, status: Statuses) -> Result<()> {
    flag.set(false)?;
    checkpoint::probe(&name, rank)?.map_or(Ok(()), |found| flag.set(true).and(status.report(Ok(found))))
}

pub fn checkpoint_load(name: Cow<str>, rank: usize, room: Room<'static>, status: Statuses) -> Result<()> {
    status.report(checkpoint::load(&name, rank, room))
}

pub fn checkpoint_delete(name: Cow<str>, comm: &Comm) -> Result<()> {
    checkpoint::delete(&name, comm)
}
