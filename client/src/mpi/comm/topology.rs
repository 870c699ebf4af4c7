//! The constructors of communicators with a [topology](crate::topology).
//!
//! None reorders ranks, so each member makes its child locally. Only `MPI_Dist_graph_create`, where any rank
//! may give any edge, needs messages.

use std::sync::Arc;

use outrigger_proto::split::Ranks;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Comm;
use crate::base::object::Shape;
use crate::collective::Team;
use crate::mpi::request::{Blocking, Form, Ready, Task};
use crate::mpi::topology::{Cartesian, DistGraph, Edges, Graph, NO_RANK, Topology, check_neighbour};
use crate::progress::Schedule;
use crate::protocol::lifecycle::Origin;
use crate::{Class, Error, Info, Result};

/// An edge of a distributed graph. Either end may be [`NO_RANK`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank that it leaves, which sends along it in a neighbourhood collective.
    pub source: usize,
    /// The rank that it enters, which receives.
    pub destination: usize,
    /// It is kept for queries, and has no effect on communication.
    pub weight: u32,
}

/// An edge on its way to one of its ends.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RoutedEdge {
    to: u32,
    giver: u32,
    /// Its source, destination and weight.
    edge: [u32; 3],
}

/// Brings each edge to the ranks at its two ends. Returns this rank's as `[source, destination, weight]`,
/// ordered by the rank that gave them.
///
/// As in Bruck's all-to-all, there is a step for each bit of the size, in which a rank talks to two others. An edge moves
/// ahead in those steps whose bits are set in its distance. So one giver's edges for one rank stay together and in order.
async fn distribute_edges(schedule: Schedule<'_>, edges: &[Edge]) -> Result<Vec<[u32; 3]>> {
    let team = Team::new(schedule)?.urgent();
    let (rank, size, mut held) = (team.rank(), team.size(), Vec::new());
    for &Edge { source, destination, weight } in edges {
        let ends = if source == destination { &[source][..] } else { &[source, destination] };
        let edge = [source as u32, destination as u32, weight];
        let ends = ends.iter().filter(|&&end| end != NO_RANK);
        held.extend(ends.map(|&end| RoutedEdge { to: end as u32, giver: rank as u32, edge }));
    }
    let receive = async |from, room: &mut [u8]| {
        let scratch = schedule.scratch_bytes(room.len())?;
        team.receive(from, &scratch).await.map(|()| scratch.pack(0, room))
    };
    let mut sends = Vec::new();
    for distance in (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let moves = |edge: &mut RoutedEdge| ((edge.to as usize + size - rank) % size) & distance != 0;
        let moving: Vec<_> = held.extract_if(.., moves).collect();
        for part in [moving.len().as_bytes(), moving.as_bytes()].into_iter().filter(|part| !part.is_empty()) {
            sends.push(team.send(to, &schedule.keep(part.to_vec()))?);
        }
        let (mut count, start) = (0usize, held.len());
        receive(from, count.as_mut_bytes()).await?;
        if count > 0 {
            held.resize(start + count, RoutedEdge::new_zeroed());
            receive(from, held[start..].as_mut_bytes()).await?;
        }
    }
    for send in sends {
        send.await?;
    }
    held.sort_by_key(|routed| routed.giver);
    Ok(held.into_iter().map(|routed| routed.edge).collect())
}

impl Comm {
    /// `MPI_Topo_test`: the topology that it was made with, if any.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// The grid of a Cartesian communicator. Any other gives [`Class::Topology`].
    pub fn cartesian(&self) -> Result<&Cartesian> {
        let Some(Topology::Cartesian(grid)) = self.topology() else {
            return Err(missing_topology("Cartesian"));
        };
        Ok(grid)
    }

