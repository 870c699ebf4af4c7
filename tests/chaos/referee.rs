//! Runs one job, deals it the blows of its plan, and judges how it came through.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;

use crate::Options;
use crate::journal::{Reader, STOP, topic};
use crate::network::Network;
use crate::plan::{Fault, Phase, Plan, SHORT_LEASE, Target};
use crate::process::Process;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What a job that passed went through.
#[derive(Default)]
pub struct Tally {
    pub rounds: u64,
    pub deaths: usize,
    /// Of checkpoints.
    pub losses: usize,
}

struct Job<'a> {
    plan: &'a Plan,
    folder: &'a Path,
    network: Option<Network>,
    patience: Duration,
    launcher: Child,
    journal: Reader,
    head: Process,
    ranks: Vec<Process>,
    daemons: Vec<Process>,
    /// Threads spin for as long as this lives.
    load: Option<Arc<()>>,
}

/// It may move the calling thread into a network namespace, for good.
pub fn run(plan: &Plan, options: &Options) -> Result<Tally> {
    // In memory, since the workload syncs its files.
    let folder = tempfile::Builder::new().prefix("outrigger-chaos-").tempdir_in("/dev/shm")?;
    let mut job = Job::start(plan, options, folder.path())?;
    job.play().map_err(|error| format!("{error}\n{}", job.describe()).into())
}

