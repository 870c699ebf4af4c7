//! Ending the job, or this process, from anywhere: a signal handler, an operation, any thread, and before
//! MPI is initialized or after it is finalized.
//!
//! The daemon is told first, by system calls alone. What follows can block or crash, as the program may be
//! in any state, so it runs under a timer, and every way out of it is an exit with the given code.

use std::ffi::c_int;
use std::fmt::{self, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::{mem, ptr};

use outrigger_proto::attach::ExitMessage;
use rustix::io::retry_on_intr;
use smallvec::SmallVec;

use super::{PROCESS, attach, lifeline, srun, stdio};

/// The seconds that the last output may take. The daemon waits a little longer.
const FLUSH_LIMIT: u32 = 2;

static CODE: AtomicI32 = AtomicI32::new(0);

/// Set if the process aborts before it has attached. A daemon would not wait for its output, so it is told last.
static IS_UNATTACHED: AtomicBool = AtomicBool::new(false);

/// `MPI_Abort` on the world: ends every process of the job, which exits with `code`. It may be called from
/// a signal handler. In a forked child of a rank, it ends only that child.
pub fn abort(code: i32) -> ! {
    notify_daemon(code);
    flush_and_exit(code)
}

/// Prints why the job can't go on, and aborts it.
pub(crate) fn fail(why: fmt::Arguments<'_>, code: i32) -> ! {
    notify_daemon(code);
    let mut line = Line::default();
    // Writing to a line can't fail, and there is no one to tell if writing the line does.
    let _ = match PROCESS.get().map(|process| process.rank) {
        Some(rank) => writeln!(line, "outrigger: rank {rank}: {why}"),
        None => writeln!(line, "outrigger: {why}"),
    };
    let _ = retry_on_intr(|| rustix::io::write(std::io::stderr(), &line.0));
    flush_and_exit(code)
}

/// Ends this process alone, which the others see as its death.
pub(crate) fn exit(code: i32) -> ! {
    arm_watchdog(code);
    stdio::flush();
    exit_now(0)
}

fn notify_daemon(code: i32) {
    arm_watchdog(code);
    IS_UNATTACHED.store(!lifeline::send_last(ExitMessage::Abort(code)) && !lifeline::is_forked(), SeqCst);
}

fn flush_and_exit(code: i32) -> ! {
    stdio::flush();
    // SAFETY: it only stops this process's timer.
    unsafe { libc::alarm(0) };
    srun::wait_for_daemon(code);
    exit_now(0)
}

/// From here on, none of the program's signal handlers runs in this thread, and a crash or a timeout exits with
/// `code`.
fn arm_watchdog(code: i32) {
    CODE.store(code, SeqCst);
    // SAFETY: the structures are plain data, and the handler only makes system calls.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = exit_now as *const () as usize;
        libc::sigfillset(&mut action.sa_mask);
        let mut blocked = action.sa_mask;
        libc::alarm(FLUSH_LIMIT);
        for signal in [libc::SIGALRM, libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT] {
            libc::sigaction(signal, &action, ptr::null_mut());
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, ptr::null_mut());
    }
}

extern "C" fn exit_now(_signal: c_int) -> ! {
    if IS_UNATTACHED.load(SeqCst) {
        attach::abort_unattached(CODE.load(SeqCst));
    }
    // SAFETY: it has no precondition. Exit handlers are skipped, as they may call MPI.
    unsafe { libc::_exit(CODE.load(SeqCst)) }
}

/// A message that goes out in one write, so that other output can't split it. Only a very long one allocates.
#[derive(Default)]
struct Line(SmallVec<[u8; 1024]>);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
