//! The ranks of a node when Slurm or another launcher has started them, and not the daemon.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use mio::Registry;
use outrigger_fabric::Key;
use outrigger_proto::Proc;
use outrigger_proto::attach::QUIT_SIGNAL;
use rustix::process::{Pid, test_kill_process};

use super::attach::{self, AttachSocket};
use super::rank::Rank;
use crate::error::Context;
use crate::job::Job;
use crate::os;

/// How long tasks get to exit with the job's status. One that is stopped, or blocks the signal, is killed then.
const QUIT_GRACE: Duration = Duration::from_secs(1);

pub struct Tasks {
    pub key: Key,
    /// The tasks may be waiting at it already.
    pub listener: OwnedFd,
    /// In the order of their ranks.
    pub pids: Vec<Pid>,
}

impl Tasks {
    /// Opens the socket at which the tasks are to attach, and returns it with its name.
    pub fn open_socket() -> io::Result<(OwnedFd, String)> {
        attach::listener().context("can't listen for ranks")
    }

    pub(super) fn adopt(
        self,
        job: &Job,
        attach_socket: &mut AttachSocket,
        registry: &Registry,
    ) -> io::Result<Vec<Rank>> {
        attach_socket.listen_on(self.listener, registry)?;
        let procs = job.plan.placement.procs_on(job.own.node).map(Proc);
        Ok(procs.zip(self.pids).map(|(proc, pid)| Rank::of_task(&job.plan.placement, proc, pid)).collect())
    }
}

/// Has the tasks exit with the job's status, and waits for that. A launcher reports the highest status of all, so the
/// 137 of a task that we killed would hide that of the rank which has ended the job.
pub(super) fn quit(ranks: &[Rank], status: u8) {
    let mut tasks: Vec<_> = ranks.iter().filter_map(Rank::working_task).collect();
    tasks.retain(|&task| os::queue_signal(task, QUIT_SIGNAL, status.into()).is_ok());
    let deadline = Instant::now() + QUIT_GRACE;
    while !tasks.is_empty() && Instant::now() < deadline {
        // They are no children, and some may have no socket yet, so nothing announces their end.
        thread::sleep(Duration::from_millis(1));
        tasks.retain(|&task| test_kill_process(task).is_ok());
    }
}
