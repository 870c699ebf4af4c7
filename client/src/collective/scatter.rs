//! Scattering a block from the root to each rank.

use super::blocks::Blocks;
use super::scratch::Spare;
use super::tree::Tree;
use super::{Role, Root, Team};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form};
use crate::progress::Callback;
use crate::{Comm, Data, Result, Room};

/// The root sends straight to each rank.
pub(super) async fn scatter(team: Team<'_>, role: Role, data: &Blocks, room: &Buffer) -> Result<()> {
    match role {
        Role::Within { root, is_root: true } => {
            let steps = team.trade(data.of(team.others()), [])?;
            data.get(root).copy_to(room).and(steps.finish().await)
        }
        Role::Within { root, .. } => team.receive(root, room).await,
        Role::Serving => team.peers().trade(data.of(0..team.peers().size()), [])?.finish().await,
        Role::Facing { root } => team.peers().receive(root, room).await,
        Role::Idle => Ok(()),
    }
}

/// For equal blocks: each rank gets those of its subtree, packed.
async fn down_a_tree(
    team: Team<'_>,
    root: usize,
    data: &Blocks,
    room: &Buffer,
    is_in_place: bool,
) -> Result<()> {
    let (tree, each) = (Tree::new(team, root), room.bytes());
    let packed = Spare::bytes(tree.len() * each)?;
    match tree.parent() {
        Some(parent) => team.receive(parent, &packed).await?,
        None => (0..team.size())
            .try_for_each(|place| data.get(tree.rank(place)).copy_to(&packed.part(place * each, each)))?,
    }
    let subtrees =
        tree.children().map(|(child, run)| (child, packed.part(run.start * each, run.len() * each)));
    team.trade(subtrees, [])?.finish().await?;
    if is_in_place { Ok(()) } else { packed.part(0, each).copy_to(room) }
}

impl Comm {
    /// Each rank's `room` gets one of the equal blocks of the root's `data`.
    pub fn scatter<'a>(
        &self,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.iscatter(Blocking, data, Some(room.into()), root)
    }

    /// With no `room`, the root's block stays where it is.
    pub fn iscatter<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        room: Option<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let (role, is_in_place) = (self.role(root.into())?, room.is_none());
        let data =
            if role.is_root() { Blocks::even(data.into().0, self.peer_count())? } else { Blocks::none() };
        let room = role.block(room.map(|room| room.0), |root| data.get(root))?;
        if data.are_empty() && self.moves_nothing(room.bytes()) {
            return self.empty_collective("scatter", form);
        }
        self.collective("scatter", form, Callback::None, async move |team| match role {
            Role::Within { root, .. } if Tree::suits(team, room.bytes()) => {
                down_a_tree(team, root, &data, &room, is_in_place).await
            }
            _ => scatter(team, role, &data, &room).await,
        })
    }

    /// The root has one block of `data` for each rank's `room`.
    pub fn scatterv<'a>(
        &self,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.iscatterv(Blocking, data, Some(room.into()), root)
    }

    /// With no `room`, the root's block stays where it is.
    pub fn iscatterv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        room: Option<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let role = self.role(root.into())?;
        let data = if role.is_root() { Blocks::of_data(data, self.peer_count())? } else { Blocks::none() };
        let room = role.block(room.map(|room| room.0), |root| data.get(root))?;
        self.collective("scatterv", form, Callback::None, async move |team| {
            scatter(team, role, &data, &room).await
        })
    }
}
