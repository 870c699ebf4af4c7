//! Objects in jobs of many nodes: what they cost a rank, and that the compact forms mean what the long ones do.

use std::fs;
use std::path::PathBuf;

use outrigger::comm::{Edge, SplitType};
use outrigger::window::LockMode;
use outrigger::{Blocking, Comm, Group, Info, Op, Result, Window};

use crate::job::ranks;

/// The bytes of the heap that an object takes. It is the median of many, which leaves out what a rank sets up once for its
/// peers, such as links and lanes.
fn bytes_each<T>(make: impl Fn() -> Result<T>) -> Result<usize> {
    const COUNT: usize = 21;

    let in_use = || {
        // SAFETY: it takes no argument.
        let heap = unsafe { libc::mallinfo2() };
        heap.uordblks + heap.hblkhd
    };
    let mut growths = [0; COUNT];
    for growth in &mut growths {
        let before = in_use();
        // It stays until the job ends, so that no later one gets its memory.
        std::mem::forget(make()?);
        *growth = in_use().saturating_sub(before);
    }
    growths.sort_unstable();
    Ok(growths[COUNT / 2])
}

#[test]
fn a_ranks_memory_for_an_object_does_not_grow_with_the_job() {
    let report =
        |size: usize| PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("memory-of-{size}-ranks"));
    let costs = [(16, &[2]), (160, &[20])].map(|(size, nodes)| {
        ranks(size).on_nodes(nodes).run(|world| {
            let (rank, size) = (world.rank(), world.size());
            let window = || {
                let window = Window::allocate(world, 64, 8, &Info::new())?;
                window.fence(false)?;
                window.put(&rank, ((rank + 8) % size, 0))?;
                window.fence(true).map(|()| window)
            };
            let half = || world.split(Some((rank < size / 2).into()), rank as i32);
            let (own, mut all) =
                ([bytes_each(|| world.dup())?, bytes_each(half)?, bytes_each(window)?], [0; 3]);
            world.allreduce(&own, &mut all, &Op::SUM)?;
            if rank == 0 {
                fs::write(report(size), serde_json::to_string(&all.map(|sum| sum / size))?)?;
            }
            Ok(())
        });
        serde_json::from_slice::<[usize; 3]>(&fs::read(report(size)).unwrap()).unwrap()
    });
    println!("bytes for a dup, a split and a window, with 16 ranks and with 160: {costs:?}");
    assert!(costs[0].iter().zip(costs[1]).all(|(&small, large)| large < 2 * small), "{costs:?}");
}

type Choice = fn(usize) -> (Option<u32>, i32);

const CHOICES: [Choice; 14] = [
    |rank| (Some(rank as u32 / 2), rank as i32),
    |rank| (Some(rank as u32 / 2), rank as i32 % 3),
    |rank| (Some(rank as u32 % 9), -(rank as i32)),
    |rank| (Some(rank as u32 % 10), rank as i32 % 3),
    |rank| (Some(rank as u32 % 2), rank as i32),
    |rank| (Some(rank as u32 % 5), -(rank as i32)),
    |rank| (Some(rank as u32 / 6), rank as i32 % 4),
    |rank| (Some(rank as u32 % 3), rank as i32 / 7),
    |rank| (Some((rank >= 11).into()), 0),
    |rank| (Some(rank as u32 / 2 % 3), rank as i32),
    |rank| ((rank % 6 != 1).then_some(u32::MAX), rank as i32),
    |rank| ((rank > 0).then(|| 50 + (rank as u32 - 1) / 2), 3),
    |rank| (Some(0), if rank == 9 { -1 } else { rank as i32 }),
    |rank| (Some((rank * rank % 11) as u32 / 3), (rank * 7 % 5) as i32 - 2),
];

fn expected(side: &Group, colour: Option<u32>, choice: Choice) -> Result<Option<Group>> {
    let mut ranks: Vec<_> =
        (0..side.size()).filter(|&rank| colour.is_some() && choice(rank).0 == colour).collect();
    ranks.sort_by_key(|&rank| choice(rank).1);
    Ok(Some(side.incl(&ranks)?).filter(|group| !group.is_empty()))
}

