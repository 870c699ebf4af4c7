//! Starts a probe on each host, by the means that start a job's daemons.
//!
//! Each host gets a remote shell of its own, so that one which is down hides no other. The tree in which a large
//! job is started is tried afterwards, among the hosts that have answered.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::rc::Rc;
use std::time::Duration;

use outrigger_fabric::Key;
use outrigger_proto::Node;
use rustix::fs::{MemfdFlags, memfd_create};

use super::findings::{Findings, Problem};
use crate::error::explain;
use crate::head::{Layout, StartMethod, by_scheduler, fabric_addresses};
use crate::options::RunOptions;
use crate::os::{self, children};
use crate::remote::environment::FabricEnvironment;
use crate::remote::join::probe_command;
use crate::remote::listener::{Arrived, LaunchError, LaunchListener};
use crate::remote::starter::{self, NodeList, Shell, Starter};
use crate::remote::ticket::KEY_VARIABLE;

/// What a failed launch comes to, by the words that it has left.
const SYMPTOMS: [(&str, Problem); 5] = [
    ("another version", Problem::Version),
    ("status 127", Problem::Missing),
    ("execve()", Problem::Missing),
    ("can't call mpiexec back", Problem::Callback),
    ("no interface that is up", Problem::Interface),
];

/// A probe that waits for its setup.
pub struct StartedProbe {
    pub host: usize,
    pub socket: OwnedFd,
    pub address: IpAddr,
    pub stderr: Capture,
}

/// The standard error of a remote shell, of srun, or of a probe on this host.
#[derive(Clone)]
pub struct Capture(Rc<File>);

impl Capture {
    fn of(command: &mut Command) -> io::Result<Capture> {
        let file = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
        command.stderr(file.try_clone()?);
        Ok(Capture(file.into()))
    }

    fn tail(&self) -> String {
        let mut bytes = vec![0; 64 << 10];
        let start = self.0.metadata().map_or(0, |file| file.len().saturating_sub(bytes.len() as u64));
        let read = self.0.read_at(&mut bytes, start).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..read]).into_owned()
    }

    /// Adds the last line to `cause`. Since srun speaks for all hosts, its last line about `host` is preferred.
    pub fn explain(&self, cause: &str, host: &str) -> String {
        let (text, own_lines) =
            (self.tail(), [format!("outrigger: on {host}"), format!("srun: error: {host}:")]);
        let lines = text.lines().rev().map(str::trim).filter(|line| !line.is_empty());
        let own = own_lines.iter().find_map(|start| lines.clone().find(|line| line.starts_with(start)));
        own.or(lines.clone().next()).map_or(cause.into(), |line| format!("{cause}: {line}"))
    }
}

/// The processes that have been started on this host.
#[derive(Default)]
pub struct Launched {
    starters: Vec<Starter>,
    probes: Vec<Child>,
}

impl Launched {
    /// Returns the probes that run. The other hosts are among the findings.
    pub fn start(
        &mut self,
        job: &RunOptions,
        layout: &Layout,
        findings: &mut Findings,
    ) -> Result<Vec<StartedProbe>, LaunchError> {
        let members = |wanted| -> NodeList {
            let hosts = (0..).map(Node).zip(&layout.hosts).filter(|(_, (_, method))| *method == wanted);
            hosts.map(|(node, (host, _))| (node, host.clone())).collect()
        };
        let mut by_shell = members(StartMethod::Shell);
        let (key, mut arrived, mut captures) = match layout.spans_hosts() {
            true => self.call_up(job, &by_shell, members(StartMethod::Scheduler), findings)?,
            false => (os::random()?, Arrived::new(), BTreeMap::new()),
        };
        by_shell.retain(|(node, _)| arrived.contains_key(node));
        if by_shell.len() > job.reach.fan_out.get() as usize {
            self.try_tree(job, &by_shell, findings)?;
        }
        let nodes =
            arrived.keys().copied().chain(members(StartMethod::Here).into_iter().map(|(node, _)| node));
        let addresses: Vec<_> = nodes.clone().zip(fabric_addresses(nodes, job, &arrived)).collect();
        let mut probes = Vec::new();
        for (node, address) in addresses {
            let host = node.0 as usize;
            let (socket, stderr) = match arrived.remove(&node).zip(captures.remove(&node)) {
                Some((remote, stderr)) => (remote.socket.into(), stderr),
                None => self.start_here(job, key)?,
            };
            match address {
                Ok(address) => probes.push(StartedProbe { host, socket, address, stderr }),
                Err(error) => findings.blame_host(Problem::Interface, host, explain(&error)),
            }
        }
        Ok(probes)
    }

