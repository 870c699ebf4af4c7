//! Revokes, deaths, agreement and shrinking.

use outrigger::{Class, Comm, Immediate, Op, Peer, Result, SendMode, scope};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, await_revoke, die, failure, give_cue, kill, members, receive};

const REVOKED: Option<Class> = Some(Class::Revoked);
const DEAD: Option<Class> = Some(Class::ProcFailed);

#[test]
fn a_revoke_ends_all_that_is_pending_or_to_come_on_its_communicator_alone() {
    ranks(4).on_nodes(&[1, 2, 4]).run(|world| {
        let (comm, message, mut room) = (world.dup()?, vec![0u8; LARGE], 0);
        if world.rank() == 3 {
            world.barrier()?;
            comm.revoke();
        } else {
            let failures = scope(|scope| {
                let (send, receive) =
                    (comm.isend(scope, &message, 3, 0)?, comm.irecv(scope, &mut room, Peer::Any, 1)?);
                let (barrier, split) = (comm.ibarrier(Immediate)?, comm.isplit(Immediate, Some(0), 0)?);
                world.barrier()?;
                Ok::<_, outrigger::Error>([
                    failure(send.wait()),
                    failure(receive.wait()),
                    failure(barrier.wait()),
                    failure(split.wait()),
                ])
            })?;
            assert_eq!(failures, [REVOKED; 4]);
        }
        assert_eq!(
            [failure(comm.send(&0, 0, 0)), failure(comm.probe(0, 0)), failure(comm.dup())],
            [REVOKED; 3]
        );
        assert_eq!(comm.agree(!(1 << world.rank()))?.into_result()?, !0b1111);
        assert_eq!([members(world)?, members(&comm.shrink()?)?], [[0, 1, 2, 3]; 2]);
        Ok(())
    });
}

#[test]
fn a_revoke_waits_for_a_communicator_that_is_yet_to_be_made() {
    ranks(2).run(|world| {
        if world.rank() == 0 {
            world.dup()?.revoke();
        }
        world.barrier()?;
        if world.rank() == 1 {
            assert_eq!(failure(receive(&world.dup()?, 0, 0)), REVOKED);
        }
        Ok(())
    });
}

#[test]
fn a_revoke_outlives_the_rank_that_started_it() {
    ranks(4).losing(1).run(|world| {
        let comm = world.dup()?;
        comm.agree(0)?.into_result()?;
        if world.rank() == 0 {
            comm.revoke();
            die();
        }
        assert_eq!(failure(receive(&comm, world.rank(), 0)), REVOKED);
        Ok(())
    });
}

#[test]
fn a_rank_that_gives_up_without_finalizing_has_died() {
    ranks(2).losing(1).run_bare(|| {
        let world = outrigger::init()?;
        if world.rank() == 0 {
            assert_eq!(failure(receive(&world, 1, 0)), DEAD);
            return Ok(world.finalize()?);
        }
        std::process::exit(give_up(world))
    });

    fn give_up(_: outrigger::World) -> i32 {
        1
    }
}

#[test]
fn a_rank_that_drops_its_session_and_exits_with_an_error_has_died() {
    ranks(2).losing(1).run_bare(|| {
        let session = outrigger::Session::new(&outrigger::Info::new())?;
        let comm =
            outrigger::Comm::from_group(&session.group("mpi://WORLD")?, "both", &outrigger::Info::new())?
                .unwrap();
        comm.barrier()?;
        if comm.rank() == 0 {
            assert_eq!(failure(receive(&comm, 1, 0)), DEAD);
            return Ok(());
        }
        drop(session);
        std::process::exit(1)
    });
}

#[test]
fn a_death_fails_only_what_needs_the_dead_rank() {
    ranks(3).losing(1).run(|world| {
        let (message, mut room) = (vec![0u8; LARGE], 0);
        let failures = scope(|scope| {
            let large = world.isend(scope, &message, 1, 0)?;
            let synchronous = world.isend_in(scope, SendMode::Synchronous, &0, 1, 0)?;
            let receive = world.irecv(scope, &mut room, 1, 1)?;
            kill(world, 1);
            Ok::<_, outrigger::Error>([
                failure(large.wait()),
                failure(synchronous.wait()),
                failure(receive.wait()),
            ])
        })?;
        assert_eq!(failures, [DEAD; 3]);
        assert_eq!([failure(world.send(&0, 1, 0)), failure(world.probe(1, 0))], [DEAD; 2]);
        assert_eq!([failure(world.barrier()), failure(members(world)), failure(world.dup())], [DEAD; 3]);
        assert_eq!(world.failed(), world.group().incl(&[1])?);
        assert_eq!(members(&world.create_group(&world.group().excl(&[1])?, 0)?.unwrap())?, [0, 2]);
        Ok(())
    });
}

