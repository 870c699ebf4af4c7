//! This process's place in its job: its number, its node's shared memory, and the doorbells that wake the
//! others.
//!
//! It attaches to its node's daemon once, at its first session, and stays attached until it exits. The other
//! ranks of the node are its *neighbours*. Nothing here needs the engine's lock.

mod abort;
mod attach;
mod launcher;
mod lifeline;
mod neighbour_memory;
mod other_jobs;
mod srun;
mod stdio;

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, OnceLock};

use outrigger_proto::attach::{Crowding, LanePolicy};
use outrigger_proto::restart::Restart;
use outrigger_proto::shm::{
    Block, Doorbell, LocalRank, Pools, ProgressDoorbell, Segment, Update, UpdateLocks,
};
use outrigger_proto::{Members, NodeProcs, Placement, Proc};

pub use self::abort::abort;
pub(crate) use self::abort::{exit, fail};
pub(crate) use self::attach::daemon_program;
pub(crate) use self::launcher::announced_size;
pub use self::lifeline::is_forked;
use self::neighbour_memory::NeighbourMemory;
use self::other_jobs::OtherJobs;
pub(crate) use self::srun::finish_srun_task;
use crate::base::threads::lock;
use crate::{Class, Error, Group, Result};

pub(crate) struct Process {
    pub proc: Proc,
    /// Which node holds which process of this job.
    pub placement: Placement,
    pub other_jobs: OtherJobs,
    /// All processes, in the order of their ranks.
    pub world: Group,
    /// The number of its program among the job's.
    pub program: u32,
    /// The processes of this node.
    pub neighbours: NodeProcs,
    /// This process's.
    seat: LocalRank,
    /// Its rank in `world`.
    pub rank: u32,
    /// For a replacement: the repair that it has been started for.
    pub restart: Option<Restart>,
    pub fault_tolerant: bool,
    pub crowding: Crowding,
    pub lanes: LanePolicy,
    /// The network and the address by which to find an RDMA device for them.
    pub device: Option<(String, IpAddr)>,
    /// How many ranks the job's hosts have room for.
    pub slots: u32,
    pub segment: Segment,
    pub pools: Pools,
    /// For accumulates on the pools, and on this rank's private memory.
    pub updates: UpdateLocks,
    private_updates: UpdateLocks,
    pub neighbour_memory: NeighbourMemory,
    /// This rank's own part of the segment.
    pub block: Block,
    /// For each seat, the doorbell of its waiting threads and that of its progress thread.
    doorbells: Box<[(Doorbell, ProgressDoorbell)]>,
    daemon_doorbell: Doorbell,
    /// The eventfd that ends the daemon's sleep.
    waker: OwnedFd,
    /// Whether it was started without `mpiexec`.
    pub is_alone: bool,
}

static PROCESS: OnceLock<Process> = OnceLock::new();

