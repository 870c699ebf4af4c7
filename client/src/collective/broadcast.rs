//! The broadcast. All ranks' buffers hold the same number of bytes.

use super::blocking::BlockingTeam;
use super::ranks::NONE;
use super::table::{self, Broadcast, Call};
use super::tree::Tree;
use super::{Blocks, Role, Team, allgather, scatter, shared_broadcast};
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Schedule, enter};
use crate::protocol::message::{LEAST_EAGER_BYTES, eager_limit};
use crate::runtime::Needs;
use crate::{Class, Result};

/// A blocking broadcast, if it needs no schedule.
#[inline(never)]
pub(crate) fn try_blocking_broadcast(object: &Object, role: Role, buffer: &Buffer<'_>) -> Option<Result<()>> {
    // A message that may be too long to be eager is left to the schedule, which knows the limit.
    match (table::broadcast(Call::blocking(object, buffer.bytes()), || LEAST_EAGER_BYTES), role) {
        (Broadcast::Binomial, Role::Within { root, .. }) => Some(blocking_binomial(object, root, buffer)),
        _ => None,
    }
}

#[inline(always)]
pub(crate) async fn broadcast<'s>(schedule: Schedule<'s>, role: Role, buffer: &Buffer<'s>) -> Result<()> {
    let object = schedule.object();
    let neighbour = || object.group().proc(usize::from(object.rank == 0));
    let algorithm = table::broadcast(Call::of(schedule, buffer.bytes()), || {
        eager_limit(&mut schedule.engine().links, neighbour())
    });
    match (algorithm, role) {
        (Broadcast::Empty, _) => schedule.check(Needs::Everyone),
        (Broadcast::SharedMemory, Role::Within { root, is_root }) => {
            let room = |rank| (rank == root && !is_root).then(|| buffer.clone());
            Box::pin(shared_broadcast::broadcast_blocks(schedule, is_root.then_some(buffer), room)).await
        }
        (Broadcast::Binomial, Role::Within { root, .. }) => {
            binomial(Team::new(schedule)?, root, buffer).await
        }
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
    let pick = |team: Team<'s>| table::broadcast(team.phase(buffer.bytes()), || usize::MAX);
    let mut phases = [Some((team, root)), None];
    if let Some(by_node) = team.phase(0).by_node().filter(|_| pick(team) == Broadcast::NodeAware) {
        let ((node, leaders), origin) = (team.node_and_leaders(), team.group().proc(root));
        let leaders = leaders.map(|leaders| (leaders, by_node.leader_of(origin)));
        phases = match node.group().rank_of(origin) {
            Some(root @ 1..) => [Some((node, root)), leaders],
            _ => [leaders, Some((node, 0))],
        };
    }
    for (team, root) in phases.into_iter().flatten() {
        match pick(team) {
            Broadcast::ScatterAllgather => Box::pin(scatter_allgather(team, root, buffer)).await?,
            _ => binomial(team, root, buffer).await?,
        }
    }
    Ok(())
}

/// A buffer that is too short is this rank's error, and leaves no other waiting.
#[inline(always)]
fn passes_on<T>(tree: &Tree, received: &Result<T>) -> bool {
    tree.len() > 1 && received.as_ref().err().is_none_or(|error| error.class() == Class::Truncate)
}

pub(super) async fn binomial<'s>(team: Team<'s>, root: usize, buffer: &Buffer<'s>) -> Result<()> {
    let tree = Tree::new(*team, root);
    let received = team.transfer(NONE, tree.parent().map(|parent| (parent, buffer))).await;
    if passes_on(&tree, &received) {
        team.transfer(tree.children().map(|(child, _)| (child, buffer)), NONE).await?;
    }
    received
}

#[inline(always)]
fn blocking_binomial(object: &Object, root: usize, buffer: &Buffer<'_>) -> Result<()> {
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, "bcast", object)?;
    let tree = Tree::new(team.ranks, root);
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
