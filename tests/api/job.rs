//! Runs a test's body as the ranks of a job.
//!
//! The test starts the launcher on its own program, with its own name as the filter. So each rank runs
//! the test anew, and at the call that started the job it runs the body and exits. A test therefore
//! starts one job, which runs once for each layout.

use std::error::Error;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use outrigger::World;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

/// Names a folder that lives as long as the job. Only ranks have it.
const FOLDER_VARIABLE: &str = "OUTRIGGER_TEST_FOLDER";
/// If it is set, each node of each job has a standing daemon.
const STANDING_VARIABLE: &str = "OUTRIGGER_TEST_STANDING";
/// What a rank prints when it has passed. In a job that outlives its ranks, the exit status is not enough.
const PASSED: &str = "this rank has passed";
/// A job that takes this long hangs.
const HANG: Duration = Duration::from_secs(60);

pub type Verdict = Result<(), Box<dyn Error>>;

pub struct Job {
    ranks: usize,
    layouts: &'static [usize],
    is_fault_tolerant: bool,
    deaths: usize,
    last_words: Option<&'static str>,
    check_profile: Option<fn(&serde_json::Value)>,
}

/// A job that runs on one node, and then on two.
pub fn ranks(ranks: usize) -> Job {
    Job {
        ranks,
        layouts: if ranks == 1 { &[1] } else { &[1, 2] },
        is_fault_tolerant: false,
        deaths: 0,
        last_words: None,
        check_profile: None,
    }
}

/// A folder that the job's ranks share.
pub fn folder() -> PathBuf {
    env::var_os(FOLDER_VARIABLE).expect("only a rank has a folder").into()
}

/// Whether standing daemons relay for the jobs.
pub fn is_standing() -> bool {
    env::var_os(STANDING_VARIABLE).is_some()
}

/// The caller's rank in the job, without the library's help.
pub fn own_rank() -> usize {
    env::var("OUTRIGGER_RANK").unwrap().parse().unwrap()
}

impl Job {
    /// Runs it once on each of these numbers of nodes.
    pub fn on_nodes(self, layouts: &'static [usize]) -> Job {
        Job { layouts, ..self }
    }

    /// Runs it with `--with-ft ulfm`, and expects just so many ranks to die.
    pub fn losing(self, deaths: usize) -> Job {
        Job { deaths, is_fault_tolerant: deaths > 0, ..self }
    }

    /// Runs it with `--with-ft ulfm`, and expects all ranks that die to be replaced.
    pub fn replacing(self) -> Job {
        Job { is_fault_tolerant: true, ..self }
    }

    /// Expects the job to fail, and to say this.
    pub fn ending_with(self, words: &'static str) -> Job {
        Job { last_words: Some(words), ..self }
    }

    /// Runs it with `--profile`, and has the JSON checked.
    pub fn profiled(self, check: fn(&serde_json::Value)) -> Job {
        Job { check_profile: Some(check), ..self }
    }

    /// Each rank runs `body` between `init` and `finalize`.
    pub fn run(self, body: impl FnOnce(&World) -> Verdict) {
        self.run_bare(|| {
            let world = outrigger::init()?;
            body(&world)?;
            Ok(world.finalize()?)
        });
    }

    /// Each rank runs `body`, and nothing else.
    pub fn run_bare(self, body: impl FnOnce() -> Verdict) {
        if env::var_os(FOLDER_VARIABLE).is_some() {
            be_a_rank(body);
        }
        self.layouts.iter().for_each(|&nodes| self.launch(nodes));
    }

    fn launch(&self, nodes: usize) {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let log_path = folder.path().join("log");
        let profile = folder.path().join("profile.json");
        let log = File::options().create(true).append(true).open(&log_path).unwrap();
        let venue = folder.path().file_name().unwrap();
        let standing = if is_standing() { 0..nodes } else { 0..0 };
        let standing: Vec<_> = standing.map(|node| stand(venue, node)).collect();
        let mut launcher = Command::new(env!("CARGO_BIN_EXE_test-launcher"))
            .args(["run", "--bind-to", "none", "-n", &self.ranks.to_string(), "--nodes", &nodes.to_string()])
            .args(if self.is_fault_tolerant { &["--with-ft", "ulfm"][..] } else { &[] })
            .args(self.check_profile.map(|_| format!("--profile={}", profile.display())))
            .arg(env::current_exe().unwrap())
            .args(["--exact", "--nocapture", "--quiet", thread::current().name().unwrap()])
            .env(FOLDER_VARIABLE, folder.path())
            .env("OUTRIGGER_VENUE", venue)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let hangs = !ends_in_time(&launcher);
        let mut picture = String::new();
        if hangs {
            let mut status = Command::new(env!("CARGO_BIN_EXE_test-launcher"));
            let status = status.arg("status").env("OUTRIGGER_VENUE", venue).output().unwrap();
            picture = String::from_utf8_lossy(&status.stdout).into_owned();
            launcher.kill().unwrap();
        }
        let (status, log) = (launcher.wait().unwrap(), fs::read_to_string(log_path).unwrap());
        let served: Vec<_> = standing.into_iter().map(drain).collect();
        assert!(served.iter().all(|log| log.contains("took a job") && !log.contains("ERROR")), "{served:?}");
        assert!(!hangs, "on {nodes} node(s) the job hangs:\n{log}{picture}");
        if let Some(words) = self.last_words {
            return assert!(!status.success() && log.contains(words), "on {nodes} node(s), {status}:\n{log}");
        }
        assert!(status.success(), "on {nodes} node(s) the job ends with {status}:\n{log}");
        assert_eq!(log.matches(PASSED).count(), self.ranks - self.deaths, "on {nodes} node(s):\n{log}");
        if let Some(check) = self.check_profile {
            check(&serde_json::from_slice(&fs::read(profile).unwrap()).unwrap());
        }
    }
}

/// Returns once the daemon listens.
fn stand(venue: &OsStr, node: usize) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_test-launcher"));
    command
        .args(["daemon", "--node", &node.to_string()])
        .env("OUTRIGGER_VENUE", venue)
        .env_remove("OUTRIGGER_LOG");
    let mut daemon = command.stderr(Stdio::piped()).spawn().unwrap();
    daemon.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    daemon
}

/// Returns the daemon's log.
fn drain(daemon: Child) -> String {
    kill_process(Pid::from_child(&daemon), Signal::TERM).unwrap();
    String::from_utf8(daemon.wait_with_output().unwrap().stderr).unwrap()
}

fn ends_in_time(child: &Child) -> bool {
    let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).unwrap();
    let limit = HANG.try_into().unwrap();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit))).unwrap()
        == 1
}

/// A panic on any thread ends the whole job, so that no other rank waits for this one.
fn be_a_rank(body: impl FnOnce() -> Verdict) -> ! {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        eprint!("rank {}:", own_rank());
        report(panic);
        outrigger::abort(101);
    }));
    body().unwrap_or_else(|error| panic!("{error}"));
    println!("{PASSED}");
    std::process::exit(0)
}
