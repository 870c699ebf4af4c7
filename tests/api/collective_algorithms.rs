//! Each algorithm of the collectives, on nodes of any width and number, and the settings that pick among them.

use outrigger::tools::{GAUGES, SETTINGS, Setting};
use outrigger::{Blocking, Class, Comm, Op, Root, scope};

use crate::job::{Verdict, own_rank, ranks};
use crate::support::{failure, noise, receive};

fn setting(name: &str) -> &'static Setting {
    SETTINGS.iter().find(|setting| setting.name == name).unwrap()
}

fn operand(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| (at * 1000 + rank) as u64).collect()
}

/// The sum of the operands of the first so many ranks.
fn sums(ranks: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| (at * 1000 * ranks + (0..ranks).sum::<usize>()) as u64).collect()
}

/// Broadcasts, reduces and scans so many numbers.
fn check_whole(comm: &Comm, root: usize, len: usize) -> Verdict {
    let (own, sum, is_root) = (operand(comm.rank(), len), sums(comm.size(), len), comm.rank() == root);
    let (mut sent, mut total, mut all) = (own.clone(), vec![0; len], own.clone());
    scope(|scope| {
        let broadcast = comm.ibroadcast(scope, &mut sent, root)?;
        let reduce = comm.ireduce(scope, Some((&own).into()), &mut total, &Op::SUM, root)?;
        comm.iallreduce(Blocking, None, &mut all, &Op::SUM)?;
        broadcast.wait().and(reduce.wait())
    })?;
    assert!(
        sent == operand(root, len) && all == sum && (!is_root || total == sum),
        "{len} numbers, root {root}"
    );
    let mut before = own.clone();
    comm.scan(&own, &mut all, &Op::SUM)?;
    comm.iexscan(Blocking, None, &mut before, &Op::SUM)?;
    assert!(all == sums(comm.rank() + 1, len) && (comm.rank() == 0 || before == sums(comm.rank(), len)));
    Ok(())
}

/// Moves blocks of so many bytes.
fn check_blocks(comm: &Comm, root: usize, len: usize) -> Verdict {
    let (rank, size) = (comm.rank(), comm.size());
    let block = |from: usize, to: usize| noise(from * size + to, len);
    let for_rank = |to| (0..size).flat_map(|from| block(from, to)).collect::<Vec<_>>();
    let from_rank: Vec<_> = (0..size).flat_map(|to| block(rank, to)).collect();
    let (mut one, mut all) = (vec![0; len], vec![0; size * len]);
    comm.gather(&block(rank, root), &mut all, root)?;
    assert!(rank != root || all == for_rank(root));
    comm.scatter(&from_rank, &mut one, root)?;
    assert!(one == block(root, rank));
    comm.allgather(&block(rank, 0), &mut all)?;
    assert!(all == for_rank(0));
    comm.alltoall(&from_rank, &mut all)?;
    assert!(all == for_rank(rank));
    let ragged: Vec<_> = (0..size).map(|from| noise(from, from % 3 * len)).collect();
    let mut rooms: Vec<_> = ragged.iter().map(|block| vec![0; block.len()]).collect();
    comm.allgatherv(&ragged[rank], &mut rooms)?;
    assert!(rooms == ragged);
    let mut share = vec![0; len];
    comm.reduce_scatter_block(&operand(rank, size * len), &mut share, &Op::SUM)?;
    assert!(share == sums(size, size * len)[rank * len..][..len]);
    Ok(comm.barrier()?)
}

