//! The world model: its start, its end, and its threads.

use std::ffi::{c_char, c_int};

use outrigger::global::{self, PredefinedComms, ThreadLevel};
use outrigger::{Class, Comm, Error, Result};

use crate::arg::Out;
use crate::c::*;
use crate::handle::{Handle, Kind};

const WORLD: Handle<Comm> = Handle::new(MPI_COMM_WORLD);
const SELF: Handle<Comm> = Handle::new(MPI_COMM_SELF);

/// In the order of the variants.
const LEVELS: [(c_int, ThreadLevel); 4] = [
    (MPI_THREAD_SINGLE, ThreadLevel::Single),
    (MPI_THREAD_FUNNELED, ThreadLevel::Funneled),
    (MPI_THREAD_SERIALIZED, ThreadLevel::Serialized),
    (MPI_THREAD_MULTIPLE, ThreadLevel::Multiple),
];

pub fn thread_level(level: c_int) -> Result<ThreadLevel> {
    let found = LEVELS.iter().find(|row| row.0 == level).map(|row| row.1);
    found.ok_or_else(|| Error::new(Class::Arg, format!("{level} is not a level of thread support")))
}

fn give_handles(PredefinedComms { world, self_comm, parent }: PredefinedComms) -> Result<()> {
    parent.map(super::processes::keep_parent).transpose()?;
    WORLD.define(world);
    SELF.define(self_comm);
    Ok(())
}

pub fn init(_argc: *mut c_int, _argv: *mut *mut *mut c_char) -> Result<()> {
    global::init(ThreadLevel::Single, give_handles)
}

pub fn init_thread(
    _argc: *mut c_int,
    _argv: *mut *mut *mut c_char,
    level: c_int,
    provided: Out<c_int>,
) -> Result<()> {
    global::init(thread_level(level)?, give_handles)?;
    query_thread(provided)
}

/// After an error the handles stay, as the program's error handler is given one.
pub fn finalize() -> Result<()> {
    global::finalize(|| Ok([WORLD.get()?, SELF.get()?]))?;
    // Dropping a communicator would enter the engine, which a child of `fork` must not.
    if !outrigger::is_forked() {
        [WORLD, SELF].into_iter().for_each(|handle| drop(Comm::table().remove(handle.value())));
    }
    Ok(())
}

pub fn initialized(flag: Out<c_int>) -> Result<()> {
    flag.set(global::is_initialized())
}

pub fn finalized(flag: Out<c_int>) -> Result<()> {
    flag.set(global::is_finalized())
}

pub fn query_thread(provided: Out<c_int>) -> Result<()> {
    provided.set(LEVELS[global::thread_level() as usize].0)
}

pub fn is_thread_main(flag: Out<c_int>) -> Result<()> {
    flag.set(global::is_main_thread())
}

/// A signal handler may call it, so it makes no error of a handle that names nothing: that would allocate.
pub fn abort(comm: Handle<Comm>, code: c_int) -> Result<()> {
    match Comm::table().find(comm.value()) {
        Some(_) => comm.get()?.abort(code),
        None => outrigger::abort(code),
    }
}
