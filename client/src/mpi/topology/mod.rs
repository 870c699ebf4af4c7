//! Process topologies: who neighbours whom among the ranks of a communicator.
//!
//! This is arithmetic only. No topology reorders ranks, and a rank of `None` is `MPI_PROC_NULL`.

mod cartesian;
mod dims;
mod graph;

pub use cartesian::Cartesian;
pub use dims::dims_create;
pub(crate) use graph::check_neighbour;
pub use graph::{DistGraph, Edges, Graph, NO_RANK};

use crate::{Result, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    DistGraph(DistGraph),
}

/// The ranks with which one rank exchanges in a neighbourhood collective, in the order of its buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
}

impl Topology {
    /// A distributed graph knows only the calling rank's neighbours, so there `rank` must be that one.
    pub fn neighbours(&self, rank: usize) -> Result<Neighbours> {
        let present =
            |ranks: &[usize]| ranks.iter().map(|&rank| (rank != NO_RANK).then_some(rank)).collect::<Vec<_>>();
        let mutual = |ranks: Vec<_>| Neighbours { sources: ranks.clone(), destinations: ranks };
        Ok(match self {
            Topology::Cartesian(grid) => mutual(grid.neighbours(rank)?),
            Topology::Graph(graph) => mutual(present(graph.neighbours(rank)?)),
            Topology::DistGraph(graph) => Neighbours {
                sources: present(&graph.sources().ranks),
                destinations: present(&graph.destinations().ranks),
            },
        })
    }
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    ensure!(rank < size, Rank, "rank {} is not in a topology of {size}", rank as isize);
    Ok(())
}