#[test]
fn a_death_ends_a_collective_and_a_split_that_wait_for_it() {
    ranks(5).losing(1).run(|world| {
        if world.rank() == 2 {
            kill(world, 2);
        }
        let (barrier, split) = (world.ibarrier(Immediate)?, world.isplit(Immediate, Some(0), 0)?);
        kill(world, 2);
        assert_eq!([failure(barrier.wait()), failure(split.wait())], [DEAD; 2]);
        Ok(())
    });
}

#[test]
fn a_wildcard_receive_stalls_until_the_death_is_acknowledged() {
    ranks(3).losing(1).run(|world| {
        kill(world, 2);
        if world.rank() == 1 {
            receive(world, 0, 0)?;
            return Ok(world.send(&4, 0, 0)?);
        }
        let mut room = 0;
        assert_eq!(failure(world.recv(&mut room, Peer::Any, 0)), DEAD);
        scope(|scope| {
            let mut request = world.irecv(scope, &mut room, Peer::Any, 0)?;
            assert_eq!(failure(request.wait_in_place()), Some(Class::ProcFailedPending));
            assert_eq!((world.ack_failed(usize::MAX), world.acked()), (1, world.failed()));
            world.send(&0usize, 1, 0)?;
            request.wait()
        })?;
        assert_eq!(room, 4);
        Ok(())
    });
}

#[test]
fn an_agreement_reports_a_death_until_all_have_acknowledged_it() {
    ranks(4).on_nodes(&[1, 2, 4]).losing(1).run(|world| {
        kill(world, 0);
        for last_to_acknowledge in 0..4 {
            if world.rank() == last_to_acknowledge {
                world.ack_failed(1);
            }
            let agreement = world.agree(!(1 << world.rank()))?;
            assert_eq!(agreement.flag, !0b1110);
            assert_eq!(failure(agreement.into_result()), DEAD.filter(|_| last_to_acknowledge < 3));
        }
        Ok(())
    });
}

#[test]
fn survivors_shrink_again_and_again_down_to_one() {
    ranks(5).on_nodes(&[1, 2, 4]).losing(4).run(|world| {
        let (mut comm, mut alive) = (world.dup()?, vec![0, 1, 2, 3, 4]);
        for victim in [0, 3, 1, 0] {
            kill(&comm, victim);
            alive.remove(victim);
            comm = comm.shrink()?;
            assert_eq!(members(&comm)?, alive);
        }
        Ok(())
    });
}

#[test]
fn a_shrink_that_has_started_survives_a_death_and_a_revoke() {
    ranks(3).losing(1).run(|world| {
        let comm = world.dup()?;
        if world.rank() == 1 {
            await_cue("0");
            await_cue("2");
            comm.revoke();
            die();
        }
        let shrink = comm.ishrink(Immediate)?;
        give_cue(&world.rank().to_string());
        assert_eq!(members(&shrink.wait()?)?, [0, 2]);
        await_revoke(&comm);
        Ok(())
    });
}

#[test]
fn a_sum_is_right_or_fails_whenever_ranks_die() {
    fn sum_until_failure(comm: &Comm, fatal_turn: Option<usize>) -> Result<()> {
        for turn in 0.. {
            let (mine, mut total) = (vec![turn; 1 + turn % 2 * 20_000], vec![0; 1 + turn % 2 * 20_000]);
            scope(|scope| {
                let sum = comm.iallreduce(scope, Some((&mine).into()), &mut total, &Op::SUM)?;
                if fatal_turn == Some(turn) {
                    die();
                }
                sum.wait()
            })?;
            assert!(total == vec![turn * comm.size(); mine.len()]);
        }
        unreachable!()
    }

    ranks(6).on_nodes(&[1, 2, 4]).losing(4).run(|world| {
        let mut comm = world.shrink()?;
        while comm.size() > 2 {
            let fatal_turn = (comm.rank() == 1).then_some(comm.size());
            assert_eq!(failure(sum_until_failure(&comm, fatal_turn)), DEAD);
            comm = comm.shrink()?;
        }
        assert_eq!(members(&comm)?, [0, 5]);
        Ok(())
    });
}

#[test]
fn freeing_waits_for_no_one_after_a_revoke_or_a_death() {
    ranks(3).losing(1).run(|world| {
        let (revoked, bereaved) = (world.dup()?, world.dup()?);
        if world.rank() == 0 {
            revoked.revoke();
            revoked.disconnect()?;
        }
        kill(world, 2);
        if world.rank() == 0 {
            bereaved.disconnect()?;
            give_cue("freed");
        } else {
            await_cue("freed");
            assert_eq!(failure(bereaved.barrier()), DEAD);
        }
        Ok(())
    });
}
