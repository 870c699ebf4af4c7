//! The head of a job, which the user knows as `mpiexec`.
//!
//! It starts the daemons, carries standard input and output, and alone decides when the job is over.
//! Its loop never blocks on the user's descriptors. It returns only when the job's processes have all
//! gone; if it is killed, the daemons see their links close and end the job themselves.

mod exit_codes;
mod launch;
mod liveness;
mod outcome;
mod profile;
mod spawned;
mod stdio;
mod supervisor;

use std::ffi::OsString;
use std::io::{self, Read};

use nix::sys::signal::SigSet;
use outrigger_proto::Placement;
use outrigger_proto::spawn::{LIFELINE, Spawn};

use self::launch::Launch;
pub use self::launch::{Layout, StartMethod, by_scheduler, fabric_addresses};
use self::outcome::SpawnEnd;
use self::supervisor::Head;
use crate::error::{Context, invalid};
use crate::log::complain;
use crate::options::{PartOptions, RunOptions};
use crate::os::{self, Inherited, children};
use crate::remote::listener::LaunchListener;
use crate::remote::starter;

/// Runs a job to its end, and returns its exit status.
pub fn run(options: RunOptions) -> io::Result<u8> {
    run_job(options).map(|(status, _)| status)
}

fn run_job(options: RunOptions) -> io::Result<(u8, SpawnEnd)> {
    let inherited = Inherited::take_over()?;
    // They wait until there are ranks to pass them to.
    SigSet::from_iter(os::USER_SIGNALS).thread_block()?;
    children::adopt_orphans()?;
    // A shell leaves us such children with `> >(tee log)`.
    let strangers = children::list()?;
    if let Some(seconds) = options.timeout.filter(|&seconds| seconds > 0) {
        nix::unistd::alarm::set(seconds);
    }
    options.notices().into_iter().for_each(complain);
    let mut starters = Vec::new();
    let launch = match Launch::prepare(&options, &mut starters) {
        Ok(launch) => launch,
        Err((status, reason)) => {
            starter::stop_all(starters, false);
            complain(reason);
            return Ok((status, SpawnEnd::NotStarted));
        }
    };
    let started = Head::start(&options, launch, inherited);
    // By now the daemons are starting, so this delays nothing.
    os::mpir::load_types();
    let supervised = started.and_then(|mut head| head.supervise().map(|()| head));
    starter::stop_all(starters, true);
    if !supervised.as_ref().is_ok_and(|head| head.daemons_cleaned_up) {
        children::sweep(&strangers)?;
    }
    let head = supervised?;
    let spawn_end = head.outcome.spawn_end();
    Ok((head.finish()?, spawn_end))
}

/// Acts as the head of a job whose ranks Slurm has started, until the job is over.
pub fn run_step(options: RunOptions, placement: Placement, listener: LaunchListener) -> io::Result<u8> {
    let inherited = Inherited::take_over()?;
    let launch =
        Launch::of_step(&options, placement, listener).map_err(|(_, reason)| io::Error::other(reason))?;
    let mut head = Head::start(&options, launch, inherited)?;
    head.enter_step();
    head.supervise()?;
    head.finish()
}

/// Runs the job that standard input describes, with these further flags of `mpiexec`.
pub fn run_spawned(flags: &[OsString]) -> io::Result<u8> {
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let Spawn { first, parent, programs, hostfile, .. } = postcard::from_bytes(&request).map_err(invalid)?;
    let lifeline = parent.call(LIFELINE).context("can't reach the rank that spawns this job")?;
    // The cores are the parents' too, and the program is put in below.
    let words = [flags, &["--bind-to=none".into(), "program".into()]].concat();
    let mut options = RunOptions::read("outrigger spawned", &words).map_err(invalid)?;
    let mut parts = programs.into_iter().map(|program| PartOptions {
        ranks: Some(program.ranks),
        hosts: program.hosts.into_iter().collect(),
        wdir: Some(program.directory.into()),
        command: program.command,
        ..PartOptions::default()
    });
    options.first = parts.next().ok_or_else(|| invalid("there is no program to spawn"))?;
    options.more = parts.collect();
    options.place.hostfile = hostfile.map(Into::into);
    options.parentage = Some((first, lifeline.local_addr()?.ip()));
    let outcome = run_job(options);
    lifeline.set_nonblocking(true)?;
    let spawn_end = outcome.as_ref().map_or(SpawnEnd::Died, |&(_, spawn_end)| spawn_end);
    let spawn_end = if matches!(lifeline.peek(&mut [0]), Ok(1)) { spawn_end } else { SpawnEnd::NotStarted };
    rustix::fs::ftruncate(io::stdin(), 0)?;
    rustix::io::pwrite(io::stdin(), &[spawn_end as u8], 0)?;
    outcome.map(|(status, _)| status)
}
