//! Gathering a block from each rank at the root.

use super::blocks::Blocks;
use super::scratch::Spare;
use super::tree::Tree;
use super::{Role, Root, Team};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form};
use crate::progress::Callback;
use crate::{Comm, Data, Result, Room};

/// Each rank sends straight to the root.
async fn gather(team: Team<'_>, role: Role, data: &Buffer, rooms: &Blocks) -> Result<()> {
    let peers = team.peers();
    match role {
        Role::Within { root, is_root: true } => {
            let steps = team.trade([], rooms.of(team.others()))?;
            data.copy_to(&rooms.get(root)).and(steps.finish().await)
        }
        Role::Serving => peers.trade([], rooms.of(0..peers.size()))?.finish().await,
        Role::Within { root, .. } | Role::Facing { root } => peers.send(root, data)?.await.map(drop),
        Role::Idle => Ok(()),
    }
}

/// For equal blocks: each rank passes on those of its subtree, packed.
pub(super) async fn up_a_tree(team: Team<'_>, root: usize, data: &Buffer, rooms: &Blocks) -> Result<()> {
    let (tree, each) = (Tree::new(team, root), data.bytes());
    let packed = Spare::bytes(tree.len() * each)?;
    data.copy_to(&packed)?;
    let subtrees =
        tree.children().map(|(child, run)| (child, packed.part(run.start * each, run.len() * each)));
    team.trade([], subtrees)?.finish().await?;
    match tree.parent() {
        Some(parent) => team.send(parent, &packed)?.await.map(drop),
        None => (0..team.size())
            .try_for_each(|place| packed.part(place * each, each).copy_to(&rooms.get(tree.rank(place)))),
    }
}

impl Comm {
    /// The root's `room` gets each rank's `data`, in equal blocks.
    pub fn gather<'a>(
        &self,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.igather(Blocking, Some(data.into()), room, root)
    }

    /// With no `data`, the root's block is in `room` already.
    pub fn igather<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let role = self.role(root.into())?;
        let rooms =
            if role.is_root() { Blocks::even(room.into().0, self.peer_count())? } else { Blocks::none() };
        let data = role.block(data.map(|data| data.0), |root| rooms.get(root))?;
        if rooms.are_empty() && self.moves_nothing(data.bytes()) {
            return self.empty_collective("gather", form);
        }
        self.collective("gather", form, Callback::None, async move |team| match role {
            Role::Within { root, .. } if Tree::suits(team, data.bytes()) => {
                up_a_tree(team, root, &data, &rooms).await
            }
            _ => gather(team, role, &data, &rooms).await,
        })
    }

    /// The root has one of `rooms` for each rank's `data`.
    pub fn gatherv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.igatherv(Blocking, Some(data.into()), rooms, root)
    }

    /// With no `data`, the root's block is in its room already.
    pub fn igatherv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let role = self.role(root.into())?;
        let rooms = if role.is_root() { Blocks::of_rooms(rooms, self.peer_count())? } else { Blocks::none() };
        let data = role.block(data.map(|data| data.0), |root| rooms.get(root))?;
        self.collective("gatherv", form, Callback::None, async move |team| {
            gather(team, role, &data, &rooms).await
        })
    }
}