impl Process {
    /// Joins the job, unless that has been done. The first time, it then calls `prepare`.
    pub fn join(prepare: impl FnOnce(&'static Process) -> io::Result<()>) -> Result<&'static Process> {
        static STARTING: Mutex<()> = Mutex::new(());

        let _one_at_a_time = lock(&STARTING);
        let cannot = |cause| Error::new(Class::Other, format!("can't join the job: {cause}"));
        if let Some(process) = PROCESS.get() {
            return srun::rejoin().map(|()| process).map_err(cannot);
        }
        let attached = attach::attach().map_err(cannot)?;
        let process = PROCESS.get_or_init(|| attached);
        prepare(process).map_err(cannot)?;
        Ok(process)
    }

    /// The process, or an error if it has not joined its job. A call on an object need not ask.
    pub fn running() -> Result<&'static Process> {
        PROCESS.get().ok_or_else(|| Error::new(Class::Other, "MPI has not been initialized"))
    }

    /// The index of `proc` among this node's ranks, if it is one.
    #[inline(always)]
    pub fn local(&self, proc: Proc) -> Option<LocalRank> {
        self.neighbours.seat(proc)
    }

    #[inline(always)]
    pub fn me(&self) -> LocalRank {
        self.seat
    }

    /// The process in a seat, unless that is vacant.
    #[inline]
    pub fn occupant(&self, local: LocalRank) -> Option<Proc> {
        self.neighbours.original_in(local).or_else(|| self.segment.occupant(local))
    }

    /// For a seat that this rank has not released.
    #[inline]
    pub fn proc_of(&self, local: LocalRank) -> Proc {
        self.occupant(local).unwrap_or_else(|| corrupt("a vacant seat is in use"))
    }

    /// Whether all of `members` are on this node.
    #[inline]
    pub fn is_on_node(&self, members: &Members) -> bool {
        self.neighbours.includes(members)
    }

    /// Whether all of `members` are in this job, and none in a connected one.
    #[inline]
    pub fn is_in_job(&self, members: &Members) -> bool {
        let (hull, job) = (members.hull(), self.placement.range());
        job.start <= hull.start && hull.end <= job.end
    }

    /// Whether all of `members` are originals of this job, and so finalize together.
    pub fn is_in_world(&self, members: &Members) -> bool {
        let (hull, world) = (members.hull(), self.placement.originals());
        world.start <= hull.start && hull.end <= world.end
    }

    /// Whether one of `members` is a replacement, in any job.
    pub fn has_replacement_among(&self, members: &Members) -> bool {
        let has = |job: &Placement| members.within(job.originals().end..job.range().end).next().is_some();
        has(&self.placement) || !self.is_in_job(members) && self.other_jobs.any_is(has)
    }

    /// The [key](Process::node_key) of an original's node. Any other number is its own key, so that this rises with
    /// the number even across the spare ones that lie between two jobs.
    pub fn rising_node_key(&self, proc: Proc) -> u32 {
        if self.has_replacement_among(&Members::one(proc)) { proc.0 } else { self.node_key(proc) }
    }

    /// A number for the node of `proc`, which may be of any job.
    pub fn node_key(&self, proc: Proc) -> u32 {
        let key = |job: &Placement| job.contains(proc).then(|| job.first().0 + job.node_of(proc).0);
        key(&self.placement).or_else(|| self.other_jobs.find(proc, key)).unwrap_or(proc.0)
    }

    #[inline(always)]
    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbells[self.me().0].0
    }

    pub fn progress_doorbell(&self) -> &ProgressDoorbell {
        &self.doorbells[self.me().0].1
    }

    /// Wakes a neighbour's threads that wait in the library, and if it is `urgent`, its progress thread too.
    #[inline(always)]
    pub fn wake(&self, neighbour: LocalRank, urgent: bool) {
        let (doorbell, progress_doorbell) = &self.doorbells[neighbour.0];
        doorbell.ring();
        if urgent {
            progress_doorbell.wake();
        }
    }

    /// Whether another process may want this core, so that a wait must not spin. A daemon that has no core of its own
    /// wants one only while it is awake.
    #[inline(always)]
    pub fn must_yield(&self) -> bool {
        match self.crowding {
            Crowding::None => false,
            Crowding::Daemons => !self.daemon_doorbell.is_armed(),
            Crowding::Ranks => true,
        }
    }

    /// Only this process's threads take that lock, and they wait for nothing while they hold it.
    pub fn begin_private_update(&self, is_long: bool) -> Update<'_> {
        loop {
            match self.private_updates.try_begin(LocalRank(0), is_long) {
                Some(update) => return update,
                None => rustix::thread::sched_yield(),
            }
        }
    }

    /// Makes a neighbour read its rings at its next call, whichever that is.
    pub fn alert(&self, proc: Proc) {
        self.local(proc).into_iter().for_each(|local| self.segment.alert(local));
    }

    /// Wakes all who may wait for a lock of this node: its ranks, and its daemon for those of other nodes.
    pub fn wake_all(&self) {
        self.wake_neighbours();
        if self.placement.nodes() > 1 || self.other_jobs.any() {
            self.wake_daemon();
        }
    }

    pub fn wake_neighbours(&self) {
        self.doorbells[..self.segment.ranks()].iter().for_each(|(doorbell, _)| doorbell.ring());
    }

    #[inline]
    pub fn wake_daemon(&self) {
        if self.daemon_doorbell.disarm() {
            // It fails only if the count is about to overflow, and then the daemon is awake.
            let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
        }
    }
}

/// `MPI_Get_processor_name`: the name of this host.
pub fn processor_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Ends the job, for a state that only a stray write to shared memory can cause.
#[cold]
pub(crate) fn corrupt(what: impl std::fmt::Display) -> ! {
    fail(format_args!("shared memory is corrupt: {what}"), 1)
}
