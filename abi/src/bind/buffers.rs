//! The buffers for buffered sends: the process's, a communicator's or a session's.

use std::ffi::c_void;

use outrigger::comm::{Attachment, SendBuffer};
use outrigger::{Comm, Result, Session, ensure};

use crate::arg::{Form, Out, OutNumber};
use crate::c::MPI_BUFFER_AUTOMATIC;

fn attach(buffer: &SendBuffer, memory: *mut c_void, size: isize) -> Result<()> {
    let address = memory as usize;
    let is_automatic = address == MPI_BUFFER_AUTOMATIC;
    ensure!(is_automatic || size >= 0, Arg, "size cannot be {size}");
    buffer.attach(Attachment { address, bytes: (!is_automatic).then_some(size as usize) })
}

fn detach(buffer: &SendBuffer, memory: Out<*mut c_void>, size: OutNumber) -> Result<()> {
    let Attachment { address, bytes } = buffer.detach().unwrap_or(Attachment { address: 0, bytes: None });
    memory.set(address as *mut c_void)?;
    size.set_or_undefined(bytes.or(Some(0)))
}

pub fn buffer_attach(memory: *mut c_void, size: isize) -> Result<()> {
    attach(SendBuffer::of_process(), memory, size)
}

pub fn buffer_detach(memory: Out<*mut c_void>, size: OutNumber) -> Result<()> {
    detach(SendBuffer::of_process(), memory, size)
}

pub fn buffer_flush(form: Form) -> Result<()> {
    form.finish(SendBuffer::of_process().iflush(form.chosen()))
}

pub fn comm_attach_buffer(comm: &Comm, memory: *mut c_void, size: isize) -> Result<()> {
    attach(comm.send_buffer(), memory, size)
}

pub fn comm_detach_buffer(comm: &Comm, memory: Out<*mut c_void>, size: OutNumber) -> Result<()> {
    detach(comm.send_buffer(), memory, size)
}

pub fn comm_flush_buffer(comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.send_buffer().iflush(form.chosen()))
}

pub fn session_attach_buffer(session: &Session, memory: *mut c_void, size: isize) -> Result<()> {
    attach(session.send_buffer(), memory, size)
}

pub fn session_detach_buffer(session: &Session, memory: Out<*mut c_void>, size: OutNumber) -> Result<()> {
    detach(session.send_buffer(), memory, size)
}

pub fn session_flush_buffer(session: &Session, form: Form) -> Result<()> {
    form.finish(session.send_buffer().iflush(form.chosen()))
}
