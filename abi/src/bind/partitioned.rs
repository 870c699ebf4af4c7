//! Partitioned sends and receives. No hint has an effect on them.

use std::ffi::{c_int, c_void};

use outrigger::{Comm, Datatype, Info, Peer, Result, ensure};

use crate::arg::{Buffer, Out};
use crate::handle::Handle;
use crate::object::Request;

pub fn psend_init(
    base: *const c_void,
    partitions: usize,
    count: usize,
    datatype: Handle<Datatype>,
    to: Peer,
    tag: c_int,
    comm: &Comm,
    _: Info,
    request: Out<Handle<Request>>,
) -> Result<()> {
    let data = Buffer::new(base, count, datatype).times(partitions)?.data()?;
    request.put(comm.psend_init(data, partitions, (to, tag))?)
}

pub fn precv_init(
    base: *mut c_void,
    partitions: usize,
    count: usize,
    datatype: Handle<Datatype>,
    from: Peer,
    tag: c_int,
    comm: &Comm,
    _: Info,
    request: Out<Handle<Request>>,
) -> Result<()> {
    let room = Buffer::new(base, count, datatype).times(partitions)?.room()?;
    request.put(comm.precv_init(room, partitions, (from, tag))?)
}

pub fn pready(partition: usize, request: &Request) -> Result<()> {
    request.partitions()?.ready([partition])
}

pub fn pready_range(low: usize, high: usize, request: &Request) -> Result<()> {
    ensure!(low <= high, Arg, "the range of partitions goes from {low} down to {high}");
    request.partitions()?.ready(low..=high)
}

pub fn pready_list(partitions: Vec<usize>, request: &Request) -> Result<()> {
    request.partitions()?.ready(partitions)
}

pub fn parrived(request: Handle<Request>, partition: usize, flag: Out<c_int>) -> Result<()> {
    flag.set(request.is_null() || request.get()?.has_arrived(partition)?)
}