/// Joins runs of ranks, which gives 0 unless the left one ends where the right one starts.
fn check_order(comm: &Comm, root: usize) -> Verdict {
    let run = |start: usize, end: usize| (start << 16 | end) as u64;
    let join =
        Op::from_fn(false, |left: u64, right: u64| match left & 0xffff == right >> 16 && left * right != 0 {
            true => left & !0xffff | right & 0xffff,
            false => 0,
        });
    let (rank, whole) = (comm.rank(), run(0, comm.size()));
    let (own, [mut total, mut all, mut through, mut before]) = (run(rank, rank + 1), [0u64; 4]);
    comm.reduce(&own, &mut total, &join, root)?;
    comm.allreduce(&own, &mut all, &join)?;
    comm.scan(&own, &mut through, &join)?;
    comm.exscan(&own, &mut before, &join)?;
    assert_eq!(
        [total, all, through, before],
        [if rank == root { whole } else { 0 }, whole, run(0, rank + 1), run(0, rank)]
    );
    Ok(())
}

/// On the world, and with its ranks out of the order of their nodes. The roots are on different nodes, and lead none.
fn check_all(world: &Comm, numbers: &[usize], bytes: &[usize]) -> Verdict {
    let shuffled = world.split(Some(0), (world.rank() % 3) as i32)?.unwrap();
    for (comm, root) in [(world, world.size() - 1), (&shuffled, world.size() / 2)] {
        check_order(comm, root)?;
        numbers.iter().try_for_each(|&len| check_whole(comm, root, len))?;
        bytes.iter().try_for_each(|&len| check_blocks(comm, root, len))?;
    }
    Ok(())
}

/// Gives each collective the algorithm with this number, or its last.
fn check_choice(number: usize) {
    ranks(7).on_nodes(&[1, 3]).run_bare(|| {
        for choice in SETTINGS.iter().filter(|setting| setting.name.ends_with("_algorithm")) {
            choice.set(number.min(*choice.range.end()))?;
        }
        setting("tree_radix").set(1 + number % 4)?;
        setting("alltoall_peers").set(1 + own_rank() % 3)?;
        let world = outrigger::init()?;
        check_all(&world, &[1, 5000], &[1, 700])?;
        Ok(world.finalize()?)
    });
}

macro_rules! choices {
    ($($name:ident $number:literal)*) => {$(
        #[test]
        fn $name() {
            check_choice($number);
        }
    )*};
}

choices! {
    the_first_algorithms_are_right 1
    the_second_algorithms_are_right 2
    the_third_algorithms_are_right 3
    the_fourth_algorithms_are_right 4
    the_fifth_algorithms_are_right 5
    the_sixth_algorithms_are_right 6
    the_seventh_algorithms_are_right 7
}

#[test]
fn the_table_is_right_on_uneven_nodes_with_more_segments_than_slots() {
    ranks(11).on_nodes(&[1, 4]).run(|world| check_all(world, &[3, 32 << 10, 140_001], &[5, 1100]));
}

#[test]
fn trees_by_numa_domain_are_right() {
    ranks(35).on_nodes(&[2]).run_bare(|| {
        // One rank is alone in its domain.
        setting("numa_domain").set(if own_rank() == 5 { 9 } else { 1 + own_rank() % 3 })?;
        setting("tree_radix").set(2)?;
        let world = outrigger::init()?;
        check_whole(&world, 7, 140_001)?;
        Ok(world.finalize()?)
    });
}

fn gauge(name: &str) -> usize {
    GAUGES.iter().find(|gauge| gauge.name == name).unwrap().read()
}