/// The same ranks in other orders, and every other one.
fn parents(world: &Comm) -> Result<Vec<Comm>> {
    let rank = world.rank() as i32;
    let choices = [(0, rank), (0, -rank), (0, rank % 6), (rank as u32 % 2, rank)];
    choices.into_iter().map(|(colour, key)| Ok(world.split(Some(colour), key)?.unwrap())).collect()
}

#[test]
fn combined_posts_split_as_single_ones_do() {
    ranks(23).on_nodes(&[4]).run(|world| {
        let parents = parents(world)?;
        let inter = parents[3].intercomm(0, Some((world, 1 - world.rank() % 2)), 0)?;
        for choice in CHOICES {
            for parent in &parents {
                let (colour, key) = choice(parent.rank());
                let child = parent.split(colour, key)?;
                assert_eq!(
                    child.map(|child| child.group().clone()),
                    expected(parent.group(), colour, choice)?
                );
            }
            let (colour, key) = choice(inter.rank());
            let sides = |child: Comm| (child.group().clone(), child.remote_group().unwrap().clone());
            let [own, remote] =
                [inter.group(), inter.remote_group()?].map(|side| expected(side, colour, choice));
            assert_eq!(inter.split(colour, key)?.map(sides), own?.zip(remote?));
        }
        let first = world.rank() / 6 * 6;
        let node = world.split_type(Some(SplitType::Shared), -(world.rank() as i32), &Info::new())?.unwrap();
        assert_eq!(*node.group(), world.group().incl(&Vec::from_iter((first..23.min(first + 6)).rev()))?);
        Ok(())
    });
}

#[test]
fn every_part_of_a_window_is_found_however_the_ranks_lie_on_the_nodes() {
    ranks(20).on_nodes(&[3]).run(|world| {
        for (comm, sizes) in parents(world)?.iter().zip([1, 3, 20, 1]) {
            let (rank, size, words) = (comm.rank(), comm.size(), |rank: usize| 2 + rank % sizes);
            let window = Window::allocate(comm, 8 * words(rank), 8, &Info::new())?;
            for unchecked in [false, true] {
                window.lock_all(unchecked)?;
                for other in 0..size {
                    window.accumulate(&1u64, (other, words(other) - 1), &Op::SUM)?;
                    assert!(window.put(&1u64, (other, words(other))).is_err());
                }
                window.unlock_all()?;
                assert!(window.put(&1u64, (size - 1 - rank, 0)).is_err());
            }
            window.fence(false)?;
            window.put(&rank, ((rank + 7) % size, 0))?;
            window.fence(true)?;
            let (mut first, mut count) = (0usize, 0u64);
            window.lock(rank, LockMode::Exclusive)?;
            window.get(&mut first, (rank, 0))?;
            window.get(&mut count, (rank, words(rank) - 1))?;
            window.unlock(rank)?;
            assert_eq!(((first + 7) % size, count), (rank, 2 * size as u64));
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn the_edges_of_a_distributed_graph_come_in_the_order_of_their_givers() {
    ranks(11).on_nodes(&[3]).run(|world| {
        let given = |giver: usize| {
            (0..giver * 9).map(move |i| Edge {
                source: i % 11,
                destination: i * giver % 11,
                weight: (100 * giver + i) as u32,
            })
        };
        let graph = world.idist_graph_create(Blocking, given(world.rank()).collect(), true, &Info::new())?;
        let leaving = (0..11).flat_map(given).filter(|edge| edge.source == world.rank());
        let entering = (0..11).flat_map(given).filter(|edge| edge.destination == world.rank());
        let graph = graph.dist_graph()?;
        assert_eq!(graph.destinations().weights, Some(leaving.map(|edge| edge.weight).collect()));
        assert_eq!(graph.sources().ranks, Vec::from_iter(entering.map(|edge| edge.source)));
        Ok(())
    });
}
