//! Repair: a communicator of the same size and order, with a new process in the place of each dead member.
//!
//! The survivors agree on who is dead, as for a shrink, and each asks the head for the
//! [replacements](outrigger_proto::restart). They and the replacements then make the communicator from its verdict.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use outrigger_proto::Id;
use outrigger_proto::restart::{RepairRequest, Repaired, Restart};

use super::recover::agree_on_deaths;
use super::{Comm, HINTS};
use crate::base::errhandler::Errhandler;
use crate::base::object::{ObjectKind, ObjectSpec, SessionState, Shape};
use crate::mpi::request::{Blocking, Form, Task};
use crate::progress::{Engine, Schedule, enter};
use crate::protocol::lifecycle::Origin;
use crate::runtime::Reason;
use crate::{Class, Error, Group, Result, ensure};

/// `spec` may have any shape of the right session.
fn open(
    engine: &mut Engine,
    repair: Id,
    verdict: Result<Repaired, String>,
    spec: ObjectSpec,
) -> Result<Comm> {
    let group = Group::from_procs(verdict.map_err(|cause| Error::new(Class::Spawn, cause))?.group.procs());
    let shape = Shape::of(group.in_session(spec.session.number));
    Ok(Comm::new(engine.open(Origin::Other.id(repair, 0), ObjectSpec { shape, ..spec })))
}

async fn repair(schedule: Schedule<'_>, spec: ObjectSpec) -> Result<Comm> {
    let (parent, (serial, dead)) = (schedule.object(), agree_on_deaths(schedule).await?);
    let (repair, group) = (parent.id.mix_bytes(b"repair").mix(serial), parent.group());
    if dead.is_empty() {
        return Ok(Comm::new(schedule.engine().open(Origin::Other.id(repair, 0), spec)));
    }
    ensure!(
        parent.session.process.is_in_job(group.members()),
        Spawn,
        "the communicator has members of several jobs"
    );
    schedule.engine().request_repair(RepairRequest { repair, group: group.procs().collect(), dead });
    let verdict = schedule.until(|engine| engine.take_verdict(repair)).await;
    let mut engine = schedule.engine();
    open(&mut engine, repair, verdict, spec).inspect(|_| engine.end_repair(parent))
}

impl Comm {
    /// `MPIX_Comm_repair`: a communicator of this one's size and order, with a new process in the place of each dead
    /// member. It works on a revoked communicator, and all survivors get the same outcome. A rank that dies during the
    /// call may be in the result.
    ///
    /// A replacement runs the dead rank's program, and gets its part in the result from
    /// [`World::take_repaired`](crate::World::take_repaired). If one can't be started, all get [`Class::Spawn`], and can
    /// still [shrink](Comm::shrink).
    #[track_caller]
    pub fn repair(&self) -> Result<Comm> {
        self.irepair(Blocking)
    }

    /// `MPIX_Comm_irepair`: [`Comm::repair`] in any form.
    #[track_caller]
    pub fn irepair<F: Form<'static>>(&self, form: F) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::repair", "Comm::irepair");
        ensure!(self.shape.remote().is_none(), Comm, "an intercommunicator can't be repaired");
        let spec = self.child_spec(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("comm_repair", async move |schedule| repair(*schedule, spec).await),
        )
    }

    /// In a replacement, waits for its part in the repaired communicator. Later calls give `None`.
    pub(crate) fn join_repair(session: &Arc<SessionState>) -> Result<Option<Comm>> {
        static HAS_JOINED: AtomicBool = AtomicBool::new(false);

        let Some(Restart { repair, .. }) = session.process.restart.filter(|_| !HAS_JOINED.swap(true, SeqCst))
        else {
            return Ok(None);
        };
        let spec = ObjectSpec {
            kind: ObjectKind::Communicator,
            shape: Shape::of(session.process.world.clone()),
            session: session.clone(),
            errhandler: Errhandler::Return,
            hints: HINTS,
        };
        let mut guard = enter();
        // If the repair fails, no verdict comes, and the daemon kills this process.
        let verdict = guard.wait(|| Reason::Sends("comm_repair"), |engine| engine.take_verdict(repair));
        guard.change(|engine| open(engine, repair, verdict, spec)).map(Some)
    }
}
