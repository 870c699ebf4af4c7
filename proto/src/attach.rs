//! How a rank attaches to its daemon: one [`Hello`] and one answer over a `SOCK_SEQPACKET` socket.
//!
//! The socket has an abstract name, so no file is left behind. The rank keeps its end open, so that the
//! daemon sees when it ends, and may send [`ExitMessage`]s.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Proc;
use crate::placement::SharedPlacement;

/// The version of all layouts and messages in this crate. Processes of different versions refuse each other.
pub const VERSION: u32 = 7;
/// Holds the abstract name of the daemon's socket.
pub const DAEMON_VARIABLE: &str = "OUTRIGGER_DAEMON";
/// Holds the process's number, counted from 0 in its job.
pub const PROC_VARIABLE: &str = "OUTRIGGER_PROC";
/// Holds its rank in the world, which is the same unless the [`Placement`](crate::Placement) is shuffled.
pub const RANK_VARIABLE: &str = "OUTRIGGER_RANK";
/// Holds the number of its program among the job's.
pub const APPNUM_VARIABLE: &str = "OUTRIGGER_APPNUM";

/// Names the error handler that MPI starts with.
pub const ERRHANDLER_VARIABLE: &str = "OUTRIGGER_INITIAL_ERRHANDLER";

/// Holds the kinds of memory that the user has asked for.
pub const MEMORY_KINDS_VARIABLE: &str = "OUTRIGGER_MEMORY_ALLOC_KINDS";

/// The first message from a process to its daemon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The sender's [`VERSION`]. It is the first field in every version.
    pub version: u32,
    /// The sender's number, counted from 0 in its job.
    pub proc: Proc,
    /// The process does not attach, but aborts the job with this code. The daemon hangs up once it has noted that.
    pub abort: Option<i32>,
}

/// What a process that has attached says as it ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExitMessage {
    /// End the job with this code, once this process has written its last output and exited.
    Abort(i32),
    /// A task of srun tells its exit status in place of exiting.
    Exit(u8),
    /// A task of srun is through `MPI_Finalize`, and waits for an answer, which comes once all tasks are.
    Finalized,
}

/// The daemon queues this signal for a task of srun whose job is cut short, with the status that it is to exit with.
/// It is `SIGSTKFLT`, which Linux never sends.
pub const QUIT_SIGNAL: i32 = 16;

/// The most bytes in a [`Hello`] or a [`ExitMessage`].
pub const SHORT_LIMIT: usize = 64;

/// What `outrigger enlist` tells a task of srun or of another launcher: its place, or why it has none.
pub type TaskAssignment = Result<TaskPlace, String>;

/// What the variables of `mpiexec` would have told a task.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskPlace {
    /// Its number, counted from 0 in its job.
    pub proc: Proc,
    /// The number of its program among the job's.
    pub program: u32,
    /// The abstract name of its daemon's socket.
    pub daemon: String,
}

/// A welcome, which comes with the [`Files`], or the reason for a refusal.
pub type Answer = Result<Welcome, String>;

/// What a rank learns about its job as it attaches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// Which node holds which process.
    pub placement: SharedPlacement,
    /// Whether the job outlives its dead ranks.
    pub fault_tolerant: bool,
    /// Who is short of cores.
    pub crowding: Crowding,
    /// When ranks get direct lanes.
    pub lanes: LanePolicy,
    /// The network of the daemon's RDMA device and the daemon's address, if ranks are to open such a device for their lanes.
    pub device: Option<(String, IpAddr)>,
    /// The value of `MPI_UNIVERSE_SIZE`.
    pub slots: u32,
    /// For a replacement: the repair that it has been started for.
    pub restart: Option<crate::restart::Restart>,
    /// One more message follows, with the file of the rank's [counts](crate::shm::profile).
    pub is_profiled: bool,
}

/// Whether a machine has a core for each of a job's processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Crowding {
    /// It has.
    #[default]
    None,
    /// Each rank has one, and the daemons take turns with them.
    Daemons,
    /// There are more ranks than cores, so none should spin.
    Ranks,
}

/// When a pair of ranks gets a [direct lane](crate::lane).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DirectMode {
    /// Never.
    Off,
    /// Once it is busy.
    Auto,
    /// From its first record on.
    Always,
}

/// A job's rules for lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LanePolicy {
    /// When a pair gets one.
    pub mode: DirectMode,
    /// The most that one rank has, those that are opening or closing included.
    pub limit: u32,
}

impl LanePolicy {
    /// No lanes.
    pub const OFF: LanePolicy = LanePolicy { mode: DirectMode::Off, limit: 0 };
}

/// The descriptors that come with a welcome, in this order.
pub struct Files<T> {
    /// The file of the node's [`Segment`](crate::shm::Segment).
    pub segment: T,
    /// The file of the node's [`Pools`](crate::shm::Pools).
    pub pools: T,
    /// The eventfd that wakes the daemon.
    pub waker: T,
    /// The reading end of a pipe of this rank's own. The daemon holds the other and never writes,
    /// and the rank has the kernel kill it when that end closes: a rank does not outlive its daemon.
    pub lifeline: T,
    /// The tables of the [`SharedPlacement`], if it has any.
    pub tables: Option<T>,
}

const FILES_SPACE: usize = rustix::cmsg_space!(ScmRights(5));

/// Sends one message, with the files of a welcome if there are any.
pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    files: Option<Files<BorrowedFd<'_>>>,
) -> io::Result<()> {
    match files {
        Some(Files { segment, pools, waker, lifeline, tables }) => send_with(
            socket,
            message,
            &Vec::from_iter([segment, pools, waker, lifeline].into_iter().chain(tables)),
        ),
        None => send_with(socket, message, &[]),
    }
}

/// Sends a [`Hello`] or a [`ExitMessage`]. It neither allocates nor locks, so a signal handler may call it.
pub fn send_short(socket: impl AsFd, message: &impl Serialize) -> io::Result<()> {
    let mut room = [0; SHORT_LIMIT];
    let bytes = postcard::to_slice(message, &mut room).map_err(|_| io::ErrorKind::InvalidInput)?;
    retry_on_intr(|| rustix::net::send(&socket, bytes, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Sends one message, with up to five descriptors.
pub fn send_with(socket: impl AsFd, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let mut space = [MaybeUninit::uninit(); FILES_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(files));
    }
    retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one message of at most `limit` bytes, and the files of a welcome if all came with it.
pub fn receive<T: DeserializeOwned>(
    socket: impl AsFd,
    limit: usize,
) -> io::Result<(T, Option<Files<OwnedFd>>)> {
    let (message, files) = receive_with(socket, limit)?;
    let mut files = files.into_iter();
    let mut next = || files.next();
    let mut all = || {
        Some(Files { segment: next()?, pools: next()?, waker: next()?, lifeline: next()?, tables: next() })
    };
    Ok((message, all()))
}

/// Receives one message of at most `limit` bytes, and the descriptors that came with it. `UnexpectedEof`
/// means that the peer has hung up.
pub fn receive_with<T: DeserializeOwned>(socket: impl AsFd, limit: usize) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut bytes = vec![0; limit];
    let mut space = [MaybeUninit::uninit(); FILES_SPACE];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let len =
        retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, flags))?.bytes;
    if len == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let files = ancillary.drain().find_map(|message| {
        let RecvAncillaryMessage::ScmRights(files) = message else { return None };
        Some(files.collect())
    });
    Ok((postcard::from_bytes(&bytes[..len]).map_err(io::Error::other)?, files.unwrap_or_default()))
}
