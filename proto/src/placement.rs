//! Which node holds which process.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Node, Proc};

/// The job's processes, dealt to its nodes in consecutive blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// For each node, the number of the first process after its own.
    ends: Arc<[u32]>,
}

impl Placement {
    /// Blocks whose sizes differ by at most one, the larger ones first.
    pub fn even(procs: u32, nodes: u32) -> Placement {
        Placement { ends: (1..=nodes).map(|n| procs / nodes * n + n.min(procs % nodes)).collect() }
    }

    pub fn procs(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn nodes(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn node_of(&self, proc: Proc) -> Node {
        Node(self.ends.partition_point(|&end| end <= proc.0) as u32)
    }

    pub fn procs_on(&self, node: Node) -> Range<u32> {
        self.procs_on_all(node.0..node.0 + 1)
    }

    /// The processes of consecutive nodes.
    pub fn procs_on_all(&self, nodes: Range<u32>) -> Range<u32> {
        let start = |node: u32| node.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        start(nodes.start)..start(nodes.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_nodes_take_the_remainder() {
        let placement = Placement::even(8, 3);
        assert_eq!([0, 1, 2].map(|node| placement.procs_on(Node(node))), [0..3, 3..6, 6..8]);
        assert_eq!([0, 2, 3, 7].map(|proc| placement.node_of(Proc(proc)).0), [0, 0, 1, 2]);
    }
}
