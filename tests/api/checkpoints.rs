//! Checkpoints in the daemons. `tests/cases/checkpoint_*.c` have sizes, datatypes, limits and the deaths of ranks.

use std::process::Command;
use std::thread;

use outrigger::{Class, Comm, Immediate, Result, checkpoint};
use rustix::process::{Signal, getppid, kill_process};

use crate::job::{is_standing, ranks};
use crate::support::{await_cue, die, failure, give_cue, noise};

const BYTES: usize = 700_000;

fn load(name: &str, rank: usize) -> Result<Vec<u8>> {
    let mut part = vec![0; BYTES];
    let status = checkpoint::load(name, rank, &mut part)?;
    part.truncate(status.bytes);
    Ok(part)
}

/// The sum of a count over the nodes, as `outrigger status` tells it.
fn status_of_checkpoints(count: &str) -> u64 {
    let output =
        Command::new(env!("CARGO_BIN_EXE_test-launcher")).args(["status", "--json"]).output().unwrap();
    let status: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let nodes = status["jobs"][0]["nodes"].as_array().unwrap();
    nodes.iter().map(|node| node["checkpoints"][count].as_u64().unwrap()).sum()
}

/// Each rank has a node to itself. The victims kill their daemons, once all of `comm` have come here.
fn lose_nodes(comm: &Comm, victims: &[usize]) -> Result<Comm> {
    _ = comm.agree(1)?;
    if victims.contains(&comm.rank()) {
        kill_process(getppid().unwrap(), Signal::KILL).unwrap();
        die();
    }
    loop {
        let survivors = comm.shrink()?;
        if survivors.size() + victims.len() == comm.size() {
            return Ok(survivors);
        }
    }
}

#[test]
fn a_save_takes_effect_though_its_members_are_outside_the_library() {
    ranks(3).run(|world| {
        if let Some(savers) = world.split((world.rank() > 0).then_some(0), 0)? {
            let request = checkpoint::isave(Immediate, "state", &noise(savers.rank(), BYTES), &savers)?;
            await_cue("loaded");
            return Ok(request.wait()?);
        }
        while checkpoint::probe("state", 1)?.is_none() {
            thread::yield_now();
        }
        assert!((0..2).all(|rank| load("state", rank).unwrap() == noise(rank, BYTES)));
        give_cue("loaded");
        Ok(())
    });
}

#[test]
fn a_long_part_is_loaded_at_any_alignment() {
    ranks(1).run(|world| {
        let part = noise(1, 4099).repeat(2100);
        let mut room = vec![0; part.len() + 4];
        checkpoint::save("state", &part[1..], world)?;
        assert_eq!(checkpoint::load("state", 0, &mut room[3..])?.bytes, part.len() - 1);
        assert!(room == [&[0; 3], &part[1..], &[0; 2]].concat());
        Ok(())
    });
}

#[test]
fn memory_stays_flat_shows_in_status_and_is_given_back() {
    ranks(2).on_nodes(&[1]).run(|world| {
        for version in 0..200 {
            checkpoint::save("state", &noise(version, 4096), world)?;
            assert!(load("state", 1 - world.rank())? == noise(version, 4096));
            world.barrier()?;
        }
        if world.rank() == 0 {
            assert_eq!(["bytes", "parts"].map(status_of_checkpoints), [4 * 4096, 2]);
        }
        checkpoint::delete("state", world)?;
        if world.rank() == 0 {
            assert_eq!(["bytes", "parts"].map(status_of_checkpoints), [0, 0]);
        }
        Ok(world.barrier()?)
    });
}

#[test]
fn a_nodes_death_loses_nothing_and_the_second_copies_are_restored() {
    ranks(3).on_nodes(&[3]).losing(2).run(|world| {
        checkpoint::save("state", &noise(world.rank(), BYTES), world)?;
        let two = lose_nodes(world, &[0])?;
        assert!((0..3).all(|rank| load("state", rank).unwrap() == noise(rank, BYTES)));
        while two.rank() == 0 && status_of_checkpoints("parts") < 6 {}
        lose_nodes(&two, &[0])?;
        assert!((0..3).all(|rank| load("state", rank).unwrap() == noise(rank, BYTES)));
        Ok(())
    });
}

#[test]
fn a_part_whose_copies_are_all_lost_is_an_error_and_not_an_older_one() {
    // Stopping a job's own daemon would not keep a standing one from restoring the copy.
    if is_standing() {
        return;
    }
    ranks(3).on_nodes(&[3]).losing(2).run(|world| {
        checkpoint::save("state", &noise(9, 10), world)?;
        checkpoint::save("state", &noise(world.rank(), BYTES), world)?;
        // Both daemons stop before either dies, so neither can restore a copy.
        let mut daemons = [0; 3];
        world.allgather(&getppid().unwrap().as_raw_nonzero().get(), &mut daemons[..])?;
        _ = world.agree(1)?;
        if world.rank() > 0 {
            loop {
                thread::park();
            }
        }
        for (signal, daemon) in [(Signal::STOP, 1), (Signal::STOP, 2), (Signal::KILL, 1), (Signal::KILL, 2)] {
            kill_process(rustix::process::Pid::from_raw(daemons[daemon]).unwrap(), signal)?;
        }
        assert_eq!(
            [failure(load("state", 1)), failure(checkpoint::probe("state", 1))],
            [Some(Class::ProcFailed); 2]
        );
        assert!([0, 2].into_iter().all(|rank| load("state", rank).unwrap() == noise(rank, BYTES)));
        Ok(())
    });
}
