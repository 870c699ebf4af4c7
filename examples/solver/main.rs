//! Finds the temperature of a heated plate, and goes on when ranks die.
//!
//! ```text
//! mpiexec -n 8 --nodes 4 --with-ft ulfm solver --kill 5@1100
//! ```
//!
//! The work goes in rounds, each of which ends with a checkpoint. A rank that meets a fault revokes the
//! communicator, which releases whoever is waiting for it. All ranks then agree on whether the round
//! has worked. If it has not, they shrink the communicator, share the plate out anew, and repeat the
//! round. No other code knows of faults, so it does not matter where a death strikes.

mod checkpoint;
mod plate;

use std::time::Instant;

use clap::Parser;
use outrigger::{Class, Comm, Result};
use rustix::process::{Signal, getpid, kill_process};

use crate::checkpoint::Checkpoint;
use crate::plate::{SIDE, Strip, Summary};

const STEPS_IN_A_ROUND: usize = 200;
/// The plate has settled once no point changes by more in a step.
const TOLERANCE: f64 = 0.01;

/// Finds the temperature of a heated plate, and goes on when ranks die.
#[derive(Parser)]
struct Options {
    /// Send SIGKILL to a rank when it comes to a step
    #[arg(long, value_name = "RANK@STEP", value_parser = rank_and_step)]
    kill: Vec<(usize, usize)>,
}

fn rank_and_step(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers = text.split_once('@').and_then(|(rank, step)| rank.parse().ok().zip(step.parse().ok()));
    numbers.ok_or("it takes two numbers, as in 5@1100")
}

struct Solver {
    comm: Comm,
    strip: Strip,
    /// The last one that all ranks know to be complete.
    checkpoint: Option<Checkpoint>,
    /// From a fault until the strip has been restored: when this rank noticed it.
    fault: Option<Instant>,
    fatal_steps: Vec<usize>,
}

impl Solver {
    fn solve(&mut self) -> Result<Summary> {
        loop {
            if let Some((checkpoint, summary)) = self.attempt(Solver::round)? {
                self.checkpoint = Some(checkpoint);
                if summary.change < TOLERANCE {
                    return Ok(summary);
                }
            }
        }
    }

    /// Gives the result of `work` if that has succeeded in every rank. Otherwise it gives `None` in every
    /// survivor, and the communicator has been shrunk.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Solver) -> Result<T>) -> Result<Option<T>> {
        let result = match work(self) {
            Ok(result) => Some(result),
            Err(error) if matches!(error.class(), Class::ProcFailed | Class::Revoked) => {
                self.fault.get_or_insert_with(Instant::now);
                self.comm.revoke();
                None
            }
            Err(error) => return Err(error),
        };
        let agreement = self.comm.agree(result.is_some().into())?;
        if agreement.flag == 1 && agreement.error.is_none() {
            return Ok(result);
        }
        self.fault.get_or_insert_with(Instant::now);
        let (before, step) = (self.comm.size(), self.strip.step());
        self.comm = self.comm.shrink()?;
        self.say(format!("step {step}: a rank has died; shrank from {before} ranks to {}", self.comm.size()));
        Ok(None)
    }

    fn round(&mut self) -> Result<(Checkpoint, Summary)> {
        if let Some(fault) = self.fault {
            self.restore()?;
            self.fault = None;
            self.say(format!("step {}: restored; recovery took {:.1?}", self.strip.step(), fault.elapsed()));
        }
        for _ in 0..STEPS_IN_A_ROUND {
            self.strip.relax(&self.comm)?;
            if self.fatal_steps.contains(&self.strip.step()) {
                kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
            }
        }
        Ok((Checkpoint::save(&self.comm, &self.strip)?, self.strip.summarize(&self.comm)?))
    }

    /// If both copies of some rows have been lost, the work starts over.
    fn restore(&mut self) -> Result<()> {
        self.strip = Strip::cold(&self.comm);
        match &self.checkpoint {
            Some(checkpoint) if checkpoint.survives_in(&self.comm) => {
                checkpoint.load(&self.comm, &mut self.strip)
            }
            _ => Ok(()),
        }
    }

    fn say(&self, line: String) {
        if self.comm.rank() == 0 {
            println!("{line}");
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let world = outrigger::init()?;
    assert!(world.size() <= SIDE, "the plate has rows for at most {SIDE} ranks");
    // Unlike a duplicate, this can be made even if a rank has died already.
    let comm = world.shrink()?;
    let own_kills = options.kill.into_iter().filter(|&(rank, _)| rank == world.rank());
    let fatal_steps = own_kills.map(|(_, step)| step).collect();
    let mut solver = Solver { strip: Strip::cold(&comm), comm, checkpoint: None, fault: None, fatal_steps };

    solver.say(format!("step 0: {} ranks share a plate of {SIDE} by {SIDE} points", solver.comm.size()));
    let summary = solver.solve()?;
    // The rank that is to print the answer may die too.
    let report = |solver: &mut Solver| {
        solver.say(format!("answer: {summary}"));
        Ok(())
    };
    while solver.attempt(report)?.is_none() {}
    world.finalize()
}
