//! Sending, receiving and probing.

use std::ffi::c_int;

use outrigger::comm::Message;
use outrigger::{Comm, Data, Peer, Result, Room, SendMode, Status};

use crate::arg::{Form, Out, Statuses, Tag};
use crate::c::MPI_MESSAGE_NO_PROC;
use crate::handle::Handle;

#[inline(always)]
pub fn send(data: Data<'static>, to: Peer, tag: c_int, comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.isend(form.chosen(), data, to, tag))
}

pub fn ssend(data: Data<'static>, to: Peer, tag: c_int, comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.isend_in(form.chosen(), SendMode::Synchronous, data, to, tag))
}

pub fn bsend(data: Data<'static>, to: Peer, tag: c_int, comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.isend_in(form.chosen(), SendMode::Buffered, data, to, tag))
}

#[inline(always)]
pub fn recv(room: Room<'static>, from: Peer, tag: Tag, comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.irecv(form.chosen(), room, from, tag.0))
}

#[inline]
pub fn sendrecv(
    data: Data<'static>,
    to: Peer,
    send_tag: c_int,
    room: Room<'static>,
    from: Peer,
    tag: Tag,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    form.finish(comm.isendrecv(form.chosen(), data, (to, send_tag), room, (from, tag.0)))
}

pub fn sendrecv_replace(
    room: Room<'static>,
    to: Peer,
    send_tag: c_int,
    from: Peer,
    tag: Tag,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    form.finish(comm.isendrecv_replace(form.chosen(), room, (to, send_tag), (from, tag.0)))
}

pub fn probe(from: Peer, tag: Tag, comm: &Comm, status: Statuses) -> Result<()> {
    status.report(comm.probe(from, tag.0))
}

pub fn iprobe(from: Peer, tag: Tag, comm: &Comm, flag: Out<c_int>, status: Statuses) -> Result<()> {
    flag.set(false)?;
    comm.try_probe(from, tag.0)?.map_or(Ok(()), |found| flag.set(true).and(status.report(Ok(found))))
}

fn claimed((message, found): (Message, Status), out: Out<Handle<Message>>, status: Statuses) -> Result<()> {
    status.set_at(0, found);
    if found.source == Peer::Null { out.set(Handle::new(MPI_MESSAGE_NO_PROC)) } else { out.put(message) }
}

pub fn mprobe(
    from: Peer,
    tag: Tag,
    comm: &Comm,
    message: Out<Handle<Message>>,
    status: Statuses,
) -> Result<()> {
    claimed(comm.claim(from, tag.0)?, message, status)
}

pub fn improbe(
    from: Peer,
    tag: Tag,
    comm: &Comm,
    flag: Out<c_int>,
    message: Out<Handle<Message>>,
    status: Statuses,
) -> Result<()> {
    flag.set(false).and(message.set(Handle::NULL))?;
    comm.try_claim(from, tag.0)?.map_or(Ok(()), |found| flag.set(true).and(claimed(found, message, status)))
}

pub fn mrecv(room: Room<'static>, handle: Out<Handle<Message>>, form: Form) -> Result<()> {
    let message = if handle.get().value() == MPI_MESSAGE_NO_PROC { Message::NULL } else { handle.take()? };
    handle.set(Handle::NULL)?;
    form.finish(message.irecv(form.chosen(), room))
}
