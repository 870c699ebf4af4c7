//! The two descriptors by which a rank and its daemon learn of each other's end.
//!
//! The *socket* is the one by which the rank attached, and carries its abort or exit status. The *lifeline* is
//! never written: when the daemon's end of it closes, the kernel kills the rank.
//!
//! Both stay open for as long as the rank lives. A forked child closes its copies, or the daemon would not see
//! the rank die before the child does.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::attach::{self, ExitMessage};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::retry_on_intr;

struct DaemonLink {
    socket: OwnedFd,
    lifeline: OwnedFd,
}

static LINK: OnceLock<DaemonLink> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Keeps both, and has the kernel kill this process when the daemon's end of the lifeline closes.
pub(super) fn install(socket: OwnedFd, lifeline: OwnedFd) -> io::Result<()> {
    extern "C" fn in_child() {
        if let Some(DaemonLink { socket, lifeline }) = LINK.get().filter(|_| !IS_FORKED.swap(true, Relaxed)) {
            for file in [socket, lifeline] {
                // SAFETY: it is never dropped, and the flag keeps all others from using it.
                unsafe { libc::close(file.as_raw_fd()) };
            }
        }
    }

    LINK.get_or_init(|| DaemonLink { socket, lifeline });
    // SAFETY: the handler only makes system calls.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    arm()
}

/// From here on, the daemon's end kills this process. It fails if the daemon has ended already.
pub(super) fn arm() -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;

    let Some(DaemonLink { lifeline, .. }) = link() else { return Ok(()) };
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

/// Undoes [`arm`]. False if that failed, or the process is not attached.
pub(super) fn disarm() -> bool {
    link().is_some_and(|link| fcntl_setfl(&link.lifeline, OFlags::empty()).is_ok())
}

/// Whether this process is a forked child of a rank. It has no part in the job, but may run the rank's exit
/// handlers, so finalizing does nothing in it.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

fn link() -> Option<&'static DaemonLink> {
    LINK.get().filter(|_| !is_forked())
}

/// Tells the daemon how this rank ends. False if there is no socket, or no daemon at its other end. It takes no
/// lock.
pub(super) fn send_last(message: ExitMessage) -> bool {
    link().is_some_and(|link| attach::send_short(&link.socket, &message).is_ok())
}

/// Waits until all tasks have finalized, or the daemon has ended.
pub(super) fn await_other_tasks() {
    if let Some(DaemonLink { socket, .. }) = link().filter(|_| send_last(ExitMessage::Finalized)) {
        let _ = retry_on_intr(|| rustix::io::read(socket, &mut [0]));
    }
}

/// Leaves the job with this exit status, and waits for the daemon's end.
pub(super) fn outlive_daemon(status: u8) {
    let Some(DaemonLink { lifeline, .. }) = link() else { return };
    if disarm() && send_last(ExitMessage::Exit(status)) {
        let _ = retry_on_intr(|| rustix::io::read(lifeline, &mut [0]));
    }
}
