//! The jobs that this one's ranks spawn. Each has a head of its own, which is a child of this one.
//!
//! This head waits for them unless its own job is cut short, and they die with it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use clap::ValueEnum;
use nix::sys::signal::{Signal, kill};
use outrigger_proto::spawn::{LIFELINE, Spawn};
use rustix::process::Pid;

use super::outcome::SpawnEnd;
use crate::options::RunOptions;
use crate::os::{Inherited, children};

pub struct Spawned {
    /// This job's flags that also hold for the jobs that it spawns.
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
            ("fabric", Some(options.fabric.to_string())),
            ("lease", Some(options.timeouts.lease.as_secs_f64().to_string())),
            ("grace", Some(options.timeouts.grace.as_secs_f64().to_string())),
            ("linger", Some(options.timeouts.linger.as_secs_f64().to_string())),
            ("usize", Some(slots.to_string())),
            ("interface", options.reach.interface.as_ref().map(ToString::to_string)),
            ("launcher", options.reach.launcher.and_then(word)),
            ("rmk", options.reach.rmk.and_then(word)),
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
    pub fn reap(&mut self) -> io::Result<Option<(u8, SpawnEnd)>> {
        let place = self.heads.iter().position(|&(pid, _)| children::has_ended(pid));
        let Some((pid, input)) = place.map(|place| self.heads.swap_remove(place)) else { return Ok(None) };
        let (status, mut left) = (children::reap(pid)?.status(), [0; 2]);
        let length = input.read_at(&mut left, 0)?;
        let told = [SpawnEnd::NotStarted, SpawnEnd::Finished, SpawnEnd::Aborted]
            .into_iter()
            .find(|&spawn_end| left[..length] == [spawn_end as u8]);
        Ok(Some((status, told.unwrap_or(SpawnEnd::Died))))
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
