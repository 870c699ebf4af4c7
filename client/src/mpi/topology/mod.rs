//! Process topologies: who neighbours whom among the ranks of a communicator.
//!
//! This is arithmetic only. No topology reorders ranks, and a rank of `None` is `MPI_PROC_NULL`.
//!
//! [`Comm::cart_create`](crate::Comm::cart_create) and its like give a communicator one of these. They need no
//! job:
//!
//! ```
//! use outrigger::topology::{Cartesian, dims_create};
//!
//! let mut dims = [0, 0];
//! dims_create(12, &mut dims)?;
//! assert_eq!(dims, [4, 3]);
//!
//! let grid = Cartesian::new(&dims, &[false, true], 12)?;
//! assert_eq!(grid.coords(2)?, [0, 2]);
//! assert_eq!(grid.shift(2, 0, 1)?, (None, Some(5)));
//! assert_eq!(grid.shift(2, 1, 1)?, (Some(1), Some(0)));
//! # Ok::<(), outrigger::Error>(())
//! ```

mod cartesian;
mod dims;
mod graph;

pub use cartesian::Cartesian;
pub use dims::dims_create;
pub(crate) use graph::check_neighbour;
pub use graph::{DistGraph, Edges, Graph, NO_RANK};

use crate::{Result, ensure};

/// The topology of a communicator, as `MPI_Topo_test` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// `MPI_CART`: a grid.
    Cartesian(Cartesian),
    /// `MPI_GRAPH`: a graph that every rank knows whole.
    Graph(Graph),
    /// `MPI_DIST_GRAPH`: a graph of which each rank knows its own edges.
    DistGraph(DistGraph),
}

/// The ranks with which one rank exchanges in a neighbourhood collective, in the order of its buffers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    /// The ranks that it receives from.
    pub sources: Vec<Option<usize>>,
    /// The ranks that it sends to.
    pub destinations: Vec<Option<usize>>,
}

impl Topology {
    /// The neighbours of `rank`. A distributed graph knows only the calling rank's, and returns those whatever
    /// `rank` is.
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
