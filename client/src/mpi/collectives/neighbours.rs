//! The collectives among the neighbours in a topology.
//!
//! A rank may neighbour another more than once. Their messages then match in the order of the blocks,
//! except that on a grid what goes up an axis arrives from below.

use crate::base::op::Callback;
use crate::base::profile;
use crate::collective::{Blocks, Team};
use crate::mpi::request::{Blocking, Form};
use crate::mpi::topology::{Neighbours, Topology};
use crate::{Class, Comm, Data, Error, Result, Room};

impl Comm {
    /// Whom this rank's neighbourhood collectives receive from and send to.
    pub fn neighbourhood(&self) -> Result<Neighbours> {
        let missing = || Error::new(Class::Topology, "the communicator has no topology");
        self.topology().ok_or_else(missing)?.neighbours(self.rank())
    }

    /// `MPI_Neighbor_allgather`. `data` goes to each destination, and `room` gets an equal block from each source.
    #[track_caller]
    pub fn neighbor_allgather<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.ineighbor_allgather(Blocking, data, room)
    }

    /// [`Comm::neighbor_allgather`] in any form.
    #[track_caller]
    pub fn ineighbor_allgather<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::neighbor_allgather", "Comm::ineighbor_allgather");
        let neighbours = self.neighbourhood()?;
        let data = Blocks::Listed(vec![data.into().0; neighbours.destinations.len()]);
        let rooms = Blocks::even(room.into().0, neighbours.sources.len())?;
        self.exchange_with(form, neighbours, data, rooms)
    }

    /// `MPI_Neighbor_allgatherv`. `data` goes to each destination, and there is one of `rooms` for each source.
    #[track_caller]
    pub fn neighbor_allgatherv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.ineighbor_allgatherv(Blocking, data, rooms)
    }

    /// [`Comm::neighbor_allgatherv`] in any form.
    #[track_caller]
    pub fn ineighbor_allgatherv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::neighbor_allgatherv", "Comm::ineighbor_allgatherv");
        let neighbours = self.neighbourhood()?;
        let data = Blocks::Listed(vec![data.into().0; neighbours.destinations.len()]);
        let rooms = Blocks::of_rooms(rooms, neighbours.sources.len())?;
        self.exchange_with(form, neighbours, data, rooms)
    }

    /// `MPI_Neighbor_alltoall`. `data` has an equal block for each destination, and `room` gets one from each source.
    #[track_caller]
    pub fn neighbor_alltoall<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.ineighbor_alltoall(Blocking, data, room)
    }

    /// [`Comm::neighbor_alltoall`] in any form.
    #[track_caller]
    pub fn ineighbor_alltoall<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl Into<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::neighbor_alltoall", "Comm::ineighbor_alltoall");
        let neighbours = self.neighbourhood()?;
        let data = Blocks::even(data.into().0, neighbours.destinations.len())?;
        let rooms = Blocks::even(room.into().0, neighbours.sources.len())?;
        self.exchange_with(form, neighbours, data, rooms)
    }

    /// `MPI_Neighbor_alltoallv` and `MPI_Neighbor_alltoallw`: there is one of `data` for each
    /// destination, and one of `rooms` for each source.
    #[track_caller]
    pub fn neighbor_alltoallv<'a>(
        &self,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.ineighbor_alltoallv(Blocking, data, rooms)
    }

    /// [`Comm::neighbor_alltoallv`] in any form.
    #[track_caller]
    pub fn ineighbor_alltoallv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::neighbor_alltoallv", "Comm::ineighbor_alltoallv");
        let neighbours = self.neighbourhood()?;
        let data = Blocks::of_data(data, neighbours.destinations.len())?;
        let rooms = Blocks::of_rooms(rooms, neighbours.sources.len())?;
        self.exchange_with(form, neighbours, data, rooms)
    }

    fn exchange_with<'a, F: Form<'a>>(
        &self,
        form: F,
        Neighbours { sources, destinations }: Neighbours,
        data: Blocks<'a>,
        rooms: Blocks<'a>,
    ) -> Result<F::Output<()>> {
        let flip = usize::from(matches!(self.topology(), Some(Topology::Cartesian(_))));
        profile::add_bytes(|| data.total_bytes());
        self.collective("neighbor_exchange", form, Callback::None, async move |schedule| {
            let sends = (0..destinations.len())
                .filter_map(|at| Some((destinations[at ^ flip]?, data.get(at ^ flip))));
            let receives = (0..sources.len()).filter_map(|at| Some((sources[at]?, rooms.get(at))));
            Team::new(*schedule)?.transfer(sends, receives).await
        })
    }
}