    fn call_up(
        &mut self,
        job: &RunOptions,
        by_shell: &NodeList,
        scheduled: NodeList,
        findings: &mut Findings,
    ) -> Result<(Key, Arrived, BTreeMap<Node, Capture>), LaunchError> {
        let (listener, shell) = (listen(job)?, Shell::new(&job.reach)?);
        let mut assignments = Vec::new();
        for member in by_shell.chunks(1) {
            assignments.extend(shell.assignments(member)?);
        }
        if !scheduled.is_empty() {
            assignments.extend(by_scheduler(scheduled, &job.reach)?);
        }
        let mut captures = BTreeMap::new();
        for (mut command, assignment) in assignments {
            let stderr = Capture::of(&mut command)?;
            let starter = Starter::spawn((command, assignment), &listener.ticket)?;
            captures.extend(starter.nodes.iter().map(|&node| (node, stderr.clone())));
            self.starters.push(starter);
        }
        let key = listener.ticket.key;
        let (arrived, absent) =
            listener.wait_for_each(captures.keys().copied(), &mut self.starters, launch_timeout(job))?;
        for (node, cause) in absent {
            let (host, stderr) = (node.0 as usize, &captures[&node]);
            let cause = stderr.explain(&cause.unwrap_or_else(|| lateness(job)), &findings.names[host]);
            let shown_in = |text: &str| SYMPTOMS.into_iter().find(|(words, _)| text.contains(words));
            let symptom = shown_in(&cause).or_else(|| shown_in(&stderr.tail()));
            findings.blame_host(symptom.map_or(Problem::Unreachable, |(_, problem)| problem), host, cause);
        }
        Ok((key, arrived, captures))
    }

    /// Starts a second probe on each of `members`, as a job would start its daemons, and hangs up on them.
    fn try_tree(
        &mut self,
        job: &RunOptions,
        members: &NodeList,
        findings: &mut Findings,
    ) -> Result<(), LaunchError> {
        let listener = listen(job)?;
        let mut starters = Vec::new();
        let started =
            Shell::new(&job.reach)?.assignments(members)?.into_iter().try_for_each(|mut assignment| {
                Capture::of(&mut assignment.0)?;
                Starter::spawn(assignment, &listener.ticket).map(|starter| starters.push(starter))
            });
        let nodes = members.iter().map(|(node, _)| *node);
        let outcome = started
            .map_err(Into::into)
            .and_then(|()| listener.wait(nodes, &mut starters, launch_timeout(job)));
        self.starters.append(&mut starters);
        let (nodes, cause) = match outcome {
            Ok(_) => return Ok(()),
            Err(LaunchError::Failed(nodes, cause)) => (nodes, cause),
            Err(LaunchError::Late(nodes)) => (nodes, lateness(job)),
            Err(error) => return Err(error),
        };
        nodes.iter().for_each(|node| findings.blame_host(Problem::Tree, node.0 as usize, &cause));
        Ok(())
    }

    fn start_here(&mut self, job: &RunOptions, key: Key) -> io::Result<(OwnedFd, Capture)> {
        let ((ours, theirs), mut command) = (UnixStream::pair()?, probe_command());
        let stderr = Capture::of(&mut command)?;
        children::unblock_signals(&mut command);
        FabricEnvironment::of(job).apply(&mut command);
        command.env(KEY_VARIABLE, blake3::Hash::from(key).to_hex().as_str());
        self.probes.push(command.stdin(OwnedFd::from(theirs)).spawn()?);
        Ok((ours.into(), stderr))
    }

    /// Call it once the links are closed, at which the probes end by themselves.
    pub fn stop(mut self) {
        starter::stop_all(self.starters, true);
        // One that hangs in a driver may outlast even SIGKILL, so none is waited for without a limit.
        self.probes.iter_mut().for_each(|probe| _ = probe.kill());
        for probe in &mut self.probes {
            if matches!(probe.try_wait(), Ok(None)) {
                children::await_end(Duration::from_millis(100));
                _ = probe.try_wait();
            }
        }
    }
}

fn listen(job: &RunOptions) -> io::Result<LaunchListener> {
    let mut listener = LaunchListener::open(job.reach.interface.clone())?;
    listener.ticket.is_check = true;
    listener.ticket.environment = FabricEnvironment::of(job);
    Ok(listener)
}

fn launch_timeout(job: &RunOptions) -> Duration {
    Duration::from_secs(job.reach.launch_timeout.get().into())
}

fn lateness(job: &RunOptions) -> String {
    format!("no answer after {} s", job.reach.launch_timeout)
}
