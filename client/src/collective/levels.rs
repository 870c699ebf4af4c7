//! A team's two levels: the ranks of this node, and one leader from each node.

use std::borrow::Cow;
use std::ops::Range;

use super::{Blocks, Team};
use crate::base::group::ByNode;

pub(super) struct Levels<'s> {
    pub node: Team<'s>,
    /// The rank in `node` of its leader.
    pub leader: usize,
    /// If this rank is that leader, and there are other nodes.
    pub leaders: Option<Team<'s>>,
    /// The rank in `leaders` of the root.
    pub root_node: usize,
    /// `None` if the node's team is the whole team.
    pub by_node: Option<&'s ByNode>,
}

impl<'s> Levels<'s> {
    /// For a team that is on one node, or has several members on some. A `root` leads its node in place of the first
    /// member, which spares its data a step.
    pub fn of(team: Team<'s>, root: Option<usize>) -> Levels<'s> {
        let Some(by_node) = team.phase(0).by_node() else {
            return Levels {
                node: team,
                leader: root.unwrap_or(0),
                leaders: None,
                root_node: 0,
                by_node: None,
            };
        };
        let root = root.map_or(by_node.leaders.proc(0), |root| team.group().proc(root));
        let (node, root_node) = (team.with(team.among(&by_node.node)), by_node.node_of(root));
        let leader = by_node.node.rank_of(root).unwrap_or(0);
        let leaders =
            (node.rank() == leader).then(|| team.with(team.among_with(&by_node.leaders, root_node, root)));
        Levels { node, leader, leaders, root_node, by_node: Some(by_node) }
    }

    /// The ranks of a node, in the team that is [sorted](sorted).
    pub fn ranks_on(&self, node: usize) -> Range<usize> {
        self.by_node.map_or(0..self.node.size(), |by_node| by_node.ranks_on(node))
    }

    pub fn own_node(&self) -> usize {
        self.by_node.map_or(0, ByNode::own)
    }

    pub fn nodes(&self) -> usize {
        self.by_node.map_or(1, |by_node| by_node.leaders.size())
    }

    /// How many ranks come before a node, counting both round from the root's node.
    pub fn ranks_before(&self, place: usize) -> usize {
        let Some(by_node) = self.by_node else { return place * self.node.size() };
        let (node, nodes) = (self.root_node + place, self.nodes());
        let start = if node <= nodes {
            by_node.start(node)
        } else {
            by_node.start(nodes) + by_node.start(node - nodes)
        };
        start - by_node.start(self.root_node)
    }

    /// For the root: the team's ranks, node by node from its own, and on that from itself.
    pub fn ranks_from_root(&self, team: Team<'s>) -> impl Iterator<Item = usize> {
        let (sorted, own) = (sorted(team).group(), self.ranks_on(self.root_node));
        let root = own.start + self.leader;
        let places = (root..own.end).chain(own.start..root).chain(own.end..team.size()).chain(0..own.start);
        places.map(move |place| team.group().rank_of(sorted.proc(place)).expect("both have the same members"))
    }
}

/// The same team, in which each node's ranks are consecutive.
pub(super) fn sorted(team: Team<'_>) -> Team<'_> {
    match team.phase(0).by_node() {
        Some(by_node) if !by_node.keeps_order => team.with(team.among(by_node.sorted(team.group()))),
        _ => team,
    }
}

/// The team's blocks, in the order of the team that is [`sorted`].
pub(super) fn sorted_blocks<'a, 's>(team: Team<'s>, blocks: &'a Blocks<'s>) -> Cow<'a, Blocks<'s>> {
    if team.phase(0).by_node().is_none_or(|by_node| by_node.keeps_order) {
        return Cow::Borrowed(blocks);
    }
    let ranks = sorted(team).group().procs().filter_map(|proc| team.group().rank_of(proc));
    Cow::Owned(Blocks::Listed(ranks.map(|rank| blocks.get(rank)).collect()))
}
