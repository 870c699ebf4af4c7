//! Starts the processes of this node's ranks: the originals as the job begins, and later their replacements.

use std::io::{self, ErrorKind};

use mio::Registry;
use outrigger_loader::refusal;
use outrigger_proto::Proc;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::abi::Replacer;
use super::rank::Rank;
use super::uplink::Uplink;
use super::{Failure, command};
use crate::error::Context;
use crate::job::{Job, Program};
use crate::os::{self, children};

pub struct RankStarter<'a> {
    job: &'a Job,
    attach_socket: String,
    replacer: Replacer,
    /// The CPUs that the job may use. The daemon may bind itself to fewer.
    allowed: CpuSet,
}

impl<'a> RankStarter<'a> {
    pub fn new(job: &'a Job, attach_socket: String) -> io::Result<RankStarter<'a>> {
        Ok(RankStarter {
            job,
            attach_socket,
            replacer: Replacer::new(&job.plan)?,
            allowed: sched_getaffinity(None)?,
        })
    }

    pub(super) fn start_originals(
        &mut self,
        uplink: &mut Uplink,
        registry: &Registry,
    ) -> Result<Vec<Rank>, Failure> {
        let Job { own, plan } = self.job;
        let procs = plan.placement.procs_on(own.node).map(Proc).zip(own.rank_cpus.iter());
        procs.map(|(proc, cpus)| self.start(proc, os::cpu_set(cpus), uplink, registry)).collect()
    }

    /// The placement must know its original. It is bound to `cpus` if the job may use those here.
    pub fn start_replacement(
        &mut self,
        proc: Proc,
        cpus: &[usize],
        uplink: &mut Uplink,
        registry: &Registry,
    ) -> io::Result<Rank> {
        let cpus = os::cpu_set(cpus).filter(|_| cpus.iter().all(|&cpu| self.allowed.is_set(cpu)));
        self.start(proc, cpus.or(Some(self.allowed)), uplink, registry).map_err(|Failure(_, error)| error)
    }

    fn start(
        &mut self,
        proc: Proc,
        cpus: Option<CpuSet>,
        uplink: &mut Uplink,
        registry: &Registry,
    ) -> Result<Rank, Failure> {
        let (Program { inherited, merged_output, reader, .. }, placement) =
            (&self.job.plan.program, &self.job.plan.placement);
        let mut command = command::for_rank(self.job, proc, &self.attach_socket, &mut self.replacer)?;
        self.replacer.check().map_err(|error| Failure(refusal::STATUS, error))?;
        let (path, rank) = (command.get_program().to_owned(), placement.rank_of(proc));
        let gets_input = *reader == Some(rank) && placement.original_of(proc) == proc;
        uplink
            .connect(proc, &mut command, [*merged_output, gets_input], registry)
            .context(format_args!("can't start rank {rank}"))?;
        let pid = children::spawn_rank(command, *inherited, cpus)
            .context(format_args!("can't run '{}'", path.display()))
            .map_err(|error| Failure(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }, error))?;
        Ok(Rank::new(placement, proc, Some(pid)))
    }
}
