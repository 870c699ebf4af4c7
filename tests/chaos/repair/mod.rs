//! Jobs that repair and roll back. Ranks, replacements and nodes are killed amid saves, loads and repairs, and the job
//! must still end with the answer of one without faults.

pub mod rank;
mod work;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use rustix::process::Signal;

use crate::Options;
use crate::journal::{Reader, STOP, topic};
use crate::process::Process;
use crate::referee::{Result, Tally};

/// The steps whose beginning, in any rank, sets a blow off.
const CUES: [&str; 5] = ["saving", "loading", "repairing", "starting", "agreeing"];

/// A process that a rank has been.
struct Life {
    rank: u32,
    daemon: u32,
    /// `None` if it was gone when the referee learned of it.
    process: Option<Process>,
}

struct Job<'a> {
    folder: &'a Path,
    patience: Duration,
    head: Process,
    journal: Reader,
    lives: Vec<Life>,
    /// Those that may be killed.
    daemons: Vec<Process>,
    dead_nodes: usize,
    blows: Vec<String>,
}

pub fn run(seed: u64, options: &Options) -> Result<Tally> {
    let rng = &mut Rng::with_seed(seed);
    let folder = tempfile::Builder::new().prefix("outrigger-chaos-").tempdir_in("/dev/shm")?;
    let (folder, nodes) = (folder.path(), rng.u32(1..=5));
    let (ranks, program) = (nodes + rng.u32(1..5), env::current_exe()?);
    let (journal, output) = (Reader::create(folder)?, File::create(folder.join("output"))?);
    let spare_nodes = if nodes > 1 { rng.u8(..3) } else { 0 };
    let direct = ["auto", "always", "off"][rng.usize(..if options.libfabric { 2 } else { 3 })];
    let flags =
        format!("-n {ranks} --nodes {nodes} --spare-nodes {spare_nodes} --direct {direct} --with-ft ulfm");
    let mut command =
        Command::new(options.outrigger.clone().unwrap_or(program.with_file_name("test-launcher")));
    command.args(["run", "--bind-to", "none", "--max-restarts", "100"]).args(flags.split(' '));
    command.env("OUTRIGGER_VENUE", folder.file_name().unwrap_or_default());
    if options.libfabric {
        command.envs([("OUTRIGGER_FABRIC", "ofi"), ("FI_PROVIDER", "tcp")]);
    }
    command.arg(program).args(["repairing-rank", &seed.to_string()]).arg(folder);
    let mut launcher = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
    let mut job = Job {
        folder,
        patience: Duration::from_secs(options.patience),
        head: Process::open(launcher.id())?,
        journal,
        lives: Vec::new(),
        daemons: Vec::new(),
        dead_nodes: 0,
        blows: Vec::new(),
    };
    let played = job.play(rng, ranks).inspect_err(|_| job.head.signal(Signal::KILL));
    let status = launcher.wait()?;
    let judged = played.and_then(|()| job.judge(seed, ranks, status.success()));
    judged.map_err(|error| format!("{error}\n  {flags}\n{}", job.describe()).into())
}