    /// The graph from [`Comm::igraph_create`]. Any other communicator gives [`Class::Topology`].
    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology() else { return Err(missing_topology("graph")) };
        Ok(graph)
    }

    /// This rank's edges in a distributed graph. Any other communicator gives [`Class::Topology`].
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        let Some(Topology::DistGraph(graph)) = self.topology() else {
            return Err(missing_topology("distributed graph"));
        };
        Ok(graph)
    }

    /// `MPI_Cart_map` and `MPI_Graph_map`: the rank that this process would have in a topology of `size` ranks, if any.
    pub fn rank_in_topology(&self, size: usize) -> Option<usize> {
        (self.rank < size).then_some(self.rank)
    }

    /// A child of the first `size` ranks.
    fn make_with_topology(
        &self,
        size: usize,
        topology: Option<Topology>,
        info: &Info,
    ) -> Result<Option<Comm>> {
        let group = (self.rank < size).then(|| self.group().slice(Ranks { first: 0, step: 1, len: size }));
        let child = self.make_local_child(Origin::Collective, 0, group.map(Shape::of), info)?;
        Ok(child.map(|child| Comm { topology: topology.map(Arc::new), ..child }))
    }

    /// `MPI_Cart_create`: arranges the first ranks in a grid of `dims`, whose dimensions wrap around where
    /// `periods` is true. Ranks keep their numbers, and those beyond the grid get `None`.
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// let ring = world.cart_create(&[world.size()], &[true])?.expect("the ring has all ranks");
    /// let (left, right) = ring.cartesian()?.shift(ring.rank(), 0, 1)?;
    /// let mut from_left = 0_usize;
    /// outrigger::scope(|scope| {
    ///     let receive = ring.irecv(scope, &mut from_left, left, 0)?;
    ///     ring.send(&ring.rank(), right, 0)?;
    ///     receive.wait()
    /// })?;
    /// assert_eq!(Some(from_left), left);
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    #[track_caller]
    pub fn cart_create(&self, dims: &[usize], periods: &[bool]) -> Result<Option<Comm>> {
        self.icart_create(Blocking, dims, periods)
    }

    /// `MPIX_Cart_icreate`: [`Comm::cart_create`] in any form.
    #[track_caller]
    pub fn icart_create<F: Form<'static>>(
        &self,
        form: F,
        dims: &[usize],
        periods: &[bool],
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::cart_create", "Comm::icart_create");
        self.check_intra()?;
        let grid = Cartesian::new(dims, periods, self.size())?;
        let made = self.make_with_topology(grid.size(), Some(Topology::Cartesian(grid)), &Info::new());
        let made = self.barrier_if_blocking("cart_create", &form, made);
        form.once(Some(&self.handle), Ready(made))
    }

    /// `MPI_Cart_sub`: cuts the grid into subgrids of the dimensions that `remain`, and returns this rank's.
    #[track_caller]
    pub fn cart_sub(&self, remain: &[bool]) -> Result<Comm> {
        self.icart_sub(Blocking, remain)
    }

    /// `MPIX_Cart_isub`: [`Comm::cart_sub`] in any form.
    #[track_caller]
    pub fn icart_sub<F: Form<'static>>(&self, form: F, remain: &[bool]) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::cart_sub", "Comm::icart_sub");
        let grid = self.cartesian()?;
        let (group, subgrid) = match grid.evenly_spaced_sub(self.rank, remain) {
            Some((ranks, subgrid)) => (self.group().slice(ranks), subgrid),
            None => {
                let (ranks, subgrid) = grid.sub(self.rank, remain)?;
                (self.group().incl(&ranks)?, subgrid)
            }
        };
        let made = self.make_local_child(Origin::Collective, 0, Some(Shape::of(group)), &Info::new());
        let made = self.barrier_if_blocking("cart_sub", &form, made);
        let topology = Some(Arc::new(Topology::Cartesian(subgrid)));
        form.once(
            Some(&self.handle),
            Ready(made.map(|child| Comm { topology, ..child.expect("it has a shape") })),
        )
    }

    /// `MPIX_Graph_icreate`. All members give the whole graph, as for [`Graph::new`]. Ranks beyond it get
    /// `None`.
    #[track_caller]
    pub fn igraph_create<F: Form<'static>>(
        &self,
        form: F,
        index: &[usize],
        edges: &[usize],
    ) -> Result<F::Output<Option<Comm>>> {
        let _call = form.timed("Comm::graph_create", "Comm::igraph_create");
        self.check_intra()?;
        let graph = Graph::new(index, edges, self.size())?;
        let made = self.make_with_topology(graph.size(), Some(Topology::Graph(graph)), &Info::new());
        let made = self.barrier_if_blocking("graph_create", &form, made);
        form.once(Some(&self.handle), Ready(made))
    }

    /// `MPIX_Dist_graph_icreate_adjacent`. Each rank gives the edges that enter it and those that leave it, so
    /// a nonblocking form needs no communication.
    #[track_caller]
    pub fn idist_graph_create_adjacent<F: Form<'static>>(
        &self,
        form: F,
        sources: Edges,
        destinations: Edges,
        info: &Info,
    ) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::dist_graph_create_adjacent", "Comm::idist_graph_create_adjacent");
        self.check_intra()?;
        let graph = Topology::DistGraph(DistGraph::new(sources, destinations, self.size())?);
        let made = self.barrier_if_blocking(
            "dist_graph_create_adjacent",
            &form,
            self.make_with_topology(self.size(), Some(graph), info),
        );
        form.once(Some(&self.handle), Ready(made.map(|child| child.expect("every rank is in it"))))
    }

    /// `MPIX_Dist_graph_icreate`. Each rank gives any edges, and learns those that it is an end of. The weights
    /// are kept only if the graph `is_weighted`.
    #[track_caller]
    pub fn idist_graph_create<F: Form<'static>>(
        &self,
        form: F,
        edges: Vec<Edge>,
        is_weighted: bool,
        info: &Info,
    ) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::dist_graph_create", "Comm::idist_graph_create");
        self.check_intra()?;
        let (rank, size) = (self.rank as u32, self.size());
        for end in edges.iter().flat_map(|edge| [edge.source, edge.destination]) {
            check_neighbour(end, size)?;
        }
        let made = self.make_with_topology(size, None, info);
        let task = Task::new("dist_graph_create", async move |schedule| {
            let child = made?.expect("every rank is in it");
            let mine = schedule
                .build(&child.handle, async |schedule| distribute_edges(schedule, &edges).await)
                .await?;
            let [sources, destinations] = [0, 1].map(|far_end| {
                let edges = mine.iter().filter(|edge| edge[1 - far_end] == rank);
                let widened = |end: u32| if end == NO_RANK as u32 { NO_RANK } else { end as usize };
                let (ranks, weights) = edges.map(|edge| (widened(edge[far_end]), edge[2])).unzip();
                Edges { ranks, weights: is_weighted.then_some(weights) }
            });
            let graph = DistGraph::new(sources, destinations, size)?;
            Ok(Comm { topology: Some(Arc::new(Topology::DistGraph(graph))), ..child })
        });
        form.once(Some(&self.handle), task)
    }
}

fn missing_topology(kind: &str) -> Error {
    Error::new(Class::Topology, format!("the communicator has no {kind} topology"))
}
