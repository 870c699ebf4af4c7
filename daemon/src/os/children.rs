//! Starting, reaping and ending child processes.
//!
//! The head and the daemons are subreapers, so whatever a job leaves behind becomes a child of one of
//! them. A signal goes only to a child that has not been reaped, whose id can't have been reused.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread::CpuSet;

use super::exit::Exit;
use super::inherited::Inherited;

pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Starts a process group of its own whose leader dies with this thread.
pub fn spawn_rank(mut command: Command, inherited: Inherited, cpus: Option<CpuSet>) -> io::Result<Pid> {
    let daemon = process::getpid();
    let prepare = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(daemon) {
            return Err(Errno::SRCH.into());
        }
        if let Some(cpus) = &cpus {
            rustix::thread::sched_setaffinity(None, cpus)?;
        }
        inherited.restore()
    };
    // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(Pid::from_child(&command.process_group(0).spawn()?))
}

/// Keeps a command from inheriting the block on the signals that we catch.
pub fn unblock_signals(command: &mut Command) {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

/// Goes on in a new process, which our parent's `wait` never sees, outside our process group and
/// with only the standard descriptors. Call it first, while there is one thread and no other file.
pub fn detach() -> io::Result<()> {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns it: it is our parent's, or that of the listing, which is closed.
        unsafe { libc::close(descriptor) };
    }
    if fork()? {
        std::process::exit(0);
    }
    Ok(process::setpgid(None, None)?)
}

/// True in the parent. Call it only while there is one thread.
pub fn fork() -> io::Result<bool> {
    // SAFETY: there is no other thread whose locks the child could find taken.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(child != 0),
    }
}

/// Kills a child that has not been reaped, with its process group.
pub fn kill(child: Pid) {
    // Either may find no one: the child may lead no group, or be dead already.
    let _ = process::kill_process_group(child, Signal::KILL);
    let _ = process::kill_process(child, Signal::KILL);
}

/// Blocks until the child has ended.
pub fn reap(child: Pid) -> io::Result<Exit> {
    let (_, status) =
        retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?.ok_or(Errno::CHILD)?;
    let code = || Exit::Code(status.exit_status().unwrap_or_default() as u8);
    Ok(status.terminating_signal().map_or_else(code, Exit::Signal))
}

/// Some child that has ended. It is not reaped.
pub fn any_ended() -> Option<Pid> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is valid when zeroed, and the call leaves its pid 0 unless a child has ended.
    Pid::from_raw(unsafe {
        libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        info.assume_init().si_pid()
    })
}

const PEEK: WaitIdOptions = WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

/// Whether this is a child that has ended. It is not reaped.
pub fn has_ended(child: Pid) -> bool {
    matches!(process::waitid(WaitId::Pid(child), PEEK), Ok(Some(_)))
}

/// Waits for a SIGCHLD, which [`Inherited::take_over`] has blocked, or for the time to pass.
pub fn await_end(limit: Duration) {
    let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
    let awaited = SigSet::from(nix::sys::signal::Signal::SIGCHLD);
    // SAFETY: the set and the time are valid, and no details are asked for.
    unsafe { libc::sigtimedwait(awaited.as_ref(), std::ptr::null_mut(), &limit) };
}

/// Whether there is any child, running or not yet reaped.
pub fn any() -> bool {
    process::waitid(WaitId::All, PEEK).is_ok()
}

/// All children, running or not yet reaped.
pub fn list() -> io::Result<Vec<Pid>> {
    if !any() {
        return Ok(Vec::new());
    }
    let pids = std::fs::read_dir("/proc")?
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
    Ok(pids.filter(|&pid| process::waitid(WaitId::Pid(pid), PEEK).is_ok()).collect())
}

/// Kills and reaps all descendants, a generation at a time, except the children in `spared`.
pub fn sweep(spared: &[Pid]) -> io::Result<()> {
    loop {
        let mut children = list()?;
        // One that has changed its user can't be killed, and must not be waited for.
        children.retain(|child| !spared.contains(child) && process::test_kill_process(*child).is_ok());
        if children.is_empty() {
            return Ok(());
        }
        children.iter().copied().for_each(kill);
        children.into_iter().try_for_each(|child| reap(child).map(drop))?;
    }
}
