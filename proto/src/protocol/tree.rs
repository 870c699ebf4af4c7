//! One node's view of the tree that spans all connected jobs: its own ranks, and who lies beyond each edge.
//!
//! The nodes take the tree's places in preorder, so a subtree's originals are consecutive, and so are its spare numbers. A dead node's
//! place goes to the first live node below it, so a death moves no edge but those of that place. The
//! protocols rely only on this: a node's ranks and the sides of its edges divide the live nodes' processes
//! between them, and the two ends of an edge see opposite sides.

use std::ops::Range;

use rangemap::RangeSet;

use super::Violation;
use crate::{Members, Node, NodeProcs, Placement, Proc, Universe};

/// Someone that a node talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Peer {
    Rank(Proc),
    Node(Node),
    /// All other nodes at once: the source of what a repair brings.
    Job,
}

#[derive(Debug)]
pub(super) struct Tree {
    procs: Members,
    local: NodeProcs,
    /// The processes of dead nodes.
    lost: Members,
    edges: Vec<Edge>,
}

#[derive(Debug)]
pub(super) struct Edge {
    pub node: Node,
    /// The processes that are reached through `node`.
    side: Members,
}

impl Tree {
    pub fn new(us: Node, universe: &Universe, degree: u32) -> Tree {
        let places = Places::of(universe);
        let (node, dead, all) = (places.start_of_own + us.0, &places.dead, places.count);
        assert!(us.0 < universe.own().placement.nodes() && !dead.contains(&node), "{us:?} is not in the job");
        let heir = |subtree: &Range<u32>| dead.gaps(subtree).next().map(|live| live.start);
        let edge = |place, parts: &[Range<u32>]| {
            let live = parts.iter().filter(|part| !part.is_empty()).flat_map(|part| dead.gaps(part));
            Edge {
                node: places.node_at(place),
                side: Members::from_runs(live.flat_map(|live| places.procs(live))),
            }
        };
        let (mut up, mut down, mut subtree) = (None, Vec::new(), Some(0..all));
        while let Some(place) = subtree.take() {
            let holder = heir(&place).expect("this node is live");
            for child in children(place, degree) {
                if child.contains(&node) {
                    if holder != node {
                        up = Some(edge(holder, &[0..child.start, child.end..all]));
                    }
                    subtree = Some(child);
                } else if holder == node {
                    down.extend(heir(&child).map(|heir| edge(heir, &[child])));
                }
            }
        }
        let edges = up.into_iter().chain(down).collect();
        Tree { procs: universe.procs(), local: universe.procs_on(us), lost: universe.lost(), edges }
    }

    /// The numbers of this node's ranks.
    pub fn local(&self) -> &NodeProcs {
        &self.local
    }

    /// The numbers of all jobs.
    pub fn procs(&self) -> &Members {
        &self.procs
    }

    pub fn lost(&self) -> &Members {
        &self.lost
    }

    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    pub fn edge_to(&self, node: Node) -> Result<&Edge, Violation> {
        self.edges.iter().find(|edge| edge.node == node).ok_or(Violation::NotNeighbour(node))
    }

    /// This node's edges in the tree pruned to `members`.
    pub fn edges_toward<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = &'a Edge> {
        let edges = if self.local.includes(members) { &[][..] } else { &self.edges };
        edges.iter().filter(|edge| edge.beyond(members).next().is_some())
    }

    pub fn has_any_of(&self, members: &Members) -> bool {
        self.local.among(members).next().is_some()
    }

    /// Whether these members are both here and on another live node.
    pub fn shares(&self, members: &Members) -> bool {
        self.edges_toward(members).next().is_some() && self.has_any_of(members)
    }

    /// Checks that `from` may tell this node about an object with these members.
    pub fn admit(&self, from: Peer, members: &Members) -> Result<(), Violation> {
        admit_procs(&self.procs, members)?;
        let concerned = match from {
            Peer::Rank(proc) => members.contains(proc),
            Peer::Node(node) => {
                let edge = self.edge_to(node)?;
                edge.beyond(members).next().is_some() && !edge.side.includes(members)
            }
            Peer::Job => true,
        };
        concerned.then_some(()).ok_or(Violation::NotMember)
    }
}

impl Edge {
    pub fn side(&self) -> &Members {
        &self.side
    }

    /// The `members` that lie on the far side.
    pub fn beyond<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = Proc> + 'a {
        self.side.runs().flat_map(|part| members.within(part))
    }

    /// Checks that the neighbour may speak for `procs`.
    pub fn admit(&self, procs: &Members) -> Result<(), Violation> {
        self.side.includes(procs).then_some(()).ok_or(Violation::WrongSide(self.node))
    }
}

/// The nodes of all jobs in one row.
struct Places<'a> {
    universe: &'a Universe,
    /// Each job, with the place of its first node.
    jobs: Vec<(u32, &'a Placement)>,
    start_of_own: u32,
    count: u32,
    dead: RangeSet<u32>,
}

