//! Gathering a block from each rank at the root.

use super::ranks::NONE;
use super::table::{self, Call, Rooted};
use super::tree::Tree;
use super::{Blocks, Role, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;
use crate::runtime::Needs;

/// For equal blocks.
pub(crate) async fn gather<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Buffer<'s>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    match (table::gather_or_scatter(Call::of(schedule, rooms.bytes_beside(data))), role) {
        (Rooted::Empty, _) => schedule.check(Needs::Everyone),
        (Rooted::Binomial, Role::Within { root, .. }) => {
            binomial(Team::new(schedule)?, root, data, rooms).await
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

/// For equal blocks: each rank passes on those of its subtree, packed.
pub(super) async fn binomial<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    let (tree, each) = (Tree::new(*team, root), data.bytes());
    let packed = team.schedule().scratch_bytes(tree.len() * each)?;
    data.copy_to(&packed)?;
    let subtrees =
        tree.children().map(|(child, run)| (child, packed.part(run.start * each, run.len() * each)));
    team.transfer(NONE, subtrees).await?;
    match tree.parent() {
        Some(parent) => team.send(parent, &packed)?.await.map(drop),
        None => (0..team.size())
            .try_for_each(|place| packed.part(place * each, each).copy_to(&rooms.get(tree.rank(place)))),
    }
}
