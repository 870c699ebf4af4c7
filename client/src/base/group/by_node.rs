//! A group's members by node, for the collectives that work on a node first and then among the nodes' leaders.

use outrigger_proto::Proc;

use super::Group;

/// The groups of the node and leader communicators. Both are ordered by process, and a node's first member
/// leads it.
pub(crate) struct ByNode {
    /// The members on this node.
    pub node: Group,
    /// One member of each node.
    pub leaders: Group,
    /// Whether that is also the order of the ranks.
    pub keeps_order: bool,
}

impl ByNode {
    /// The rank among the leaders of a member's leader.
    pub fn leader_of(&self, member: Proc) -> usize {
        self.leaders.members().within(0..member.0 + 1).count() - 1
    }
}
