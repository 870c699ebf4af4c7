//! Memory in the place of Open MPI's objects, for its C++ library.
//!
//! That reads a communicator's flags, and stores its functions in error handlers. There it is given a *stand-in*: zeroed
//! memory that starts with the handle's number, and so serves as the handle in every call.

use std::ffi::{c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use outrigger::Comm;
use outrigger::errhandler::{Errhandler, Incident, Owner};

use crate::codes;
use crate::handle::{Handle, objects};
use crate::raise::exit_status;

/// As long as a predefined error handler.
pub type StandIn = [AtomicUsize; 128];

pub fn stand_in(number: usize) -> StandIn {
    std::array::from_fn(|place| AtomicUsize::new(if place == 0 { number } else { 0 }))
}

/// The first function that the C++ library has stored in an error handler. Where that lies differs by version.
pub fn stored_function(handler: &StandIn) -> Option<usize> {
    handler[1..].iter().map(|word| word.load(Relaxed)).find(|&word| word != 0)
}

/// `MPI::ERRORS_THROW_EXCEPTIONS`. As in Open MPI, it is fatal unless `MPI::Init` has given it its functions.
pub fn throw_exception(incident: &Incident<'_>) {
    // SAFETY: the object is that long, and is written only before MPI starts.
    let handler = unsafe { &*(&raw const objects::ompi_mpi_errors_throw_exceptions).cast::<StandIn>() };
    let (error, call) = (incident.error, incident.call);
    let Some(throw) = stored_function(handler) else {
        return Owner::new(Errhandler::Fatal).raise(error, call, None, exit_status(error));
    };
    type Throw = unsafe extern "C-unwind" fn(&Handle<Comm>, &c_int, *const c_char);
    // SAFETY: each of them takes these, and uses only the code.
    unsafe { transmute::<usize, Throw>(throw)(&Handle::NULL, &codes::code(error.class()), call.as_ptr()) }
}
