//! The world model as C and Fortran have it: held by the process, where Rust has a [`World`] value.
//!
//! It is for language bindings. The queries tell only of [`init`] and [`finalize`] in this module.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use super::environment::{self, initial_errhandler};
use super::open_sessions::oldest_session;
use crate::base::debug;
use crate::base::errhandler::{Errhandler, Owner};
use crate::base::threads::{lock, this_thread};
use crate::{Class, Comm, Error, Result, World, is_forked};

/// A level of thread support. The library is the same at every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// `MPI_THREAD_SINGLE`: the program has one thread.
    Single,
    /// `MPI_THREAD_FUNNELED`: only the main thread calls MPI.
    Funneled,
    /// `MPI_THREAD_SERIALIZED`: one thread at a time calls MPI.
    Serialized,
    /// `MPI_THREAD_MULTIPLE`: any threads call MPI at any time.
    Multiple,
}

/// The communicators that a program starts with. Each has the [initial error handler](initial_errhandler).
pub struct PredefinedComms {
    /// `MPI_COMM_WORLD`
    pub world: Comm,
    /// `MPI_COMM_SELF`
    pub self_comm: Comm,
    /// What `MPI_Comm_get_parent` gives in a spawned job.
    pub parent: Option<Comm>,
}

static WORLD: Mutex<Option<World>> = Mutex::new(None);
/// The thread that has initialized it, and the level that it has asked for.
static START: OnceLock<(usize, ThreadLevel)> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);
/// Those of `MPI_COMM_WORLD` and `MPI_COMM_SELF`. They count until a finalize has succeeded.
static OWNERS: OnceLock<[Owner; 2]> = OnceLock::new();
static ARE_COMMS_GONE: AtomicBool = AtomicBool::new(false);
static SELF_HAS_HANDLER: AtomicBool = AtomicBool::new(false);

/// `MPI_Init_thread`. The binding takes the communicators in `install`, before any thread sees [`is_initialized`].
pub fn init(level: ThreadLevel, install: impl FnOnce(PredefinedComms) -> Result<()>) -> Result<()> {
    let mut model = crate::init()?;
    // The program may change its directory next.
    environment::info();
    let ([world, self_comm], parent) = (model.owned_comms(), model.take_parent());
    for comm in [&world, &self_comm].into_iter().chain(&parent) {
        comm.owner().set_errhandler(initial_errhandler());
    }
    OWNERS.get_or_init(|| [world.owner().clone(), self_comm.owner().clone()]);
    install(PredefinedComms { world, self_comm, parent })?;
    *lock(&WORLD) = Some(model);
    START.get_or_init(|| (this_thread(), level));
    debug::promise_one_caller(level < ThreadLevel::Multiple);
    Ok(())
}

/// `MPIX_Comm_get_repaired`. The communicator has the error handler of `MPI_COMM_WORLD`, as the survivors' has if they have
/// set none since. With no world model it is of the oldest session, and has the initial handler. Later calls give `None`.
pub fn take_repaired() -> Result<Option<Comm>> {
    let of_world = lock(&WORLD).as_mut().map(World::take_repaired);
    let repaired = of_world.map_or_else(|| Comm::join_repair(&oldest_session()?), Ok)?;
    let handler = || OWNERS.get().map_or_else(initial_errhandler, |[world, _]| world.errhandler());
    Ok(repaired.inspect(|comm| comm.owner().set_errhandler(handler())))
}

/// `MPI_Finalize`. If the world model is running, `comms` must give the binding's `MPI_COMM_WORLD` and
/// `MPI_COMM_SELF`. Their send buffers are detached and their attributes deleted, those of the second first, and then
/// [`World::finalize`] runs. In a child of `fork` it only sets [`is_finalized`].
pub fn finalize<'a>(comms: impl FnOnce() -> Result<[&'a Comm; 2]>) -> Result<()> {
    if is_forked() {
        IS_FINALIZED.store(true, SeqCst);
        return Ok(());
    }
    let model = lock(&WORLD).take();
    let model = model.ok_or_else(|| Error::new(Class::Other, "MPI is not initialized, or is finalized"))?;
    let deleted = comms().and_then(|comms| {
        comms.into_iter().rev().try_for_each(|comm| {
            comm.send_buffer().detach();
            comm.attributes().clear(comm)
        })
    });
    let ended = model.finalize();
    IS_FINALIZED.store(true, SeqCst);
    // After an error the communicators still count, so that the program's handler hears of it.
    deleted.and(ended).map(|()| ARE_COMMS_GONE.store(true, SeqCst))
}

/// `MPI_Initialized`. It stays true after [`finalize`].
pub fn is_initialized() -> bool {
    START.get().is_some()
}

/// `MPI_Finalized`: whether [`finalize`] has ended the world model, even with an error.
pub fn is_finalized() -> bool {
    IS_FINALIZED.load(SeqCst)
}

/// `MPI_Query_thread`: the level that [`init`] was asked for, or before that the highest.
pub fn thread_level() -> ThreadLevel {
    START.get().map_or(ThreadLevel::Multiple, |&(_, level)| level)
}

/// `MPI_Is_thread_main`: whether this thread has called [`init`].
pub fn is_main_thread() -> bool {
    START.get().is_some_and(|&(main, _)| main == this_thread())
}

/// `MPI_Comm_set_errhandler`, and the same for any other object. Unlike [`Owner::set_errhandler`], it bears on
/// [`default_owner`].
pub fn set_errhandler(owner: &Owner, handler: Errhandler) {
    if OWNERS.get().is_some_and(|[_, self_comm]| self_comm == owner) {
        SELF_HAS_HANDLER.store(true, SeqCst);
    }
    owner.set_errhandler(handler);
}

/// Whose handler hears of an error that has no object: that of `MPI_COMM_SELF` once the program has set it, and until
/// then that of `MPI_COMM_WORLD`, as before MPI 4.0. While there are no such communicators, it is the initial handler.
pub fn default_owner() -> Owner {
    match OWNERS.get().filter(|_| !ARE_COMMS_GONE.load(SeqCst)) {
        Some([world, self_comm]) => if SELF_HAS_HANDLER.load(SeqCst) { self_comm } else { world }.clone(),
        None => Owner::new(initial_errhandler()),
    }
}
