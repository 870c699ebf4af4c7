//! The program `outrigger-bench`. `docs/bench.md` is its manual.
//!
//! Under a launcher it is one rank of a [`job`]. Started alone, it has [`launch`] start a job for each
//! round and adds up what they print.

mod bystanders;
mod cases;
mod cli;
mod clock;
mod job;
mod launch;
mod machine;
mod outputs;
mod payload;
mod progress;
mod sampler;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use outrigger_bench::compare::{Comparison, Verdict};
use outrigger_bench::results::Run;
use outrigger_bench::text;

use crate::cli::{Cli, Command};
use crate::outputs::print;

fn main() -> ExitCode {
    let rank = launch::rank();
    // All ranks read the same arguments, and the first speaks for them.
    let is_silent = rank.is_some_and(|rank| rank > 0);
    let outcome = match Cli::try_parse() {
        Err(_) | Ok(Cli { command: Some(_), .. }) if is_silent => Ok(()),
        Err(error) => error.exit(),
        Ok(Cli { command: Some(command), .. }) => obey(command),
        Ok(Cli { options, .. }) if rank.is_some() => job::run(&options),
        Ok(Cli { options, .. }) => launch::run(&options),
    };
    outcome.map_or_else(
        |cause| {
            outputs::say(cause);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn obey(command: Command) -> Result<(), String> {
    match command {
        Command::List => {
            let lines =
                cases::all().map(|(group, case)| [group, case.name, case.about].map(String::from).into());
            print(&text::align(&lines.collect::<Vec<_>>(), 3))
        }
        Command::Manuals { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .map_err(|error| format!("can't write the manuals to '{}': {error}", folder.display())),
        Command::Show { results, outputs } => outputs.write(&Run::open(&results)?),
        Command::Compare { before, after, threshold, all, check } => {
            let (before, after) = (Run::open(&before)?, Run::open(&after)?);
            let comparison = Comparison::new(&before, &after, threshold / 100.0);
            print(&comparison.table(all))?;
            match comparison.count(Verdict::Slower) {
                _ if check && !comparison.is_conclusive() => {
                    Err("the runs share no row that can be judged".into())
                }
                1.. if check => Err("the second run is slower".into()),
                _ => Ok(()),
            }
        }
    }
}
