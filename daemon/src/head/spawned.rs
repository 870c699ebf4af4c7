//! The jobs that this one's ranks spawn. Each has a head of its own, which is a child of this one.
//!
//! This head waits for them unless its own job is cut short, and they die with it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use clap::ValueEnum;
use mio::{Interest, Registry, Token};
use outrigger_proto::spawn::{LIFELINE, Spawn};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

use crate::cli::{PartOptions, RunOptions};
use crate::job::Exit;
use crate::os::{self, Inherited, children};
use crate::{Context, invalid};

/// Their tokens lie above those of the nodes.
pub const FIRST_TOKEN: usize = 1 << 32;

/// The status of a spawned job that ended before it had met its parents, who have had the error.
pub const UNBORN: u8 = 127;

pub struct Spawned {
    /// Those of this job's that hold for the jobs that it spawns.
    flags: Vec<String>,
    inherited: Inherited,
    heads: Vec<(Pid, OwnedFd)>,
}

impl Spawned {
    pub fn new(options: &RunOptions, inherited: Inherited) -> Spawned {
        fn word(value: impl ValueEnum) -> Option<String> {
            Some(value.to_possible_value()?.get_name().into())
        }
        let settings = [
            ("with-ft", options.with_ft.and_then(word)),
            ("fabric", word(options.fabric)),
            ("lease", Some(options.timeouts.lease.as_secs_f64().to_string())),
            ("interface", options.reach.interface.as_ref().map(ToString::to_string)),
            ("remote-shell", options.reach.remote_shell.clone()),
        ];
        let flags = settings.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        Spawned { flags: flags.collect(), inherited, heads: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn start(&mut self, request: &Spawn, registry: &Registry) -> io::Result<()> {
        let mut command = request.command(&std::env::current_exe()?)?;
        command.args(&self.flags);
        let pid = children::spawn_rank(command, self.inherited, None)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        os::watch(registry, &pidfd, Token(FIRST_TOKEN + pid.as_raw_pid() as usize), Interest::READABLE)?;
        self.heads.push((pid, pidfd));
        Ok(())
    }

    /// For the event of a head that has ended.
    pub fn reap(&mut self, token: usize) -> io::Result<Option<Exit>> {
        let place = self.heads.iter().position(|(pid, _)| pid.as_raw_pid() as usize == token - FIRST_TOKEN);
        place.map(|place| children::reap(self.heads.swap_remove(place).0)).transpose()
    }

    /// Leaves the rest to be killed and reaped with all other descendants.
    pub fn abandon(&mut self) {
        self.heads.clear();
    }

    pub fn signal(&self, signal: Signal) {
        for &(pid, _) in &self.heads {
            // It has not been reaped, so this can't fail.
            let _ = kill_process(pid, signal);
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
    let status = super::run(options)?;
    // The root hangs up once it has met the job.
    lifeline.set_nonblocking(true)?;
    let is_awaited = lifeline.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
    Ok(if is_awaited { UNBORN } else { status })
}
