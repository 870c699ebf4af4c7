//! The calls on any communicator, window or file that need the engine or can end the job: revoking, listing
//! dead members, and raising an error. Those that only read the object are in [`crate::base::object`].

use std::ffi::CStr;

use crate::base::errhandler::{Errhandler, Incident, Owner};
use crate::base::object::{Object, flag};
use crate::base::process;
use crate::progress::enter;
use crate::{Error, Group, progress};

impl Object {
    /// `MPIX_Comm_revoke`, and its forms for windows and files: ends all operations on the object, pending and
    /// future, in every member, with [`Class::Revoked`](crate::Class). One rank calls it, and waits for no one.
    /// [`Comm::shrink`](crate::Comm::shrink) has an example.
    pub fn revoke(&self) {
        progress::change(|engine| engine.revoke(self));
    }

    /// `MPIX_Comm_is_revoked`: whether this rank has learned of a revoke. It makes progress, so it can be
    /// polled.
    pub fn is_revoked(&self) -> bool {
        enter().test(|_| self.has(flag::REVOKED))
    }

    /// `MPIX_Comm_get_failed`: the members that this rank knows to be dead, in the order in which it learned
    /// that.
    pub fn failed(&self) -> Group {
        let mut guard = enter();
        guard.poll_without_callbacks();
        Group::from_procs(guard.dead_among(self.shape.everyone())).in_session(self.session.number)
    }
}

impl Owner {
    /// `MPI_Comm_call_errhandler` and its like: runs the handler for an `error` of `call`. `index` is the
    /// failed request's, in a call on many. A handler that ends the job does so with the exit status `code`.
    pub fn raise(&self, error: &Error, call: &CStr, index: Option<usize>, code: i32) {
        match self.errhandler() {
            Errhandler::Return => {}
            Errhandler::Fatal | Errhandler::Abort => {
                process::fail(format_args!("{} failed: {error}", call.to_string_lossy()), code)
            }
            Errhandler::User(handler) => handler.handle(&Incident { owner: self, error, call, index }),
        }
    }
}
