//! A venue for one test, in which `outrigger status` sees only that test's processes.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::process::{Uid, geteuid};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::mpiexec::{HANG, Job, OUTRIGGER, Outcome, Process};

pub struct Venue(pub String);

impl Venue {
    pub fn new() -> Venue {
        Venue(format!("test-{:x}", fastrand::u64(..)))
    }

    pub fn start(&self, mut command: Command) -> Job {
        Job::start(command.env("OUTRIGGER_VENUE", &self.0))
    }

    /// For a job that reads its input, and so lasts until [`Job::finish`].
    pub fn hold(&self, mut command: Command) -> Job {
        command.stdin(Stdio::piped());
        self.start(command)
    }

    /// Starts `outrigger daemon`, and returns once it listens.
    pub fn stand(&self, flags: &str) -> Standing {
        let log = NamedTempFile::new().unwrap();
        let mut command = outrigger(&format!("daemon {flags}"));
        command.env("OUTRIGGER_VENUE", &self.0).stderr(log.reopen().unwrap());
        let child = command.spawn().unwrap();
        let daemon = Standing { process: Process::new(child.id()), child, log };
        self.picture(|picture| {
            assert!(!daemon.process.has_ended(), "{}", daemon.log());
            picture["standing"].as_array().unwrap().iter().any(|one| one["pid"] == daemon.child.id())
        });
        daemon
    }

    /// One standing daemon for each of two nodes.
    pub fn stand_two(&self) -> [Standing; 2] {
        ["--node 0", "--node 1"].map(|flags| self.stand(flags))
    }

    pub fn run(&self, command: Command) -> Outcome {
        self.start(command).finish()
    }

    pub fn status(&self, flags: &str) -> String {
        let outcome = self.run(outrigger(&format!("status {flags}")));
        String::from_utf8(outcome.expect(0, &[]).stdout.clone()).unwrap()
    }

    /// The first answer to `--json` that `fits`.
    #[track_caller]
    pub fn picture(&self, fits: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let picture = serde_json::from_str(&self.status("--json")).unwrap();
            if fits(&picture) {
                return picture;
            }
            assert!(start.elapsed() < HANG, "{picture}");
        }
    }

    /// The abstract names of the sockets here that begin so.
    pub fn sockets(&self, prefix: &str) -> Vec<SocketAddr> {
        let prefix = format!("outrigger/{}/{}/{prefix}", geteuid().as_raw(), self.0);
        let table = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap()).into_owned();
        let names = table.lines().filter_map(|line| Some(line.rsplit_once(" @")?.1));
        names
            .filter(|name| name.starts_with(&prefix))
            .map(|name| SocketAddr::from_abstract_name(name).unwrap())
            .collect()
    }
}

pub struct Standing {
    pub child: Child,
    pub process: Process,
    log: NamedTempFile,
}

impl Standing {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        assert!(self.process.ends());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// `words` are split at spaces.
pub fn outrigger(words: &str) -> Command {
    let mut command = Command::new(OUTRIGGER);
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command
}

/// Runs `work` on a thread of the user nobody. Only root can, so for others it is skipped.
pub fn as_nobody<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    if !geteuid().is_root() {
        eprintln!("skipped: only root can act as another user");
        return None;
    }
    let work = || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        work()
    };
    Some(std::thread::scope(|scope| scope.spawn(work).join().unwrap()))
}

/// All that a socket says to a caller that is silent.
pub fn heard_at(address: &SocketAddr) -> String {
    std::io::read_to_string(UnixStream::connect_addr(address).unwrap()).unwrap()
}