/// Whether the last rank puts its data in shared memory for a broadcast, a reduce and an allreduce. It starts them before
/// the others do.
fn shares_data(comm: &Comm, len: usize) -> outrigger::Result<[bool; 3]> {
    let (last, own) = (comm.size() - 1, operand(comm.rank(), len));
    let (mut sent, mut total, mut all) = (own.clone(), vec![0; len], vec![0; len]);
    if comm.rank() != last {
        receive(comm, last, 0)?;
    }
    let (before, mut levels) = (gauge("shared_bytes"), [0; 3]);
    scope(|scope| {
        let broadcast = comm.ibroadcast(scope, &mut sent, last)?;
        levels[0] = gauge("shared_bytes");
        let reduce = comm.ireduce(scope, Some((&own).into()), &mut total, &Op::SUM, 0)?;
        levels[1] = gauge("shared_bytes");
        let allreduce = comm.iallreduce(scope, Some((&own).into()), &mut all, &Op::SUM)?;
        levels[2] = gauge("shared_bytes");
        if comm.rank() == last {
            (0..last).try_for_each(|rank| comm.send(&0usize, rank, 0))?;
        }
        broadcast.wait().and(reduce.wait()).and(allreduce.wait())
    })?;
    assert!(
        sent == operand(last, len) && all == sums(comm.size(), len) && (comm.rank() != 0 || total == all)
    );
    assert!(gauge("shared_bytes") < before + 8 * len, "the slots have been freed");
    let mut shares = [(before, levels[0]), (levels[0], levels[1]), (levels[1], levels[2])]
        .map(|(before, after)| u8::from(after >= before + 8 * len));
    comm.broadcast(&mut shares, last)?;
    Ok(shares.map(|shares| shares == 1))
}

#[test]
fn a_node_of_200_ranks_passes_data_in_shared_memory() {
    ranks(200).on_nodes(&[1]).run(|world| {
        assert_eq!(shares_data(world, 4000)?, [true; 3]);
        check_order(world, 77)?;
        let mut all = vec![0u8; 200 * 1024];
        world.allgather(&[world.rank() as u8; 1024], &mut all)?;
        assert!(all.chunks(1024).zip(0..).all(|(block, rank)| block == [rank; 1024]));
        Ok(world.barrier()?)
    });
}

#[test]
fn each_node_of_several_passes_data_in_shared_memory() {
    ranks(6).on_nodes(&[2]).run(|world| {
        assert_eq!(shares_data(world, 4000)?, [true; 3]);
        Ok(())
    });
}

#[test]
fn a_sites_choice_holds_within_its_lengths_and_is_fixed_by_the_first_session() {
    ranks(4).on_nodes(&[1]).run_bare(|| {
        let algorithm = setting("bcast_algorithm");
        assert_eq!(failure(algorithm.set(algorithm.names.len())), Some(Class::Arg));
        algorithm.set(algorithm.names.iter().position(|&name| name == "tree").unwrap())?;
        setting("bcast_min_bytes").set(80_000)?;
        setting("bcast_max_bytes").set(88_000)?;
        let world = outrigger::init()?;
        assert!(algorithm.set(0).unwrap_err().detail().contains("bcast_algorithm can be set only before"));
        for (len, is_shared) in [(9_999, true), (10_000, false), (11_000, false), (11_001, true)] {
            assert_eq!(shares_data(&world, len)?[0], is_shared, "{len} numbers");
        }
        Ok(world.finalize()?)
    });
}

#[test]
fn an_unknown_algorithm_in_the_environment_is_refused_with_the_known_ones() {
    ranks(1).run_bare(|| {
        // SAFETY: no other thread of this rank reads the environment.
        unsafe { std::env::set_var("OUTRIGGER_SCAN_ALGORITHM", "ring") };
        let refusal = outrigger::init().err().unwrap();
        assert_eq!(
            refusal.detail(),
            r#"OUTRIGGER_SCAN_ALGORITHM is "ring", not one of auto, node_aware, recursive_doubling"#
        );
        Ok(())
    });
}

#[test]
fn ranks_that_differ_in_an_algorithm_end_the_job_and_do_not_hang() {
    ranks(4)
        .ending_with("allreduce_algorithm must be the same in all ranks, but is auto here and ring in rank")
        .run_bare(|| {
            if own_rank() >= 2 {
                // SAFETY: no other thread of this rank reads the environment.
                unsafe { std::env::set_var("OUTRIGGER_ALLREDUCE_ALGORITHM", "ring") };
            }
            let world = outrigger::init()?;
            // It may fail in some ranks before the job has ended.
            let _ = world.allreduce(&1u64, &mut 0u64, &Op::SUM);
            Ok(world.finalize()?)
        });
}

