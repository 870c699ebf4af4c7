//! The orders and reports on the link between the head and a daemon.
//!
//! Output and input move on credit, so both ends can always read the link, and a report never waits for
//! whoever reads the job's output.

use std::ffi::CString;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;

use outrigger_proto::detector::{Grant, Renewal};
use outrigger_proto::restart::{RepairRequest, Restart, Verdict};
use outrigger_proto::spawn::Spawn;
use outrigger_proto::stack::Crash;
use outrigger_proto::{Node, Proc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::end::End;
use super::profile::ProfileSums;
use super::snapshot::NodeSnapshot;
use crate::error::invalid;
use crate::lanes::NodeAddress;
use crate::os::Cpus;

/// How many bytes of standard output, and as many of standard error, may be on their way to the user.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    /// From one node's running ranks.
    pub node: usize,
}

impl Credit {
    /// From one running rank.
    pub const RANK: usize = 128 << 10;
    /// From all nodes, which bounds the head's memory.
    const JOB: usize = 64 << 20;

    pub fn among(nodes: u32) -> Credit {
        Credit { node: Credit::JOB / nodes as usize }
    }

    /// The head gives a node its credit back once it owes this much, so that a short line wakes no daemon twice.
    pub fn instalment(&self) -> usize {
        self.node.min(Credit::RANK) / 4
    }
}

/// The most input or output in one message.
pub const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What all daemons are told alike. It comes down the launch tree, and is decoded only where it is used.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bulletin {
    /// [`Bulletin::PLAN`], and then one more for each MPI program: that one has every node's address.
    pub number: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl Bulletin {
    /// The number of the one with the [`Plan`](super::Plan).
    pub const PLAN: u32 = 0;

    pub fn new(number: u32, content: &impl Serialize) -> Bulletin {
        Bulletin { number, bytes: postcard::to_stdvec(content).expect("our messages can be serialized") }
    }

    pub fn read<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.bytes).map_err(invalid)
    }
}

/// What a debugger needs in order to attach to a node's ranks.
#[derive(Serialize, Deserialize)]
pub struct Processes {
    pub host: CString,
    /// Each program's path, and the processes of consecutive ranks that run it.
    pub programs: Vec<(CString, Vec<u32>)>,
}

/// From the head to a daemon.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// On the addresses, a job of several nodes starts its ranks, and any job its next MPI program.
    Bulletin(Bulletin),
    /// The daemon's parent listens here.
    CallParent(SocketAddr),
    /// Stands for the bulletin of this number, which the daemon's parent brings.
    Expect(u32),
    /// The daemon's next renewal is to go to the head, and not to its parent.
    Renew,
    /// Answers [`Report::InputWanted`]. Empty at the end of the input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// So many bytes of these ranks' output have reached the user.
    Written(Vec<(Proc, Stream, usize)>),
    /// Nothing more can be written to this stream.
    Close(Stream),
    /// Answers [`Report::Renewal`].
    Grant(Grant),
    /// The node is dead. All daemons are told in the same order.
    NodeDead(Node),
    /// Answer with [`Report::ReadyForNext`] once all ranks have left the present MPI program.
    PrepareNext,
    /// All nodes have reported [`Report::Finalized`], so their tasks may return from `MPI_Finalize`.
    Release,
    /// Comes before `Stop`: have the tasks of srun that are still in MPI exit with this status, the job's.
    Quit(u8),
    /// Start a replacement on these CPUs. Answered by [`Report::Replaced`] or [`Report::NotReplaced`].
    Replace(Restart, Cpus),
    /// A repair has ended. All daemons are told.
    Verdict(Verdict),
    /// Pass this signal on to the ranks.
    Signal(i32),
    /// Stop the ranks, or let them go on.
    Suspend(bool),
    /// Asks for a [`Report::Snapshot`].
    Snapshot,
    /// The same for the head's own report, for which the ranks get more time.
    Inquire { wants_stacks: bool },
    /// The debugger has attached to the ranks that it wants, so all may return from `MPI_Init`.
    Proceed,
    /// All ranks have ended. Wait for what they have left behind, and then stop.
    Finish,
    /// End what is left of the job, hand over its last output, and exit.
    Stop,
    /// As `Stop`, but for this node alone, while the job may go on.
    Evict,
}

/// From a daemon to the head.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The daemon's children can call it here.
    Branching(SocketAddr),
    /// The daemon's parent has not brought the bulletin of this number, so the head is to send it.
    Missed(u32),
    /// The daemon's fabric is open at this address.
    Listening(NodeAddress),
    /// The rank that reads it can take another chunk of standard input.
    InputWanted,
    /// Empty at the end of the stream.
    Output {
        proc: Proc,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// The first of the node's ranks has attached: this is an MPI job.
    Attached,
    /// All of them have attached or ended.
    Processes(Processes),
    /// Whether the node's ranks have all been blocked for long. It is sent when that changes.
    Blocked(bool),
    /// Comes just before the rank's end.
    Crashed {
        proc: Proc,
        crash: Box<Crash>,
    },
    Aborted {
        proc: Proc,
        code: i32,
    },
    /// Follows the rank's output and its abort. Never sent for a rank that [`Order::Stop`] ended.
    Ended {
        proc: Proc,
        end: End,
    },
    /// A rank that has finished one MPI program starts another.
    NextProgram,
    /// The node is ready for the next program, whose fabric is at this address.
    ReadyForNext(Option<NodeAddress>),
    /// The daemon has got a signal to end, and has passed it on to its ranks.
    Signalled(i32),
    /// The daemon is killing these processes, which have outlived their ranks.
    Leftovers(String),
    /// The daemon has waited long for these leftover processes, and goes on waiting.
    Awaiting(String),
    /// All tasks of srun on this node have finalized or ended.
    Finalized,
    Spawn(Box<Spawn>),
    Repair(Box<RepairRequest>),
    /// It comes before anything else about this process.
    Replaced(Restart, Proc),
    NotReplaced(Restart, String),
    Renewal(Renewal),
    /// These descendants of the daemon have renewed since it last said so, and suspect no one.
    Alive(Vec<Range<u32>>),
    /// The daemon is ending its ranks, as its lease has run out.
    LeaseLost,
    /// The daemon is ending its ranks, for this reason. To the job it is a death.
    Leaving(String),
    /// A lane has broken, or has brought something that makes no sense.
    Unreachable {
        node: Node,
        cause: String,
        /// How many MPI programs had run before. Going on to the next closes all lanes.
        program: u32,
    },
    /// What the ranks are doing, for `outrigger status`.
    Snapshot(Box<NodeSnapshot>),
    /// The counts of the node's ranks, as its part in a profiled job ends.
    Profile(Box<ProfileSums>),
    /// The daemon can't go on.
    Failed {
        status: u8,
        cause: String,
    },
}
