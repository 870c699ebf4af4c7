//! One node's view of the tree that spans the job: its own ranks, and who lies beyond each edge.
//!
//! Nodes are numbered in preorder, so a subtree's processes are consecutive. The protocols rely only
//! on this: a node's ranks and the sides of its edges divide the job between them, and the two ends
//! of an edge see opposite sides.

use std::ops::Range;

use super::Violation;
use crate::{Members, Node, Placement, Proc};

/// Someone that a node talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Peer {
    Rank(Proc),
    Node(Node),
}

#[derive(Debug)]
pub(super) struct Tree {
    procs: u32,
    local: Range<u32>,
    edges: Vec<Edge>,
}

#[derive(Debug)]
pub(super) struct Edge {
    pub node: Node,
    /// The processes that are reached through `node`.
    side: Members,
}

impl Tree {
    pub fn new(node: Node, placement: &Placement, degree: u32) -> Tree {
        assert!(node.0 < placement.nodes(), "{node:?} is not in the job");
        let (mut parent, mut subtree) = (None, 0..placement.nodes());
        while subtree.start != node.0 {
            parent = Some(Node(subtree.start));
            subtree = children(subtree, degree)
                .find(|child| child.contains(&node.0))
                .expect("with a degree of 1 or more, the children cover the subtree");
        }
        let (procs, below) = (placement.procs(), placement.procs_on_all(subtree.clone()));
        let up =
            parent.map(|node| Edge { node, side: Members::from_runs([0..below.start, below.end..procs]) });
        let down = children(subtree, degree).map(|child| Edge {
            node: Node(child.start),
            side: Members::from_runs([placement.procs_on_all(child)]),
        });
        Tree { procs, local: placement.procs_on(node), edges: up.into_iter().chain(down).collect() }
    }

    /// The numbers of this node's ranks.
    pub fn local(&self) -> Range<u32> {
        self.local.clone()
    }

    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub fn edge_to(&self, node: Node) -> Result<&Edge, Violation> {
        self.edges.iter().find(|edge| edge.node == node).ok_or(Violation::NotNeighbour(node))
    }

    /// This node's edges in the tree pruned to `members`.
    pub fn edges_toward<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = &'a Edge> {
        let hull = members.hull();
        let all_local = self.local.start <= hull.start && hull.end <= self.local.end;
        let edges = if all_local { &[][..] } else { &self.edges };
        edges.iter().filter(|edge| edge.beyond(members).next().is_some())
    }

    /// Checks that `from` may tell this node about an object with these members.
    pub fn admit(&self, from: Peer, members: &Members) -> Result<(), Violation> {
        if members.hull().end > self.procs {
            return Err(Violation::OutsideJob(Proc(members.hull().end - 1)));
        }
        let concerned = match from {
            Peer::Rank(proc) => members.contains(proc),
            Peer::Node(node) => {
                let edge = self.edge_to(node)?;
                edge.beyond(members).next().is_some() && !includes(&edge.side, members)
            }
        };
        concerned.then_some(()).ok_or(Violation::NotMember)
    }
}

impl Edge {
    /// The runs of `members` that lie on the far side.
    pub fn beyond<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = Range<u32>> + 'a {
        self.side.runs().iter().flat_map(|part| clip(members, part))
    }

    /// Checks that the neighbour may speak for `procs`.
    pub fn admit(&self, procs: &Members) -> Result<(), Violation> {
        includes(&self.side, procs).then_some(()).ok_or(Violation::WrongSide(self.node))
    }
}

/// The subtrees below the first node of `subtree`, with sizes that differ by at most one.
fn children(subtree: Range<u32>, degree: u32) -> impl Iterator<Item = Range<u32>> {
    let below = subtree.end - subtree.start - 1;
    let count = below.min(degree);
    let start = move |child: u32| subtree.start + 1 + below / count * child + child.min(below % count);
    (0..count).map(move |child| start(child)..start(child + 1))
}

fn clip<'a>(members: &'a Members, to: &'a Range<u32>) -> impl Iterator<Item = Range<u32>> + 'a {
    let runs = members.runs();
    runs[runs.partition_point(|run| run.end <= to.start)..]
        .iter()
        .take_while(|run| run.start < to.end)
        .map(|run| run.start.max(to.start)..run.end.min(to.end))
}

pub(super) fn includes(whole: &Members, part: &Members) -> bool {
    let runs = part.runs();
    // Most often one run of `whole` settles it, however many `part` has.
    let covers = |run: &Range<u32>| clip(whole, run).next().as_ref() == Some(run);
    covers(&part.hull()) || runs.iter().all(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_an_edge_see_opposite_sides() {
        for (nodes, degree) in [(1, 2), (2, 1), (9, 1), (23, 2), (40, 3), (300, 16)] {
            let placement = Placement::even(2 * nodes + 1, nodes);
            let trees: Vec<_> = (0..nodes).map(|node| Tree::new(Node(node), &placement, degree)).collect();
            let everyone = placement.procs() as usize;
            assert_eq!(trees.iter().map(|tree| tree.edges.len() as u32).sum::<u32>(), 2 * (nodes - 1));
            for (node, tree) in (0..).map(Node).zip(&trees) {
                assert!(tree.edges.len() as u32 <= degree + 1);
                assert_eq!(
                    tree.edges.iter().map(|edge| edge.side.len()).sum::<usize>(),
                    everyone - tree.local.len()
                );
                for edge in &tree.edges {
                    let back = trees[edge.node.0 as usize].edge_to(node).unwrap();
                    assert_eq!(edge.side.len() + back.side.len(), everyone);
                    assert_eq!(edge.side.union(&back.side).len(), everyone);
                }
            }
        }
    }

    #[test]
    fn a_million_ranks_are_four_levels_below_the_root() {
        let placement = Placement::even(1 << 20, 1 << 14);
        let parent = |node: &Node| (node.0 != 0).then(|| Tree::new(*node, &placement, 16).edges[0].node);
        let depth = |node| std::iter::successors(Some(Node(node)), parent).count() - 1;
        assert_eq!((0..1 << 14).step_by(7).map(depth).max(), Some(4));
    }

    #[test]
    fn pruning_keeps_only_edges_with_a_member_beyond() {
        let root = Tree::new(Node(0), &Placement::even(14, 7), 2);
        let toward = |procs: &[u32]| -> Vec<_> {
            root.edges_toward(&procs.iter().copied().map(Proc).collect()).map(|edge| edge.node.0).collect()
        };
        assert_eq!(toward(&[0, 1]), []);
        assert_eq!(toward(&[1, 7]), [1]);
        assert_eq!(toward(&[7, 8]), [1, 4]);
    }
}
