//! What a rank and its daemon, and the daemons among themselves, say about checkpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Id, Members, Node};

/// The most bytes in the name of a checkpoint.
pub const NAME_LIMIT: usize = 4096;

/// A number that a rank gives to a request, and that the reply repeats.
pub type RequestId = u64;

/// Names one collective save or deletion, and so the version that a save makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SaveId {
    /// The communicator.
    pub comm: Id,
    /// How many saves and deletions on it came before.
    pub serial: u64,
}

/// Names one member's part of a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartId {
    /// The version.
    pub save: SaveId,
    /// The member's rank in the communicator that saves.
    pub rank: u32,
}

/// Where a region of a node's shared memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionAddress {
    /// Its place in the file, or the id of its System V segment.
    pub position: u64,
    /// Its size.
    pub bytes: u64,
}

/// From a rank to its daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CheckpointRequest {
    /// Lend this rank a region to write its part into. The reply is `Reserved` or `NoRoom`.
    Reserve {
        /// The checkpoint.
        name: String,
        /// The rank of the part.
        rank: u32,
        /// Its length.
        bytes: u64,
    },
    /// Take part in a save or a deletion. The reply is `Decided`.
    Join {
        /// The checkpoint.
        name: String,
        /// The save, and this member's rank in it.
        part: PartId,
        /// How many members there are.
        size: u32,
        /// What this one brings.
        contribution: Contribution,
    },
    /// The communicator has met a fault: abort the save that this rank has joined, unless it is decided.
    Cancel(PartId),
    /// Find a part of the newest version. The reply is `Found`, or tells why not.
    Read {
        /// The checkpoint.
        name: String,
        /// The rank of the part.
        rank: u32,
        /// How many of its bytes this rank is to be lent, at most.
        room: u64,
        /// First wait until all saves that have met a fault by now are decided.
        settles: bool,
    },
    /// This rank is through with the region that it was lent for the request with the same id.
    Release,
}

/// What a member brings to a save.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contribution {
    /// The part that it has written into the region which it reserved with the same request id.
    Part,
    /// Nothing, as it has got no region.
    NoRoom,
    /// Nothing, as the checkpoint is to be deleted.
    Deletion,
}

/// From a daemon to one of its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckpointReply {
    /// The rank may write this region until it joins the save, or releases it.
    Reserved(RegionAddress),
    /// How the save has ended, in all members.
    Decided(SaveVerdict),
    /// The part exists.
    Found {
        /// Its length.
        bytes: u64,
        /// Where the rank may read it until it releases it. `None` if no byte was wanted.
        region: Option<RegionAddress>,
    },
    /// The node has no memory for the request.
    NoRoom,
    /// No version has the name.
    NoName,
    /// The version has only so many parts.
    NoRank(u32),
    /// All copies of the part have died with their nodes.
    Lost,
}

/// How a save or a deletion ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SaveVerdict {
    /// It is the newest version.
    Saved,
    /// The name has no version.
    Deleted,
    /// A node had no room for a part or a copy. Nothing has changed.
    NoRoom,
    /// The members have not made the same call. Nothing has changed.
    Mismatch,
    /// The communicator is revoked, or a member is dead. Nothing has changed.
    Aborted,
}

/// The votes of some members on one save. With all of them, it describes the version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub name: String,
    pub size: u32,
    /// The worst that any has voted.
    pub verdict: SaveVerdict,
    /// The ranks of those who have voted, by the node on which they run.
    pub homes: BTreeMap<Node, Members>,
}

/// What goes up the tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Votes {
    pub tallies: BTreeMap<SaveId, Tally>,
    pub vetoes: BTreeSet<SaveId>,
    /// A read waits for the round with this number.
    pub wanted_round: u64,
}

/// One entry of the log: the saves that are decided together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Round {
    pub number: u64,
    /// `None` for one that is aborted.
    pub decisions: BTreeMap<SaveId, Option<Tally>>,
}

/// From one daemon to another, on the control lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckpointFrame {
    /// The nodes that the sender knows to be dead.
    pub(super) dead: Members,
    /// The last round that it has applied, and that every live node therefore has.
    pub(super) applied: u64,
    pub(super) body: FrameBody,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FrameBody {
    Log(LogMessage),
    /// Fetch a second copy of this part from the sender.
    Keep {
        part: PartId,
        name: String,
        home: Node,
        is_saved: bool,
    },
    /// The answer to a `Keep`.
    Kept {
        part: PartId,
        had_room: bool,
    },
    /// The save that a `Keep` was for has failed.
    Discard(PartId),
    /// Hold this part for a transfer, which the sender has given a number.
    Open {
        transfer: u64,
        part: PartId,
    },
    /// The answer to an `Open`: the part's length, unless the sender does not have it.
    Opened {
        transfer: u64,
        bytes: Option<u64>,
    },
    /// Send these bytes on the data lane.
    Pull {
        transfer: u64,
        bytes: Range<u64>,
    },
    Close(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum LogMessage {
    /// Up, after a death: the last round that any node of the subtree has.
    Recover(Round),
    Vote(Votes),
    Propose(Round),
    /// Up: the whole subtree has the round.
    Acknowledge,
    /// Down: all nodes have it.
    Apply,
}
