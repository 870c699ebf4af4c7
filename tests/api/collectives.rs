//! The collectives' Rust API. The C cases try each algorithm.

use outrigger::{Blocking, Class, Op, scope};

use crate::job::ranks;
use crate::support::{LARGE, failure, noise};

#[test]
fn equal_blocks_are_cut_from_one_buffer() {
    ranks(3).run(|world| {
        let (rank, mut all, mut turned, mut one) = (world.rank(), [0usize; 3], [0usize; 3], 0usize);
        world.gather(&rank, &mut all, 2)?;
        world.broadcast(&mut all, 2)?;
        assert_eq!(all, [0, 1, 2]);
        world.scatter(&[5usize, 6, 7], &mut one, 1)?;
        world.allgather(&one, &mut all)?;
        assert_eq!(all, [5, 6, 7]);
        world.alltoall(&all.map(|value| 10 * value + rank), &mut turned)?;
        assert_eq!(turned, [0, 1, 2].map(|from| 10 * one + from));
        Ok(())
    });
}

#[test]
fn unequal_blocks_are_a_slice_each() {
    ranks(3).run(|world| {
        let rank = world.rank();
        let mut all: Vec<_> = (0..3).map(|from| vec![0usize; from]).collect();
        world.allgatherv(&vec![rank; rank], &mut all)?;
        assert_eq!(all, [vec![], vec![1], vec![2, 2]]);
        let mut rooms = vec![vec![0usize; rank]; 3];
        world.alltoallv(&all, &mut rooms)?;
        assert_eq!(rooms.concat(), vec![rank; 3 * rank]);
        Ok(())
    });
}

#[test]
fn reductions_keep_the_order_of_the_ranks() {
    ranks(3).run(|world| {
        let append = Op::from_fn(false, |left: u64, right: u64| left * 10u64.pow(right.ilog10() + 1) + right);
        let (rank, digit) = (world.rank(), world.rank() as u64 + 1);
        let [mut total, mut through, mut before, mut share] = [0u64; 4];
        scope(|scope| {
            let reduce = world.ireduce(scope, Some((&digit).into()), &mut total, &append, 1)?;
            world.scan(&digit, &mut through, &append)?;
            world.exscan(&digit, &mut before, &append)?;
            world.reduce_scatter_block(&[digit, digit + 3, digit + 6], &mut share, &append)?;
            reduce.wait()
        })?;
        assert_eq!(
            [total, through, before, share],
            [[0, 1, 0, 123], [123, 12, 1, 456], [0, 123, 12, 789]][rank]
        );
        Ok(())
    });
}

#[test]
fn buffers_that_do_not_fit_the_ranks_are_refused() {
    ranks(2).run(|world| {
        let (mut one, mut three) = (0, [0; 3]);
        assert_eq!(failure(world.allgather(&1, &mut three)), Some(Class::Count));
        assert_eq!(failure(world.allgatherv(&1, &mut three)), Some(Class::Count));
        assert_eq!(failure(world.reduce_scatter_block(&[1, 2, 3], &mut one, &Op::SUM)), Some(Class::Count));
        assert_eq!(
            failure(world.reduce_scatter(&[1, 2, 3, 4], &mut one, &[2, 2], &Op::SUM)),
            Some(Class::Count)
        );
        let wrapping = [usize::MAX, 4];
        assert_eq!(
            failure(world.ireduce_scatter(Blocking, None, &mut three, &wrapping, &Op::SUM)),
            Some(Class::Count)
        );
        assert_eq!(failure(world.scan(&1.0, &mut one, &Op::SUM)), Some(Class::Type));
        Ok(())
    });
}

#[test]
fn ragged_blocks_of_several_segments_reach_all() {
    ranks(4).run(|world| {
        let blocks = [0, 1500, 128 << 10, (384 << 10) + 1].map(|len| noise(len, len));
        let mut rooms = blocks.each_ref().map(|block| vec![0u8; block.len()]);
        world.allgatherv(&blocks[world.rank()], &mut rooms)?;
        assert!(rooms == blocks);
        Ok(())
    });
}

#[test]
fn a_long_broadcast_into_too_short_a_room_fails_that_rank_alone() {
    ranks(3).on_nodes(&[1]).run(|world| {
        let (whole, len) = (noise(1, LARGE), if world.rank() == 1 { LARGE / 3 } else { LARGE });
        let mut buffer = if world.rank() == 0 { whole.clone() } else { vec![0; len] };
        assert_eq!(failure(world.broadcast(&mut buffer, 0)), (world.rank() == 1).then_some(Class::Truncate));
        assert!(buffer == whole[..len]);
        Ok(world.barrier()?)
    });
}

#[test]
fn two_ranks_reduce_a_long_array_whichever_of_them_does_so_in_place() {
    ranks(2).run(|world| {
        let operand: Vec<_> = (0..LARGE / 3).map(|place| place * (world.rank() + 1)).collect();
        for in_place in [[false, false], [false, true], [true, true]] {
            let (data, mut result) = match in_place[world.rank()] {
                true => (None, operand.clone()),
                false => (Some((&operand).into()), vec![0; operand.len()]),
            };
            world.iallreduce(Blocking, data, &mut result, &Op::SUM)?;
            assert!(result.into_iter().eq((0..LARGE / 3).map(|place| 3 * place)));
        }
        Ok(())
    });
}
