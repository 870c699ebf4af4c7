//! Jobs of real processes under random faults. `docs/testing.md` tells what is done and checked.
//!
//! A [`plan`] follows from a seed. The [`referee`] starts the job, whose ranks are this program too
//! ([`rank`], [`steps`]), deals the blows, and judges by the ranks' [`journal`]. Those jobs shrink; with
//! `--repair` they [`repair`].

mod cases;
mod journal;
mod network;
mod plan;
mod process;
mod rank;
mod referee;
mod repair;
mod steps;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, thread};

use clap::{CommandFactory, Parser, error::ErrorKind};

use self::plan::Plan;
use self::referee::Tally;

/// Runs jobs under faults, and checks that they come through
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Options {
    /// A seed, FIRST..END, the name of a plain case, or "cases" for all of those
    #[arg(required = true)]
    plans: Vec<String>,

    /// Jobs that run at once
    #[arg(short, long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,

    /// Run each plan so many times: a seed fixes the faults, but not where the scheduler has put each process
    #[arg(long, default_value_t = 1)]
    repeat: usize,

    /// Seconds after which a job counts as hung
    #[arg(long, default_value_t = 60)]
    patience: u64,

    /// Run on libfabric's tcp provider. In place of a lane between daemons, the ranks' own connections are cut
    #[arg(long)]
    libfabric: bool,

    /// Run jobs that replace their dead ranks and roll back to checkpoints. It takes seeds only
    #[arg(long)]
    repair: bool,

    /// The outrigger program to test [default: the one built beside this program]
    #[arg(long)]
    outrigger: Option<PathBuf>,

    #[command(subcommand)]
    part: Option<Part>,
}

/// The part that this program plays within a job.
#[derive(clap::Subcommand)]
enum Part {
    #[command(hide = true)]
    Rank { seed: u64, folder: PathBuf },
    #[command(hide = true)]
    RepairingRank { seed: u64, folder: PathBuf },
}

fn plans(word: &str) -> Vec<(String, Plan)> {
    let seeds = match word.split_once("..") {
        Some((first, end)) => first.parse().and_then(|first| Ok(first..end.parse()?)),
        None => word.parse().map(|seed: u64| seed..seed.saturating_add(1)),
    };
    let cases = cases::all().into_iter().filter(|(name, _)| word == "cases" || word == *name);
    let plans = Vec::from_iter(
        (seeds.into_iter().flatten().map(|seed| (seed.to_string(), Plan::random(seed))))
            .chain(cases.map(|(name, plan)| (name.into(), plan))),
    );
    if plans.is_empty() {
        let names = cases::all().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let message = format!("'{word}' names no seed and no case; the cases are {names}");
        Options::command().error(ErrorKind::InvalidValue, message).exit();
    }
    plans
}

fn run_all(options: &Options) -> ExitCode {
    let mut plans = Vec::from_iter(options.plans.iter().flat_map(|word| plans(word)));
    if options.libfabric {
        plans.iter_mut().for_each(|(_, plan)| plan.cut_devices());
    }
    if !options.repair && !rustix::process::geteuid().is_root() {
        let skipped = plans.extract_if(.., |(_, plan)| plan.needs_network()).count();
        println!("skipping {skipped} jobs with partitions, which need root");
    }
    let queue = Mutex::new(plans.iter().cycle().take(plans.len() * options.repeat));
    let run = |(name, plan): &(String, Plan)| {
        // A thread for each, which takes the job's network namespace with it.
        let job = || {
            let outcome =
                if options.repair { repair::run(plan.seed, options) } else { referee::run(plan, options) };
            outcome.map_err(|error| error.to_string())
        };
        let outcome = thread::scope(|scope| scope.spawn(job).join()).unwrap_or(Err("a panic".into()));
        let program = env::args().next().unwrap_or_default();
        let fabric = if options.libfabric { " --libfabric" } else { "" };
        let kind = if options.repair { " --repair" } else { "" };
        outcome
            .inspect_err(|why| {
                println!("FAILED {name}: {why}  replay: {program} {name}{kind}{fabric} --repeat 100\n")
            })
            .ok()
    };
    let work = || Vec::from_iter(std::iter::from_fn(|| queue.lock().unwrap().next()).map(run));
    let outcomes: Vec<Option<Tally>> = thread::scope(|scope| {
        let workers = Vec::from_iter((0..options.jobs).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let passed = Vec::from_iter(outcomes.iter().flatten());
    let rounds: u64 = passed.iter().map(|tally| tally.rounds).sum();
    let deaths: usize = passed.iter().map(|tally| tally.deaths).sum();
    println!("the survivors worked {rounds} rounds and outlived {deaths} ranks");
    if options.repair {
        println!(
            "{} jobs lost both copies of a part",
            passed.iter().map(|tally| tally.losses).sum::<usize>()
        );
    }
    println!("{} passed, {} failed", passed.len(), outcomes.len() - passed.len());
    if passed.len() == outcomes.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn main() -> ExitCode {
    let options = Options::parse();
    match &options.part {
        None => return run_all(&options),
        Some(Part::Rank { seed, folder }) => rank::run(*seed, folder),
        Some(Part::RepairingRank { seed, folder }) => repair::rank::run(*seed, folder),
    }
    ExitCode::SUCCESS
}
