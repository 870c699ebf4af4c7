//! The broadcast.

use super::allgather::round_a_ring;
use super::blocks::Blocks;
use super::scatter::scatter;
use super::scratch::Spare;
use super::tree::Tree;
use super::{Role, Root, Team, pair, showcase};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form, Ready};
use crate::progress::Callback;
use crate::{Class, Comm, Result, Room};

/// With so many bytes for each rank, and more ranks than `TREE_RANKS`, the data is sent in pieces.
const PIECE_BYTES: usize = 128 << 10;
const TREE_RANKS: usize = 4;

pub(super) async fn down_a_tree(team: Team<'_>, root: usize, buffer: &Buffer) -> Result<()> {
    let tree = Tree::new(team, root);
    let received = match tree.parent() {
        Some(parent) => team.receive(parent, buffer).await,
        None => Ok(()),
    };
    // A buffer that is too short is this rank's error, and leaves no other waiting.
    if received.as_ref().err().is_none_or(|error| error.class() == Class::Truncate) {
        team.trade(tree.children().map(|(child, _)| (child, buffer.clone())), [])?.finish().await?;
    }
    received
}

/// The root scatters the packed data and all gather it, so no rank sends it more than twice.
async fn in_pieces(team: Team<'_>, root: usize, buffer: &Buffer) -> Result<()> {
    let (offset, is_root) = (buffer.datatype().contiguous_offset(buffer.count()), team.rank() == root);
    let spare = Spare::bytes(if offset.is_some() { 0 } else { buffer.bytes() })?;
    let packed = offset.map_or_else(
        || spare.clone(),
        |offset| {
            let bytes = std::ptr::slice_from_raw_parts(buffer.base().wrapping_offset(offset), buffer.bytes());
            // SAFETY: these are the buffer's own bytes.
            unsafe { Buffer::of_bytes(bytes) }
        },
    );
    if offset.is_none() && is_root {
        buffer.copy_to(&packed)?;
    }
    let pieces = Blocks::cut(packed.clone(), team.size());
    scatter(team, Role::Within { root, is_root }, &pieces, &pieces.get(team.rank())).await?;
    round_a_ring(team, &pieces).await?;
    if offset.is_none() && !is_root { packed.copy_to(buffer) } else { Ok(()) }
}

async fn in_one_tier(team: Team<'_>, root: usize, buffer: &Buffer) -> Result<()> {
    if team.size() > TREE_RANKS && buffer.bytes() >= team.size() * PIECE_BYTES {
        return Box::pin(in_pieces(team, root, buffer)).await;
    }
    down_a_tree(team, root, buffer).await
}

/// All ranks' buffers hold the same number of bytes. The data crosses to each node once.
pub(crate) async fn broadcast(team: Team<'_>, root: usize, buffer: &Buffer) -> Result<()> {
    let Some(tiers) = team.tiers() else { return in_one_tier(team, root, buffer).await };
    let (node, origin) = (tiers.node(team), team.group().proc(root));
    let leaders = tiers.leaders(team).map(|leaders| (leaders, tiers.leader_of(origin)));
    let phases = match node.group().rank_of(origin) {
        Some(root @ 1..) => [Some((node, root)), leaders],
        _ => [leaders, Some((node, 0))],
    };
    for (tier, root) in phases.into_iter().flatten() {
        in_one_tier(tier, root, buffer).await?;
    }
    Ok(())
}

/// A shorter message goes down the tree whole, so no rank waits for its children.
fn is_worth_showing(team: Team<'_>, buffer: &Buffer) -> bool {
    showcase::suits(team)
        && buffer.bytes() > team.round().engine().links.eager_limit(team.group().proc(team.ahead(1)))
}

impl Comm {
    /// `MPI_Bcast`: the root's `buffer` is read, and the others' are written.
    pub fn broadcast<'a>(&self, buffer: impl Into<Room<'a>>, root: impl Into<Root>) -> Result<()> {
        self.ibroadcast(Blocking, buffer, root)
    }

    pub fn ibroadcast<'a, F: Form<'a>>(
        &self,
        form: F,
        buffer: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let (role, buffer) = (self.role(root.into())?, buffer.into().0);
        if self.moves_nothing(buffer.bytes()) {
            return self.empty_collective("bcast", form);
        }
        if let (Some(partner), Role::Within { is_root, .. }) = (self.partner_for(&form), role) {
            let (data, room) = (is_root.then_some(&buffer), (!is_root).then_some(&buffer));
            return form.once(None, Ready(pair::pass("bcast", self, partner, data, room).map(drop)));
        }
        self.collective("bcast", form, Callback::None, async move |team| {
            let root = match role {
                Role::Within { root, is_root } if is_worth_showing(team, &buffer) => {
                    let room = |rank| (rank == root && !is_root).then(|| buffer.clone());
                    return Box::pin(showcase::circulate(team, is_root.then_some(&buffer), room)).await;
                }
                Role::Within { root, .. } => root,
                Role::Facing { root } if team.rank() == 0 => {
                    team.peers().receive(root, &buffer).await?;
                    0
                }
                Role::Facing { .. } => 0,
                Role::Serving => return team.peers().send(0, &buffer)?.await.map(drop),
                Role::Idle => return Ok(()),
            };
            broadcast(team, root, &buffer).await
        })
    }
}
