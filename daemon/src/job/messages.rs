//! The orders and reports on the link between the head and a daemon.
//!
//! Output and input move on credit, so both ends can always read the link, and a report never waits for
//! whoever reads the job's output.

use outrigger_proto::detector::{Grant, Renewal};
use outrigger_proto::spawn::Spawn;
use outrigger_proto::{Node, Proc};
use serde::{Deserialize, Serialize};

use super::end::End;
use super::snapshot::NodeSnapshot;
use crate::lanes::NodeAddress;

/// How many bytes of one stream of one running rank may be on their way to the user.
pub const OUTPUT_CREDIT: usize = 128 << 10;

/// The most input or output in one message.
pub const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// From the head to a daemon.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Every node's address. On this, a job of several nodes starts its ranks, and any job its next MPI
    /// program.
    Peers(Vec<NodeAddress>),
    /// Answers [`Report::InputWanted`]. Empty at the end of the input.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// So many bytes of a rank's output have reached the user.
    Written { proc: Proc, stream: Stream, bytes: usize },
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
    /// Pass this signal on to the ranks.
    Signal(i32),
    /// Stop the ranks, or let them go on.
    Suspend(bool),
    /// Asks for a [`Report::Snapshot`].
    Snapshot,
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
    /// The daemon's fabric is open at this address.
    Listening(NodeAddress),
    /// Rank 0 can take another chunk of standard input.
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
    Snapshot(Box<NodeSnapshot>),
    /// The daemon can't go on.
    Failed {
        status: u8,
        cause: String,
    },
}
