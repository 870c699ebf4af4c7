//! Which node holds which process.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Node, Proc};

/// The job's processes, dealt to its nodes in consecutive blocks.
///
/// A process's rank in the world is its distance from the first, unless the placement is *shuffled*. Either
/// way, ranks rise with the numbers on each node, and rank 0 is the first process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    first: u32,
    /// For each node, how many processes it and those before it have.
    ends: Arc<[u32]>,
    /// The rank of each process, if shuffled.
    ranks: Option<Arc<[u32]>>,
}

impl Placement {
    /// Blocks whose sizes differ by at most one, the larger ones first.
    pub fn even(procs: u32, nodes: u32) -> Placement {
        let ends = (1..=nodes).map(|n| procs / nodes * n + n.min(procs % nodes)).collect();
        Placement { first: 0, ends, ranks: None }
    }

    /// From the node of each rank. Nodes must be numbered in the order of their first ranks.
    pub fn of_ranks(nodes: &[Node]) -> Placement {
        let mut ranks: Vec<_> = (0..nodes.len() as u32).collect();
        ranks.sort_by_key(|&rank| nodes[rank as usize]);
        let ends = ranks.chunk_by(|&a, &b| nodes[a as usize] == nodes[b as usize]).scan(0, |end, block| {
            *end += block.len() as u32;
            Some(*end)
        });
        Placement { first: 0, ends: ends.collect(), ranks: (!nodes.is_sorted()).then(|| ranks.into()) }
    }

    /// The same placement, with the processes numbered from `first` on.
    pub fn starting_at(self, first: Proc) -> Placement {
        Placement { first: first.0, ..self }
    }

    /// Whether one that has come from elsewhere can be used: every node has a process, and the numbers fit.
    pub fn is_sound(&self) -> bool {
        let has_ranks = self.ends.first().is_some_and(|&end| end > 0) && self.ends.is_sorted_by(|a, b| a < b);
        has_ranks && self.procs() <= 1 << 24 && self.first < 1 << 31
    }

    /// The process with the lowest number, which is rank 0.
    #[inline]
    pub fn first(&self) -> Proc {
        Proc(self.first)
    }

    /// The numbers of all processes.
    #[inline]
    pub fn range(&self) -> Range<u32> {
        self.first..self.first + self.procs()
    }

    /// Whether `proc` is a process of this job.
    #[inline]
    pub fn contains(&self, proc: Proc) -> bool {
        self.range().contains(&proc.0)
    }

    /// Whether the order of the ranks differs from that of the processes' numbers.
    pub fn is_shuffled(&self) -> bool {
        self.ranks.is_some()
    }

    /// The process's rank in `MPI_COMM_WORLD`.
    pub fn rank_of(&self, proc: Proc) -> u32 {
        let place = proc.0.wrapping_sub(self.first);
        self.ranks.as_ref().and_then(|ranks| ranks.get(place as usize).copied()).unwrap_or(place)
    }

    /// All processes, in the order of their ranks.
    pub fn by_rank(&self) -> impl Iterator<Item = Proc> + use<> {
        let mut procs: Vec<_> = self.range().map(Proc).collect();
        procs.sort_unstable_by_key(|&proc| self.rank_of(proc));
        procs.into_iter()
    }

    /// How many processes there are.
    pub fn procs(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// How many nodes there are.
    pub fn nodes(&self) -> u32 {
        self.ends.len() as u32
    }

    /// The node that holds a process of this job.
    pub fn node_of(&self, proc: Proc) -> Node {
        Node(self.ends.partition_point(|&end| end <= proc.0.wrapping_sub(self.first)) as u32)
    }

    /// The numbers of a node's processes.
    pub fn procs_on(&self, node: Node) -> Range<u32> {
        self.procs_on_all(node.0..node.0 + 1)
    }

    /// The processes of consecutive nodes.
    pub fn procs_on_all(&self, nodes: Range<u32>) -> Range<u32> {
        let start = |node: u32| node.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        self.first + start(nodes.start)..self.first + start(nodes.end)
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
