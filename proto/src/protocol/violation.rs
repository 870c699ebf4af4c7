//! The ways in which a rank's submission or a neighbour's frame can break the protocols.

use crate::universe::MergeError;
use crate::{Id, Node, Proc};

/// Why a submission or a frame has been refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// The submitter has departed, or is of another node.
    #[error("process {} is not a live rank of this node", .0.0)]
    NotLive(Proc),
    /// The frame's sender shares no edge with this node, or takes it for dead.
    #[error("node {} is not a neighbour in the job's tree", .0.0)]
    NotNeighbour(Node),
    /// A set of members names a process of no connected job.
    #[error("an object's members include process {}, which is not in the job", .0.0)]
    OutsideJob(Proc),
    /// The sender or the receiver has nothing to do with the object.
    #[error("a message about an object comes from, or goes to, none of its members")]
    NotMember,
    /// A neighbour reports posts or departures of processes that are not reached through it.
    #[error("node {} speaks for a process that is not on its side of the tree", .0.0)]
    WrongSide(Node),
    /// An earlier message gave the object other members.
    #[error("two messages disagree on the members of object {0:?}")]
    MembersDiffer(Id),
    /// A rank or a neighbour has already been heard in this exchange.
    #[error("a member posts twice in one exchange on object {0:?}")]
    PostedTwice(Id),
    /// A digest has come twice or outside a repair, or other news has come during one.
    #[error("node {} sends a frame out of turn while the tree is repaired", .0.0)]
    OutOfTurn(Node),
    /// The sender's universe can't be merged with ours.
    #[error("another job can't be connected: {0}")]
    Unmergeable(#[from] MergeError),
    /// The submission is of a kind that the daemon handles itself, or is a `Meet` before an `Introduce`.
    #[error("the submission is no part of the control protocols")]
    ForTheDaemon,
}
