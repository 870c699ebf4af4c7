//! A group's members by node, for the collectives that work on a node first and then among the nodes' leaders.

use std::ops::Range;
use std::sync::OnceLock;

use outrigger_proto::{Members, Proc};
use rustc_hash::FxHashMap;

use super::Group;

/// The groups of the node and leader communicators. Both are ordered by process, or by rank if the group has a
/// replacement, and a node's first member leads it. Nodes are numbered as their leaders are ranked.
pub(crate) struct ByNode {
    /// The members on this node.
    pub node: Group,
    /// One member of each node.
    pub leaders: Group,
    /// Whether that order is also that of the ranks.
    pub keeps_order: bool,
    /// For each node, how many members it and those before it have. Empty if all have as many as this one.
    ends: Box<[u32]>,
    sorted: OnceLock<Group>,
    has_replacements: bool,
}

impl ByNode {
    /// `None` if all members are on one node, or each on its own. `node_of` rises with the process, and is asked a
    /// few times for each node, not for each member.
    pub fn find(group: &Group, neighbours: Range<u32>, node_of: impl Fn(Proc) -> u32) -> Option<Box<ByNode>> {
        let (members, mut leaders, mut ends, mut count) = (group.members(), Vec::new(), Vec::new(), 0);
        let Range { mut start, end } = members.hull();
        while let Some(leader) = members.within(start..end).next() {
            let node = node_of(leader);
            start = partition_point(leader.0 + 1..end, |proc| node_of(Proc(proc)) == node);
            count += members.intersection(&Members::progression(leader, 1, start - leader.0)).len() as u32;
            leaders.push(leader);
            ends.push(count);
        }
        if !(2..group.size()).contains(&leaders.len()) {
            return None;
        }
        let node = Group::from_procs(members.within(neighbours));
        let is_even = ends.iter().zip(1..).all(|(&end, nodes)| end as usize == nodes * node.size());
        Some(Box::new(ByNode {
            node,
            leaders: Group::from_procs(leaders),
            keeps_order: !group.as_range().is_empty() || group.procs().is_sorted(),
            ends: if is_even { Box::default() } else { ends.into() },
            sorted: OnceLock::new(),
            has_replacements: false,
        }))
    }

    /// The same for a group with replacements, whose numbers say little of their places. It asks of every member.
    pub fn sort(group: &Group, own: Proc, node_of: impl Fn(Proc) -> u32) -> Option<Box<ByNode>> {
        let (mut numbers, mut nodes) = (FxHashMap::default(), Vec::<Vec<Proc>>::new());
        for proc in group.procs() {
            let number = *numbers.entry(node_of(proc)).or_insert(nodes.len());
            nodes.resize(nodes.len().max(number + 1), Vec::new());
            nodes[number].push(proc);
        }
        if !(2..group.size()).contains(&nodes.len()) {
            return None;
        }
        let sorted = Group::from_procs(nodes.iter().flatten().copied());
        Some(Box::new(ByNode {
            node: Group::from_procs(nodes[*numbers.get(&node_of(own))?].iter().copied()),
            leaders: Group::from_procs(nodes.iter().map(|node| node[0])),
            keeps_order: sorted == *group,
            ends: nodes
                .iter()
                .scan(0, |end, node| Some(*end + node.len() as u32).inspect(|&it| *end = it))
                .collect(),
            sorted: sorted.into(),
            has_replacements: true,
        }))
    }

    /// The number of a member's node.
    pub fn node_of(&self, member: Proc) -> usize {
        if let Some(place) =
            self.sorted.get().filter(|_| self.has_replacements).and_then(|all| all.rank_of(member))
        {
            return self.ends.partition_point(|&end| end as usize <= place);
        }
        partition_point(1..self.leaders.size() as u32, |node| self.leaders.proc(node as usize) <= member)
            as usize
            - 1
    }

    /// The number of this node.
    pub fn own(&self) -> usize {
        self.node_of(self.node.proc(0))
    }

    /// How many members the nodes before this one have. It may be one past the last.
    pub fn start(&self, node: usize) -> usize {
        if self.ends.is_empty() || node == 0 { node * self.node.size() } else { self.ends[node - 1] as usize }
    }

    /// The ranks of a node's members in the [sorted](ByNode::sorted) group.
    pub fn ranks_on(&self, node: usize) -> Range<usize> {
        self.start(node)..self.start(node + 1)
    }

    /// The `group` that this was found for, node by node.
    pub fn sorted<'a>(&'a self, group: &'a Group) -> &'a Group {
        if self.keeps_order {
            group
        } else {
            self.sorted.get_or_init(|| Group::from_procs(group.members().iter()))
        }
    }
}

/// The first number for which `holds` is false, or the end of the range. It must be true of all before that.
fn partition_point(Range { mut start, mut end }: Range<u32>, holds: impl Fn(u32) -> bool) -> u32 {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) { start = middle + 1 } else { end = middle }
    }
    start
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn members_with_gaps_and_out_of_order_are_counted_by_node() {
        let group = Group::from_procs([9, 0, 2, 3, 4, 17, 16].map(Proc));
        let by_node = ByNode::find(&group, 8..12, |proc| proc.0 / 4).unwrap();
        assert!(by_node.leaders.procs().eq([0, 4, 9, 16].map(Proc)));
        assert_eq!([0, 1, 2, 3].map(|node| by_node.ranks_on(node)), [0..3, 3..4, 4..5, 5..7]);
        assert_eq!([3, 4, 17].map(|proc| by_node.node_of(Proc(proc))), [0, 1, 3]);
        assert_eq!((by_node.own(), by_node.keeps_order), (2, false));
        assert!(by_node.sorted(&group).procs().is_sorted());
    }

    #[test]
    fn a_large_job_is_searched_node_by_node_and_keeps_no_table() {
        let asked = Cell::new(0);
        let node_of = |proc: Proc| {
            asked.update(|asked| asked + 1);
            proc.0 / 256
        };
        let by_node = ByNode::find(&Group::range(0..2_560_000), 512..768, node_of).unwrap();
        assert!(asked.get() < 24 * 10_000 && by_node.ends.is_empty());
        assert_eq!((by_node.leaders.size(), by_node.ranks_on(9_999).end), (10_000, 2_560_000));
    }
}
