//! A rank of a chaos job: rounds of random steps, each closed by an agreement, and a shrink after a failure.

use std::os::unix::process::parent_id;
use std::path::Path;
use std::{env, panic, process};

use fastrand::Rng;
use outrigger::{Class, Comm, Result, World};

use crate::journal::{STOP, Writer, topic};
use crate::steps::{self, Work, members};

/// Bits of the flag that closes a round. Each member also clears one of the others.
const ALL_WELL: i32 = 1;
const ALL_ASKED_TO_STOP: i32 = 2;

/// Tells the referee of this process, and starts MPI.
pub fn begin(folder: &Path) -> (Writer, World) {
    let rank = env::var("OUTRIGGER_RANK").unwrap().parse().unwrap();
    let (journal, for_panics) = (Writer::open(folder, rank), Writer::open(folder, rank));
    panic::set_hook(Box::new(move |panic| {
        for_panics.note(topic::FAILED, 0, panic);
        process::exit(101);
    }));
    journal.note(topic::BORN, 0, format_args!("{} {}", process::id(), parent_id()));
    journal.note(topic::STEP, 0, "starting");
    let world = outrigger::init().unwrap_or_else(|error| {
        // Its daemon may be dead already. If not, the referee sees a death too many.
        journal.note(topic::STEP, 0, error);
        process::exit(1)
    });
    (journal, world)
}

pub fn run(seed: u64, folder: &Path) {
    let (journal, world) = begin(folder);
    let rounds = survive(&world, seed, folder, &journal).unwrap();
    journal.note(topic::FINALIZING, rounds, "");
    world.finalize().unwrap();
    journal.note(topic::FINISHED, rounds, "");
}

/// Returns how many rounds it took.
fn survive(world: &Comm, seed: u64, folder: &Path, journal: &Writer) -> Result<u64> {
    steps::number_by(world.group());
    let (noise, mut buffers) = (steps::noise(seed), steps::buffers()?);
    let (mut comm, mut round) = (world.shrink()?, 0);
    journal.note(topic::MEMBERS, round, format_args!("{:?}", members(&comm)));
    loop {
        round += 1;
        // The same in all members, however far each of them came in the last round.
        let mut rng = Rng::with_seed(seed << 24 ^ round);
        let (chosen, may_fail) = steps::choose(&mut rng);
        let outcome = chosen.into_iter().try_for_each(|(name, step)| {
            journal.note(topic::STEP, round, name);
            step(&comm, &mut Work { rng: rng.fork(), noise: &noise, folder, buffers: &mut buffers })
        });
        if let Err(error) = &outcome {
            assert!(matches!(error.class(), Class::ProcFailed | Class::Revoked), "{error}");
            journal.note(topic::RECOVERING, round, error);
            comm.revoke();
        }

        journal.note(topic::STEP, round, "agreeing");
        let own_bit = 4 << (comm.rank() % 28);
        let doubts = if outcome.is_ok() { 0 } else { ALL_WELL }
            | if folder.join(STOP).exists() { 0 } else { ALL_ASKED_TO_STOP };
        let agreement = comm.agree(!(doubts | own_bit))?;
        let (flag, is_whole) = (agreement.flag, agreement.error.is_none());
        assert_eq!(flag & (doubts | own_bit), 0, "the agreement lacks this rank's flag");
        journal.note(topic::DECIDED, round, format_args!("{flag:x} {is_whole}"));
        if is_whole && flag & ALL_WELL != 0 {
            if flag & ALL_ASKED_TO_STOP != 0 {
                return Ok(round);
            }
            continue;
        }

        journal.note(topic::STEP, round, "shrinking");
        let shrunk = comm.shrink()?;
        assert!(may_fail || shrunk.size() < comm.size(), "round {round} has failed with no death");
        journal.note(topic::MEMBERS, round, format_args!("{:?}", members(&shrunk)));
        comm = shrunk;
    }
}
