//! The world model: `MPI_Init`, the two predefined communicators, and `MPI_Finalize`.
//!
//! It is session 0, and can be started once in a process. Finalizing is an exchange that no fault ends.

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use outrigger_proto::{Id, Proc};

use crate::base::errhandler::Errhandler;
use crate::base::object::{ObjectKind, ObjectSpec, SessionState, Shape};
use crate::base::process::{Process, announced_size, finish_srun_task, is_forked};
use crate::base::profile;
use crate::mpi::comm::{self, Comm, SendBuffer};
use crate::mpi::request::{Plan, Task};
use crate::progress::{Engine, enter};
use crate::protocol::exchange::Sequence;
use crate::protocol::lifecycle::Origin;
use crate::runtime::{Needs, Reason};
use crate::{Group, Info, Result, ensure, progress};

static COMMS: OnceLock<[Comm; 2]> = OnceLock::new();

/// The world model, from [`init`]. It dereferences to `MPI_COMM_WORLD`.
///
/// Only [`World::finalize`] ends it. A rank that exits without that, as after a `?` in `main`, counts as dead,
/// so no other waits for it.
pub struct World {
    comms: &'static [Comm; 2],
    parent: Option<Comm>,
    repaired: Option<Comm>,
}

/// `MPI_Init_thread` with `MPI_THREAD_MULTIPLE`. A second call fails. A process that no launcher has started
/// becomes a job of one rank, and a spawned job connects to its parents here.
pub fn init() -> Result<World> {
    static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

    let process = progress::start()?;
    ensure!(!IS_INITIALIZED.swap(true, SeqCst), Other, "the world model can be initialized only once");
    let session = SessionState::open(0, &Info::new())?;
    let make = |name, group| {
        let shape = Shape::of(group);
        let id = Origin::Other.id(Id::ROOT.mix_bytes(str::as_bytes(name)).mix_id(shape.digest()), 0);
        let spec = ObjectSpec {
            kind: ObjectKind::Communicator,
            shape,
            session: session.clone(),
            errhandler: Errhandler::Return,
            hints: comm::HINTS,
        };
        let comm = Comm::new(enter().open(id, spec));
        comm.set_name(name);
        comm
    };
    let Proc(me) = process.proc;
    let comms = COMMS.get_or_init(|| {
        [make("MPI_COMM_WORLD", process.world.clone()), make("MPI_COMM_SELF", Group::range(me..me + 1))]
    });
    Ok(match process.restart {
        None => World { comms, parent: comms[0].connect_to_parents()?, repaired: None },
        Some(_) => {
            progress::change(|engine| engine.revoke_unshared(&comms[0]));
            World { comms, parent: None, repaired: Comm::join_repair(&session)? }
        }
    })
}

impl World {
    /// `MPI_COMM_WORLD`: all ranks of the job.
    pub fn comm(&self) -> &'static Comm {
        &self.comms[0]
    }

    /// `MPI_COMM_SELF`: this rank alone.
    pub fn self_comm(&self) -> &'static Comm {
        &self.comms[1]
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`, for a language binding that owns its communicators. These
    /// have attributes and send buffers of their own.
    pub fn owned_comms(&self) -> [Comm; 2] {
        self.comms.each_ref().map(|comm| Comm::new(comm.handle.share()))
    }

    /// `MPI_Comm_get_parent`: the intercommunicator to the ranks that have spawned this job, if any have. Later
    /// calls give `None`.
    pub fn take_parent(&mut self) -> Option<Comm> {
        self.parent.take()
    }

    /// `MPIX_Comm_get_repaired`: in a replacement, its part in the communicator that [`Comm::repair`] has made. Its
    /// `MPI_COMM_WORLD` has the dead rank's number, and is revoked. Later calls give `None`.
    pub fn take_repaired(&mut self) -> Option<Comm> {
        self.repaired.take()
    }

    /// Whether the job outlives its dead ranks, as under `mpiexec --with-ft ulfm`.
    pub fn is_fault_tolerant(&self) -> bool {
        self.session.process.fault_tolerant
    }

    /// `MPI_Finalize`: deletes the attributes of the predefined communicators, and waits until every live rank
    /// has called it and no connected job or replacement needs this rank.
    ///
    /// No death makes it fail. Its error is that of a delete callback, or of a write to a file that no call has
    /// reported. In a forked child it does nothing.
    #[track_caller]
    pub fn finalize(self) -> Result<()> {
        let _call = profile::call("World::finalize");
        if is_forked() {
            std::mem::forget(self);
            return Ok(());
        }
        let deleted =
            [self.self_comm(), self.comm()].into_iter().try_for_each(|comm| comm.attributes().clear(comm));
        SendBuffer::of_process().drain();
        let flushed = crate::mpi::file::flush_session(self.session.number);
        // The survivors must not wait for a replacement that has never taken its place.
        self.repaired.iter().for_each(|comm| comm.revoke());
        let process = self.session.process;
        if process.restart.is_none() {
            Task::new("finalize", async move |schedule| {
                schedule.exchange(Sequence::Last, &[], Needs::Nothing).await
            })
            .run(Some(&self))?;
        }
        if process.other_jobs.any() || process.fault_tolerant {
            progress::change(Engine::disconnect_other_jobs);
        }
        // Every live rank has finalized, so a send that is still pending will never be received, and is not
        // waited for.
        let may_end = |engine: &Engine| engine.is_flushed() && !engine.is_needed_by_other_jobs();
        enter().wait(|| Reason::Sends("finalize"), |engine| may_end(engine).then_some(()));
        self.session.close();
        finish_srun_task(self.session.process);
        deleted.and(flushed)
    }
}

impl Deref for World {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        self.comm()
    }
}

/// `MPI_Group_rank`: this process's rank in `group`, or `None` if it is not a member.
pub fn rank_in(group: &Group) -> Option<usize> {
    group.rank_of(Process::running().ok()?.proc)
}

/// `MPI_APPNUM`: the place of this process's program among those of its job, once a session has started.
pub fn program_number() -> Option<usize> {
    Some(Process::running().ok()?.program as usize)
}

/// The number of processes in the job. Before a session has started, it is what the launcher has announced.
pub fn job_size() -> Option<usize> {
    let size =
        Process::running().map_or_else(|_| announced_size(), |process| Some(process.placement.procs()));
    size.map(|size| size as usize)
}

/// `MPI_UNIVERSE_SIZE`: the number of slots on the job's hosts, once a session has started.
pub fn universe_size() -> Option<usize> {
    Some(Process::running().ok()?.slots as usize)
}
