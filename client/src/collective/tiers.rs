//! A team that spans nodes, as two tiers: the ranks of this node, and one leader from each node.
//!
//! The tiers are worked out on first use and kept with the group, which duplicates share.

use outrigger_proto::Proc;

use super::Team;
use crate::Group;
use crate::base::process::Process;

/// Both groups are in the order of their processes, and a node's first member leads it.
pub(crate) struct Tiers {
    node: Group,
    leaders: Group,
    /// Whether that is also the order of the ranks.
    pub(super) keeps_order: bool,
}

impl Tiers {
    /// `None` if all members are on one node, or each on its own.
    fn of(group: &Group, process: &Process) -> Option<Box<Tiers>> {
        let mut last = None;
        let leaders = Group::from_procs(group.members().iter().filter(|&proc| {
            let node = process.first_on_node_of(proc);
            last.replace(node) != Some(node)
        }));
        (2..group.size()).contains(&leaders.size()).then(|| {
            let node = Group::from_procs(group.members().within(process.neighbours.clone()));
            Box::new(Tiers { node, leaders, keeps_order: group.procs().is_sorted() })
        })
    }

    /// The team of this node, whose rank 0 leads it.
    pub(super) fn node<'a>(&'a self, team: Team<'a>) -> Team<'a> {
        team.among(&self.node)
    }

    /// The team of the leaders, if this rank is one.
    pub(super) fn leaders<'a>(&'a self, team: Team<'a>) -> Option<Team<'a>> {
        Some(team.among(&self.leaders)).filter(|leaders| leaders.rank() < leaders.size())
    }

    /// Where among the leaders that of a member's node is.
    pub(super) fn leader_of(&self, member: Proc) -> usize {
        self.leaders.members().within(0..member.0 + 1).count() - 1
    }
}

impl<'a> Team<'a> {
    #[inline]
    pub(super) fn tiers(&self) -> Option<&'a Tiers> {
        let (object, group) = (self.round().object(), self.group());
        if object.is_near {
            return None;
        }
        group.tiers().get_or_init(|| Tiers::of(group, object.home.process)).as_deref()
    }
}
