//! Making, querying and freeing communicators.

use std::borrow::Cow;
use std::ffi::c_int;

use outrigger::comm::SplitType;
use outrigger::errhandler::Errhandler;
use outrigger::group::Comparison;
use outrigger::request::Chosen;
use outrigger::{Comm, Group, Info, Result, ensure};

use super::handlers::fitting;
use crate::arg::{Choice, Form, New, OrUndefined, Out, Text};
use crate::c::{MPI_CONGRUENT, MPI_IDENT, MPI_MAX_OBJECT_NAME, MPI_MAX_STRINGTAG_LEN};
use crate::handle::Handle;
use crate::object;

#[inline(always)]
pub fn comm_size(comm: &Comm, size: Out<c_int>) -> Result<()> {
    size.set_size(comm.size())
}

#[inline(always)]
pub fn comm_rank(comm: &Comm, rank: Out<c_int>) -> Result<()> {
    rank.set_size(comm.rank())
}

pub fn comm_group(comm: &Comm, group: Out<Handle<Group>>) -> Result<()> {
    group.put_group(comm.group().clone())
}

pub fn comm_compare(first: &Comm, second: &Comm, result: Out<c_int>) -> Result<()> {
    result.set(match first.compare(second) {
        None => MPI_IDENT,
        Some(Comparison::Identical) => MPI_CONGRUENT,
        Some(other) => other.to_c(),
    })
}

pub fn comm_test_inter(comm: &Comm, flag: Out<c_int>) -> Result<()> {
    flag.set(comm.is_inter())
}

/// MPICH answers for an intracommunicator too.
pub fn comm_remote_size(comm: &Comm, size: Out<c_int>) -> Result<()> {
    size.set_size(if cfg!(mpich) { comm.peer_count() } else { comm.remote_group()?.size() })
}

pub fn comm_remote_group(comm: &Comm, group: Out<Handle<Group>>) -> Result<()> {
    group.put_group(comm.remote_group()?.clone())
}

#[inline(always)]
pub fn comm_dup(comm: &Comm, new: New<Comm>, form: Form) -> Result<()> {
    comm_dup_with_info(comm, Info::new(), new, form)
}

#[inline(always)]
pub fn comm_dup_with_info(comm: &Comm, hints: Info, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.idup(form.chosen(), &hints))
}

#[inline(always)]
pub fn comm_split(
    comm: &Comm,
    colour: OrUndefined<u32>,
    key: c_int,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    form.construct(new, comm.isplit(form.chosen(), colour.0, key))
}

pub fn comm_split_type(
    comm: &Comm,
    by: OrUndefined<SplitType>,
    key: c_int,
    info: Handle<object::Info>,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    let info = if info.is_null() { None } else { Some(info.get()?) };
    let hints = info.map_or_else(Info::new, |info| info.lock().clone());
    if let (Some(info), Some(by)) = (info, by.0) {
        by.report_resource(&mut info.lock())?;
    }
    form.construct(new, comm.isplit_type(form.chosen(), by.0, key, &hints))
}

pub fn comm_create(comm: &Comm, group: &Group, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.icreate(form.chosen(), group))
}

pub fn comm_create_group(comm: &Comm, group: &Group, tag: c_int, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.icreate_group(form.chosen(), group, tag))
}

fn check_tag(tag: &str) -> Result<()> {
    let most = MPI_MAX_STRINGTAG_LEN as usize;
    ensure!(tag.len() <= most, Arg, "a string tag has at most {most} bytes, not {}", tag.len());
    Ok(())
}

pub fn comm_create_from_group(
    group: &Group,
    tag: Cow<str>,
    hints: Info,
    handler: Errhandler,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    check_tag(&tag)?;
    form.construct(new, Comm::ifrom_group(form.chosen(), group, &tag, &hints, fitting::<Comm>(handler)?))
}

/// Deletes the attributes while the handle is valid, and then frees that.
#[inline(always)]
fn take(handle: New<Comm>) -> Result<Comm> {
    let comm = handle.get().get()?;
    ensure!(!handle.get().is_predefined(), Comm, "a predefined communicator cannot be freed");
    comm.attributes().clear(comm)?;
    super::processes::forget_if_kept(handle.get());
    handle.take()
}

#[inline(always)]
pub fn comm_free(comm: New<Comm>, form: Form) -> Result<()> {
    if form.chosen() == Chosen::Blocking { take(comm).map(drop) } else { comm_disconnect(comm, form) }
}

pub fn comm_disconnect(comm: New<Comm>, form: Form) -> Result<()> {
    form.finish(take(comm)?.ifree(form.chosen()))
}

/// Only the leader's `peer` and `remote_leader` mean anything.
pub fn intercomm_create(
    comm: &Comm,
    leader: usize,
    peer: Handle<Comm>,
    remote_leader: isize,
    tag: c_int,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    let peer = (comm.rank() == leader).then(|| peer.get()).transpose()?;
    form.construct(
        new,
        comm.iintercomm(form.chosen(), leader, peer.map(|peer| (peer, remote_leader as usize)), tag),
    )
}

/// Only the leader's `remote` group means anything.
pub fn intercomm_create_from_groups(
    group: &Group,
    leader: usize,
    remote: Handle<Group>,
    remote_leader: c_int,
    tag: Cow<str>,
    hints: Info,
    handler: Errhandler,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    check_tag(&tag)?;
    let (remote, handler) =
        (remote.get().ok().map(|remote| (remote, remote_leader as usize)), fitting::<Comm>(handler)?);
    form.construct(
        new,
        Comm::iintercomm_from_groups(form.chosen(), (group, leader), remote, &tag, &hints, handler),
    )
}

pub fn intercomm_merge(comm: &Comm, high: bool, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.imerge(form.chosen(), high))
}

pub fn comm_set_name(comm: &Comm, name: Cow<str>) -> Result<()> {
    comm.set_name(name.trim_end_matches(' '));
    Ok(())
}

pub fn comm_get_name(comm: Handle<Comm>, name: Text<MPI_MAX_OBJECT_NAME>, length: Out<c_int>) -> Result<()> {
    name.set_with_length(&comm.name_by(|comm| comm.name())?, length)
}

pub fn comm_set_info(comm: &Comm, hints: Info, form: Form) -> Result<()> {
    form.finish(comm.iset_info(form.chosen(), &hints))
}

pub fn comm_get_info(comm: &Comm, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(comm.info())
}

pub fn comm_get_info_requested(comm: &Comm, info: Out<Handle<object::Info>>) -> Result<()> {
    info.put(comm.info_requested())
}
