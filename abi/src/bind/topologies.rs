//! Process topologies.

use std::ffi::c_int;

use outrigger::comm::Edge;
use outrigger::topology::{self, Cartesian, Edges, Graph, NO_RANK, Topology};
use outrigger::{Class, Comm, Error, Info, Peer, Result, ensure};

use crate::arg::{Array, Form, New, Out, Outs, rank_of};
use crate::c::{
    MPI_CART, MPI_DIST_GRAPH, MPI_GRAPH, MPI_PROC_NULL, MPI_UNDEFINED, MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY,
};

fn ints(values: &[usize]) -> impl Iterator<Item = c_int> {
    values.iter().map(|&value| value as c_int)
}

/// Ranks at the ends of edges, as the client has them.
fn ends(ranks: impl IntoIterator<Item = Peer>) -> Result<Vec<usize>> {
    let end = |peer| match peer {
        Peer::Rank(rank) => Ok(rank),
        Peer::Null => Ok(NO_RANK),
        Peer::Any => Err(Error::new(Class::Rank, "MPI_ANY_SOURCE cannot be a neighbour")),
    };
    ranks.into_iter().map(end).collect()
}

fn ends_in_c(ranks: &[usize]) -> impl Iterator<Item = c_int> {
    ranks.iter().map(|&rank| if rank == NO_RANK { MPI_PROC_NULL } else { rank as c_int })
}

