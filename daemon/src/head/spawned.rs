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

use super::launch::{IdleHost, Launch, StartMethod};
use super::outcome::SpawnEnd;
use crate::options::RunOptions;
use crate::os::{Inherited, children};

pub struct Spawned {
    /// This job's flags that also hold for the jobs that it spawns.
    flags: Vec<String>,
    inherited: Inherited,
    /// Each with the idle hosts that it has taken.
    heads: Vec<(Pid, File, Vec<IdleHost>)>,
    /// The hosts that have no rank of this job, or of one that it has spawned.
    idle: Vec<IdleHost>,
}

impl Spawned {
    pub fn new(options: &RunOptions, launch: &Launch, inherited: Inherited) -> Spawned {
        fn word(value: impl ValueEnum) -> Option<String> {
            Some(value.to_possible_value()?.get_name().into())
        }
        let settings = [
            ("with-ft", options.with_ft.and_then(word)),
            ("fabric", Some(options.fabric.to_string())),
            ("lease", Some(options.timeouts.lease.as_secs_f64().to_string())),
            ("grace", Some(options.timeouts.grace.as_secs_f64().to_string())),
            ("linger", Some(options.timeouts.linger.as_secs_f64().to_string())),
            ("usize", Some(launch.slots.to_string())),
            ("max-restarts", Some(options.repair.max_restarts.to_string())),
            ("interface", options.reach.interface.as_ref().map(ToString::to_string)),
            ("launcher", options.reach.launcher.and_then(word)),
            ("rmk", options.reach.rmk.and_then(word)),
            ("remote-shell", options.reach.remote_shell.clone()),
        ];
        let flags = settings.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let idle = launch.layout.idle.iter().filter(|host| host.slots > 0).cloned().collect();
        Spawned { flags: flags.collect(), inherited, heads: Vec::new(), idle }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn start(&mut self, mut request: Spawn) -> io::Result<()> {
        let mut hosts = self.take_idle_hosts(&mut request);
        let mut start = || {
            let (mut command, input) = request.command(&std::env::current_exe()?)?;
            command.args(&self.flags);
            self.heads.push((
                children::spawn_rank(command, self.inherited, None)?,
                input,
                std::mem::take(&mut hosts),
            ));
            Ok(())
        };
        let started = start();
        self.idle.append(&mut hosts);
        started.inspect_err(|_: &io::Error| {
            // Hanging up ends the root's wait. Failing that, its own limit does.
            let parent = request.parent;
            let _ = std::thread::Builder::new().spawn(move || drop(parent.call(LIFELINE)));
        })
    }

    /// Sends a job that names no host to idle ones, if they have room for it and can reach its parents.
    fn take_idle_hosts(&mut self, request: &mut Spawn) -> Vec<IdleHost> {
        let is_free =
            request.hostfile.is_none() && request.programs.iter().all(|program| program.hosts.is_none());
        let can_reach =
            |host: &IdleHost| host.method == StartMethod::Here || !request.parent.address.ip().is_loopback();
        let mut wanted: u32 = request.programs.iter().map(|program| program.ranks).sum();
        let room = self
            .idle
            .iter()
            .filter(|host| can_reach(host))
            .fold(0, |sum: u32, host| sum.saturating_add(host.slots));
        if !is_free || room < wanted {
            return Vec::new();
        }
        let is_needed = |host: &mut IdleHost| {
            let is_needed = wanted > 0 && can_reach(host);
            wanted = wanted.saturating_sub(if is_needed { host.slots } else { 0 });
            is_needed
        };
        let hosts: Vec<_> = self.idle.extract_if(.., is_needed).collect();
        let entry = |host: &IdleHost| format!("{} slots={}", host.name, host.slots);
        // The first program's hosts serve all.
        let list = Vec::from_iter(hosts.iter().map(entry)).join(",");
        request.programs.iter_mut().take(1).for_each(|program| program.hosts = Some(list.clone()));
        hosts
    }

    /// Reaps a head that has ended, if one has.
    pub fn reap(&mut self) -> io::Result<Option<(u8, SpawnEnd)>> {
        let place = self.heads.iter().position(|&(pid, ..)| children::has_ended(pid));
        let Some((pid, input, hosts)) = place.map(|place| self.heads.swap_remove(place)) else {
            return Ok(None);
        };
        self.idle.extend(hosts);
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
