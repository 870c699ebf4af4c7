//! Graphs of ranks: whole at every rank, or distributed. An edge may be a loop, or be repeated.

use super::check_rank;
use crate::{Result, ensure};

/// `MPI_PROC_NULL` at the end of an edge. It has a block in a neighbourhood collective, which is left alone.
pub const NO_RANK: usize = usize::MAX;

pub(crate) fn check_neighbour(rank: usize, size: usize) -> Result<()> {
    if rank == NO_RANK { Ok(()) } else { check_rank(rank, size) }
}

/// A graph that every rank knows whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    index: Vec<usize>,
    edges: Vec<usize>,
}

impl Graph {
    /// A graph of the first ranks of a communicator that has `available` ones. As in `MPI_Graph_create`,
    /// `edges` lists each rank's neighbours in turn, and `index[rank]` is where that rank's list ends.
    pub fn new(index: &[usize], edges: &[usize], available: usize) -> Result<Graph> {
        let size = index.len();
        ensure!(size <= available, Arg, "a graph of {size} needs more than the {available} ranks there are");
        ensure!(index.is_sorted(), Arg, "the index of a graph must not decrease");
        let total = index.last().copied().unwrap_or(0);
        ensure!(total == edges.len(), Arg, "the index counts {total} edges, not {}", edges.len());
        edges.iter().try_for_each(|&rank| check_neighbour(rank, size))?;
        Ok(Graph { index: index.to_vec(), edges: edges.to_vec() })
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.index.len()
    }

    /// For each rank, where its neighbours end in [`Graph::edges`].
    pub fn index(&self) -> &[usize] {
        &self.index
    }

    /// The neighbours of rank 0, then those of rank 1, and so on.
    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    /// `MPI_Graph_neighbors`: the neighbours of `rank`, in the order in which they were given.
    pub fn neighbours(&self, rank: usize) -> Result<&[usize]> {
        check_rank(rank, self.size())?;
        Ok(&self.edges[self.index[..rank].last().copied().unwrap_or(0)..self.index[rank]])
    }
}

/// The edges into one rank, or out of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edges {
    /// The ranks at their other ends.
    pub ranks: Vec<usize>,
    /// One for each rank, or `None` for `MPI_UNWEIGHTED`.
    pub weights: Option<Vec<u32>>,
}

/// One rank's part of a distributed graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DistGraph {
    sources: Edges,
    destinations: Edges,
}

impl DistGraph {
    /// The edges of a rank in a communicator of `size`. If either list has weights, every edge needs one.
    pub fn new(sources: Edges, destinations: Edges, size: usize) -> Result<DistGraph> {
        let graph = DistGraph { sources, destinations };
        for Edges { ranks, weights } in [&graph.sources, &graph.destinations] {
            ranks.iter().try_for_each(|&rank| check_neighbour(rank, size))?;
            let (edges, weights) = (ranks.len(), weights.as_ref().map_or(0, Vec::len));
            ensure!(!graph.is_weighted() || weights == edges, Arg, "{weights} weights for {edges} edges");
        }
        Ok(graph)
    }

    /// The edges that enter this rank, in the order of a neighbourhood collective's receive blocks.
    pub fn sources(&self) -> &Edges {
        &self.sources
    }

    /// The edges that leave this rank, in the order of a neighbourhood collective's send blocks.
    pub fn destinations(&self) -> &Edges {
        &self.destinations
    }

    /// False if it was made with `MPI_UNWEIGHTED`.
    pub fn is_weighted(&self) -> bool {
        self.sources.weights.is_some() || self.destinations.weights.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;
    use crate::mpi::topology::{Neighbours, Topology};

    #[test]
    fn the_index_divides_the_edges_among_the_ranks() -> Result<()> {
        let graph = Graph::new(&[2, 2, 3], &[2, 0, 0], 4)?;
        assert_eq!(
            [graph.neighbours(0)?, graph.neighbours(1)?, graph.neighbours(2)?],
            [&[2, 0][..], &[], &[0]]
        );
        assert_eq!(graph.neighbours(3).unwrap_err().class(), Class::Rank);
        assert_eq!(Graph::new(&[2, 1], &[0], 4).unwrap_err().class(), Class::Arg);
        assert_eq!(Graph::new(&[1], &[1], 4).unwrap_err().class(), Class::Rank);
        Ok(())
    }

    #[test]
    fn all_edges_have_weights_or_none_has() -> Result<()> {
        let weighted = Edges { ranks: vec![1], weights: Some(vec![5]) };
        let plain = Edges { ranks: vec![0], weights: None };
        assert_eq!(DistGraph::new(weighted.clone(), plain, 2).unwrap_err().class(), Class::Arg);
        let graph = DistGraph::new(weighted, Edges::default(), 2)?;
        assert!(graph.is_weighted());
        let neighbours = Topology::DistGraph(graph).neighbours(0)?;
        assert_eq!(neighbours, Neighbours { sources: vec![Some(1)], destinations: vec![] });
        Ok(())
    }
}
