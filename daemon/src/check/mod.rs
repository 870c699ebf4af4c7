//! `outrigger check`: tries each host and each pair of hosts, and says what is wrong and how to mend it.
//!
//! The hosts are reached as a job's are ([`launch`]), but each runs a [`probe`] in place of a daemon. The command
//! asks the probes to call and time each other ([`survey`]), and prints what they found ([`report`]).
//!
//! Every wait has a deadline. A host or a pair that fails is noted among the [`findings`], and the rest go on.

mod findings;
mod launch;
mod messages;
pub mod probe;
mod report;
mod survey;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use outrigger_fabric::FabricKind;

use self::findings::Findings;
use self::launch::Launched;
use crate::error::invalid;
use crate::head::Layout;
use crate::log::complain;
use crate::options::{MAX_RANKS_ON_HOST, ReachOptions, RunOptions, fabric_parser};
use crate::os::{Exit, Inherited};
use crate::remote::listener::LaunchError;

/// Try each pair of hosts, and tell what is misconfigured
#[derive(Debug, Args)]
pub struct CheckOptions {
    /// Hosts to try, between commas [default: those of the allocation, or this one]
    #[arg(short = 'H', long = "host", visible_alias = "hosts", value_name = "HOSTS")]
    hosts: Vec<String>,

    /// A file that names a host on each line
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE")]
    hostfile: Option<PathBuf>,

    /// Try K nodes on this machine
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_RANKS_ON_HOST.into()))]
    nodes: Option<u32>,

    /// As for a job
    #[arg(long, env = "OUTRIGGER_FABRIC", default_value = "auto", ignore_case = true, value_parser = fabric_parser())]
    fabric: FabricKind,

    /// How long a pair has to connect, and then to be timed
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = value_parser!(u32).range(1..=3600))]
    pair_timeout: u32,

    /// List every pair and every problem, however long that gets
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    reach: ReachOptions,
}

/// Returns the exit status, which is 0 only if no problem was found.
pub fn run(options: CheckOptions) -> io::Result<u8> {
    Inherited::take_over()?;
    let CheckOptions { hosts, hostfile, nodes, fabric, pair_timeout, all, reach } = options;
    // The hosts and their addresses are those of a job with one rank on each.
    let mut job =
        RunOptions::read("outrigger check", &["--ppn=1".into(), "probe".into()]).map_err(invalid)?;
    (job.first.hosts, job.place.hostfile, job.place.nodes) = (hosts, hostfile, nodes);
    (job.fabric, job.reach) = (fabric, reach);
    let layout = match Layout::of(&job) {
        Ok(layout) => layout,
        Err(mistake) => {
            complain(mistake);
            return Ok(2);
        }
    };
    let (mut findings, mut launched) = (Findings::new(layout.places()), Launched::default());
    let timeout = Duration::from_secs(pair_timeout.into());
    let surveyed = launched
        .start(&job, &layout, &mut findings)
        .and_then(|probes| survey::run(probes, fabric, timeout, &mut findings));
    launched.stop();
    match surveyed {
        Ok(()) => {
            io::stdout().write_all(report::text(&findings, all).as_bytes())?;
            Ok(findings.has_problems().into())
        }
        Err(LaunchError::Signal(signal)) => Ok(Exit::Signal(signal as i32).status()),
        Err(LaunchError::Broken(error)) => Err(error),
        Err(LaunchError::Failed(..) | LaunchError::Late(_)) => unreachable!("a host's failure is a finding"),
    }
}
