//! Finds this process's daemon, or starts one if there is none, and takes over the shared memory.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, mem};

use outrigger_proto::Proc;
use outrigger_proto::attach::{
    self, APPNUM_VARIABLE, Answer, DAEMON_VARIABLE, Hello, PROC_VARIABLE, VERSION,
};
use outrigger_proto::shm::{Local, Pools, Segment};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, socketpair};

use super::{Process, step};
use crate::Group;

/// Names the `outrigger` program, for a process that is started alone.
const PROGRAM_VARIABLE: &str = "OUTRIGGER_PROGRAM";
pub(super) const ANSWER_LIMIT: usize = 128 << 10;

pub(super) fn attach() -> io::Result<Process> {
    let daemon = env::var_os(DAEMON_VARIABLE);
    let task = if daemon.is_none() { step::enlist()? } else { None };
    let (socket, proc) = match (&daemon, &task) {
        (Some(name), _) => (call(name)?, own_number()?),
        (None, Some((proc, name))) => (call(name.as_ref())?, *proc),
        (None, None) => (start_daemon()?, Proc(0)),
    };
    attach::send(&socket, &Hello { version: VERSION, proc }, None)?;
    let (answer, files) = attach::receive::<Answer>(&socket, ANSWER_LIMIT)?;
    let welcome = answer.map_err(io::Error::other)?;
    let files = files.ok_or_else(|| io::Error::other("out of file descriptors; raise `ulimit -n`"))?;
    let lifeline = hold(files.lifeline)?;
    if task.is_some() {
        step::tie(socket, lifeline);
    }

    let proc = Proc(welcome.placement.first().0 + proc.0);
    let neighbours = welcome.placement.procs_on(welcome.placement.node_of(proc));
    let segment = Segment::open(files.segment, neighbours.len())?;
    let blocks = (0..neighbours.len()).map(|rank| segment.block(Local(rank)));
    Ok(Process {
        proc,
        world: Group::from_procs(welcome.placement.by_rank()),
        program: daemon.as_ref().and(number(APPNUM_VARIABLE)).unwrap_or(0),
        placement: welcome.placement,
        others: Default::default(),
        fault_tolerant: welcome.fault_tolerant,
        crowded: welcome.crowded,
        pools: Pools::open(files.pools, neighbours.len()),
        block: segment.block(Local((proc.0 - neighbours.start) as usize)),
        bells: blocks.map(|block| (block.bell(), block.door())).collect(),
        daemon_bell: segment.daemon_bell(),
        waker: files.waker,
        is_alone: daemon.is_none() && task.is_none(),
        neighbours,
        segment,
    })
}

fn own_number() -> io::Result<Proc> {
    let proc = number(PROC_VARIABLE).map(Proc);
    proc.ok_or_else(|| io::Error::other(format!("{PROC_VARIABLE} does not hold a number")))
}

fn call(name: &OsStr) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    retry_on_intr(|| connect(&socket, &address))
        .map_err(|cause| io::Error::other(format!("no daemon answers at {DAEMON_VARIABLE}: {cause}")))?;
    Ok(socket)
}

pub(super) fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

pub(super) fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

fn start_daemon() -> io::Result<OwnedFd> {
    let (ours, theirs) = socket_pair()?;
    start_program(|command| command.args(["daemon", "--singleton"]).stdin(theirs)).map(|()| ours)
}

/// Runs a command of `outrigger` that detaches itself.
pub(super) fn start_program(prepare: impl FnOnce(&mut Command) -> &mut Command) -> io::Result<()> {
    let program = daemon_program();
    let mut child = prepare(&mut Command::new(&program)).spawn().map_err(|cause| {
        io::Error::other(format!("can't start {}: {cause}; set {PROGRAM_VARIABLE} to it", program.display()))
    })?;
    // It has detached by now. A program that ignores SIGCHLD makes this fail, which does no harm.
    let _ = child.wait();
    Ok(())
}

/// The program in this library's prefix, or beside a Rust executable, or else on the `PATH`.
pub fn daemon_program() -> PathBuf {
    env::var_os(PROGRAM_VARIABLE).map(PathBuf::from).unwrap_or_else(|| {
        let in_prefix = this_library().and_then(|library| {
            let up = if library.parent()?.ends_with("lib/mpich") { "../.." } else { ".." };
            Some(library.parent()?.join(up).join("bin/outrigger"))
        });
        let beside = env::current_exe().ok().map(|program| program.with_file_name("outrigger"));
        [in_prefix, beside].into_iter().flatten().find(|path| path.is_file()).unwrap_or("outrigger".into())
    })
}

fn this_library() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and its name lives as long as the code that asks.
    let name = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr(this_library as *const _, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// Has the kernel kill this process when the daemon's end of the pipe closes.
fn hold(lifeline: OwnedFd) -> io::Result<BorrowedFd<'static>> {
    const F_SETSIG: libc::c_int = 10;

    let pid = std::process::id() as libc::c_int;
    for (command, value) in [(libc::F_SETOWN, pid), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes an integer.
        if unsafe { libc::fcntl(lifeline.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    if retry_on_intr(|| poll(&mut [PollFd::new(&lifeline, PollFlags::IN)], Some(&Timespec::default())))? > 0 {
        return Err(io::Error::other("the daemon has ended"));
    }
    let open_until_exit: &'static OwnedFd = Box::leak(Box::new(lifeline));
    Ok(open_until_exit.as_fd())
}
