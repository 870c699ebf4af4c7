//! Error handlers, and the objects that own them.
//!
//! A Rust call returns its error and runs no handler. The C interface, or a program that wants
//! MPI's conventions, passes the error to [`Owner::raise`].

use std::ffi::CStr;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::Error;
use crate::base::threads::lock;

/// What a handler is told.
pub struct Incident<'a> {
    pub owner: &'a Owner,
    pub error: &'a Error,
    /// The name of the call that failed.
    pub call: &'a CStr,
    /// In a call on many requests, which one failed.
    pub index: Option<usize>,
}

/// A handler that the program wrote.
pub trait Handler: std::any::Any + Send + Sync {
    fn handle(&self, incident: &Incident<'_>);
}

impl<F: Fn(&Incident<'_>) + Send + Sync + 'static> Handler for F {
    fn handle(&self, incident: &Incident<'_>) {
        self(incident);
    }
}

#[derive(Clone, Default)]
pub enum Errhandler {
    /// `MPI_ERRORS_RETURN`
    #[default]
    Return,
    /// `MPI_ERRORS_ARE_FATAL`
    Fatal,
    /// `MPI_ERRORS_ABORT`
    Abort,
    User(Arc<dyn Handler>),
}

const PREDEFINED: [Errhandler; 3] = [Errhandler::Return, Errhandler::Fatal, Errhandler::Abort];

impl Errhandler {
    #[inline]
    fn place(&self) -> usize {
        match self {
            Errhandler::Return => 0,
            Errhandler::Fatal => 1,
            Errhandler::Abort => 2,
            Errhandler::User(_) => PREDEFINED.len(),
        }
    }
}

/// A communicator, window, file or session, as far as its errors are concerned. Clones are the same one.
#[derive(Clone)]
pub struct Owner(Arc<OwnerState>);

struct OwnerState {
    handler: Mutex<Errhandler>,
    /// Where the handler is in [`PREDEFINED`], if it is, so that each constructor need not take the lock.
    place: AtomicUsize,
    foreign: AtomicUsize,
}

impl Owner {
    #[inline]
    pub fn new(handler: Errhandler) -> Owner {
        let place = AtomicUsize::new(handler.place());
        Owner(Arc::new(OwnerState { handler: Mutex::new(handler), place, foreign: AtomicUsize::new(0) }))
    }

    #[inline]
    pub fn errhandler(&self) -> Errhandler {
        PREDEFINED.get(self.0.place.load(Relaxed)).cloned().unwrap_or_else(|| lock(&self.0.handler).clone())
    }

    pub fn set_errhandler(&self, handler: Errhandler) {
        let mut held = lock(&self.0.handler);
        self.0.place.store(handler.place(), Relaxed);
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
