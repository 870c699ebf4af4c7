//! The collectives that move data from or to a root.

use super::Root;
use crate::base::op::Callback;
use crate::base::profile;
use crate::collective::{self, Blocks};
use crate::mpi::request::{Blocking, Form, Ready};
use crate::{Comm, Data, Result, Room};

impl Comm {
    /// `MPI_Bcast`: the root's `buffer` is read, and the others' are written.
    #[track_caller]
    pub fn broadcast<'a>(&self, buffer: impl Into<Room<'a>>, root: impl Into<Root>) -> Result<()> {
        self.ibroadcast(Blocking, buffer, root)
    }

    /// [`Comm::broadcast`] in any form.
    #[track_caller]
    pub fn ibroadcast<'a, F: Form<'a>>(
        &self,
        form: F,
        buffer: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::broadcast", "Comm::ibroadcast");
        let (role, buffer) = (self.role(root.into())?, buffer.into().0);
        profile::add_bytes(|| if role.is_root() { buffer.bytes() } else { 0 });
        if form.is_blocking()
            && let Some(result) = collective::try_blocking_broadcast(self, role, &buffer)
        {
            return form.once(None, Ready(result));
        }
        self.collective("bcast", form, Callback::None, async move |schedule| {
            collective::broadcast(*schedule, role, &buffer).await
        })
    }

    /// `MPI_Gather`. The root's `room` gets each rank's `data`, in equal blocks.
    ///
    /// ```no_run
    /// # fn main() -> outrigger::Result<()> {
    /// let world = outrigger::init()?;
    /// let mut steps = if world.rank() == 0 { 100_u32 } else { 0 };
    /// world.broadcast(&mut steps, 0)?;
    /// let mut ranks = vec![0; if world.rank() == 0 { world.size() } else { 0 }];
    /// world.gather(&world.rank(), &mut ranks, 0)?;
    /// # world.finalize() }
    /// ```
    #[track_caller]
    pub fn gather<'a>(
        &self,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.igather(Blocking, Some(data.into()), room, root)
    }

    /// [`Comm::gather`] in any form. With no `data`, the root's block is in `room` already.
    #[track_caller]
    pub fn igather<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::gather", "Comm::igather");
        let role = self.role(root.into())?;
        let rooms =
            if role.is_root() { Blocks::even(room.into().0, self.peer_count())? } else { Blocks::none() };
        let data = role.block(data.map(|data| data.0), |root| rooms.get(root))?;
        profile::add_bytes(|| data.bytes());
        self.collective("gather", form, Callback::None, async move |schedule| {
            collective::gather(*schedule, role, &data, &rooms).await
        })
    }

    /// `MPI_Gatherv`. The root has one of `rooms` for each rank's `data`.
    #[track_caller]
    pub fn gatherv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.igatherv(Blocking, Some(data.into()), rooms, root)
    }

    /// [`Comm::gatherv`] in any form. With no `data`, the root's block is in its room already.
    #[track_caller]
    pub fn igatherv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::gatherv", "Comm::igatherv");
        let role = self.role(root.into())?;
        let rooms = if role.is_root() { Blocks::of_rooms(rooms, self.peer_count())? } else { Blocks::none() };
        let data = role.block(data.map(|data| data.0), |root| rooms.get(root))?;
        profile::add_bytes(|| data.bytes());
        self.collective("gatherv", form, Callback::None, async move |schedule| {
            collective::gatherv(*schedule, role, &data, &rooms).await
        })
    }

    /// `MPI_Scatter`. Each rank's `room` gets one of the equal blocks of the root's `data`.
    #[track_caller]
    pub fn scatter<'a>(
        &self,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.iscatter(Blocking, data, Some(room.into()), root)
    }

    /// [`Comm::scatter`] in any form. With no `room`, the root's block stays where it is.
    #[track_caller]
    pub fn iscatter<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        room: Option<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::scatter", "Comm::iscatter");
        let (role, is_in_place) = (self.role(root.into())?, room.is_none());
        let data =
            if role.is_root() { Blocks::even(data.into().0, self.peer_count())? } else { Blocks::none() };
        let room = role.block(room.map(|room| room.0), |root| data.get(root))?;
        profile::add_bytes(|| data.total_bytes());
        self.collective("scatter", form, Callback::None, async move |schedule| {
            collective::scatter(*schedule, role, &data, &room, is_in_place).await
        })
    }

    /// `MPI_Scatterv`. The root has one block of `data` for each rank's `room`.
    #[track_caller]
    pub fn scatterv<'a>(
        &self,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        room: impl Into<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.iscatterv(Blocking, data, Some(room.into()), root)
    }

    /// [`Comm::scatterv`] in any form. With no `room`, the root's block stays where it is.
    #[track_caller]
    pub fn iscatterv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        room: Option<Room<'a>>,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::scatterv", "Comm::iscatterv");
        let role = self.role(root.into())?;
        let data = if role.is_root() { Blocks::of_data(data, self.peer_count())? } else { Blocks::none() };
        let room = role.block(room.map(|room| room.0), |root| data.get(root))?;
        profile::add_bytes(|| data.total_bytes());
        self.collective("scatterv", form, Callback::None, async move |schedule| {
            collective::scatterv(*schedule, role, &data, &room).await
        })
    }
}
