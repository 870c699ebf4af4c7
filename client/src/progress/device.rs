//! Closing the RDMA device of a rank's lanes. Unlike a socket, it loses what it has yet to deliver when the process ends.

use super::{ENGINE, enter};
use crate::base::process::{Process, is_forked};
use crate::runtime::Reason;

/// For the end of the last session: returns once the lanes have put all that the device had left into their sockets.
pub(crate) fn close_device() {
    if Process::running().is_ok_and(|process| process.device.is_some()) {
        let (mut guard, reason) = (enter(), || Reason::Sends("finalize"));
        guard.wait(reason, |engine| engine.links.try_close_device().then_some(()));
    }
}

/// The device's library takes itself apart in an exit handler, while the threads of this one may still poll.
pub(super) fn close_at_exit() {
    extern "C" fn close() {
        if !is_forked() && ENGINE.get().is_some_and(|engine| engine.held_here().is_none()) {
            let _ = std::panic::catch_unwind(|| enter().links.retire_device());
        }
    }

    // SAFETY: the handler is a function of this library, and runs before that is unloaded.
    unsafe { libc::atexit(close) };
}
