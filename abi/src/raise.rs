//! The way out of every call: an error, or a panic, goes to an error handler and becomes a code.

use std::any::Any;
use std::ffi::{CStr, c_int};
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, process};

use outrigger::{Class, Error, Result};

use crate::c::MPI_SUCCESS;
use crate::codes;
use crate::handle::Handle;

/// Whose error handler a call uses.
pub enum Owner {
    /// That of `MPI_COMM_SELF`, or the initial one while there is no such communicator.
    Process,
    /// That of `MPI_FILE_NULL`.
    Files,
    Nobody,
}

impl<K> From<Handle<K>> for Owner {
    fn from(_: Handle<K>) -> Owner {
        Owner::Process
    }
}

#[inline(always)]
pub fn enter(call: &'static CStr, owner: impl Into<Owner>, work: impl FnOnce() -> Result<()>) -> c_int {
    match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(panicked(panic))) {
        Ok(()) => MPI_SUCCESS,
        Err(error) => raise(call, owner.into(), error),
    }
}

#[cold]
pub fn unbuilt() -> Result<()> {
    Err(Error::new(Class::UnsupportedOperation, "Outrigger does not have this call"))
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Class::Intern, text.unwrap_or_default().to_owned())
}

#[cold]
fn raise(call: &'static CStr, owner: Owner, error: Error) -> c_int {
    codes::note(call, &error);
    let code = codes::code(error.class());
    let returns = env::var_os("OUTRIGGER_INITIAL_ERRHANDLER").is_some_and(|name| name == "mpi_errors_return");
    if matches!(owner, Owner::Process) && !returns {
        let _ = writeln!(stderr(), "outrigger: {} failed: {error}", call.to_string_lossy());
        process::exit(1);
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c::MPI_ERR_INTERN;

    #[test]
    fn a_panic_becomes_an_internal_error_with_its_words() {
        assert_eq!(enter(c"MPI_Send", Owner::Nobody, || panic!("ring {}", 7)), MPI_ERR_INTERN);
        assert!(codes::text(MPI_ERR_INTERN).unwrap().ends_with("(last in MPI_Send: ring 7)"));
    }
}
