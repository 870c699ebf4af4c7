//! The ranks of a node when Slurm has started them, and not the daemon.

use std::io;
use std::os::fd::OwnedFd;

use mio::Registry;
use outrigger_fabric::Key;
use outrigger_proto::Proc;
use rustix::process::Pid;

use super::attach::{self, AttachSocket};
use super::rank::Rank;
use crate::error::Context;
use crate::job::Job;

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
        Ok(procs.zip(self.pids).map(|(proc, pid)| Rank::of_task(proc, pid)).collect())
    }
}
