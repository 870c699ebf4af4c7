//! Attaching: finds this process's daemon, and receives the job's layout and the node's shared memory from it.
//!
//! `mpiexec` names the daemon in the environment. A task of `srun` or of another [`launcher`] finds it by PMI or
//! PMIx, in [`srun`]. Any other process starts a daemon of its own, and is a job of one rank.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io, mem};

use outrigger_proto::Proc;
use outrigger_proto::attach::{
    self, APPNUM_VARIABLE, Answer, DAEMON_VARIABLE, Hello, PROC_VARIABLE, VERSION,
};
use outrigger_proto::restart::Restart;
use outrigger_proto::shm::profile::ProfileMemory;
use outrigger_proto::shm::{LocalRank, Pools, Seating, Segment, UpdateLocks};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, socketpair};

use super::{NeighbourMemory, Process, launcher, lifeline, srun, stdio};
use crate::Group;
use crate::base::profile;

/// Names the `outrigger` program, for a process that is started alone.
const PROGRAM_VARIABLE: &str = "OUTRIGGER_PROGRAM";
const NO_DESCRIPTORS: &str = "out of file descriptors; raise `ulimit -n`";
pub(super) const ANSWER_LIMIT: usize = 128 << 10;

pub(super) fn attach() -> io::Result<Process> {
    stdio::prepare();
    let daemon = env::var_os(DAEMON_VARIABLE);
    let task = if daemon.is_none() { launcher::find_daemon()? } else { None };
    let (socket, proc) = match (&daemon, &task) {
        (Some(name), _) => (connect_to_daemon(name)?, own_number()?),
        (None, Some(task)) => (connect_to_daemon(task.daemon.as_ref())?, task.proc),
        (None, None) => (start_daemon()?, Proc(0)),
    };
    attach::send_short(&socket, &Hello { version: VERSION, proc, abort: None })?;
    let (answer, files) = attach::receive::<Answer>(&socket, ANSWER_LIMIT)?;
    let welcome = answer.map_err(io::Error::other)?;
    let files = files.ok_or_else(|| io::Error::other(NO_DESCRIPTORS))?;
    let counts = welcome.is_profiled.then(|| receive_counts(&socket)).transpose()?;
    lifeline::install(socket, files.lifeline)?;
    if task.is_some() {
        srun::wait_for_daemon_at_exit();
    }

    let (placement, by_rank) = welcome.placement.open(files.tables)?;
    counts.into_iter().for_each(|counts| profile::start(counts, placement.clone()));
    let proc = Proc(placement.first().0 + proc.0);
    let (node, mut world) = (placement.node_of(proc), Group::of_job(&placement, by_rank));
    if let Some(Restart { original, .. }) = welcome.restart {
        placement.note_replacement(proc, original);
        world = Group::from_procs(world.procs().map(|other| if other == original { proc } else { other }));
    }
    let (neighbours, seating) = (placement.numbers_on(node), Seating::of(&placement, node));
    let segment = Segment::open(files.segment, seating)?;
    let own = neighbours.seat(proc).expect("it is of this node");
    let blocks = (0..seating.seats).map(|seat| segment.block(LocalRank(seat)));
    let program =
        daemon.as_ref().map_or(task.as_ref().map(|task| task.program), |_| env_number(APPNUM_VARIABLE));
    Ok(Process {
        proc,
        seat: own,
        rank: placement.rank_of(proc),
        restart: welcome.restart,
        world,
        program: program.unwrap_or(0),
        placement,
        other_jobs: Default::default(),
        fault_tolerant: welcome.fault_tolerant,
        crowding: welcome.crowding,
        lanes: welcome.lanes,
        device: welcome.device,
        slots: welcome.slots,
        pools: Pools::open(files.pools, seating.seats),
        updates: segment.update_locks(Some(own)),
        private_updates: UpdateLocks::private(),
        neighbour_memory: NeighbourMemory::new(&segment, own, seating.seats),
        block: segment.block(own),
        doorbells: blocks.map(|block| (block.doorbell(), block.progress_doorbell())).collect(),
        daemon_doorbell: segment.daemon_doorbell(),
        waker: files.waker,
        is_alone: daemon.is_none() && task.is_none(),
        neighbours,
        segment,
    })
}

fn receive_counts(socket: &OwnedFd) -> io::Result<ProfileMemory> {
    let (_, mut files) = attach::receive_with::<u8>(socket, attach::SHORT_LIMIT)?;
    ProfileMemory::open(files.pop().ok_or_else(|| io::Error::other(NO_DESCRIPTORS))?)
}

fn own_number() -> io::Result<Proc> {
    let proc = env_number(PROC_VARIABLE).map(Proc);
    proc.ok_or_else(|| io::Error::other(format!("{PROC_VARIABLE} does not hold a number")))
}

fn connect_to_daemon(name: &OsStr) -> io::Result<OwnedFd> {
    connect_abstract(name.as_bytes())
        .map_err(|cause| io::Error::other(format!("no daemon answers at {DAEMON_VARIABLE}: {cause}")))
}

pub(super) fn connect_abstract(name: &[u8]) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let address = SocketAddrUnix::new_abstract_name(name)?;
    retry_on_intr(|| connect(&socket, &address))?;
    Ok(socket)
}

/// Has the daemon, if there is one, end the job. It neither allocates nor locks, as `env::var` would.
pub(super) fn abort_unattached(code: i32) -> Option<()> {
    let variable = |name: &str| {
        let mut terminated = [0; 32];
        terminated[..name.len()].copy_from_slice(name.as_bytes());
        // SAFETY: the name ends in a zero, and so does a value that is found.
        unsafe { libc::getenv(terminated.as_ptr().cast()).as_ref().map(|value| CStr::from_ptr(value)) }
    };
    let proc = Proc(variable(PROC_VARIABLE)?.to_str().ok()?.parse().ok()?);
    let socket = connect_abstract(variable(DAEMON_VARIABLE)?.to_bytes()).ok()?;
    attach::send_short(&socket, &Hello { version: VERSION, proc, abort: Some(code) }).ok()?;
    // The daemon must not learn of this process's end first, unless it is stuck.
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(10))).ok()?;
    retry_on_intr(|| rustix::io::read(&socket, &mut [0])).ok().map(drop)
}

pub(super) fn env_number(variable: &str) -> Option<u32> {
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
            // It lies in `lib`, or in a folder of that.
            library
                .ancestors()
                .skip(2)
                .take(2)
                .map(|prefix| prefix.join("bin/outrigger"))
                .find(|path| path.is_file())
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
