//! Scattering a block from the root to each rank.

use super::ranks::NONE;
use super::table::{self, Call, Rooted};
use super::tree::Tree;
use super::{Blocks, Role, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;
use crate::runtime::Needs;

/// For equal blocks. If it `is_in_place`, the root's `room` is its block of `data`, and is not written.
pub(crate) async fn scatter<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
    is_in_place: bool,
) -> Result<()> {
    match (table::gather_or_scatter(Call::of(schedule, data.bytes_beside(room))), role) {
        (Rooted::Empty, _) => schedule.check(Needs::Everyone),
        (Rooted::Binomial, Role::Within { root, .. }) => {
            binomial(Team::new(schedule)?, root, data, room, is_in_place).await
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

/// For equal blocks: each rank gets those of its subtree, packed.
async fn binomial<'s>(
    team: Team<'s>,
    root: usize,
    data: &Blocks<'s>,
    room: &Buffer<'s>,
    is_in_place: bool,
) -> Result<()> {
    let (tree, each) = (Tree::new(*team, root), room.bytes());
    let packed = team.schedule().scratch_bytes(tree.len() * each)?;
    match tree.parent() {
        Some(parent) => team.receive(parent, &packed).await?,
        None => (0..team.size())
            .try_for_each(|place| data.get(tree.rank(place)).copy_to(&packed.part(place * each, each)))?,
    }
    let subtrees =
        tree.children().map(|(child, run)| (child, packed.part(run.start * each, run.len() * each)));
    team.transfer(subtrees, NONE).await?;
    if is_in_place { Ok(()) } else { packed.part(0, each).copy_to(room) }
}
