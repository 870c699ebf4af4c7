//! The barrier, and the collectives that move data from every rank to every rank.

use crate::base::op::Callback;
use crate::base::profile;
use crate::collective::{self, Blocks};
use crate::mpi::request::{Blocking, Form, Ready};
use crate::{Comm, Data, Result, Room};

impl Comm {
    /// `MPI_Barrier`: returns once every member has called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.ibarrier(Blocking)
    }

    /// [`Comm::barrier`] in any form.
    #[inline(always)]
    #[track_caller]
    pub fn ibarrier<F: Form<'static>>(&self, form: F) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::barrier", "Comm::ibarrier");
        if form.is_blocking() {
            return form.once(None, Ready(collective::blocking_barrier("barrier", self)));
        }
        self.collective("barrier", form, Callback::None, async |schedule| {
            collective::barrier(*schedule).await
        })
    }

    /// `MPI_Allgather`. `room` gets each rank's `data`, in equal blocks.
    #[track_caller]
    pub fn allgather<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.iallgather(Blocking, Some(data.into()), room)
    }

    /// [`Comm::allgather`] in any form. With no `data`, this rank's block is in `room` already.
    #[track_caller]
    pub fn iallgather<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::allgather", "Comm::iallgather");
        self.allgather_into(form, data, Blocks::even(room.into().0, self.peer_count())?)
    }

    /// `MPI_Allgatherv`. There is one of `rooms` for each rank's `data`.
    #[track_caller]
    pub fn allgatherv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.iallgatherv(Blocking, Some(data.into()), rooms)
    }

    /// [`Comm::allgatherv`] in any form. With no `data`, this rank's block is in its room already.
    #[track_caller]
    pub fn iallgatherv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::allgatherv", "Comm::iallgatherv");
        self.allgather_into(form, data, Blocks::of_rooms(rooms, self.peer_count())?)
    }

    fn allgather_into<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: Blocks<'a>,
    ) -> Result<F::Output<()>> {
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| data.0);
        profile::add_bytes(|| {
            data.as_ref().map_or_else(|| rooms.get(self.rank()).bytes(), |data| data.bytes())
        });
        if form.is_blocking()
            && let Some(result) = collective::try_blocking_allgather(self, data.as_ref(), &rooms)
        {
            return form.once(None, Ready(result));
        }
        self.collective("allgather", form, Callback::None, async move |schedule| {
            collective::allgather(*schedule, data.as_ref(), &rooms).await
        })
    }

    /// `MPI_Alltoall`. `data` has an equal block for each rank, and `room` gets one from each.
    #[track_caller]
    pub fn alltoall<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.ialltoall(Blocking, Some(data.into()), room)
    }

    /// [`Comm::alltoall`] in any form. With no `data`, the blocks to send are in `room`.
    #[track_caller]
    pub fn ialltoall<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::alltoall", "Comm::ialltoall");
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| Blocks::even(data.0, self.peer_count())).transpose()?;
        let rooms = Blocks::even(room.into().0, self.peer_count())?;
        profile::add_bytes(|| data.as_ref().unwrap_or(&rooms).total_bytes());
        if form.is_blocking()
            && let Some(data) = &data
            && let Some(result) = collective::try_blocking_alltoall(self, data, &rooms)
        {
            return form.once(None, Ready(result));
        }
        self.collective("alltoall", form, Callback::None, async move |schedule| {
            collective::alltoall(*schedule, data.as_ref(), &rooms).await
        })
    }

    /// `MPI_Alltoallv` and `MPI_Alltoallw`: one of `data` goes to each rank, and one of `rooms` is for each.
    #[track_caller]
    pub fn alltoallv<'a>(
        &self,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.ialltoallv(Blocking, Some(data.into_iter().map(Into::into).collect()), rooms)
    }

    /// [`Comm::alltoallv`] in any form. With no `data`, the blocks to send are in `rooms`.
    #[track_caller]
    pub fn ialltoallv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Vec<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::alltoallv", "Comm::ialltoallv");
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| Blocks::of_data(data, self.peer_count())).transpose()?;
        let rooms = Blocks::of_rooms(rooms, self.peer_count())?;
        profile::add_bytes(|| data.as_ref().unwrap_or(&rooms).total_bytes());
        self.collective("alltoallv", form, Callback::None, async move |schedule| {
            collective::alltoallv(*schedule, data.as_ref(), &rooms).await
        })
    }
}
