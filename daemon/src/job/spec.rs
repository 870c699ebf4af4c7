//! What the head tells a daemon to run.

use std::ffi::OsString;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use outrigger_fabric::{FabricKind, Key};
use outrigger_proto::attach::Crowding;
use outrigger_proto::attach::LanePolicy;
use outrigger_proto::{Node, Placement};
use serde::{Deserialize, Serialize};

use super::timeouts::Timeouts;
use super::tree::LaunchTree;
use crate::os::{Cpus, Inherited};

/// All that a daemon is told of its job.
pub struct Job {
    pub own: NodeSpec,
    pub plan: Plan,
}

/// What is particular to one node, and what it needs to join the launch tree: the first frame that its daemon reads.
#[derive(Serialize, Deserialize)]
pub struct NodeSpec {
    pub node: Node,
    pub tree: LaunchTree,
    /// All zeros on a link that crosses the network. The daemon then finds the key in its environment.
    pub key: Key,
    /// Where the daemon is to listen.
    pub address: IpAddr,
    pub timeouts: Timeouts,
    pub crowding: Crowding,
    pub daemon_cpus: Cpus,
    /// For each of this node's ranks.
    pub rank_cpus: Arc<[Cpus]>,
}

/// What is the same for all nodes.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub placement: Placement,
    pub fabric: FabricKind,
    pub fault_tolerant: bool,
    /// A spawned job never uses a standing daemon, since that may be serving its parents.
    pub is_spawned: bool,
    pub lanes: LanePolicy,
    pub is_profiled: bool,
    /// The most bytes of checkpoints on a node, if the user has set that.
    pub checkpoint_memory: Option<u64>,
    /// How many ranks the job's hosts have room for.
    pub slots: u32,
    pub oversight: Oversight,
    pub program: Program,
}

/// What the daemons do so that the job can be diagnosed and debugged.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Oversight {
    /// The head is to be told when all ranks of a node have been blocked for so long.
    pub stall: Option<Duration>,
    /// A debugger has started the job, so no rank returns from `MPI_Init` before [`Order::Proceed`](super::Order::Proceed).
    pub holds_ranks: bool,
}

/// What the ranks run, and in which surroundings.
#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    /// In the order of their ranks. There are none if Slurm has started those.
    pub parts: Vec<Part>,
    pub environment: Vec<(OsString, OsString)>,
    pub abi: Option<Abi>,
    pub inherited: Inherited,
    /// A rank's standard output and error are one pipe, and so keep their order.
    pub merged_output: bool,
    /// The rank that gets standard input.
    pub reader: Option<u32>,
}

/// One of the programs between the colons of a command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    /// The first rank after its own.
    pub end: u32,
    pub path: OsString,
    /// Where the program is sought before the `PATH`.
    pub folders: Vec<OsString>,
    pub args: Vec<OsString>,
    /// `None` for the one that the daemon was started in.
    pub directory: Option<OsString>,
    /// Variables that override the common ones.
    pub settings: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Abi {
    /// Whichever each program's libraries tell
    Auto,
    /// MPICH's: libmpi.so.12 and libmpich.so.12
    Mpich,
    /// Open MPI's: libmpi.so.40
    Openmpi,
    /// MPI 5.0's: libmpi_abi.so.1
    Standard,
    /// Leave the programs' libraries alone, and refuse no program
    None,
}
