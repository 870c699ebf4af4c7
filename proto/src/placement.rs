//! Which node holds which process.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Node, Proc};

/// The job's processes, dealt to its nodes in consecutive blocks.
///
/// A process's rank in the world is its number, unless the placement is *shuffled*. Either way, ranks rise
/// with the numbers on each node, and rank 0 is process 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// For each node, the number of the first process after its own.
    ends: Arc<[u32]>,
    /// The rank of each process, if shuffled.
    ranks: Option<Arc<[u32]>>,
}

impl Placement {
    /// Blocks whose sizes differ by at most one, the larger ones first.
    pub fn even(procs: u32, nodes: u32) -> Placement {
        let ends = (1..=nodes).map(|n| procs / nodes * n + n.min(procs % nodes)).collect();
        Placement { ends, ranks: None }
    }

    /// From the node of each rank. Nodes must be numbered in the order of their first ranks.
    pub fn of_ranks(nodes: &[Node]) -> Placement {
        let mut ranks: Vec<_> = (0..nodes.len() as u32).collect();
        ranks.sort_by_key(|&rank| nodes[rank as usize]);
        let ends = ranks.chunk_by(|&a, &b| nodes[a as usize] == nodes[b as usize]).scan(0, |end, block| {
            *end += block.len() as u32;
            Some(*end)
        });
        Placement { ends: ends.collect(), ranks: (!nodes.is_sorted()).then(|| ranks.into()) }
    }

    pub fn is_shuffled(&self) -> bool {
        self.ranks.is_some()
    }

    /// In the world.
    pub fn rank_of(&self, proc: Proc) -> u32 {
        self.ranks.as_ref().and_then(|ranks| ranks.get(proc.0 as usize).copied()).unwrap_or(proc.0)
    }

    /// All processes, in the order of their ranks.
    pub fn by_rank(&self) -> impl Iterator<Item = Proc> + use<> {
        let mut procs: Vec<_> = (0..self.procs()).map(Proc).collect();
        procs.sort_unstable_by_key(|&proc| self.rank_of(proc));
        procs.into_iter()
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
    fn ranks_that_take_turns_on_nodes_are_a_shuffle_of_the_processes() {
        assert_eq!(Placement::of_ranks(&[0, 0, 1].map(Node)), Placement::even(3, 2));
        let placement = Placement::of_ranks(&[0, 1, 2, 0, 1].map(Node));
        assert_eq!([0, 1, 2].map(|node| placement.procs_on(Node(node))), [0..2, 2..4, 4..5]);
        assert_eq!([0, 1, 2, 3, 4].map(|proc| placement.rank_of(Proc(proc))), [0, 3, 1, 4, 2]);
        assert!(placement.by_rank().eq([0, 2, 4, 1, 3].map(Proc)));
    }

    #[test]
    fn the_first_nodes_take_the_remainder() {
        let placement = Placement::even(8, 3);
        assert_eq!([0, 1, 2].map(|node| placement.procs_on(Node(node))), [0..3, 3..6, 6..8]);
        assert_eq!([0, 2, 3, 7].map(|proc| placement.node_of(Proc(proc)).0), [0, 0, 1, 2]);
    }
}
