//! Starts a job's daemons and gives each its part of the job.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use mio::{Registry, Token};
use outrigger_proto::{Node, Placement};
use rustix::process::Pid;

use super::binding::Binding;
use crate::cli::RunOptions;
use crate::job::{Job, Program};
use crate::link::Link;
use crate::{Context, os};

pub struct Daemon {
    pub pid: Pid,
    /// `None` once the daemon has gone.
    pub link: Option<Link>,
}

/// As other launchers do, takes a bare name that is not on the `PATH` from the working directory.
pub fn locate(program: &OsStr) -> OsString {
    let is_in = |folder: &Path| folder.join(program).is_file();
    let search = std::env::var_os("PATH").unwrap_or_default();
    let here = !program.as_encoded_bytes().contains(&b'/')
        && is_in(Path::new("."))
        && !std::env::split_paths(&search).any(|folder| is_in(&folder));
    if here { Path::new(".").join(program).into() } else { program.into() }
}

/// The token of each daemon's link is the number of its node.
pub fn start(
    options: &RunOptions,
    placement: &Placement,
    program: &Program,
    registry: &Registry,
) -> io::Result<Vec<Daemon>> {
    let spawn = |node| spawn_here(registry, Token(node as usize)).context("can't start a daemon");
    let started: Vec<_> = (0..placement.nodes()).map(spawn).collect::<io::Result<_>>()?;
    let binding = Binding::here(placement, options.bind_to).context("can't find the allowed cores")?;
    let key = os::random()?;
    let instruct = |(node, (pid, mut link)): (u32, (Pid, Link))| {
        link.send(&Job {
            node: Node(node),
            placement: placement.clone(),
            key,
            fabric: options.fabric,
            fault_tolerant: options.with_ft.is_some(),
            crowded: binding.crowded,
            daemon_cpus: binding.daemons[node as usize].clone(),
            rank_cpus: placement
                .procs_on(Node(node))
                .map(|proc| binding.ranks[proc as usize].clone())
                .collect(),
            program: program.clone(),
        });
        link.flush(registry)?;
        Ok(Daemon { pid, link: Some(link) })
    };
    (0..).zip(started).map(instruct).collect()
}

/// The daemon gets a process group of its own: it must outlive a signal to ours, to clean up.
fn spawn_here(registry: &Registry, token: Token) -> io::Result<(Pid, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    let (ours, theirs) = (OwnedFd::from(ours), OwnedFd::from(theirs));
    let link = Link::new(ours.try_clone()?, ours, registry, token)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("outrigger").arg("daemon").stdin(theirs.try_clone()?).stdout(theirs).process_group(0);
    Ok((Pid::from_child(&command.spawn()?), link))
}
