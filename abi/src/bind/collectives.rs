//! Collective communication. An argument that MPI ignores in this rank is never looked at.

use std::ffi::c_void;

use outrigger::{Comm, Datatype, Op, Result, Root};

use crate::arg::{Blocks, Buffer, Form, Integers};
use crate::handle::Handle;

/// How many blocks this rank has in the root's buffer of a collective: all or none.
fn root_blocks(comm: &Comm, root: Root) -> Result<usize> {
    Ok(if comm.role(root)?.is_root() { comm.peer_count() } else { 0 })
}

#[inline(always)]
pub fn barrier(comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.ibarrier(form.chosen()))
}

pub fn bcast(buffer: Buffer, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let room = buffer.only_if(root != Root::Beside).room()?;
    form.finish(comm.ibroadcast(form.chosen(), room, root))
}

pub fn gather(send: Buffer, recv: Buffer, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let data = send.only_if(comm.role(root)?.has_block()).data_unless_in_place()?;
    form.finish(comm.igather(form.chosen(), data, recv.times(root_blocks(comm, root)?)?.room()?, root))
}

pub fn gatherv(send: Buffer, recv: Blocks, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let data = send.only_if(comm.role(root)?.has_block()).data_unless_in_place()?;
    form.finish(comm.igatherv(form.chosen(), data, recv.rooms(root_blocks(comm, root)?)?, root))
}

pub fn scatter(send: Buffer, recv: Buffer, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let room = recv.only_if(comm.role(root)?.has_block()).room_unless_in_place()?;
    form.finish(comm.iscatter(form.chosen(), send.times(root_blocks(comm, root)?)?.data()?, room, root))
}

pub fn scatterv(send: Blocks, recv: Buffer, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let room = recv.only_if(comm.role(root)?.has_block()).room_unless_in_place()?;
    form.finish(comm.iscatterv(form.chosen(), send.data(root_blocks(comm, root)?)?, room, root))
}

pub fn allgather(send: Buffer, recv: Buffer, comm: &Comm, form: Form) -> Result<()> {
    let room = recv.times(comm.peer_count())?.room()?;
    form.finish(comm.iallgather(form.chosen(), send.data_unless_in_place()?, room))
}

pub fn allgatherv(send: Buffer, recv: Blocks, comm: &Comm, form: Form) -> Result<()> {
    form.finish(comm.iallgatherv(form.chosen(), send.data_unless_in_place()?, recv.rooms(comm.peer_count())?))
}

pub fn alltoall(send: Buffer, recv: Buffer, comm: &Comm, form: Form) -> Result<()> {
    let data = (!send.is_in_place()).then(|| send.times(comm.peer_count())?.data()).transpose()?;
    form.finish(comm.ialltoall(form.chosen(), data, recv.times(comm.peer_count())?.room()?))
}

pub fn alltoallv(send: Blocks, recv: Blocks, comm: &Comm, form: Form) -> Result<()> {
    let data = (!send.is_in_place()).then(|| send.data(comm.peer_count())).transpose()?;
    form.finish(comm.ialltoallv(form.chosen(), data, recv.rooms(comm.peer_count())?))
}

pub fn reduce(
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
    root: Root,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    let role = comm.role(root)?;
    let data = Buffer::new(data, count, datatype).only_if(role.has_block()).data_unless_in_place()?;
    let result = Buffer::new(result, count, datatype).only_if(role.is_root()).room()?;
    form.finish(comm.ireduce(form.chosen(), data, result, op, root))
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

fn scatter_reduced(
    data: *const c_void,
    result: *mut c_void,
    counts: &[usize],
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    let total = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
    let data = Buffer::new(data, total, datatype).data_unless_in_place()?;
    let room =
        Buffer::new(result, if data.is_some() { counts[comm.rank()] } else { total }, datatype).room()?;
    form.finish(comm.ireduce_scatter(form.chosen(), data, room, counts, op))
}

pub fn reduce_scatter_block(
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    scatter_reduced(data, result, &vec![count; comm.size()], datatype, op, comm, form)
}

pub fn reduce_scatter(
    data: *const c_void,
    result: *mut c_void,
    counts: Integers,
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    scatter_reduced(data, result, &counts.read(comm.size(), "recvcounts")?, datatype, op, comm, form)
}

pub fn scan(
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    let data = Buffer::new(data, count, datatype).data_unless_in_place()?;
    form.finish(comm.iscan(form.chosen(), data, Buffer::new(result, count, datatype).room()?, op))
}

pub fn exscan(
    data: *const c_void,
    result: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
    comm: &Comm,
    form: Form,
) -> Result<()> {
    let data = Buffer::new(data, count, datatype).data_unless_in_place()?;
    let result = Buffer::new(result, count, datatype).only_if(comm.rank() > 0 || data.is_none());
    form.finish(comm.iexscan(form.chosen(), data, result.room()?, op))
}

/// How many blocks this rank sends to its neighbours, and how many it receives.
pub fn degrees(comm: &Comm) -> Result<(usize, usize)> {
    comm.neighbourhood().map(|neighbours| (neighbours.destinations.len(), neighbours.sources.len()))
}

pub fn neighbor_allgather(send: Buffer, recv: Buffer, comm: &Comm, form: Form) -> Result<()> {
    let (going, coming) = degrees(comm)?;
    let (data, room) = (send.only_if(going > 0).data()?, recv.times(coming)?.room()?);
    form.finish(comm.ineighbor_allgather(form.chosen(), data, room))
}

pub fn neighbor_allgatherv(send: Buffer, recv: Blocks, comm: &Comm, form: Form) -> Result<()> {
    let (going, coming) = degrees(comm)?;
    form.finish(comm.ineighbor_allgatherv(
        form.chosen(),
        send.only_if(going > 0).data()?,
        recv.rooms(coming)?,
    ))
}

pub fn neighbor_alltoall(send: Buffer, recv: Buffer, comm: &Comm, form: Form) -> Result<()> {
    let (going, coming) = degrees(comm)?;
    form.finish(comm.ineighbor_alltoall(
        form.chosen(),
        send.times(going)?.data()?,
        recv.times(coming)?.room()?,
    ))
}

pub fn neighbor_alltoallv(send: Blocks, recv: Blocks, comm: &Comm, form: Form) -> Result<()> {
    let (going, coming) = degrees(comm)?;
    form.finish(comm.ineighbor_alltoallv(form.chosen(), send.data(going)?, recv.rooms(coming)?))
}