impl Job<'_> {
    fn play(&mut self, rng: &mut Rng, ranks: u32) -> Result<()> {
        self.wait_until("all ranks start", |job| job.lives.len() == ranks as usize)?;
        // This rank and its node are spared, so that someone is left to repair.
        let keeper = rng.u32(..ranks);
        let spared = self.lives.iter().find(|life| life.rank == keeper).map(|life| life.daemon);
        let daemons = BTreeSet::from_iter(self.lives.iter().map(|life| life.daemon));
        for daemon in daemons.into_iter().filter(|&daemon| Some(daemon) != spared) {
            self.daemons.push(Process::open(daemon)?);
        }
        let first_round = rng.u64(..5);
        self.wait_until("the faults' round begins", |job| job.round() >= first_round)?;
        for _ in 0..rng.u8(1..9) {
            // A cue that belongs to a recovery comes only after a death. Otherwise two more rounds stand in for it.
            let (cue, read, round) = (rng.choice(CUES).unwrap(), self.journal.entries.len(), self.round());
            self.wait_until("the next blow is due", |job| {
                let is_cued = job.journal.entries[read..].iter().any(|entry| entry.text == cue);
                is_cued || job.round() > round + 2 || job.is_ending()
            })?;
            if self.is_ending() {
                break;
            }
            let magnitude = rng.u32(4..13);
            thread::sleep(Duration::from_micros(rng.u64(..1 << magnitude)));
            let victim = self.strike(rng, keeper);
            self.blows.push(format!("after {cue} in round {}: {victim}", self.round()));
        }
        let round = self.round();
        self.wait_until("the job works on", |job| job.round() > round + 2 || job.is_ending())?;
        File::create(self.folder.join(STOP))?;
        self.wait_until("mpiexec exits", |job| job.head.has_ended())
    }

    /// Kills a node, the newest rank or any rank, and says which.
    fn strike(&mut self, rng: &mut Rng, keeper: u32) -> String {
        let kind = rng.u8(..4);
        if kind == 0 && !self.daemons.is_empty() {
            let daemon = self.daemons.swap_remove(rng.usize(..self.daemons.len()));
            daemon.signal(Signal::KILL);
            self.dead_nodes += 1;
            return format!("daemon {}", daemon.pid);
        }
        let mortals = Vec::from_iter(self.living().filter(|(rank, _)| *rank != keeper));
        let victim = if kind == 1 { mortals.last() } else { rng.choice(&mortals) };
        victim.map_or("no one".into(), |(rank, process)| {
            process.signal(Signal::KILL);
            format!("rank {rank}")
        })
    }

    fn judge(&self, seed: u64, ranks: u32, is_success: bool) -> Result<Tally> {
        if !is_success || self.output().contains("panicked") {
            return Err("mpiexec has failed, or a process has panicked".into());
        }
        if let Some((rank, _)) = self.living().next() {
            return Err(format!("rank {rank} outlives mpiexec").into());
        }
        let endings = Vec::from_iter(self.journal.on(topic::FINISHED));
        let last = endings.first().ok_or("no rank has finished")?;
        let is_lost = last.text == rank::LOST;
        if is_lost && self.dead_nodes < 2 {
            return Err("a checkpoint is lost, though at most one node has died".into());
        }
        let answer =
            if is_lost { rank::LOST.into() } else { work::answer(seed, ranks, last.round).to_string() };
        if let Some(wrong) = endings.iter().find(|ending| ending.text != answer) {
            return Err(format!("rank {} has ended with {}, not {answer}", wrong.rank, wrong.text).into());
        }
        if !is_lost && endings.len() != ranks as usize {
            return Err(format!("{} of {ranks} ranks have finished", endings.len()).into());
        }
        let deaths = self.lives.len() - endings.len();
        Ok(Tally { rounds: last.round, deaths, losses: is_lost.into() })
    }

    /// The newest round that any rank has come to.
    fn round(&self) -> u64 {
        self.journal.entries.iter().map(|entry| entry.round).max().unwrap_or(0)
    }

    fn is_ending(&self) -> bool {
        self.journal.on(topic::FINALIZING).next().is_some()
    }

    fn living(&self) -> impl Iterator<Item = (u32, &Process)> {
        let opened = self.lives.iter().filter_map(|life| Some((life.rank, life.process.as_ref()?)));
        opened.filter(|(_, process)| !process.has_ended())
    }

    fn wait_until(&mut self, what: &str, is_met: impl Fn(&Job) -> bool) -> Result<()> {
        let start = Instant::now();
        loop {
            let is_over = self.head.has_ended();
            self.journal.catch_up()?;
            if let Some(entry) = self.journal.on(topic::FAILED).next() {
                return Err(format!("rank {} {}", entry.rank, entry.text).into());
            }
            for birth in self.journal.on(topic::BORN).skip(self.lives.len()) {
                let pids = birth.numbers();
                let process = Process::open(pids[0]).ok().filter(|process| process.has_argument(self.folder));
                self.lives.push(Life { rank: birth.rank, daemon: pids[1], process });
            }
            if is_met(self) {
                return Ok(());
            }
            if is_over {
                return Err(format!("the job has ended before {what}").into());
            }
            if start.elapsed() > self.patience {
                return Err(format!("a hang: waited {:?} until {what}", self.patience).into());
            }
            thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)));
        }
    }

    fn output(&self) -> String {
        fs::read_to_string(self.folder.join("output")).unwrap_or_default()
    }

    /// The blows, where each rank is, and what the job has printed.
    fn describe(&self) -> String {
        let ranks = BTreeSet::from_iter(self.lives.iter().map(|life| life.rank));
        let last_of = |rank| self.journal.entries.iter().rfind(|entry| entry.rank == rank);
        let places = ranks.into_iter().filter_map(last_of).map(|entry| format!("{entry:?}"));
        let lines = self.blows.iter().cloned().chain(places).map(|line| format!("  {line}\n"));
        String::from_iter(lines) + &self.output()
    }
}
