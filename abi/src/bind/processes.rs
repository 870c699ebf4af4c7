//! Process creation and connection. Most arguments mean something only in the root.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use outrigger::dynamic::{self, Program};
use outrigger::{Class, Comm, Error, Info, Result};

use crate::arg::{Array, Descriptor, Later, New, Text, Words};
use crate::c::{
    MPI_COMM_NULL, MPI_COMM_SELF, MPI_ERR_SPAWN, MPI_ERRCODES_IGNORE, MPI_MAX_PORT_NAME, MPI_SUCCESS,
};
use crate::handle::Handle;
use crate::object;

/// The handle of the intercommunicator to the parents, until it is freed.
static PARENT: AtomicUsize = AtomicUsize::new(MPI_COMM_NULL);

pub fn keep_parent(parent: Comm) -> Result<()> {
    Handle::insert(parent).map(|handle| PARENT.store(handle.value(), SeqCst))
}

/// The program is freeing a communicator, whose handle may then name another.
#[inline]
pub fn forget_if_kept(comm: Handle<Comm>) {
    for kept in
        [&PARENT, &super::faults::REPAIRED].into_iter().filter(|kept| kept.load(SeqCst) == comm.value())
    {
        kept.store(MPI_COMM_NULL, SeqCst);
    }
}

pub fn comm_get_parent(parent: New<Comm>) -> Result<()> {
    parent.set(Handle::new(PARENT.load(SeqCst)))
}

fn program(path: &Path, args: Words, ranks: c_int, info: Info) -> Result<Program> {
    let ranks = usize::try_from(ranks).map_err(|_| Error::new(Class::Arg, "maxprocs is negative"))?;
    Ok(Program { path: path.into(), args: args.0, ranks, info })
}

/// A root whose arguments are wrong still takes part, so that the others do not wait for it.
fn spawn(
    describe: impl FnOnce() -> Result<Vec<Program>>,
    (root, comm): (usize, &Comm),
    new: New<Comm>,
    codes: Array<c_int>,
) -> Result<()> {
    let programs = if comm.rank() == root { describe() } else { Ok(Vec::new()) };
    let children = comm.spawn(programs.as_deref().unwrap_or_default(), root);
    let wanted = programs?.iter().map(|program| program.ranks).sum();
    let (code, count) =
        children.as_ref().map_or((MPI_ERR_SPAWN, wanted), |comm| (MPI_SUCCESS, comm.peer_count()));
    if !codes.is(MPI_ERRCODES_IGNORE) {
        codes.outs(count)?.fill(std::iter::repeat(code));
    }
    new.set(Handle::NULL).and_then(|()| new.put(children?))
}

#[expect(clippy::too_many_arguments, reason = "they are the call's")]
pub fn comm_spawn(
    command: Later<*const c_char>,
    args: Later<*mut *mut c_char>,
    ranks: c_int,
    info: Later<Handle<object::Info>>,
    root: usize,
    comm: &Comm,
    new: New<Comm>,
    codes: Array<c_int>,
) -> Result<()> {
    spawn(|| Ok(vec![program(command.get()?, args.get()?, ranks, info.get()?)?]), (root, comm), new, codes)
}

#[expect(clippy::too_many_arguments, reason = "they are the call's")]
pub fn comm_spawn_multiple(
    count: Later<c_int>,
    commands: Array<*mut c_char>,
    args: Array<*mut *mut c_char>,
    ranks: Array<c_int>,
    infos: Array<Handle<object::Info>>,
    root: usize,
    comm: &Comm,
    new: New<Comm>,
    codes: Array<c_int>,
) -> Result<()> {
    let describe = || {
        let count = count.get()?;
        let mut args = if args.is(0) { Vec::new() } else { args.read::<Words>(count)? }.into_iter();
        let each = commands.read::<&Path>(count)?.into_iter().zip(ranks.read(count)?).zip(infos.read(count)?);
        each.map(|((path, ranks), info)| program(path, args.next().unwrap_or_default(), ranks, info))
            .collect()
    };
    spawn(describe, (root, comm), new, codes)
}

pub fn open_port(_info: Info, name: Text<MPI_MAX_PORT_NAME>) -> Result<()> {
    name.set(&dynamic::open_port()?).map(drop)
}

pub fn close_port(name: Cow<'_, str>) -> Result<()> {
    dynamic::close_port(name.trim())
}

/// As in [`spawn`], a root whose arguments are wrong still takes part.
fn at_port(
    (name, info): (Later<*const c_char>, Later<Handle<object::Info>>),
    is_root: bool,
    call: impl FnOnce(&str) -> Result<Comm>,
) -> Result<Comm> {
    let name = if is_root { info.get::<Info>().and(name.get()) } else { Ok(Cow::<str>::default()) };
    let met = call(name.as_deref().unwrap_or_default().trim());
    name.and(met)
}

pub fn comm_accept(
    name: Later<*const c_char>,
    info: Later<Handle<object::Info>>,
    root: usize,
    comm: &Comm,
    new: New<Comm>,
) -> Result<()> {
    new.put(at_port((name, info), comm.rank() == root, |name| comm.accept_named(name, root))?)
}

pub fn comm_connect(
    name: Later<*const c_char>,
    info: Later<Handle<object::Info>>,
    root: usize,
    comm: &Comm,
    new: New<Comm>,
) -> Result<()> {
    new.put(at_port((name, info), comm.rank() == root, |name| comm.connect(name, root))?)
}

pub fn comm_join(socket: Descriptor<'_>, new: New<Comm>) -> Result<()> {
    new.put(Handle::<Comm>::new(MPI_COMM_SELF).get()?.join(socket.0)?)
}

pub fn publish_name(service: Cow<'_, str>, _info: Info, port: Cow<'_, str>) -> Result<()> {
    dynamic::publish(&service, &port)
}

pub fn unpublish_name(service: Cow<'_, str>, _info: Info, port: Cow<'_, str>) -> Result<()> {
    dynamic::unpublish(&service, &port)
}

pub fn lookup_name(service: Cow<'_, str>, _info: Info, port: Text<MPI_MAX_PORT_NAME>) -> Result<()> {
    port.set(&dynamic::look_up(&service)?).map(drop)
}