impl Places<'_> {
    fn of(universe: &Universe) -> Places<'_> {
        let mut row = Places { universe, jobs: Vec::new(), start_of_own: 0, count: 0, dead: RangeSet::new() };
        for job in universe.jobs().map(|job| &job.placement) {
            let start = row.count;
            if job.first() == universe.home() {
                row.start_of_own = start;
            }
            row.dead.extend(universe.dead_in(job).map(|nodes| start + nodes.start..start + nodes.end));
            row.jobs.push((start, job));
            row.count += job.nodes();
        }
        row
    }

    fn node_at(&self, place: u32) -> Node {
        let (start, job) = self.jobs[self.jobs.partition_point(|&(start, _)| start <= place) - 1];
        self.universe.name(job, Node(place - start))
    }

    fn procs(&self, places: Range<u32>) -> impl Iterator<Item = Range<u32>> + '_ {
        self.jobs.iter().flat_map(move |&(start, job)| {
            let node = |place: u32| place.saturating_sub(start).min(job.nodes());
            job.numbers_on_all(node(places.start)..node(places.end))
        })
    }
}

pub(super) fn admit_procs(known: &Members, procs: &Members) -> Result<(), Violation> {
    if known.includes(procs) {
        return Ok(());
    }
    let stray = procs.runs().find(|run| known.runs_within(run.clone()).next().as_ref() != Some(run));
    stray.map_or(Ok(()), |run| Err(Violation::OutsideJob(Proc(run.end - 1))))
}

/// The subtrees below the first node of `subtree`, with sizes that differ by at most one.
fn children(subtree: Range<u32>, degree: u32) -> impl Iterator<Item = Range<u32>> {
    let below = subtree.end - subtree.start - 1;
    let count = below.min(degree);
    let start = move |child: u32| subtree.start + 1 + below / count * child + child.min(below % count);
    (0..count).map(move |child| start(child)..start(child + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(node: Node, placement: &Placement, degree: u32) -> Tree {
        with_dead(node, placement, degree, &[])
    }

    fn with_dead(node: Node, placement: &Placement, degree: u32, dead: &[u32]) -> Tree {
        let mut universe = Universe::of(placement.clone());
        dead.iter().for_each(|&dead| universe.mark_dead(Node(dead)));
        Tree::new(node, &universe, degree)
    }

    #[test]
    fn the_ends_of_an_edge_see_opposite_sides_whichever_nodes_are_dead() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (nodes, degree) in [(1, 2), (2, 1), (9, 1), (23, 2), (40, 3), (300, 16)] {
            for mortality in [0.0, 0.1, 0.5, 0.9] {
                let placement = Placement::even(2 * nodes + 1, nodes);
                let (dead, live): (Vec<_>, Vec<_>) = (0..nodes).partition(|_| rng.f64() < mortality);
                let mut universe = Universe::of(placement.clone());
                dead.iter().for_each(|&dead| universe.mark_dead(Node(dead)));
                let tree = |node| Tree::new(node, &universe, degree);
                let everyone: usize = live.iter().map(|&node| placement.procs_on(Node(node)).len()).sum();
                let ends: usize = live.iter().map(|&node| tree(Node(node)).edges.len()).sum();
                assert_eq!(ends, 2 * live.len().saturating_sub(1));
                for node in live.into_iter().map(Node) {
                    let Tree { local, edges, .. } = tree(node);
                    assert!(!dead.is_empty() || edges.len() as u32 <= degree + 1);
                    assert_eq!(
                        edges.iter().map(|edge| edge.side.len()).sum::<usize>(),
                        everyone - local.originals.len()
                    );
                    for edge in &edges {
                        let back = tree(edge.node).edge_to(node).unwrap().side.clone();
                        assert_eq!(edge.side.len() + back.len(), everyone);
                        assert_eq!(edge.side.union(&back).len(), everyone);
                    }
                }
            }
        }
    }

    #[test]
    fn a_death_moves_only_the_edges_of_the_dead_node() {
        let placement = Placement::even(40, 40);
        let neighbours = |tree: Tree| tree.edges.iter().map(|edge| edge.node.0).collect::<Vec<_>>();
        for dead in 0..40 {
            for node in (0..40).filter(|&node| node != dead).map(Node) {
                let before = neighbours(whole(node, &placement, 3));
                let after = neighbours(with_dead(node, &placement, 3, &[dead]));
                assert!(before.iter().all(|other| *other == dead || after.contains(other)));
            }
        }
    }

    #[test]
    fn a_million_ranks_are_four_levels_below_the_root() {
        let placement = Placement::even(1 << 20, 1 << 14);
        let parent = |node: &Node| (node.0 != 0).then(|| whole(*node, &placement, 16).edges[0].node);
        let depth = |node| std::iter::successors(Some(Node(node)), parent).count() - 1;
        assert_eq!((0..1 << 14).step_by(7).map(depth).max(), Some(4));
    }

    #[test]
    fn pruning_keeps_only_edges_with_a_member_beyond() {
        let root = whole(Node(0), &Placement::even(14, 7), 2);
        let toward = |procs: &[u32]| -> Vec<_> {
            root.edges_toward(&procs.iter().copied().map(Proc).collect()).map(|edge| edge.node.0).collect()
        };
        assert_eq!(toward(&[0, 1]), []);
        assert_eq!(toward(&[1, 7]), [1]);
        assert_eq!(toward(&[7, 8]), [1, 4]);
    }
}
