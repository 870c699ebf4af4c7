//! Error handlers, and the objects that own them.
//!
//! A Rust call returns its error and runs no handler. The C interface, or a program that wants
//! MPI's conventions, passes the error to [`Owner::raise`].
//!
//! ```
//! use std::sync::{Arc, mpsc};
//!
//! use outrigger::errhandler::{Errhandler, Incident, Owner};
//! use outrigger::{Class, Info};
//!
//! let (log, logged) = mpsc::channel();
//! let handler = move |incident: &Incident<'_>| log.send(incident.error.class()).unwrap();
//!
//! // In a job, this would be `comm.owner()`.
//! let owner = Owner::new(Errhandler::Return);
//! owner.set_errhandler(Errhandler::User(Arc::new(handler)));
//! if let Err(error) = Info::new().delete("absent") {
//!     owner.raise(&error, c"delete", None, 1);
//! }
//! assert_eq!(logged.try_recv(), Ok(Class::InfoNokey));
//! # Ok::<(), outrigger::Error>(())
//! ```

use std::ffi::CStr;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::Error;
use crate::base::threads::lock;

/// The arguments of a [`Handler`].
pub struct Incident<'a> {
    /// The object whose handler this is.
    pub owner: &'a Owner,
    /// What went wrong.
    pub error: &'a Error,
    /// The name of the call that failed.
    pub call: &'a CStr,
    /// In a call on many requests, which one failed.
    pub index: Option<usize>,
}

/// A handler that the program wrote, as for `MPI_Comm_create_errhandler`. Any fitting closure is one.
pub trait Handler: std::any::Any + Send + Sync {
    /// Runs on the thread that raises the error. No lock is held, so it may call the library.
    fn handle(&self, incident: &Incident<'_>);
}

impl<F: Fn(&Incident<'_>) + Send + Sync + 'static> Handler for F {
    fn handle(&self, incident: &Incident<'_>) {
        self(incident);
    }
}

/// `MPI_Errhandler`: what [`Owner::raise`] does with an error. A new communicator starts with its parent's.
#[derive(Clone, Default)]
pub enum Errhandler {
    /// `MPI_ERRORS_RETURN`: nothing.
    #[default]
    Return,
    /// `MPI_ERRORS_ARE_FATAL`: prints the error and ends the job, even a fault-tolerant one.
    Fatal,
    /// `MPI_ERRORS_ABORT`: the same as `Fatal`.
    Abort,
    /// Calls the program's handler.
    User(Arc<dyn Handler>),
}

const PREDEFINED: [Errhandler; 3] = [Errhandler::Return, Errhandler::Fatal, Errhandler::Abort];

impl Errhandler {
    #[inline]
    fn index(&self) -> usize {
        match self {
            Errhandler::Return => 0,
            Errhandler::Fatal => 1,
            Errhandler::Abort => 2,
            Errhandler::User(_) => PREDEFINED.len(),
        }
    }
}

/// The holder of the error handler of a communicator, window, file or session. Clones are the same holder, and
/// may outlive the object.
#[derive(Clone)]
pub struct Owner(Arc<OwnerState>);

struct OwnerState {
    handler: Mutex<Errhandler>,
    /// The handler's index in [`PREDEFINED`], if it is there. A constructor can then inherit it without the
    /// lock.
    index: AtomicUsize,
    foreign: AtomicUsize,
}

impl Owner {
    /// A holder that belongs to no object, such as a binding needs for `MPI_FILE_NULL`.
    #[inline]
    pub fn new(handler: Errhandler) -> Owner {
        let index = AtomicUsize::new(handler.index());
        Owner(Arc::new(OwnerState { handler: Mutex::new(handler), index, foreign: AtomicUsize::new(0) }))
    }

    /// `MPI_Comm_get_errhandler` and its like.
    #[inline]
    pub fn errhandler(&self) -> Errhandler {
        PREDEFINED.get(self.0.index.load(Relaxed)).cloned().unwrap_or_else(|| lock(&self.0.handler).clone())
    }

    /// `MPI_Comm_set_errhandler` and its like. It is local, and existing children keep their handlers.
    pub fn set_errhandler(&self, handler: Errhandler) {
        let mut held = lock(&self.0.handler);
        self.0.index.store(handler.index(), Relaxed);
        let _former = std::mem::replace(&mut *held, handler);
        drop(held);
    }

    /// Where a language binding keeps its handle for the object. It starts as 0.
    #[inline]
    pub fn foreign(&self) -> &AtomicUsize {
        &self.0.foreign
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Owner) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Owner({:p})", self.0)
    }
}
