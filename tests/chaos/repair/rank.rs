//! A rank of a repairing job: rounds of random steps, a sum and a save. After a failure it repairs, and loads.

use std::path::Path;

use fastrand::Rng;
use outrigger::{Class, Comm, Immediate, Op, Result, checkpoint};

use super::work;
use crate::journal::{STOP, Writer, topic};
use crate::steps::{self, Work};

/// What a rank ends with in place of the answer, if all copies of a part are gone.
pub const LOST: &str = "lost";
const NAME: &str = "chaos";

/// Bits of the flag that closes a round.
const ALL_WELL: i32 = 1;
const NONE_LOST: i32 = 2;
const ALL_ASKED_TO_STOP: i32 = 4;

struct Rank<'a> {
    seed: u64,
    journal: &'a Writer,
    round: u64,
    sum: u64,
    /// The newest round whose save this process has seen succeed.
    saved: u64,
    has_met_a_loss: bool,
}

pub fn run(seed: u64, folder: &Path) {
    let (journal, mut world) = crate::rank::begin(folder);
    let comm = world.take_repaired().map_or_else(|| world.repair(), Ok).unwrap();
    let mut rank = Rank { seed, journal: &journal, round: 0, sum: 0, saved: 0, has_met_a_loss: false };
    let ending = rank.survive(comm, folder).unwrap();
    journal.note(topic::FINALIZING, rank.round, "");
    world.finalize().unwrap();
    journal.note(topic::FINISHED, rank.round, ending);
}

impl Rank<'_> {
    fn survive(&mut self, mut comm: Comm, folder: &Path) -> Result<String> {
        let (noise, mut buffers) = (steps::noise(self.seed), steps::buffers()?);
        let mut is_restored = false;
        loop {
            steps::number_by(comm.group());
            let outcome = if is_restored {
                let rng = Rng::with_seed(self.seed << 24 ^ self.round);
                self.work(&comm, &mut Work { rng, noise: &noise, folder, buffers: &mut buffers })
            } else {
                self.restore(&comm)
            };
            if let Err(error) = &outcome {
                assert!(matches!(error.class(), Class::ProcFailed | Class::Revoked), "{error}");
                self.journal.note(topic::RECOVERING, self.round, error);
                comm.revoke();
            }
            self.begin("agreeing");
            let doubts = if outcome.is_ok() { 0 } else { ALL_WELL }
                | if self.has_met_a_loss { NONE_LOST } else { 0 }
                | if folder.join(STOP).exists() { 0 } else { ALL_ASKED_TO_STOP };
            let agreement = comm.agree(!doubts)?;
            is_restored = agreement.error.is_none() && agreement.flag & ALL_WELL != 0;
            if agreement.flag & NONE_LOST == 0 {
                return Ok(LOST.into());
            } else if !is_restored {
                self.begin("repairing");
                let repaired = comm.repair()?;
                assert_eq!((repaired.rank(), repaired.size()), (comm.rank(), comm.size()));
                assert!(
                    !repaired.group().procs().eq(comm.group().procs()),
                    "a round has failed with no death"
                );
                comm = repaired;
            } else if agreement.flag & ALL_ASKED_TO_STOP != 0 {
                return Ok(self.sum.to_string());
            }
        }
    }

    fn begin(&self, step: &str) {
        self.journal.note(topic::STEP, self.round, step);
    }

    fn work(&mut self, comm: &Comm, work: &mut Work) -> Result<()> {
        let (name, step) = steps::choose_one(&mut work.rng);
        let (is_blocking, other) =
            (work.rng.bool(), (comm.rank() + work.rng.usize(..comm.size())) % comm.size());
        let mut sum = 0;
        comm.allreduce(&work::share(self.seed, comm.rank(), self.sum), &mut sum, &Op::SUM)?;
        (self.round, self.sum) = (self.round + 1, sum);

        self.begin("saving");
        let mut part = work::part(self.seed, comm.rank(), self.round, sum);
        let mut saving = None;
        if is_blocking {
            checkpoint::save(NAME, &part, comm)?;
        } else {
            saving = Some(checkpoint::isave(Immediate, NAME, &part, comm)?);
            part.fill(0);
        }
        let meanwhile = self.load(comm, other).and_then(|_| {
            self.begin(name);
            step(comm, work)
        });
        let meanwhile = meanwhile.inspect_err(|_| comm.revoke());
        saving.map(|request| request.wait()).transpose()?;
        self.saved = self.round;
        meanwhile
    }

    /// Checks all parts, which must be of one round, and goes back to that.
    fn restore(&mut self, comm: &Comm) -> Result<()> {
        (self.round, self.sum) = self.load(comm, comm.rank())?;
        for rank in 0..comm.size() {
            assert_eq!(self.load(comm, rank)?.0, self.round, "the parts are of several versions");
        }
        let mut rounds = vec![0; comm.size()];
        comm.allgather(&self.round, &mut rounds)?;
        assert!(rounds.iter().all(|&round| round == self.round), "the ranks have loaded rounds {rounds:?}");
        Ok(())
    }

    /// Checks every word of a part, and gives its round and sum.
    fn load(&mut self, comm: &Comm, rank: usize) -> Result<(u64, u64)> {
        self.begin("loading");
        let mut part = vec![0_u64; work::LONGEST_PART];
        let (round, sum) = match checkpoint::load(NAME, rank, &mut part) {
            Err(error) if error.class() == Class::Name => (0, 0),
            loaded => {
                part.truncate(loaded.inspect_err(|_| self.has_met_a_loss = true)?.bytes / 8);
                let (round, sum) = (part[0], work::answer(self.seed, comm.size() as u32, part[0]));
                assert!(
                    part == work::part(self.seed, rank, round, sum),
                    "part {rank} of round {round} is wrong"
                );
                (round, sum)
            }
        };
        assert!(
            round >= self.saved,
            "round {round} is loaded after the save of {} has succeeded",
            self.saved
        );
        Ok((round, sum))
    }
}
