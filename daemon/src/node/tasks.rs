//! The ranks of a node when Slurm has started them, and not the daemon.

use std::io;
use std::os::fd::OwnedFd;

use mio::Registry;
use outrigger_proto::Proc;
use rustix::process::Pid;

use super::attach::{self, Door};
use super::rank::Rank;
use crate::Context;
use crate::fabric::Key;
use crate::job::Job;

pub struct Tasks {
    pub key: Key,
    /// The tasks may be waiting at it already.
    pub listener: OwnedFd,
    /// In the order of their ranks.
    pub pids: Vec<Pid>,
}

impl Tasks {
    /// A listener and its name.
    pub fn open_door() -> io::Result<(OwnedFd, String)> {
        attach::listener().context("can't listen for ranks")
    }

    pub(super) fn adopt(self, job: &Job, door: &mut Door, registry: &Registry) -> io::Result<Vec<Rank>> {
        door.listen_on(self.listener, registry)?;
        let procs = job.placement.procs_on(job.node).map(Proc);
        Ok(procs.zip(self.pids).map(|(proc, pid)| Rank::of_task(proc, pid)).collect())
    }
}
