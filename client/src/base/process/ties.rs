//! The two descriptors by which a rank and its daemon learn of each other's end.
//!
//! They stay open for as long as the rank lives. A forked child closes its copies, or the daemon would not
//! see the rank die before the child does.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::attach::{self, Farewell};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::retry_on_intr;

struct Ties {
    socket: OwnedFd,
    lifeline: OwnedFd,
}

static TIES: OnceLock<Ties> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Keeps both, and has the kernel kill this process when the daemon's end of the lifeline closes.
pub(super) fn hold(socket: OwnedFd, lifeline: OwnedFd) -> io::Result<()> {
    extern "C" fn in_child() {
        if let Some(Ties { socket, lifeline }) = TIES.get().filter(|_| !IS_FORKED.swap(true, Relaxed)) {
            for file in [socket, lifeline] {
                // SAFETY: it is never dropped, and the flag keeps all others from using it.
                unsafe { libc::close(file.as_raw_fd()) };
            }
        }
    }

    TIES.get_or_init(|| Ties { socket, lifeline });
    // SAFETY: the handler only makes system calls.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    arm()
}

/// From here on, the daemon's end kills this process. It fails if the daemon has ended already.
pub(super) fn arm() -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;

    let Some(Ties { lifeline, .. }) = ties() else { return Ok(()) };
    let pid = std::process::id() as libc::c_int;
    for (command, value) in [(libc::F_SETOWN, pid), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes an integer.
        if unsafe { libc::fcntl(lifeline.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    if retry_on_intr(|| poll(&mut [PollFd::new(lifeline, PollFlags::IN)], Some(&Timespec::default())))? > 0 {
        return Err(io::Error::other("the daemon has ended"));
    }
    Ok(())
}

/// Undoes [`arm`], and tells whether it has.
pub(super) fn disarm() -> bool {
    ties().is_some_and(|ties| fcntl_setfl(&ties.lifeline, OFlags::empty()).is_ok())
}

/// Whether this process is a forked child of a rank. It has no part in the job, but may run the rank's exit
/// handlers, so finalizing does nothing in it.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

fn ties() -> Option<&'static Ties> {
    TIES.get().filter(|_| !is_forked())
}

/// False if there is no socket, or no daemon at its other end. It takes no lock.
pub(super) fn say(farewell: Farewell) -> bool {
    ties().is_some_and(|ties| attach::send_short(&ties.socket, &farewell).is_ok())
}

/// Waits until all tasks have finalized, or the daemon has ended.
pub(super) fn await_other_tasks() {
    if let Some(Ties { socket, .. }) = ties().filter(|_| say(Farewell::Finalized)) {
        let _ = retry_on_intr(|| rustix::io::read(socket, &mut [0]));
    }
}

/// Leaves the job with this exit status, and waits for the daemon's end.
pub(super) fn outlive_daemon(status: u8) {
    let Some(Ties { lifeline, .. }) = ties() else { return };
    if disarm() && say(Farewell::Exit(status)) {
        let _ = retry_on_intr(|| rustix::io::read(lifeline, &mut [0]));
    }
}
