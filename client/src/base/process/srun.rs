//! A rank that `srun` has started without `mpiexec`: how it finds its daemon, and how it keeps that alive.
//!
//! Slurm kills whatever is left on a node when the node's last task ends. The daemon may still hold messages
//! then, and the first node's also serves the job's head until the end. So a rank that has finished does not
//! exit at once. It sends the daemon its exit status, which counts as its exit for MPI, and waits for the
//! daemon to end.
//!
//! A rank that leaves by `_exit` or `exec` skips that, and may get the daemons killed. So `MPI_Finalize`
//! returns only once all ranks have called it, and from then on the daemon's end no longer kills the rank.

use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::{io, ptr};

use outrigger_proto::Proc;
use outrigger_proto::attach::{self, TaskAssignment};

use super::attach::{ANSWER_LIMIT, socket_pair, start_program};
use super::{Process, lifeline, stdio};

static IS_TASK: AtomicBool = AtomicBool::new(false);
static STATUS: AtomicI32 = AtomicI32::new(0);

/// The rank's number and the name of its daemon's socket. `outrigger enlist` gets them by PMI, at this descriptor.
pub(super) fn enlist(pmi: u32) -> io::Result<(Proc, String)> {
    let pmi = RawFd::try_from(pmi).map_err(io::Error::other)?;
    // SAFETY: the launcher has left it open for the MPI library. If it is not, copying it fails.
    let pmi = unsafe { BorrowedFd::borrow_raw(pmi) }.try_clone_to_owned();
    let pmi = pmi.map_err(|cause| io::Error::other(format!("a wrapper has closed PMI_FD: {cause}")))?;
    let (ours, theirs) = socket_pair()?;
    start_program(|command| command.arg("enlist").stdin(pmi).stdout(theirs))?;
    attach::receive::<TaskAssignment>(&ours, ANSWER_LIMIT)?.0.map_err(io::Error::other)
}

/// Arranges for [`wait_for_daemon`] at the process's exit.
pub(super) fn wait_for_daemon_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn record_status(status: c_int, _: *mut c_void) {
        STATUS.store(status, SeqCst);
    }
    /// It runs after the program's own exit handlers and destructors, which may still finalize MPI.
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static LAST: extern "C" fn() = {
        extern "C" fn last() {
            let is_task = IS_TASK.load(SeqCst) && !lifeline::is_forked();
            if is_task && Process::running().is_ok_and(|process| process.block.open().load(SeqCst) == 0) {
                stdio::flush();
                wait_for_daemon(STATUS.load(SeqCst));
            }
        }
        last
    };

    IS_TASK.store(true, SeqCst);
    // SAFETY: the handler does not look at its argument.
    unsafe { on_exit(record_status, ptr::null_mut()) };
}

/// The end of `MPI_Finalize` under `srun`: lets a rank with no session open outlive its daemon. It returns when
/// all ranks have come this far, so that no rank's exit can kill a daemon that another needs.
pub(crate) fn finish_srun_task(process: &Process) {
    if IS_TASK.load(SeqCst) {
        if process.block.open().load(SeqCst) == 0 {
            lifeline::disarm();
        }
        lifeline::await_other_tasks();
    }
}

/// Undoes [`finish_srun_task`], for a new session.
pub(super) fn rejoin() -> io::Result<()> {
    if IS_TASK.load(SeqCst) { lifeline::arm() } else { Ok(()) }
}

/// Under `srun`, leaves the job and waits for its end on this node.
pub(super) fn wait_for_daemon(status: i32) {
    if IS_TASK.load(SeqCst) {
        lifeline::outlive_daemon(status as u8);
    }
}
