//! The broadcast. All ranks' buffers hold the same number of bytes.

use super::blocking::BlockingTeam;
use super::levels::Levels;
use super::ranks::{NONE, go_on};
use super::table::{self, Broadcast, Call};
use super::team::skip;
use super::tree::Tree;
use super::{Blocks, Role, Team, allgather, scatter, shared_broadcast};
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Schedule, enter};
use crate::{Class, Result};

/// A blocking broadcast, if it needs no schedule.
#[inline(never)]
pub(crate) fn try_blocking_broadcast(object: &Object, role: Role, buffer: &Buffer<'_>) -> Option<Result<()>> {
    let call = Call::blocking(object, buffer.bytes());
    match (table::broadcast(call), role) {
        (Broadcast::Tree, Role::Within { root, .. }) => {
            Some(blocking_tree(object, root, call.radix(false), buffer))
        }
        _ => None,
    }
}

#[inline(always)]
pub(crate) async fn broadcast<'s>(schedule: Schedule<'s>, role: Role, buffer: &Buffer<'s>) -> Result<()> {
    match (table::broadcast(Call::of(schedule, buffer.bytes())), role) {
        (Broadcast::Empty, _) => skip(schedule),
        (Broadcast::Tree, Role::Within { root, .. }) => tree(Team::new(schedule)?, root, buffer).await,
        _ => Box::pin(in_phases(Team::new(schedule)?, role, buffer)).await,
    }
}

/// Between two sides, the root sends to the other side's first rank, which tells its own.
async fn in_phases<'s>(team: Team<'s>, role: Role, buffer: &Buffer<'s>) -> Result<()> {
    let root = match role {
        Role::Within { root, .. } => root,
        Role::Facing { root } if team.rank() == 0 => team.peers().receive(root, buffer).await.map(|()| 0)?,
        Role::Facing { .. } => 0,
        Role::Serving => return team.peers().send(0, buffer)?.await.map(drop),
        Role::Idle => return Ok(()),
    };
    broadcast_among(team, root, buffer).await
}

/// A broadcast as a phase of a larger operation. The data crosses to each node once.
pub(crate) async fn broadcast_among<'s>(team: Team<'s>, root: usize, buffer: &Buffer<'s>) -> Result<()> {
    match table::broadcast(team.phase(buffer.bytes())) {
        Broadcast::SharedTree => Box::pin(shared_broadcast::broadcast(team, root, buffer)).await,
        Broadcast::ScatterAllgather => Box::pin(scatter_allgather(team, root, buffer)).await,
        Broadcast::NodeAware => {
            let (levels, mut outcome) = (Levels::of(team, Some(root)), Ok(()));
            if let Some(leaders) = levels.leaders {
                go_on(&mut outcome, tree(leaders, levels.root_node, buffer).await)?;
            }
            tree(levels.node, levels.leader, buffer).await.and(outcome)
        }
        Broadcast::Empty | Broadcast::Inter | Broadcast::Tree => tree(team, root, buffer).await,
    }
}

/// A buffer that is too short is this rank's error, and leaves no other waiting.
#[inline(always)]
fn passes_on<T>(tree: &Tree, received: &Result<T>) -> bool {
    tree.places().len() > 1 && received.as_ref().err().is_none_or(|error| error.class() == Class::Truncate)
}

pub(super) async fn tree<'s>(team: Team<'s>, root: usize, buffer: &Buffer<'s>) -> Result<()> {
    let tree = team.tree(root, buffer.bytes());
    let received = team.transfer(NONE, tree.parent().map(|parent| (parent, buffer))).await;
    if passes_on(&tree, &received) {
        team.transfer(tree.children().map(|(child, _)| (child, buffer)), NONE).await?;
    }
    received
}

#[inline(always)]
fn blocking_tree(object: &Object, root: usize, radix: usize, buffer: &Buffer<'_>) -> Result<()> {
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, "bcast", object)?;
    let tree = Tree::new(team.ranks, root, radix);
    let received = team.sendrecv(NONE, tree.parent().map(|parent| (parent, buffer)));
    if passes_on(&tree, &received) {
        team.transfer(tree.children().map(|(child, _)| (child, buffer)), NONE)?;
    }
    received.map(drop)
}

/// The root scatters the packed data and all gather it, so no rank sends it more than twice.
async fn scatter_allgather<'s>(team: Team<'s>, root: usize, buffer: &Buffer<'s>) -> Result<()> {
    let (dense, is_root) = (buffer.dense(), team.rank() == root);
    let scratch = team.schedule().scratch_bytes(if dense.is_some() { 0 } else { buffer.bytes() })?;
    let packed = dense.as_ref().unwrap_or(&scratch);
    if dense.is_none() && is_root {
        buffer.copy_to(packed)?;
    }
    let pieces = Blocks::cut(packed.clone(), team.size());
    scatter::linear(team, Role::Within { root, is_root }, &pieces, &pieces.get(team.rank())).await?;
    allgather::ring(team, &pieces).await?;
    if dense.is_none() && !is_root { packed.copy_to(buffer) } else { Ok(()) }
}
