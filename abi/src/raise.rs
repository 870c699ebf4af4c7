//! The way out of every call: an error, or a panic, goes to an error handler and becomes a code.

use std::any::Any;
use std::env;
use std::ffi::{CStr, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use outrigger::errhandler::{Errhandler, Owner};
use outrigger::request::Tally;
use outrigger::{Class, Comm, Error, Result};

use crate::c::{MPI_COMM_SELF, MPI_ERR_IN_STATUS, MPI_SUCCESS};
use crate::codes;
use crate::handle::{Handle, Handled};

/// Whose error handler a call uses. With `None` it is that of the failed request's object, or else
/// that of the process.
pub trait Whose {
    fn owner(self) -> Option<Owner>;
}

pub struct NoObject;
/// The call only returns its errors.
pub struct Nobody;
/// The handler is one of the call's arguments.
pub struct Given(pub Handle<Errhandler>);

impl<K: Handled> Whose for Handle<K> {
    fn owner(self) -> Option<Owner> {
        self.get().map_or_else(|_| K::null_holder(), K::holder).cloned()
    }
}

impl Whose for NoObject {
    fn owner(self) -> Option<Owner> {
        None
    }
}

impl Whose for Nobody {
    fn owner(self) -> Option<Owner> {
        Some(Owner::new(Errhandler::Return))
    }
}

impl Whose for Given {
    fn owner(self) -> Option<Owner> {
        self.0.get().ok().cloned().map(Owner::new)
    }
}

/// The handler that `MPI_COMM_WORLD` and `MPI_COMM_SELF` start with.
pub fn initial_handler() -> Errhandler {
    match env::var("OUTRIGGER_INITIAL_ERRHANDLER").as_deref() {
        Ok("mpi_errors_return") => Errhandler::Return,
        Ok("mpi_errors_abort") => Errhandler::Abort,
        _ => Errhandler::Fatal,
    }
}

/// `MPI_COMM_SELF`, or the initial handler while there is no such communicator.
fn process() -> Owner {
    Handle::<Comm>::new(MPI_COMM_SELF).owner().unwrap_or_else(|| Owner::new(initial_handler()))
}

/// What a binding returns when it has done its work.
pub trait Reply {
    fn code(self, call: &'static CStr) -> c_int;
}

impl Reply for () {
    #[inline(always)]
    fn code(self, _: &'static CStr) -> c_int {
        MPI_SUCCESS
    }
}

/// The reply of a call on an array of requests.
pub struct Completed {
    pub tally: Tally,
    /// Whether failures are reported as `MPI_ERR_IN_STATUS`.
    pub in_status: bool,
}

impl Reply for Completed {
    #[inline(always)]
    fn code(self, call: &'static CStr) -> c_int {
        if self.tally.failures.is_empty() { MPI_SUCCESS } else { self.raise(call) }
    }
}

impl Completed {
    #[cold]
    fn raise(self, call: &'static CStr) -> c_int {
        let first = &self.tally.failures[0].1;
        codes::note(call, first);
        self.tally.raise(call, &process(), exit_status);
        if self.in_status { MPI_ERR_IN_STATUS } else { codes::code(first.class()) }
    }
}

#[inline(always)]
pub fn enter<R: Reply>(call: &'static CStr, whose: impl Whose, work: impl FnOnce() -> Result<R>) -> c_int {
    match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(panicked(panic))) {
        Ok(reply) => reply.code(call),
        Err(error) => raise(call, whose, error),
    }
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Class::Intern, text.unwrap_or_default().to_owned())
}

/// The error's code, unless a shell would take that for success or a signal.
pub fn exit_status(error: &Error) -> c_int {
    Some(codes::code(error.class())).filter(|code| (1..126).contains(code)).unwrap_or(1)
}

#[cold]
#[inline(never)]
fn raise(call: &'static CStr, whose: impl Whose, error: Error) -> c_int {
    codes::note(call, &error);
    let owner = whose.owner().or_else(|| error.owner().cloned()).unwrap_or_else(process);
    owner.raise(&error, call, None, exit_status(&error));
    codes::code(error.class())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c::MPI_ERR_INTERN;

    #[test]
    fn a_panic_becomes_an_internal_error_with_its_words() {
        assert_eq!(enter::<()>(c"MPI_Send", Nobody, || panic!("ring {}", 7)), MPI_ERR_INTERN);
        assert!(codes::text(MPI_ERR_INTERN).unwrap().ends_with("(last in MPI_Send: ring 7)"));
    }
}