/// Checks how many messages small collectives send between nodes, all ranks together.
fn check_traffic(world: &Comm, nodes: usize) -> Verdict {
    let count = |call: &dyn Fn() -> outrigger::Result<()>| {
        let (before, mut sum) = (gauge("collective_remote_messages"), 0);
        call()?;
        world.allreduce(&(gauge("collective_remote_messages") - before), &mut sum, &Op::SUM).map(|()| sum)
    };
    let (size, cube) = (world.size(), 1 << nodes.ilog2());
    let in_doublings = nodes * nodes.next_power_of_two().ilog2() as usize;
    let in_cube = cube * nodes.ilog2() as usize + 2 * (nodes - cube);
    assert_eq!(count(&|| world.barrier())?, in_doublings);
    let window = outrigger::Window::allocate(world, 8, 8, &outrigger::Info::new())?;
    assert_eq!(count(&|| window.fence(true))?, in_doublings);
    window.free()?;
    for len in [1, 1500] {
        assert_eq!(count(&|| world.broadcast(&mut vec![0u64; len], size - 1))?, nodes - 1);
        assert_eq!(count(&|| world.reduce(&vec![1u64; len], &mut vec![0u64; len], &Op::SUM, 1))?, nodes - 1);
    }
    assert_eq!(count(&|| world.allreduce(&1u64, &mut 0u64, &Op::SUM))?, in_cube);
    assert_eq!(count(&|| world.allgather(&1u64, &mut vec![0u64; size]))?, in_doublings);
    assert_eq!(count(&|| world.gather(&1u64, &mut vec![0u64; size], 1))?, nodes - 1);
    assert_eq!(count(&|| world.scatter(&vec![0u64; size], &mut 0u64, size - 2))?, nodes - 1);
    assert_eq!(count(&|| world.alltoall(&vec![1u8; size], &mut vec![0u8; size]))?, nodes * (nodes - 1));
    Ok(())
}

/// On the world, and with neighbouring ranks on different nodes.
fn check_traffic_of(nodes: &'static [usize; 1]) {
    ranks(8 * nodes[0]).on_nodes(nodes).run(|world| {
        check_traffic(world, nodes[0])?;
        check_traffic(&world.split(Some(0), (world.rank() % 8) as i32)?.unwrap(), nodes[0])
    });
}

#[test]
fn messages_between_2_nodes_of_8_ranks_depend_on_the_nodes_alone() {
    check_traffic_of(&[2]);
}

#[test]
fn messages_between_20_nodes_of_8_ranks_depend_on_the_nodes_alone() {
    check_traffic_of(&[20]);
}

#[test]
fn empty_collectives_between_two_sides_send_nothing_and_later_ones_still_match() {
    ranks(4).on_nodes(&[2]).run(|world| {
        let (side, is_low) = (world.split(Some((world.rank() / 2) as u32), 0)?.unwrap(), world.rank() < 2);
        let inter = side.intercomm(0, Some((world, if is_low { 2 } else { 0 })), 0)?;
        let root = [Root::Here, Root::Beside, Root::Rank(0), Root::Rank(0)][world.rank()];
        let (before, none) = (gauge("collective_remote_messages"), [0u64; 0]);
        // The buffer of a rank beside the root does not count.
        inter.broadcast(&mut vec![0u64; usize::from(root == Root::Beside)], root)?;
        inter.reduce(&none, &mut { none }, &Op::SUM, root)?;
        inter.gather(&none, &mut { none }, root)?;
        inter.allreduce(&none, &mut { none }, &Op::SUM)?;
        inter.allgather(&none, &mut { none })?;
        assert_eq!(gauge("collective_remote_messages"), before);
        let mut sum = 0usize;
        inter.allreduce(&world.rank(), &mut sum, &Op::SUM)?;
        assert_eq!(sum, if is_low { 5 } else { 1 });
        Ok(())
    });
}
