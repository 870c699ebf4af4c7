//! What the head and a daemon tell each other on their link.
//!
//! Output and input move on credit, so both ends can always read the link, and a report never waits
//! for whoever reads the job's output.

use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;

use nix::sys::signal::Signal;
use outrigger_proto::detector::{Grant, Renewal};
use outrigger_proto::spawn::Spawn;
use outrigger_proto::{Node, Placement, Proc};
use serde::{Deserialize, Serialize};

use crate::cli::Abi;
use crate::fabric::{Address, FabricKind, Key};
use crate::os::Inherited;
use crate::timeouts::Timeouts;

/// How many bytes of one stream of one running rank may be on their way to the user.
pub const OUTPUT_CREDIT: usize = 128 << 10;

/// The most input or output in one message.
pub const CHUNK: usize = 64 << 10;

/// Numbers of CPUs, as the kernel counts them. Empty means unbound.
pub type Cpus = Vec<usize>;

/// One node's part of a job: the first frame that its daemon reads.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub node: Node,
    pub placement: Placement,
    /// Zeros on a link that crosses the network: see [`crate::remote::inherited_key`].
    pub key: Key,
    /// Where the fabric is to listen.
    pub address: IpAddr,
    pub fabric: FabricKind,
    pub fault_tolerant: bool,
    /// It has no use for a standing daemon, which may have its parents.
    pub is_spawned: bool,
    pub timeouts: Timeouts,
    /// More processes want to run than there are cores.
    pub crowded: bool,
    /// How many ranks the job's hosts have room for.
    pub slots: u32,
    pub daemon_cpus: Cpus,
    /// For each of this node's ranks.
    pub rank_cpus: Vec<Cpus>,
    pub program: Program,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    /// In the order of their ranks. There are none if Slurm has started those.
    pub parts: Vec<Part>,
    pub environment: Vec<(OsString, OsString)>,
    pub abi: Option<Abi>,
    pub inherited: Inherited,
    /// The user's standard output and error are one file, so a rank's are one pipe and keep their order.
    pub merged_output: bool,
}

/// One of the programs between the colons of a command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// The first rank after its own.
    pub end: u32,
    pub path: OsString,
    pub args: Vec<OsString>,
    /// `None` for the one that the daemon was started in.
    pub directory: Option<OsString>,
    /// Variables that go over the common ones.
    pub settings: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// From the head to a daemon.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Every node's address. A job of several nodes starts its ranks on this, and any job its next MPI program.
    Peers(Vec<Address>),
    /// Answers [`Report::InputWanted`]. Empty at the end of the input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// So many bytes of a rank's output have reached the user.
    Written { proc: Proc, stream: Stream, bytes: usize },
    /// Nothing more can be written to this stream.
    Close(Stream),
    /// Answers [`Report::Renewal`].
    Grant(Grant),
    /// The node is dead. All daemons are told in the same order.
    Bury(Node),
    /// Answer with [`Report::Vacant`] once all ranks have left the present MPI program.
    Vacate,
    /// All nodes have reported [`Report::Finalized`], so their tasks may return from `MPI_Finalize`.
    Release,
    /// Pass this signal on to the ranks.
    Signal(i32),
    /// Stop the ranks, or let them go on.
    Suspend(bool),
    /// Asks for a [`Report::Census`].
    Census,
    /// All ranks have ended. Wait for what they have left behind, and then stop.
    Finish,
    /// End what is left of the job, hand over its last output, and exit.
    Stop,
    /// The same for this node alone, while the job may go on.
    Evict,
}

/// From a daemon to the head.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Listening(Address),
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
    /// The node is ready for that, at this address.
    Vacant(Option<Address>),
    /// The daemon has got a signal to end, and has passed it on to its ranks.
    Signalled(i32),
    /// The daemon is killing these processes, which have outlived their ranks.
    Leftovers(String),
    /// The daemon has waited long for these, and goes on waiting.
    Awaiting(String),
    /// All tasks of srun on this node have finalized or ended.
    Finalized,
    Spawn(Box<Spawn>),
    Renewal(Renewal),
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
    Census(Box<crate::status::desk::Part>),
    /// The daemon can't go on.
    Failed {
        status: u8,
        cause: String,
    },
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
    /// It ran under a wrapper, which alone could learn more.
    Unknown,
    /// It was no child of ours.
    Gone,
    /// Its daemon killed it for what it wrote to shared memory.
    Corrupt(String),
}

/// How far a rank had come with MPI.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Unattached,
    Open,
    Finalized,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub exit: Exit,
    pub stage: Stage,
}

impl Exit {
    /// The signal to end that the process has died of. A shell tells that of its command by its own status.
    pub fn ending_signal(&self) -> Option<rustix::process::Signal> {
        let signal = i32::from(self.status().checked_sub(128)?);
        rustix::process::Signal::from_named_raw(signal).filter(|_| crate::os::is_ending(signal))
    }

    /// As a shell would report it.
    pub fn status(&self) -> u8 {
        match *self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 | signal as u8,
            Exit::Unknown | Exit::Gone => 1,
            Exit::Corrupt(_) => Exit::Signal(libc::SIGKILL).status(),
        }
    }
}

impl End {
    /// Whether the rank failed, whatever the other ranks do.
    pub fn is_death(&self) -> bool {
        !matches!(
            (&self.exit, self.stage),
            (Exit::Code(_), Stage::Finalized) | (Exit::Code(0), Stage::Unattached)
        )
    }
}

/// The exit status for the code of an `MPI_Abort`, which must not look like success by accident.
pub fn abort_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(out, "exited with status {code}"),
            Exit::Signal(number) => match Signal::try_from(*number) {
                Ok(name) => write!(out, "was killed by signal {number} ({name})"),
                Err(_) => write!(out, "was killed by signal {number}"),
            },
            Exit::Unknown => write!(out, "ended under its wrapper"),
            Exit::Gone => write!(out, "has died"),
            Exit::Corrupt(how) => write!(out, "was killed because it corrupted its shared memory ({how})"),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = match (&self.exit, self.stage) {
            (Exit::Code(_) | Exit::Unknown, Stage::Open) => " without finalizing MPI",
            (Exit::Code(0), Stage::Unattached) => " without initializing MPI, which other ranks did",
            _ => "",
        };
        write!(out, "{}{when}", self.exit)
    }
}
