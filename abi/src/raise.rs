//! The way out of every call. An error goes to an error handler and becomes a code. An exception that
//! one of the program's callbacks throws passes through to the program. A panic ends the job.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::{mem, thread};

use outrigger::errhandler::{Errhandler, Owner};
use outrigger::global::default_owner;
use outrigger::request::Tally;
use outrigger::{Class, Error, Result};

use crate::c::{MPI_ERR_IN_STATUS, MPI_SUCCESS};
use crate::codes;
use crate::handle::{Handle, Handled};

/// Whose error handler a call uses. With `None` it is that of the failed request's object, or else
/// that of the client's [`default_owner`].
pub trait HandlerSource {
    fn owner(self) -> Option<Owner>;
}

pub struct NoObject;
/// The call only returns its errors.
pub struct NoHandler;
/// The handler is one of the call's arguments.
pub struct Given(pub Handle<Errhandler>);

impl<K: Handled> HandlerSource for Handle<K> {
    fn owner(self) -> Option<Owner> {
        self.get().map_or_else(|_| K::null_holder(), K::holder).cloned()
    }
}

impl HandlerSource for NoObject {
    fn owner(self) -> Option<Owner> {
        None
    }
}

impl HandlerSource for NoHandler {
    fn owner(self) -> Option<Owner> {
        Some(Owner::new(Errhandler::Return))
    }
}

impl HandlerSource for Given {
    fn owner(self) -> Option<Owner> {
        self.0.get().ok().cloned().map(Owner::new)
    }
}

thread_local! {
    /// The code that the thread's last handler has stored in place of the one that it was given.
    pub static AMENDED_CODE: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// Runs handlers, and gives the code that the call returns. In MPICH's ABI, a handler may change that.
fn handled(code: c_int, run: impl FnOnce()) -> c_int {
    AMENDED_CODE.set(None);
    run();
    AMENDED_CODE.take().filter(|_| cfg!(mpich)).unwrap_or(code)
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
        let code = if self.in_status { MPI_ERR_IN_STATUS } else { codes::code(first.class()) };
        handled(code, || self.tally.raise(call, &default_owner(), exit_status))
    }
}

#[inline(always)]
pub fn enter<R: Reply>(
    call: &'static CStr,
    source: impl HandlerSource,
    work: impl FnOnce() -> Result<R>,
) -> c_int {
    let guard = PanicGuard(call);
    let code = match work() {
        Ok(reply) => reply.code(call),
        Err(error) => raise(call, source, error),
    };
    mem::forget(guard);
    code
}

/// Keeps a panic from unwinding into the program. `catch_unwind` would stop C++ exceptions too.
struct PanicGuard(&'static CStr);

impl Drop for PanicGuard {
    #[cold]
    fn drop(&mut self) {
        if thread::panicking() {
            let error = Error::new(Class::Intern, "the library has panicked");
            Owner::new(Errhandler::Fatal).raise(&error, self.0, None, exit_status(&error));
        }
    }
}

/// The error's code, unless a shell would take that for success or a signal.
pub fn exit_status(error: &Error) -> c_int {
    Some(codes::code(error.class())).filter(|code| (1..126).contains(code)).unwrap_or(1)
}

#[cold]
#[inline(never)]
fn raise(call: &'static CStr, source: impl HandlerSource, error: Error) -> c_int {
    codes::note(call, &error);
    let owner = source.owner().or_else(|| error.owner().cloned()).unwrap_or_else(default_owner);
    handled(codes::code(error.class()), || owner.raise(&error, call, None, exit_status(&error)))
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;
    use crate::c::MPI_ERR_INTERN;

    /// The test runs itself again, as the process that is to end.
    #[test]
    fn a_panic_ends_the_process_with_an_internal_error_whatever_the_handler() {
        if env::var_os("IS_TO_PANIC").is_some() {
            enter::<()>(c"MPI_Send", NoHandler, || panic!("ring {}", 7));
        }
        let mut again = Command::new(env::current_exe().unwrap());
        let ended = again.args(["a_panic_ends", "--nocapture"]).env("IS_TO_PANIC", "1").output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(MPI_ERR_INTERN), "{said}");
        assert!(said.contains("ring 7") && said.contains("MPI_Send failed: internal error"), "{said}");
    }
}
