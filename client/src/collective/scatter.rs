//! Scattering a block from the root to each rank.

use std::ops::Range;

use super::gather::BlockTrees;
use super::ranks::{NONE, go_on};
use super::table::{self, Call, Rooted};
use super::team::skip;
use super::tree::Tree;
use super::{Blocks, Role, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;

/// For equal blocks. If it `is_in_place`, the root's `room` is its block of `data`, and is not written.
pub(crate) async fn scatter<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
    is_in_place: bool,
) -> Result<()> {
    match (table::gather_or_scatter(Call::of(schedule, data.bytes_beside(room))), role) {
        (Rooted::Empty, _) => skip(schedule),
        (Rooted::Tree, Role::Within { root, .. }) => {
            Box::pin(through_trees(Team::new(schedule)?, root, data, room, is_in_place)).await
        }
        _ => scatterv(schedule, role, data, room).await,
    }
}

pub(crate) async fn scatterv<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
) -> Result<()> {
    linear(Team::new(schedule)?, role, data, room).await
}

/// The root sends straight to each rank.
pub(super) async fn linear<'s>(
    team: Team<'s>,
    role: Role,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
) -> Result<()> {
    match role {
        Role::Within { root, is_root: true } => {
            let steps = team.transfer(data.of(team.others()), NONE);
            data.get(root).copy_to(room).and(steps.await)
        }
        Role::Within { root, .. } => team.receive(root, room).await,
        Role::Serving => team.peers().transfer(data.of(0..team.peers().size()), NONE).await,
        Role::Facing { root } => team.peers().receive(root, room).await,
        Role::Idle => Ok(()),
    }
}

/// The reverse of [`up_tree`](super::gather::up_tree).
async fn down_tree<'s>(team: Team<'s>, tree: &Tree, run: impl Fn(Range<usize>) -> Buffer<'s>) -> Result<()> {
    let mut outcome = Ok(());
    go_on(&mut outcome, team.transfer(NONE, tree.parent().map(|parent| (parent, run(tree.places())))).await)?;
    team.transfer(tree.children().map(|(child, places)| (child, run(places))), NONE).await.and(outcome)
}

/// For equal blocks: each rank gets those of its subtrees, packed.
async fn through_trees<'s>(
    team: Team<'s>,
    root: usize,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
    is_in_place: bool,
) -> Result<()> {
    let (trees, mut outcome) = (BlockTrees::new(team, root, room.bytes())?, Ok(()));
    if team.rank() == root {
        for (at, rank) in trees.levels.ranks_from_root(team).enumerate() {
            go_on(&mut outcome, data.get(rank).copy_to(&trees.blocks(at..at + 1)))?;
        }
    }
    if let Some((leaders, tree)) = &trees.among_leaders {
        go_on(&mut outcome, down_tree(*leaders, tree, |places| trees.of_nodes(tree, places)).await)?;
    }
    go_on(&mut outcome, down_tree(trees.levels.node, &trees.on_node, |places| trees.of_ranks(places)).await)?;
    outcome.and_then(|()| if is_in_place { Ok(()) } else { trees.blocks(0..1).copy_to(room) })
}
