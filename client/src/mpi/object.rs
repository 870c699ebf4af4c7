//! The calls that communicators, windows and files share, as far as they need more than the object's own fields.

use std::ffi::CStr;

use crate::base::errhandler::{Errhandler, Incident, Owner};
use crate::base::object::{Object, flag};
use crate::base::process;
use crate::progress::enter;
use crate::{Error, Group, progress};

impl Object {
    /// Ends all operations on the object, pending and future, in every member. It waits for no one.
    pub fn revoke(&self) {
        progress::change(|engine| engine.revoke(self));
    }

    /// Whether this rank has learned of a revoke.
    pub fn is_revoked(&self) -> bool {
        enter().test(|_| self.has(flag::REVOKED))
    }

    /// The members that are known to have died, in the order in which that became known.
    pub fn failed(&self) -> Group {
        let mut guard = enter();
        guard.poll_without_callbacks();
        Group::from_procs(guard.dead_among(self.shape.everyone())).in_session(self.session.number)
    }
}

impl Owner {
    /// Runs the handler. One that ends the job does so with the exit status `code`.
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
