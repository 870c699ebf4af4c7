//! A rank that `srun` or another launcher has started: how it finds its daemon, and how it keeps that alive.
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
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::{io, mem, ptr};

use outrigger_proto::attach::{self, QUIT_SIGNAL, TaskAssignment, TaskPlace};
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::sockopt::socket_type;

use super::attach::{ANSWER_LIMIT, socket_pair, start_program};
use super::{Process, lifeline, stdio};

static IS_TASK: AtomicBool = AtomicBool::new(false);
static STATUS: AtomicI32 = AtomicI32::new(0);

/// Has `outrigger enlist` find this task's place by PMI, at this descriptor.
pub(super) fn enlist_by_pmi(descriptor: u32) -> io::Result<TaskPlace> {
    let pmi = inherited(descriptor).and_then(|pmi| pmi.try_clone_to_owned());
    let pmi = pmi.map_err(|cause| io::Error::other(format!("a wrapper has closed PMI_FD: {cause}")))?;
    enlist(&["enlist"], pmi.into())
}

/// Has `outrigger enlist` find this task's place by PMIx.
pub(super) fn enlist_by_pmix() -> io::Result<TaskPlace> {
    enlist(&["enlist", "--pmix"], Stdio::null())
}

fn enlist(words: &[&str], input: Stdio) -> io::Result<TaskPlace> {
    exit_on_request();
    let (ours, theirs) = socket_pair()?;
    start_program(|command| command.args(words).stdin(input).stdout(theirs))?;
    let answer = attach::receive::<TaskAssignment>(&ours, ANSWER_LIMIT)
        .map_err(|cause| io::Error::other(format!("`outrigger enlist` has not answered: {cause}")))?;
    answer.0.map_err(io::Error::other)
}

/// Whether this process has inherited a socket of this number.
pub(super) fn has_socket(descriptor: u32) -> bool {
    inherited(descriptor).is_ok_and(|file| {
        socket_type(file).is_ok() && fcntl_getfd(file).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC))
    })
}

fn inherited(descriptor: u32) -> io::Result<BorrowedFd<'static>> {
    let descriptor = RawFd::try_from(descriptor).map_err(io::Error::other)?;
    // SAFETY: the launcher has left it open for the MPI library. If it is not, each use fails.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) })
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
            let status = STATUS.load(SeqCst);
            // A failure that is to end the job is told too, as the daemon has no other way to learn its status.
            let has_ended = |process: &Process| {
                process.block.open().load(SeqCst) == 0 || status as u8 != 0 && !process.fault_tolerant
            };
            if is_task && Process::running().is_ok_and(has_ended) {
                stdio::flush();
                wait_for_daemon(status);
            }
        }
        last
    };

    IS_TASK.store(true, SeqCst);
    // SAFETY: the handler does not look at its argument.
    unsafe { on_exit(record_status, ptr::null_mut()) };
}

/// Lets the daemon end this process with the job's status, unless the program has its own use for the signal.
fn exit_on_request() {
    extern "C" fn quit(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel has filled in the details, and those of a queued signal have a value.
        unsafe {
            let is_queued = (*details).si_code == libc::SI_QUEUE;
            libc::_exit(if is_queued {
                (*details).si_value().sival_ptr.addr() as c_int
            } else {
                128 + signal
            })
        }
    }

    // SAFETY: the action is plain data, and the handler only makes a system call.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(QUIT_SIGNAL, ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            (action.sa_sigaction, action.sa_flags) =
                (quit as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
            libc::sigaction(QUIT_SIGNAL, &action, ptr::null_mut());
        }
    }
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
