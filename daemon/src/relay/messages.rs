//! What a relay and the daemon that keeps its ranks' processes tell each other. With a standing daemon these
//! cross a link.

use outrigger_proto::detector::{Grant, Renewal};
use outrigger_proto::protocol::Departure;
use outrigger_proto::restart::{RepairRequest, Verdict};
use outrigger_proto::{Node, Proc};
use serde::{Deserialize, Serialize};

use crate::job::Stage;

#[derive(Serialize, Deserialize)]
pub enum RelayRequest {
    /// The rank has attached, so its rings are to be read.
    Attach(Proc),
    /// The rank has left. Answered by [`RelayEvent::Detached`], which follows every event that its rings give
    /// rise to.
    Detach { proc: Proc, has_failed: bool },
    /// Tell the job that a detached rank has died or finished.
    Depart(Proc, Departure),
    /// A heartbeat interval has passed. Answered by [`RelayEvent::Ticked`].
    Tick { lease: u32 },
    /// The lease is extended.
    Grant(Grant),
    /// The head has declared the node dead.
    NodeDead(Node),
    /// A replacement takes a vacant seat. Answered by [`RelayEvent::Seated`].
    Seat(Proc),
    /// The head has decided a repair.
    Verdict(Verdict),
    /// The whole job is over.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum RelayEvent {
    /// The rank's rings have been read for the last time. It had come this far with MPI.
    Detached { proc: Proc, stage: Stage },
    /// What to ask of the head. `None` once the lease has run out.
    Ticked(Option<Renewal>),
    /// A rank asks the head to start a job.
    Spawn(Box<outrigger_proto::spawn::Spawn>),
    /// A rank asks the head to repair a communicator.
    Repair(Box<RepairRequest>),
    /// Records for this replacement are kept from now on.
    Seated(Proc),
    /// The seat of this dead replacement can be used again.
    Vacated(Proc),
    /// The rank has broken the rules of its rings, which are no longer read.
    Corrupt { proc: Proc, how: String },
    /// A rank has got a direct lane to a peer, or no longer has it.
    Lane { rank: Proc, peer: Proc, is_open: bool },
    /// A lane to the node has broken, or the node has broken the protocol.
    Unreachable { node: Node, cause: String },
}