pub fn topo_test(comm: &Comm, kind: Out<c_int>) -> Result<()> {
    kind.set(match comm.topology() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::DistGraph(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}

pub fn dims_create(size: usize, dims: &mut [c_int]) -> Result<()> {
    ensure!(dims.iter().all(|&dim| dim >= 0), Dims, "a grid of {dims:?} has a negative dimension");
    if cfg!(mpich) && !dims.contains(&0) {
        // With nothing to choose, MPICH does not check the product.
        return Ok(());
    }
    let mut chosen: Vec<_> = dims.iter().map(|&dim| dim as usize).collect();
    topology::dims_create(size, &mut chosen)?;
    dims.iter_mut().zip(chosen).for_each(|(dim, chosen)| *dim = chosen as c_int);
    Ok(())
}

pub fn cart_create(
    comm: &Comm,
    dims: Vec<usize>,
    periods: Vec<bool>,
    _reorder: bool,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    if cfg!(mpich) && dims.contains(&0) {
        // MPICH gives no rank a place in an empty grid, as in an empty graph.
        return form.construct(new, comm.igraph_create(form.chosen(), &[], &[]));
    }
    form.construct(new, comm.icart_create(form.chosen(), &dims, &periods))
}

pub fn cart_sub(comm: &Comm, remain: Array<c_int>, new: New<Comm>, form: Form) -> Result<()> {
    form.construct(new, comm.icart_sub(form.chosen(), &remain.read(comm.cartesian()?.dims().len())?))
}

pub fn cartdim_get(comm: &Comm, ndims: Out<c_int>) -> Result<()> {
    ndims.set_size(comm.cartesian()?.dims().len())
}

pub fn cart_get(comm: &Comm, dims: Outs<c_int>, periods: Outs<c_int>, coords: Outs<c_int>) -> Result<()> {
    let grid = comm.cartesian()?;
    coords.fill(ints(&grid.coords(comm.rank())?));
    dims.fill(ints(grid.dims()));
    periods.fill(grid.periods().iter().map(|&period| period.into()));
    Ok(())
}

pub fn cart_rank(comm: &Comm, coords: Array<c_int>, rank: Out<c_int>) -> Result<()> {
    let grid = comm.cartesian()?;
    rank.set_size(grid.rank(&coords.read(grid.dims().len())?)?)
}

pub fn cart_coords(comm: &Comm, rank: usize, coords: Outs<c_int>) -> Result<()> {
    let found = comm.cartesian()?.coords(rank)?;
    coords.check(found.len()).map(|()| coords.fill(ints(&found)))
}

pub fn cart_shift(
    comm: &Comm,
    axis: usize,
    by: isize,
    source: Out<c_int>,
    destination: Out<c_int>,
) -> Result<()> {
    let (from, to) = comm.cartesian()?.shift(comm.rank(), axis, by)?;
    source.set(rank_of(from))?;
    destination.set(rank_of(to))
}

pub fn cart_map(comm: &Comm, dims: Vec<usize>, periods: Vec<bool>, rank: Out<c_int>) -> Result<()> {
    rank.set_or_undefined(comm.rank_in_topology(Cartesian::new(&dims, &periods, comm.size())?.size()))
}

fn edges_of(index: &[usize], edges: Array<c_int>) -> Result<Vec<usize>> {
    ends(edges.read(index.last().copied().unwrap_or(0))?)
}

pub fn graph_create(
    comm: &Comm,
    index: Vec<usize>,
    edges: Array<c_int>,
    _reorder: bool,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    form.construct(new, comm.igraph_create(form.chosen(), &index, &edges_of(&index, edges)?))
}

pub fn graphdims_get(comm: &Comm, nodes: Out<c_int>, edges: Out<c_int>) -> Result<()> {
    nodes.set_size(comm.graph()?.size())?;
    edges.set_size(comm.graph()?.edges().len())
}

pub fn graph_get(comm: &Comm, index: Outs<c_int>, edges: Outs<c_int>) -> Result<()> {
    index.fill(ints(comm.graph()?.index()));
    edges.fill(ends_in_c(comm.graph()?.edges()));
    Ok(())
}

pub fn graph_neighbors_count(comm: &Comm, rank: usize, count: Out<c_int>) -> Result<()> {
    count.set_size(comm.graph()?.neighbours(rank)?.len())
}

pub fn graph_neighbors(comm: &Comm, rank: usize, neighbours: Outs<c_int>) -> Result<()> {
    comm.graph()?.neighbours(rank).map(|found| neighbours.fill(ends_in_c(found)))
}

pub fn graph_map(comm: &Comm, index: Vec<usize>, edges: Array<c_int>, rank: Out<c_int>) -> Result<()> {
    rank.set_or_undefined(
        comm.rank_in_topology(Graph::new(&index, &edges_of(&index, edges)?, comm.size())?.size()),
    )
}

/// `None` for `MPI_UNWEIGHTED`.
fn weights_of(weights: Array<c_int>, edges: usize) -> Result<Option<Vec<u32>>> {
    ensure!(
        edges == 0 || !weights.is(MPI_WEIGHTS_EMPTY),
        Arg,
        "MPI_WEIGHTS_EMPTY is given for {edges} edges"
    );
    (!weights.is(MPI_UNWEIGHTED)).then(|| weights.read(edges)).transpose()
}

pub fn dist_graph_create(
    comm: &Comm,
    sources: Vec<Peer>,
    degrees: Vec<usize>,
    destinations: Array<c_int>,
    weights: Array<c_int>,
    hints: Info,
    _reorder: bool,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    let count = degrees.iter().sum();
    let (destinations, weights) = (ends(destinations.read(count)?)?, weights_of(weights, count)?);
    let sources = ends(sources)?
        .into_iter()
        .zip(degrees)
        .flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let edge = |(i, (source, destination))| Edge {
        source,
        destination,
        weight: weights.as_ref().map_or(1, |all| all[i]),
    };
    let edges = sources.zip(destinations).enumerate().map(edge).collect();
    form.construct(new, comm.idist_graph_create(form.chosen(), edges, weights.is_some(), &hints))
}

pub fn dist_graph_create_adjacent(
    comm: &Comm,
    sources: Vec<Peer>,
    source_weights: Array<c_int>,
    destinations: Vec<Peer>,
    weights: Array<c_int>,
    hints: Info,
    _reorder: bool,
    new: New<Comm>,
    form: Form,
) -> Result<()> {
    let sources = Edges { weights: weights_of(source_weights, sources.len())?, ranks: ends(sources)? };
    let destinations =
        Edges { weights: weights_of(weights, destinations.len())?, ranks: ends(destinations)? };
    form.construct(new, comm.idist_graph_create_adjacent(form.chosen(), sources, destinations, &hints))
}

pub fn dist_graph_neighbors_count(
    comm: &Comm,
    ins: Out<c_int>,
    outs: Out<c_int>,
    weighted: Out<c_int>,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    ins.set_size(graph.sources().ranks.len())?;
    outs.set_size(graph.destinations().ranks.len())?;
    weighted.set(graph.is_weighted())
}

pub fn dist_graph_neighbors(
    comm: &Comm,
    sources: Outs<c_int>,
    source_weights: Array<c_int>,
    destinations: Outs<c_int>,
    weights: Array<c_int>,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    for (edges, ranks, room) in
        [(graph.sources(), sources, source_weights), (graph.destinations(), destinations, weights)]
    {
        if let Some(weights) =
            edges.weights.as_ref().filter(|_| !room.is(MPI_UNWEIGHTED) && !room.is(MPI_WEIGHTS_EMPTY))
        {
            room.outs(weights.len().min(ranks.capacity()))?
                .fill(weights.iter().map(|&weight| weight as c_int));
        }
        ranks.fill(ends_in_c(&edges.ranks));
    }
    Ok(())
}
