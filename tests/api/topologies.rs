//! Communicators with a grid or a graph.

use outrigger::comm::Edge;
use outrigger::topology::Edges;
use outrigger::{Blocking, Class, Info};

use crate::job::ranks;
use crate::support::{failure, members};

#[test]
fn a_grid_leaves_out_spare_ranks_and_is_cut_into_rows_and_columns() {
    ranks(7).run(|world| {
        let rank = world.rank();
        let Some(grid) = world.cart_create(&[2, 3], &[false, true])? else {
            assert_eq!(rank, 6);
            return Ok(());
        };
        assert_eq!(grid.dup()?.cartesian()?.coords(rank)?, [rank / 3, rank % 3]);
        let (row, column) = (grid.cart_sub(&[false, true])?, grid.cart_sub(&[true, false])?);
        assert_eq!(members(&row)?, [0, 1, 2].map(|place| rank / 3 * 3 + place));
        assert_eq!(members(&column)?, [rank % 3, rank % 3 + 3]);
        assert_eq!(row.cartesian()?.periods(), [true]);
        Ok(())
    });
}

#[test]
fn every_rank_knows_a_whole_graph() {
    ranks(3).run(|world| {
        let star = world.igraph_create(Blocking, &[2, 3, 4], &[1, 2, 0, 0])?.unwrap();
        assert_eq!(star.graph()?.neighbours(0)?, [1, 2]);
        assert_eq!(members(&star)?, [0, 1, 2]);
        assert_eq!([failure(star.cartesian()), failure(world.graph())], [Some(Class::Topology); 2]);
        Ok(())
    });
}

#[test]
fn an_edge_of_a_distributed_graph_reaches_both_its_ends_whoever_gives_it() {
    ranks(4).run(|world| {
        let after = |steps| (world.rank() + steps) % 4;
        let edge = Edge { source: after(1), destination: after(2), weight: 10 + after(1) as u32 };
        let routed = world.idist_graph_create(Blocking, vec![edge], true, &Info::new())?;
        let edges = |rank, source| Edges { ranks: vec![rank], weights: Some(vec![10 + source as u32]) };
        let (sources, destinations) = (edges(after(3), after(3)), edges(after(1), after(0)));
        assert_eq!(
            (routed.dist_graph()?.sources(), routed.dist_graph()?.destinations()),
            (&sources, &destinations)
        );
        let adjacent = world.idist_graph_create_adjacent(Blocking, sources, destinations, &Info::new())?;
        assert_eq!(adjacent.dist_graph()?, routed.dist_graph()?);
        Ok(())
    });
}

#[test]
fn the_map_of_a_topology_keeps_the_first_ranks_and_an_unguided_split_names_the_node() {
    ranks(3).on_nodes(&[1]).run(|world| {
        assert_eq!(world.rank_in_topology(2), [Some(0), Some(1), None][world.rank()]);
        let mut info = outrigger::Info::new();
        outrigger::comm::SplitType::Shared.report_resource(&mut info)?;
        assert!(info.is_empty());
        outrigger::comm::SplitType::HardwareUnguided.report_resource(&mut info)?;
        assert_eq!(info.get("mpi_hw_resource_type"), Some("mpi_shared_memory"));
        Ok(())
    });
}