impl<'a> Job<'a> {
    fn start(plan: &'a Plan, options: &Options, folder: &'a Path) -> Result<Job<'a>> {
        let (journal, output) = (Reader::create(folder)?, File::create(folder.join("output"))?);
        let program = env::current_exe()?;
        let mut command =
            Command::new(options.outrigger.clone().unwrap_or(program.with_file_name("test-launcher")));
        command.args(["run", "--bind-to", "none", "-n", &plan.ranks.to_string()]);
        // No standing daemon of the user's may take the job, and be killed with it.
        command.env("OUTRIGGER_VENUE", folder.file_name().unwrap_or_default());
        if options.libfabric {
            command.envs([("OUTRIGGER_FABRIC", "ofi"), ("FI_PROVIDER", "tcp")]);
        // Another fabric may have no connection to break, or mend it unseen.
        } else if plan.has(|blow| matches!(blow.fault, Fault::Break(..) | Fault::Partition(..))) {
            command.env("OUTRIGGER_FABRIC", "tcp");
        }
        // With room for one lane, they open and close all the time. To break one that is closing would do no harm.
        command.args(match plan.seed % 4 {
            0 => &["--direct", "auto"][..],
            1 if !options.libfabric => &["--direct", "off"],
            2 if !plan.has(|blow| matches!(blow.fault, Fault::Break(..))) => {
                &["--direct", "always", "--max-lanes", "1"]
            }
            _ => &["--direct", "always"],
        });
        if plan.is_fault_tolerant {
            command.args(["--with-ft", "ulfm"]);
        }
        let network = plan.needs_network().then(|| Network::enter(plan, folder, &mut command)).transpose()?;
        if network.is_none() {
            command.args(["--nodes", &plan.nodes.to_string()]);
        }
        // In two jobs of three, some daemons have a parent in the launch tree. But hosts that start each other are one
        // tree of processes here, so the second that died would sweep away those that it had inherited from the first.
        let loses_daemon = plan.has(|blow| {
            matches!(blow.fault, Fault::Kill(Target::Daemon(_)) | Fault::Stop(Target::Daemon(_)))
                && blow.lasts.is_none()
        });
        let choice = if plan.needs_network() && loses_daemon { 0 } else { plan.seed / 4 % 3 };
        let fan_out = ["32", "2", "1"][choice as usize];
        command.env("OUTRIGGER_FAN_OUT", std::env::var_os("OUTRIGGER_FAN_OUT").unwrap_or(fan_out.into()));
        if plan.needs_a_short_lease() {
            command.env("OUTRIGGER_LEASE", SHORT_LEASE.as_secs().to_string());
        }
        command.arg(program).args(["rank", &plan.seed.to_string()]).arg(folder);
        let launcher = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
        let (head, patience) = (Process::open(launcher.id())?, Duration::from_secs(options.patience));
        Ok(Job {
            plan,
            folder,
            network,
            patience,
            launcher,
            journal,
            head,
            ranks: Vec::new(),
            daemons: Vec::new(),
            load: None,
        })
    }

    fn play(&mut self) -> Result<Tally> {
        self.find_processes()?;
        self.wait_until("the faults' round begins", |job| {
            Ok(job.journal.entries.last().is_some_and(|entry| entry.round >= job.plan.first_round))
        })?;
        self.deal_blows(Phase::Work)?;
        self.deal_blows_on_cue(Phase::Recovery, &[topic::RECOVERING, topic::MEMBERS])?;
        let survivors = self.await_recovery()?;
        File::create(self.folder.join(STOP))?;
        self.deal_blows_on_cue(Phase::Ending, &[topic::FINALIZING])?;
        self.wait_until("mpiexec exits", |job| Ok(job.head.has_ended()))?;
        // The head can't wait for a node that it does not reach.
        if self.network.is_some() || survivors.is_empty() {
            self.lift(Fault::Stop(Target::Everyone))?;
            self.wait_until("all processes end", |job| {
                Ok(job.processes(Target::Everyone).all(Process::has_ended))
            })?;
        } else if let Some(left) = self.processes(Target::Everyone).find(|process| !process.has_ended()) {
            return Err(format!("process {} outlives mpiexec", left.pid).into());
        }
        self.judge(&survivors)
    }

    fn find_processes(&mut self) -> Result<()> {
        let count = self.plan.ranks as usize;
        self.wait_until("all ranks start", |job| Ok(job.journal.on(topic::BORN).count() == count))?;
        let mut births =
            Vec::from_iter(self.journal.on(topic::BORN).map(|entry| (entry.rank, entry.numbers())));
        births.sort();
        for (rank, pids) in births {
            self.ranks.push(Process::open(pids[0])?);
            if (self.daemons.len() as u32) < self.plan.nodes
                && self.plan.ranks_on(self.daemons.len() as u32).start == rank
            {
                self.daemons.push(Process::open(pids[1])?);
            }
        }
        Ok(())
    }

    /// The cue is a line on one of `topics` that has not been read yet.
    fn deal_blows_on_cue(&mut self, phase: Phase, topics: &[&str]) -> Result<()> {
        let read = self.journal.entries.len();
        if self.plan.has(|blow| blow.phase == phase) {
            self.wait_until("the next blows are due", |job| {
                Ok(job.journal.entries[read..].iter().any(|entry| topics.contains(&&*entry.topic)))
            })?;
        }
        self.deal_blows(phase)
    }

    fn deal_blows(&mut self, phase: Phase) -> Result<()> {
        let blows = self.plan.blows.iter().filter(|blow| blow.phase == phase);
        let ends = blows.clone().filter_map(|blow| Some((blow.at + blow.lasts?, blow.fault, false)));
        let mut events = Vec::from_iter(blows.map(|blow| (blow.at, blow.fault, true)).chain(ends));
        events.sort_by_key(|&(at, ..)| at);
        let (start, mut missed) = (Instant::now(), Vec::new());
        for (at, fault, begins) in events {
            thread::sleep(at.saturating_sub(start.elapsed()));
            if begins {
                missed.extend((!self.inflict(fault)?).then_some(fault));
            } else if !self
                .plan
                .has(|blow| blow.fault == fault && blow.lasts.is_none() && blow.phase <= phase)
            {
                self.lift(fault)?;
            }
        }
        missed
            .into_iter()
            .try_for_each(|fault| self.wait_until("there is a lane to break", |job| job.inflict(fault)))
    }

    /// False if there is nothing to hit yet.
    fn inflict(&mut self, fault: Fault) -> Result<bool> {
        match fault {
            Fault::Kill(target) => self.processes(target).for_each(|process| process.signal(Signal::KILL)),
            Fault::Stop(target) => self.processes(target).for_each(|process| process.signal(Signal::STOP)),
            Fault::Break(one, other) => {
                let [one, other] = [one, other].map(|node| &self.daemons[node as usize]);
                return Ok(one.break_connection(other, self.plan.seed as usize)?);
            }
            Fault::CutDevice(rank) => {
                let node = (0..self.plan.nodes).position(|node| self.plan.ranks_on(node).contains(&rank));
                self.ranks[rank as usize]
                    .break_own_connection(&self.daemons[node.unwrap_or(0)], self.plan.seed as usize);
            }
            Fault::Partition(node, far, way) => {
                self.network.iter().try_for_each(|network| network.cut(node, far, way))?
            }
            Fault::Load => {
                for _ in 0..8 * thread::available_parallelism()?.get() {
                    let load = Arc::downgrade(self.load.get_or_insert_default());
                    thread::spawn(move || while load.strong_count() > 0 {});
                }
            }
        }
        Ok(true)
    }

    fn lift(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Stop(target) => self.processes(target).for_each(|process| process.signal(Signal::CONT)),
            Fault::Partition(..) => self.network.iter().try_for_each(Network::heal)?,
            Fault::Load => self.load = None,
            Fault::Kill(_) | Fault::Break(..) | Fault::CutDevice(_) => {}
        }
        Ok(())
    }

    /// Returns who has survived, once they work on without the others and those have ended.
    fn await_recovery(&mut self) -> Result<BTreeSet<u32>> {
        let outcomes = self.plan.outcomes(&[Phase::Work, Phase::Recovery]);
        let mut survivors = BTreeSet::new();
        self.wait_until("the survivors shrink to the expected ranks", |job| {
            if outcomes.iter().all(BTreeSet::is_empty) {
                return Ok(job.ranks.iter().all(Process::has_ended));
            }
            let Some(newest) = job.journal.on(topic::MEMBERS).max_by_key(|entry| entry.round) else {
                return Ok(false);
            };
            let members = BTreeSet::from_iter(newest.numbers());
            if !outcomes.iter().any(|outcome| outcome.is_subset(&members)) {
                return Err(
                    format!("a false death: the members are {members:?}, not one of {outcomes:?}").into()
                );
            }
            let reached = outcomes.iter().find(|outcome| **outcome == members);
            Ok(reached.inspect(|reached| survivors.clone_from(reached)).is_some())
        })?;
        // A frozen daemon wakes to find the job gone on. One that is cut off must end its ranks unaided.
        self.lift(Fault::Stop(Target::Everyone))?;
        self.wait_until("the ranks that count as dead end", |job| {
            Ok((0..).zip(&job.ranks).all(|(rank, process)| survivors.contains(&rank) || process.has_ended()))
        })?;
        self.network.iter().try_for_each(Network::heal)?;
        Ok(survivors)
    }

    fn judge(&mut self, survivors: &BTreeSet<u32>) -> Result<Tally> {
        let status = self.launcher.wait()?;
        let finished = BTreeSet::from_iter(self.journal.on(topic::FINISHED).map(|entry| entry.rank));
        // One that is killed at the end may have finished or not.
        let spared = survivors & &self.plan.outcomes(&[Phase::Ending])[0];
        if !(spared.is_subset(&finished) && finished.is_subset(survivors))
            || status.success() == survivors.is_empty()
        {
            return Err(format!(
                "ranks {finished:?} have finished, of {survivors:?}, and mpiexec with {status}"
            )
            .into());
        }
        if self.output().contains("panicked") {
            return Err("a process has panicked".into());
        }
        let says = |rank: u32| {
            let is_shared =
                |topic: &str| [topic::DECIDED, topic::MEMBERS, topic::FINALIZING].contains(&topic);
            let entries = self
                .journal
                .entries
                .iter()
                .filter(move |entry| entry.rank == rank && is_shared(&entry.topic));
            entries.map(|entry| (entry.round, &entry.topic, &entry.text))
        };
        for (&one, &other) in spared.iter().zip(spared.iter().skip(1)) {
            if let Some((this, that)) = says(one).zip(says(other)).find(|(this, that)| this != that) {
                return Err(
                    format!("a disagreement: rank {one} has {this:?}, and rank {other} {that:?}").into()
                );
            }
        }
        let rounds = self.journal.on(topic::FINISHED).next().map_or(0, |entry| entry.round);
        Ok(Tally { rounds, deaths: self.ranks.len() - survivors.len(), losses: 0 })
    }

    fn wait_until(&mut self, what: &str, mut is_met: impl FnMut(&mut Job) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        loop {
            let is_over = self.processes(Target::Everyone).all(Process::has_ended);
            self.journal.catch_up()?;
            if let Some(entry) = self.journal.on(topic::FAILED).next() {
                return Err(format!("rank {} {}", entry.rank, entry.text).into());
            }
            if is_met(self)? {
                return Ok(self.journal.catch_up()?);
            }
            if is_over {
                return Err(format!("the job has ended before {what}").into());
            }
            if start.elapsed() > self.patience {
                return Err(format!("a hang: waited {:?} until {what}", self.patience).into());
            }
            thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(20)));
        }
    }

    fn processes(&self, target: Target) -> impl Iterator<Item = &Process> {
        let ranks = (0..).map(Target::Rank).zip(&self.ranks);
        let all =
            ranks.chain((0..).map(Target::Daemon).zip(&self.daemons)).chain([(Target::Head, &self.head)]);
        all.filter(move |(name, _)| target == Target::Everyone || target == *name).map(|(_, process)| process)
    }

    fn output(&self) -> String {
        fs::read_to_string(self.folder.join("output")).unwrap_or_default()
    }

    /// The plan, where each rank is, and what the job has printed.
    fn describe(&self) -> String {
        let Plan { ranks, nodes, blows, .. } = self.plan;
        let mut text = format!("  {ranks} ranks on {nodes} nodes\n");
        for blow in blows {
            writeln!(text, "  {blow:?}").unwrap();
        }
        for (rank, process) in (0..).zip(&self.ranks) {
            let state = if process.has_ended() { "has ended" } else { "lives" };
            if let Some(last) = self.journal.entries.iter().rfind(|entry| entry.rank == rank) {
                writeln!(text, "  rank {rank} {state}; round {}: {} {}", last.round, last.topic, last.text)
                    .unwrap();
            }
        }
        text + &self.output()
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.processes(Target::Everyone).for_each(|process| process.signal(Signal::KILL));
        let _ = self.launcher.wait();
    }
}
