//! How a group that spans nodes lies on them: its members on this node, and one leader for each node.

use outrigger_proto::Proc;

use super::Group;

/// Both groups are in the order of their processes, and a node's first member leads it.
pub(crate) struct ByNode {
    pub node: Group,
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
