//! The world model: its start, its end, and its threads.

use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use outrigger::{Class, Comm, Error, Result, World, ensure};

use crate::arg::Out;
use crate::c::*;
use crate::handle::{Handle, Kind};
use crate::raise::initial_handler;

const COMMS: [Handle<Comm>; 2] = [Handle::new(MPI_COMM_WORLD), Handle::new(MPI_COMM_SELF)];

static WORLD: Mutex<Option<World>> = Mutex::new(None);
/// The thread that initialized it, and the level of thread support that it asked for.
static START: OnceLock<(ThreadId, c_int)> = OnceLock::new();
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

fn start(level: c_int) -> Result<()> {
    let mut world = outrigger::init()?;
    // The program may change its directory next.
    super::info::environment();
    world.take_parent().map(super::processes::adopt_parent).transpose()?;
    for (handle, comm) in COMMS.into_iter().zip(world.owned_comms()) {
        comm.owner().set_errhandler(initial_handler());
        handle.define(comm);
    }
    *WORLD.lock().unwrap_or_else(PoisonError::into_inner) = Some(world);
    START.get_or_init(|| (thread::current().id(), level));
    Ok(())
}

pub fn init(_argc: *mut c_int, _argv: *mut *mut *mut c_char) -> Result<()> {
    start(MPI_THREAD_SINGLE)
}

pub fn check_level(level: c_int) -> Result<()> {
    let levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE];
    ensure!(levels.contains(&level), Arg, "{level} is not a level of thread support");
    Ok(())
}

/// The library is the same at every level, so a program is told the one that it asked for.
pub fn init_thread(
    _argc: *mut c_int,
    _argv: *mut *mut *mut c_char,
    level: c_int,
    provided: Out<c_int>,
) -> Result<()> {
    check_level(level)?;
    start(level)?;
    provided.set(level)
}

pub fn finalize() -> Result<()> {
    if outrigger::is_forked() {
        HAS_ENDED.store(true, SeqCst);
        return Ok(());
    }
    let world = WORLD.lock().unwrap_or_else(PoisonError::into_inner).take();
    let world = world.ok_or_else(|| Error::new(Class::Other, "MPI is not initialized, or is finalized"))?;
    let deleted = COMMS.into_iter().rev().try_for_each(|handle| {
        let comm = handle.get()?;
        comm.send_buffer().detach();
        comm.attributes().clear(comm)
    });
    let ended = world.finalize();
    HAS_ENDED.store(true, SeqCst);
    // After an error the communicators stay, so that the program's handler hears of it.
    deleted
        .and(ended)
        .map(|()| COMMS.into_iter().for_each(|handle| drop(Comm::table().remove(handle.value()))))
}

pub fn initialized(flag: Out<c_int>) -> Result<()> {
    flag.set(START.get().is_some())
}

pub fn finalized(flag: Out<c_int>) -> Result<()> {
    flag.set(HAS_ENDED.load(SeqCst))
}

pub fn query_thread(provided: Out<c_int>) -> Result<()> {
    provided.set(START.get().map_or(MPI_THREAD_MULTIPLE, |&(_, level)| level))
}

pub fn is_thread_main(flag: Out<c_int>) -> Result<()> {
    flag.set(START.get().is_some_and(|&(main, _)| main == thread::current().id()))
}

/// A signal handler may call it, so it makes no error of a handle that names nothing: that would allocate.
pub fn abort(comm: Handle<Comm>, code: c_int) -> Result<()> {
    match Comm::table().find(comm.value()) {
        Some(_) => comm.get()?.abort(code),
        None => outrigger::abort(code),
    }
}
