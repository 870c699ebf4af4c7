//! Replacing dead ranks, by hand and by `run_resilient`. The C cases in `tests/repair` try the rest.

use std::ops::ControlFlow::{Break, Continue};

use outrigger::{Class, Error, Op};

use crate::job::{folder, own_rank, ranks};
use crate::status::job_in;
use crate::support::{die, failure, kill};

#[test]
fn a_replacement_stands_in_the_status_under_its_rank() {
    ranks(3).replacing().run_bare(|| {
        let mut world = outrigger::init()?;
        let comm = match world.take_repaired() {
            Some(comm) => comm,
            None => {
                kill(&world, 1);
                world.repair()?
            }
        };
        let mut pids = [0; 3];
        comm.allgather(&std::process::id(), &mut pids)?;
        if comm.rank() == 0 {
            let job = job_in(&["running", "waiting", "waiting"]);
            assert!((0..3).all(|rank| job["ranks"][rank]["pid"] == pids[rank]), "{job}");
        }
        comm.barrier()?;
        Ok(world.finalize()?)
    });
}

#[test]
fn a_rank_that_dies_before_it_starts_mpi_is_replaced() {
    ranks(3).replacing().run_bare(|| {
        if own_rank() == 2 && std::fs::File::create_new(folder().join("first life")).is_ok() {
            die();
        }
        let members = outrigger::init()?.run_resilient(
            |_| Ok(0_usize),
            |comm, sum| comm.allreduce(&1_usize, &mut *sum, &Op::SUM).map(|()| Break(*sum)),
        )?;
        assert_eq!(members, 3);
        Ok(())
    });
}

#[test]
fn a_resilient_loop_goes_back_to_a_saved_state_and_gives_the_same_result() {
    ranks(4).replacing().run_bare(|| {
        let world = outrigger::init()?;
        let (is_replacement, mut starts) = (world.is_revoked(), 0);
        let start = |_: &_| {
            starts += 1;
            Ok(Vec::<usize>::new())
        };
        let sums = world.run_resilient(start, |comm, sums| {
            if !is_replacement && [(0, 7), (3, 7), (2, 19)].contains(&(comm.rank(), sums.len())) {
                die();
            }
            let mut sum = 0;
            comm.allreduce(&(sums.len() * comm.rank()), &mut sum, &Op::SUM)?;
            sums.push(sum + comm.rank());
            Ok(if sums.len() == 20 { Break(sums.clone()) } else { Continue(()) })
        })?;
        assert_eq!(sums, Vec::from_iter((0..20).map(|step| 6 * step + own_rank())));
        assert_eq!(starts, usize::from(!is_replacement));
        Ok(())
    });
}

#[test]
fn a_step_that_fails_with_no_death_ends_the_loop_in_all_ranks() {
    ranks(3).run_bare(|| {
        let outcome = outrigger::init()?.run_resilient(
            |_| Ok(()),
            |comm, ()| match comm.rank() {
                1 => Err(Error::new(Class::Io, "the input is gone")),
                _ => comm.barrier().map(|()| Continue::<()>(())),
            },
        );
        assert_eq!(failure(outcome), Some(if own_rank() == 1 { Class::Io } else { Class::Other }));
        Ok(())
    });
}

#[test]
fn a_step_that_revokes_is_not_repeated_for_ever() {
    ranks(2).run_bare(|| {
        let outcome = outrigger::init()?.run_resilient(
            |_| Ok(()),
            |comm, ()| {
                comm.revoke();
                comm.barrier().map(Break)
            },
        );
        assert_eq!(failure(outcome), Some(Class::Revoked));
        Ok(())
    });
}
