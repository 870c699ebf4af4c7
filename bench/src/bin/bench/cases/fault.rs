//! Revoking, agreeing and recovering. A revoke is timed from rank 0's call until the last rank has seen it.

use outrigger::{Class, Comm, Info, Op, Session, scope};
use outrigger_bench::results::new_histogram;
use rustix::process::{Signal, getpid, kill_process};

use super::Axis::{Counts, Forms};
use super::lifecycle::{comms, count_members, finish, of_session, repeat};
use super::message::wait_for;
use super::{Body, Case, Point, Samples, case};
use crate::clock::Clock;
use crate::payload::{Layout, Payload, expect};
use crate::sampler::{NOTICE_NS, Outcome, Sampler, record};
use crate::watch::Watch;

pub const CASES: &[Case] = &[
    case("revoke", &[], "A revoke, until it has failed a receive in every rank", |sampler, _| {
        let world = sampler.world;
        sampler.measure(1, |watch| {
            let comm = [world.dup()?];
            world.barrier()?;
            spread(watch, &comm, || comm[0].revoke())
        })
    }),
    case("revoke-loaded", &[], "A revoke, while each rank streams 4 MiB to the next", loaded),
    case(
        "revoke-session",
        &[Counts(10_000)],
        "A session's revoke, until it has failed a receive on each of so many communicators",
        session,
    ),
    case("agree", &[Forms], "An agreement", |sampler, point| {
        repeat(sampler, |world, serial| {
            let flag = if world.rank() == serial % world.size() { serial as i32 } else { -1 };
            expect("the agreed flag", finish(world.iagree(point.form, flag))?.into_result()?, serial as i32)
        })
    }),
    case("shrink", &[Forms], "Shrink with no rank dead, allreduce and free", |sampler, point| {
        comms(sampler, |world| finish(world.ishrink(point.form)).map(Some))
    }),
    Case {
        name: "recover",
        about: "From SIGKILL of the last rank until the survivors have revoked, shrunk and reduced",
        axes: &[],
        body: Body::Recovery,
    },
    Case {
        name: "repair",
        about: "From SIGKILL of the last rank until all, its replacement too, have reduced",
        axes: &[],
        body: Body::Repair,
    },
];

fn spread(watch: &mut Watch, comms: &[Comm], revoke: impl FnOnce()) -> Outcome {
    if comms[0].rank() == 0 {
        watch.cause();
        revoke();
        return Ok(());
    }
    for comm in comms {
        expect(
            "the error of a receive",
            comm.recv(&mut 0u8, 0, 0).err().map(|error| error.class()),
            Some(Class::Revoked),
        )?;
    }
    watch.effect();
    Ok(())
}

fn session(sampler: &mut Sampler, point: &Point) -> Samples {
    let world = sampler.world;
    sampler.measure(1, |watch| {
        let session = Session::new(&Info::new())?;
        let mut comms = vec![of_session(&session)?];
        while comms.len() < point.count {
            comms.push(comms[0].dup()?);
        }
        world.barrier()?;
        spread(watch, &comms, || session.revoke_all())
    })
}

/// Rank 0 revokes once the first of its messages has gone, when the others are on their way.
fn loaded(sampler: &mut Sampler, _: &Point) -> Samples {
    const MESSAGES: usize = 16;
    const BYTES: usize = 256 << 10;

    sampler.afford(2 * MESSAGES * BYTES)?;
    let (world, rank, size) = (sampler.world, sampler.world.rank(), sampler.world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (mut ours, mut theirs) = (
        Payload::new(MESSAGES, BYTES, Layout::Contiguous)?,
        Payload::new(MESSAGES, BYTES, Layout::Contiguous)?,
    );
    sampler.measure(1, |watch| {
        let (comm, turn) = ([world.dup()?], watch.turn);
        (0..MESSAGES).for_each(|block| ours.write(block, rank + block, turn));
        scope(|scope| {
            let receives = theirs
                .each_room()
                .map(|room| world.irecv(scope, room, previous, 0))
                .collect::<Result<Vec<_>, _>>()?;
            world.barrier()?;
            let mut sends = ours
                .each_data()
                .map(|data| world.isend(scope, data, next, 0))
                .collect::<Result<Vec<_>, _>>()?;
            wait_for(sends.drain(..usize::from(rank == 0)))?;
            spread(watch, &comm, || comm[0].revoke())?;
            wait_for(sends.into_iter().chain(receives))
        })?;
        (0..MESSAGES).try_for_each(|block| theirs.verify(block, previous + block, turn))
    })
}

/// Kills the last rank of `comm`, and leaves the survivors in its place.
pub fn recover(comm: &mut Comm) -> Samples {
    let (survivors, since_death) = (comm.size() - 1, kill_last(comm)?);
    *comm = comm.shrink()?;
    reduce(comm, survivors, since_death)
}

/// Kills the last rank of `comm`, and replaces it.
pub fn repair(comm: &Comm) -> Samples {
    let since_death = kill_last(comm)?;
    reduce(&comm.repair()?, comm.size(), since_death)
}

/// The replacement's part in [`repair`].
pub fn replace(comm: &Comm) -> Outcome {
    reduce(comm, comm.size(), || 0).map(drop)
}

/// Returns a reading of the time since the death. That is agreed beforehand, as its victim can't tell it afterwards.
fn kill_last(comm: &Comm) -> Outcome<impl Fn() -> i64 + use<>> {
    let (last, clock, mut death) = (comm.size() - 1, Clock::shared(comm)?, 0);
    comm.allreduce(&(clock.now() + 4 * NOTICE_NS), &mut death, &Op::MAX)?;
    // A barrier would fail in a rank that is still in it at the death.
    let _ = comm.agree(0)?;
    if comm.rank() == last {
        clock.wait_until(death);
        kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        unreachable!("the process is dead");
    }
    let class = comm.recv(&mut 0u8, last, 0).err().map(|error| error.class());
    expect(
        "whether a receive tells of the death",
        matches!(class, Some(Class::ProcFailed | Class::Revoked)),
        true,
    )?;
    comm.revoke();
    Ok(move || clock.now() - death)
}

fn reduce(comm: &Comm, members: usize, since_death: impl Fn() -> i64) -> Samples {
    count_members(comm, members)?;
    let (mut slowest, mut samples) = (0, new_histogram());
    comm.allreduce(&since_death(), &mut slowest, &Op::MAX)?;
    record(&mut samples, slowest, 1);
    Ok(samples)
}
