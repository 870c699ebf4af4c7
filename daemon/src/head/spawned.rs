//! The jobs that this one's ranks spawn. Each has a head of its own, which is a child of this one.
//!
//! This head waits for them unless its own job is cut short, and they die with it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use clap::ValueEnum;
use nix::sys::signal::{Signal, kill};
use outrigger_proto::spawn::{LIFELINE, Spawn};
use rustix::process::Pid;

use crate::cli::{PartOptions, RunOptions};
use crate::os::{Inherited, children};
use crate::{Context, invalid};

/// How a spawned job has ended. Its head leaves that in its standard input, in place of the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Before the spawn had succeeded, so its parents have had an error.
    Unborn,
    Finished,
    Aborted,
    /// All its ranks, or its head.
    Died,
}

pub struct Spawned {
    /// Those of this job's that hold for the jobs that it spawns.
    flags: Vec<String>,
    inherited: Inherited,
    heads: Vec<(Pid, File)>,
}

impl Spawned {
    pub fn new(options: &RunOptions, slots: u32, inherited: Inherited) -> Spawned {
        fn word(value: impl ValueEnum) -> Option<String> {
            Some(value.to_possible_value()?.get_name().into())
        }
        let settings = [
            ("with-ft", options.with_ft.and_then(word)),
            ("fabric", word(options.fabric)),
            ("lease", Some(options.timeouts.lease.as_secs_f64().to_string())),
            ("grace", Some(options.timeouts.grace.as_secs_f64().to_string())),
            ("linger", Some(options.timeouts.linger.as_secs_f64().to_string())),
            ("usize", Some(slots.to_string())),
            ("interface", options.reach.interface.as_ref().map(ToString::to_string)),
            ("remote-shell", options.reach.remote_shell.clone()),
        ];
        let flags = settings.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        Spawned { flags: flags.collect(), inherited, heads: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn start(&mut self, request: &Spawn) -> io::Result<()> {
        let mut start = || {
            let (mut command, input) = request.command(&std::env::current_exe()?)?;
            command.args(&self.flags);
            self.heads.push((children::spawn_rank(command, self.inherited, None)?, input));
            Ok(())
        };
        start().inspect_err(|_: &io::Error| {
            // Hanging up ends the root's wait. Failing that, its own limit does.
            let parent = request.parent;
            let _ = std::thread::Builder::new().spawn(move || drop(parent.call(LIFELINE)));
        })
    }

    /// Reaps a head that has ended, if one has.
    pub fn reap(&mut self) -> io::Result<Option<(u8, Fate)>> {
        let place = self.heads.iter().position(|&(pid, _)| children::has_ended(pid));
        let Some((pid, input)) = place.map(|place| self.heads.swap_remove(place)) else { return Ok(None) };
        let (status, mut left) = (children::reap(pid)?.status(), [0; 2]);
        let length = input.read_at(&mut left, 0)?;
        let told = [Fate::Unborn, Fate::Finished, Fate::Aborted]
            .into_iter()
            .find(|&fate| left[..length] == [fate as u8]);
        Ok(Some((status, told.unwrap_or(Fate::Died))))
    }

    /// Leaves the rest to be killed and reaped with all other descendants.
    pub fn abandon(&mut self) {
        self.heads.clear();
    }

    pub fn signal(&self, signal: Signal) {
        for &(pid, ..) in &self.heads {
            // It has not been reaped, so this can't fail.
            let _ = kill(nix::unistd::Pid::from_raw(pid.as_raw_pid()), signal);
        }
    }
}

/// Runs the job that standard input describes, with these further flags of `mpiexec`.
pub fn run(flags: &[OsString]) -> io::Result<u8> {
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
        export: Vec::new(),
        env: Vec::new(),
        wdir: Some(program.directory.into()),
        command: program.command,
    });
    options.first = parts.next().ok_or_else(|| invalid("there is no program to spawn"))?;
    options.more = parts.collect();
    options.place.hostfile = hostfile.map(Into::into);
    options.parentage = Some((first, lifeline.local_addr()?.ip()));
    let outcome = super::run_to_its_fate(options);
    lifeline.set_nonblocking(true)?;
    let fate = outcome.as_ref().map_or(Fate::Died, |&(_, fate)| fate);
    let fate = if matches!(lifeline.peek(&mut [0]), Ok(1)) { fate } else { Fate::Unborn };
    rustix::fs::ftruncate(io::stdin(), 0)?;
    rustix::io::pwrite(io::stdin(), &[fate as u8], 0)?;
    outcome.map(|(status, _)| status)
}
