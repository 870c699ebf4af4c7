//! The ways in which a rank's submission or a neighbour's frame can break the protocols.

use crate::universe::Clash;
use crate::{Id, Node, Proc};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("process {} is not a live rank of this node", .0.0)]
    NotLive(Proc),
    #[error("node {} is not a neighbour in the job's tree", .0.0)]
    NotNeighbour(Node),
    #[error("an object's members include process {}, which is not in the job", .0.0)]
    OutsideJob(Proc),
    #[error("a message about an object comes from, or goes to, none of its members")]
    NotMember,
    #[error("node {} speaks for a process that is not on its side of the tree", .0.0)]
    WrongSide(Node),
    #[error("two messages disagree on the members of object {0:?}")]
    MembersDiffer(Id),
    #[error("a member posts twice in one exchange on object {0:?}")]
    PostedTwice(Id),
    #[error("node {} sends a frame out of turn while the tree is repaired", .0.0)]
    OutOfTurn(Node),
    #[error("another job can't be connected: {0}")]
    Clash(#[from] Clash),
    #[error("the submission is no part of the control protocols")]
    ForTheDaemon,
}
