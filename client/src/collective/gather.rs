//! Gathering a block from each rank at the root.

use std::ops::Range;

use super::levels::Levels;
use super::ranks::{NONE, go_on};
use super::table::{self, Call, Rooted};
use super::team::skip;
use super::tree::Tree;
use super::{Blocks, Role, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::{Schedule, Temp};

/// For equal blocks.
pub(crate) async fn gather<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Buffer<'s>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    match (table::gather_or_scatter(Call::of(schedule, rooms.bytes_beside(data))), role) {
        (Rooted::Empty, _) => skip(schedule),
        (Rooted::Tree, Role::Within { root, .. }) => {
            Box::pin(through_trees(Team::new(schedule)?, root, data, rooms)).await
        }
        _ => gatherv(schedule, role, data, rooms).await,
    }
}

pub(crate) async fn gatherv<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Buffer<'s>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    linear(Team::new(schedule)?, role, data, rooms).await
}

/// Each rank sends straight to the root.
async fn linear<'s>(team: Team<'s>, role: Role, data: &Buffer<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let peers = team.peers();
    match role {
        Role::Within { root, is_root: true } => {
            let steps = team.transfer(NONE, rooms.of(team.others()));
            data.copy_to(&rooms.get(root)).and(steps.await)
        }
        Role::Serving => peers.transfer(NONE, rooms.of(0..peers.size())).await,
        Role::Within { root, .. } | Role::Facing { root } => peers.send(root, data)?.await.map(drop),
        Role::Idle => Ok(()),
    }
}

/// Takes what each child's subtree has, and passes all on. `run` gives the buffer of some places in this rank's subtree.
pub(super) async fn up_tree<'s>(
    team: Team<'s>,
    tree: &Tree,
    run: impl Fn(Range<usize>) -> Buffer<'s>,
) -> Result<()> {
    let mut outcome = Ok(());
    go_on(
        &mut outcome,
        team.transfer(NONE, tree.children().map(|(child, places)| (child, run(places)))).await,
    )?;
    team.transfer(tree.parent().map(|parent| (parent, run(tree.places()))), NONE).await.and(outcome)
}

/// The trees of a gather or scatter of equal blocks, and room for the packed blocks that pass through this rank.
pub(super) struct BlockTrees<'s> {
    pub levels: Levels<'s>,
    pub on_node: Tree,
    pub among_leaders: Option<(Team<'s>, Tree)>,
    /// It starts with this rank's own.
    pub packed: Temp<'s>,
    each: usize,
}

impl<'s> BlockTrees<'s> {
    pub fn new(team: Team<'s>, root: usize, each: usize) -> Result<BlockTrees<'s>> {
        let levels = Levels::of(team, Some(root));
        let on_node = levels.node.tree(levels.leader, each);
        let among_leaders = levels.leaders.map(|leaders| (leaders, leaders.tree(levels.root_node, each)));
        let blocks = among_leaders.as_ref().map_or(on_node.places().len(), |(_, tree)| {
            levels.ranks_before(tree.places().end) - levels.ranks_before(tree.places().start)
        });
        let packed = team.schedule().scratch_bytes(blocks * each)?;
        Ok(BlockTrees { levels, on_node, among_leaders, packed, each })
    }

    pub fn blocks(&self, run: Range<usize>) -> Buffer<'s> {
        self.packed.part(run.start * self.each, run.len() * self.each)
    }

    /// The blocks of some places in the node's tree.
    pub fn of_ranks(&self, places: Range<usize>) -> Buffer<'s> {
        let own = self.on_node.places().start;
        self.blocks(places.start - own..places.end - own)
    }

    /// The blocks of some places in the leaders' `tree`.
    pub fn of_nodes(&self, tree: &Tree, places: Range<usize>) -> Buffer<'s> {
        let [own, start, end] =
            [tree.places().start, places.start, places.end].map(|place| self.levels.ranks_before(place));
        self.blocks(start - own..end - own)
    }
}

async fn through_trees<'s>(team: Team<'s>, root: usize, data: &Buffer<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let (trees, mut outcome) = (BlockTrees::new(team, root, data.bytes())?, Ok(()));
    data.copy_to(&trees.packed)?;
    go_on(&mut outcome, up_tree(trees.levels.node, &trees.on_node, |places| trees.of_ranks(places)).await)?;
    if let Some((leaders, tree)) = &trees.among_leaders {
        go_on(&mut outcome, up_tree(*leaders, tree, |places| trees.of_nodes(tree, places)).await)?;
    }
    if team.rank() == root {
        for (at, rank) in trees.levels.ranks_from_root(team).enumerate() {
            trees.blocks(at..at + 1).copy_to(&rooms.get(rank))?;
        }
    }
    outcome
}
