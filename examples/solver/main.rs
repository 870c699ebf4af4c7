//! Finds the temperature of a heated plate, and goes on when ranks or nodes die.
//!
//! ```text
//! mpiexec -n 8 --nodes 4 --with-ft ulfm solver --kill 5@700 --kill-node 2@1500
//! ```
//!
//! `run_resilient` saves each rank's strip after every round, replaces the dead, and takes all ranks back to the last
//! round that was saved. No code here recovers from a fault, so it does not matter where a death strikes.

mod plate;

use std::ops::ControlFlow::{Break, Continue};

use clap::Parser;
use outrigger::{Comm, Result};
use rustix::process::{Signal, getpid, getppid, kill_process};

use crate::plate::{SIDE, Strip};

const STEPS_IN_A_ROUND: usize = 200;
/// The plate has settled once no point changes by more in a step.
const TOLERANCE: f64 = 0.01;

/// Finds the temperature of a heated plate, and goes on when ranks or nodes die.
#[derive(Parser)]
struct Options {
    /// Send SIGKILL to a rank when it comes to a step
    #[arg(long, value_name = "RANK@STEP", value_parser = rank_and_step)]
    kill: Vec<(usize, usize)>,

    /// The same for the rank's daemon, which takes its node with it
    #[arg(long, value_name = "RANK@STEP", value_parser = rank_and_step)]
    kill_node: Vec<(usize, usize)>,
}

fn rank_and_step(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers = text.split_once('@').and_then(|(rank, step)| rank.parse().ok().zip(step.parse().ok()));
    numbers.ok_or("it takes two numbers, as in 5@1100")
}

impl Options {
    fn strike(&self, rank: usize, step: usize) {
        for (blows, victim) in [(&self.kill_node, getppid()), (&self.kill, Some(getpid()))] {
            if let Some(victim) = victim.filter(|_| blows.contains(&(rank, step))) {
                kill_process(victim, Signal::KILL).expect("the process is this user's");
            }
        }
    }
}

fn say(comm: &Comm, line: String) {
    if comm.rank() == 0 {
        println!("{line}");
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let world = outrigger::init()?;
    assert!(world.size() <= SIDE, "the plate has rows for at most {SIDE} ranks");
    assert!(
        options.kill_node.is_empty() || world.is_fault_tolerant(),
        "--kill-node needs mpiexec --with-ft ulfm"
    );
    // It has the dead rank's arguments, and must not die at the same step.
    let is_replacement = world.is_revoked();

    let start = |comm: &Comm| {
        say(comm, format!("step 0: {} ranks share a plate of {SIDE} by {SIDE} points", comm.size()));
        Ok(Strip::cold(comm))
    };
    let mut is_new = is_replacement;
    world.run_resilient(start, |comm, strip| {
        if std::mem::take(&mut is_new) {
            println!("step {}: a new rank {} has taken over", strip.step(), comm.rank());
        }
        for _ in 0..STEPS_IN_A_ROUND {
            strip.relax(comm)?;
            if !is_replacement {
                options.strike(comm.rank(), strip.step());
            }
        }
        let summary = strip.summarize(comm)?;
        if summary.change >= TOLERANCE {
            return Ok(Continue(()));
        }
        say(comm, format!("answer of {} ranks: {summary}", comm.size()));
        Ok(Break(()))
    })
}
