//! Making and freeing intracommunicators.

use outrigger::comm::SplitType;
use outrigger::group::Comparison;
use outrigger::{Class, Comm, Immediate, Info, Result, scope};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, failure, give_cue, members, noise, receive};

#[test]
fn a_duplicate_has_the_same_ranks_and_its_own_messages() {
    ranks(2).run(|world| {
        let (copy, peer) = (world.dup()?, 1 - world.rank());
        assert_eq!((copy.compare(world), copy.compare(&copy)), (Some(Comparison::Identical), None));
        world.send(&1usize, peer, 0)?;
        copy.send(&2usize, peer, 0)?;
        assert_eq!([receive(&copy, peer, 0)?, receive(world, peer, 0)?], [2, 1]);
        Ok(())
    });
}

#[test]
fn a_message_waits_for_its_communicator_though_the_sender_has_freed_it() {
    ranks(2).run(|world| {
        let idup = |parent: &Comm| parent.idup(Immediate, &Info::new())?.wait();
        if world.rank() == 0 {
            (0..2000usize).try_for_each(|turn| idup(&idup(world)?)?.send(&turn, 1, 0))?;
            return Ok(world.barrier()?);
        }
        world.barrier()?;
        for turn in 0..2000 {
            assert_eq!(receive(&idup(&idup(world)?)?, 0, 0)?, turn);
        }
        Ok(())
    });
}

#[test]
fn a_split_orders_each_colour_by_key_and_then_by_rank() {
    ranks(6).on_nodes(&[1, 2, 4]).run(|world| {
        let (colour, key) =
            [(Some(7), 5), (Some(0), 0), (Some(7), -1), (None, 0), (Some(0), 0), (Some(7), 5)][world.rank()];
        let found = world.split(colour, key)?.as_ref().map(members).transpose()?;
        assert_eq!(found, colour.map(|colour| if colour == 7 { vec![2, 0, 5] } else { vec![1, 4] }));
        Ok(())
    });
}

#[test]
fn a_split_by_shared_memory_tells_nodes_apart() {
    ranks(4).on_nodes(&[2]).run(|world| {
        let node = world.split_type(Some(SplitType::Shared), 0, &Info::new())?.unwrap();
        assert_eq!(members(&node)?, [world.rank() & 2, world.rank() | 1]);
        Ok(())
    });
}

#[test]
fn create_makes_disjoint_groups_in_one_call() {
    ranks(5).run(|world| {
        let mine: &[usize] = [&[3, 0][..], &[1, 4], &[], &[3, 0], &[1, 4]][world.rank()];
        let child = world.create(&world.group().incl(mine)?)?;
        assert_eq!(child.as_ref().map_or(Ok(vec![]), members)?, mine);
        assert_eq!(failure(world.self_comm().create(world.group())), Some(Class::Group));
        Ok(())
    });
}

#[test]
fn create_group_involves_only_its_members() {
    ranks(3).run(|world| {
        if world.rank() != 1 {
            let group = world.group().incl(&[2, 0])?;
            let (first, second) =
                (world.create_group(&group, 0)?.unwrap(), world.create_group(&group, 0)?.unwrap());
            assert_eq!(first.compare(&second), Some(Comparison::Identical));
            assert_eq!(members(&second)?, [2, 0]);
        }
        assert_eq!(members(&world.dup()?)?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn constructors_on_different_parents_start_in_any_order() {
    ranks(3).run(|world| {
        let mut parents = (0..3).map(|index| Ok((index, world.dup()?))).collect::<Result<Vec<_>>>()?;
        parents.rotate_left(world.rank());
        let start = |(index, parent): &(usize, Comm)| {
            Ok((*index, parent.isplit(Immediate, Some(0), ((world.rank() + index) % 3) as i32)?))
        };
        let mut splits = parents.iter().map(start).collect::<Result<Vec<_>>>()?;
        splits.sort_by_key(|&(index, _)| index);
        for ((_, split), expected) in splits.into_iter().zip([[0, 1, 2], [2, 0, 1], [1, 2, 0]]) {
            assert_eq!(members(&split.wait()?.unwrap())?, expected);
        }
        Ok(())
    });
}

#[test]
fn thousands_of_splits_start_before_the_other_rank_calls() {
    ranks(2).run(|world| {
        if world.rank() == 1 {
            await_cue("started");
        }
        let key = |turn: usize| ((turn + world.rank()) % 2) as i32;
        let splits = (0..3000).map(|turn| world.isplit(Immediate, Some(0), key(turn)));
        let splits = splits.collect::<Result<Vec<_>>>()?;
        if world.rank() == 0 {
            give_cue("started");
        }
        for (turn, split) in splits.into_iter().enumerate().rev() {
            assert_eq!(split.wait()?.unwrap().rank(), key(turn) as usize);
        }
        Ok(())
    });
}

#[test]
fn a_nonblocking_free_ends_once_all_have_freed() {
    ranks(2).run(|world| {
        let comm = world.dup()?;
        if world.rank() == 1 {
            receive(world, 0, 0)?;
            return Ok(comm.free()?);
        }
        let mut freeing = comm.ifree(Immediate)?;
        assert!(freeing.test().is_none());
        world.send(&0usize, 1, 0)?;
        Ok(freeing.wait()?)
    });
}

#[test]
fn pending_operations_outlive_their_communicator() {
    ranks(2).run(|world| {
        let (comm, peer) = (world.dup()?, 1 - world.rank());
        let (message, mut room) = (noise(peer, LARGE), vec![0; LARGE]);
        let child = scope(|scope| {
            let (send, split) = (comm.isend(scope, &message, peer, 0)?, comm.isplit(Immediate, Some(0), 0)?);
            let receive = comm.irecv(scope, &mut room, peer, 0)?;
            comm.free().and(send.wait()).and(receive.wait()).and(split.wait())
        })?;
        assert!(room == noise(world.rank(), LARGE));
        assert_eq!(members(&child.unwrap())?, [0, 1]);
        Ok(())
    });
}

#[test]
fn churn_leaves_communicators_that_work() {
    ranks(3).run(|world| {
        for turn in 0..20_000 {
            let comm = world.dup()?;
            if turn % 1000 == 999 {
                assert_eq!(members(&comm)?, [0, 1, 2]);
            } else if turn % 10 == world.rank() {
                comm.revoke();
            }
        }
        Ok(())
    });
}
