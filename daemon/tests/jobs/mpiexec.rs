//! Runs jobs and collects what the user would see.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::rank;

pub const OUTRIGGER: &str = env!("CARGO_BIN_EXE_outrigger");

/// Four ranks on one node, and on two.
pub const LAYOUTS: [&str; 2] = ["-n 4", "-n 4 --nodes 2"];

/// What takes this long hangs.
pub const HANG: Duration = Duration::from_secs(60);

/// `words` are split at spaces.
pub fn mpiexec(words: &str) -> Command {
    let mut command = Command::new(OUTRIGGER);
    command.arg("run").args(words.split_whitespace()).stdin(Stdio::null());
    command
}

/// Each rank runs `script`.
pub fn shell(flags: &str, script: &str) -> Command {
    let mut command = mpiexec(flags);
    command.args(["sh", "-c", script]);
    command
}

/// Each rank runs `body`. `launch` may end with a wrapper.
pub fn ranks(launch: &str, body: impl FnOnce(u32)) -> Command {
    let mut command = mpiexec(launch);
    command.args(this_test(body));
    command
}

/// The command line of a rank that runs `body`. It runs the calling test anew, up to its first call of this.
pub fn this_test(body: impl FnOnce(u32)) -> [OsString; 6] {
    if let Some(number) = rank::number() {
        body(number);
        std::process::exit(0);
    }
    let (program, test) = (std::env::current_exe().unwrap(), std::thread::current().name().unwrap().into());
    [
        program.into(),
        "--exact".into(),
        "--include-ignored".into(),
        "--nocapture".into(),
        "--quiet".into(),
        test,
    ]
}

#[derive(Debug)]
pub struct Outcome {
    /// Minus the signal, if one killed mpiexec.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub fn of(mut command: Command) -> Outcome {
        Job::start(&mut command).finish()
    }

    /// The job ended with `status`, and standard error has just these lines, each given by its parts.
    #[track_caller]
    pub fn expect(&self, status: i32, lines: &[&[&str]]) -> &Outcome {
        let fits = |(line, parts): (&str, &&[&str])| parts.iter().all(|part| line.contains(part));
        let said = self.stderr.lines().count() == lines.len() && self.stderr.lines().zip(lines).all(fits);
        assert!(self.status == status && said, "status {}, with:\n{}", self.status, self.stderr);
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = str::from_utf8(&self.stdout).unwrap().lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub struct Job {
    pub child: Child,
    pub head: Process,
}

impl Job {
    pub fn start(command: &mut Command) -> Job {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let watched = Process::new(child.id());
        std::thread::spawn(move || {
            if !watched.ends_within(HANG) {
                watched.signal(Signal::KILL);
            }
        });
        Job { head: Process::new(child.id()), child }
    }

    /// The processes that the next `count` lines of the form `pids 1 2 3` name. Later output may be lost.
    pub fn announced(&mut self, count: usize) -> Vec<Vec<Process>> {
        let lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let open = |pid: &str| Process::new(pid.parse().unwrap());
        let found: Vec<_> = lines
            .filter_map(|line| Some(line.strip_prefix("pids ")?.split(' ').map(open).collect()))
            .take(count)
            .collect();
        assert_eq!(found.len(), count);
        found
    }

    pub fn feed(&mut self, input: Vec<u8>) -> std::thread::JoinHandle<io::Result<()>> {
        let mut stdin = self.child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input))
    }

    pub fn finish(self) -> Outcome {
        let output = self.child.wait_with_output().unwrap();
        Outcome {
            status: output.status.code().unwrap_or_else(|| -output.status.signal().unwrap()),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

/// A process of a job that the test has started.
pub struct Process(OwnedFd);

impl Process {
    pub fn new(pid: u32) -> Process {
        Process(pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap())
    }

    /// It may have ended.
    pub fn signal(&self, signal: Signal) {
        assert!(matches!(pidfd_send_signal(&self.0, signal), Ok(()) | Err(rustix::io::Errno::SRCH)));
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub fn ends(&self) -> bool {
        self.ends_within(HANG)
    }

    pub fn ends_within(&self, limit: Duration) -> bool {
        let limit = limit.try_into().unwrap();
        let poll = || rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&limit));
        rustix::io::retry_on_intr(poll).unwrap() == 1
    }
}

/// Bytes of every value, which differ with the seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
