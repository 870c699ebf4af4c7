//! Recovery from faults, as in ULFM: agree, shrink, and acknowledging deaths.
//!
//! No revoke or death ends an agreement or a shrink. Each is one [exchange](crate::protocol::exchange), whose
//! result follows from the posts alone, so all survivors get the same.

use outrigger_proto::control::{Posts, Value};
use outrigger_proto::{Members, Proc};
use zerocopy::{FromBytes, IntoBytes};

use super::{Comm, HINTS};
use crate::base::object::{Object, ObjectSpec, flag};
use crate::mpi::request::{Blocking, Form, Task};
use crate::progress::{PendingPosts, Schedule};
use crate::protocol::exchange::{Sequence, is_complete};
use crate::protocol::lifecycle::Origin;
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result, ensure, progress};

/// The outcome of an agreement, the same in every survivor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Agreement {
    /// The bitwise and of the flags of the members that took part; on an intercommunicator, of the remote
    /// group's.
    pub flag: i32,
    /// [`Class::ProcFailed`] if a member died without taking part, and some survivor had not acknowledged that.
    /// The flag is valid all the same.
    pub error: Option<Error>,
}

impl Agreement {
    /// The flag, unless there is an error.
    pub fn into_result(self) -> Result<i32> {
        self.error.map_or(Ok(self.flag), Err)
    }
}

/// Posts `flag`, followed by the first `deaths` members that this rank knows to be dead.
#[inline(always)]
fn post_with_deaths(schedule: Schedule<'_>, flag: i32, deaths: usize) -> PendingPosts<'_> {
    let mut value = Value::from_slice(flag.as_bytes());
    let everyone = schedule.object().shape.everyone();
    schedule
        .engine()
        .dead_among(everyone)
        .take(deaths)
        .for_each(|dead| value.extend_from_slice(dead.as_bytes()));
    schedule.engine().settle_checkpoints();
    schedule.exchange(Sequence::Recovery, &value, Needs::Nothing)
}

/// The flag and the dead members in a value from [`post_with_deaths`].
fn parse_post(value: &[u8]) -> (i32, impl Iterator<Item = Proc>) {
    let (flag, deaths) = i32::read_from_prefix(value).unwrap_or((-1, &[]));
    (flag, deaths.chunks_exact(size_of::<Proc>()).filter_map(|proc| Proc::read_from_bytes(proc).ok()))
}

/// The members that died before they posted.
fn missing_members(posts: &Posts, everyone: &Group) -> Members {
    if is_complete(posts, everyone) {
        return Members::default();
    }
    let posters = Members::union_of(posts.iter().map(|(_, posters)| posters));
    everyone.procs().filter(|&proc| !posters.contains(proc)).collect()
}

async fn agree(schedule: Schedule<'_>, flag: i32) -> Result<Agreement> {
    let object = schedule.object();
    check_shared(object)?;
    let acknowledged = schedule.engine().acknowledged(object);
    let posts = post_with_deaths(schedule, flag, acknowledged).await?;
    let contributes = |posters: &Members| {
        object.shape.remote().is_none_or(|remote| posters.iter().any(|proc| remote.contains(proc)))
    };
    let flag = posts
        .iter()
        .filter(|(_, posters)| contributes(posters))
        .fold(-1, |flag, (value, _)| flag & parse_post(value).0);
    if is_complete(&posts, object.shape.everyone()) {
        return Ok(Agreement { flag, error: None });
    }
    let is_unacknowledged =
        |&dead: &Proc| posts.iter().any(|(value, _)| parse_post(value).1.all(|known| known != dead));
    let error = missing_members(&posts, object.shape.everyone()).iter().find(is_unacknowledged).map(|dead| {
        let mut error = schedule.engine().death_error(object, dead, Class::ProcFailed);
        error.set_owner(object.owner().clone());
        error
    });
    Ok(Agreement { flag, error })
}

/// A recovery on a replacement's world would wait for ever.
fn check_shared(object: &Object) -> Result<()> {
    ensure!(
        !object.has(flag::UNSHARED),
        Revoked,
        "a replacement shares no MPI_COMM_WORLD; use MPIX_Comm_get_repaired"
    );
    Ok(())
}

/// Agrees on the members that are dead. Also gives the serial of that exchange.
pub(super) async fn agree_on_deaths(schedule: Schedule<'_>) -> Result<(u64, Members)> {
    let parent = schedule.object();
    check_shared(parent)?;
    let serial = schedule.engine().next_serial(parent, Sequence::Recovery);
    let posts = post_with_deaths(schedule, 0, usize::MAX).await?;
    let reported: Members = posts.iter().flat_map(|(value, _)| parse_post(value).1).collect();
    // Learn of these deaths before the child exists. Later, its `mpi_error_range` might have them revoke it.
    schedule.until(|engine| reported.iter().all(|dead| engine.links.is_dead(dead)).then_some(())).await;
    Ok((serial, reported.union(&missing_members(&posts, parent.shape.everyone()))))
}

async fn shrink(schedule: Schedule<'_>, spec: ObjectSpec) -> Result<Comm> {
    let (parent, (serial, gone)) = (schedule.object(), agree_on_deaths(schedule).await?);
    let shape =
        if gone.is_empty() { Some(spec.shape) } else { parent.shape.retain(|proc| !gone.contains(proc)) };
    let shape = shape.ok_or_else(|| Error::new(Class::ProcFailed, "the whole remote group has died"))?;
    let id = Origin::Other.id(parent.id.mix_id(shape.digest()), serial);
    Ok(Comm::new(schedule.engine().open(id, ObjectSpec { shape, ..spec })))
}

impl Comm {
    /// `MPIX_Comm_agree`: gives every survivor the same bitwise and of the members' flags. It works on a
    /// revoked communicator, and reports deaths in [`Agreement::error`].
    #[track_caller]
    pub fn agree(&self, flag: i32) -> Result<Agreement> {
        self.iagree(Blocking, flag)
    }

    /// `MPIX_Comm_iagree`: [`Comm::agree`] in any form.
    #[inline]
    #[track_caller]
    pub fn iagree<F: Form<'static>>(&self, form: F, flag: i32) -> Result<F::Output<Agreement>> {
        let _call = form.timed("Comm::agree", "Comm::iagree");
        form.once(
            Some(&self.handle),
            Task::new("comm_agree", async move |schedule| agree(*schedule, flag).await),
        )
    }

    /// `MPIX_Comm_shrink`: a communicator of the live members, in their old order. It works on a revoked
    /// communicator. A rank that dies during the call may be in the result. An intercommunicator whose remote
    /// group is all dead gives [`Class::ProcFailed`].
    ///
    /// Under `mpiexec --with-ft ulfm`, this counts the ranks whichever of them die:
    ///
    /// ```no_run
    /// # let world = outrigger::init()?;
    /// let (mut comm, mut alive) = (world.shrink()?, 0_u32);
    /// loop {
    ///     let succeeded = comm.allreduce(&1_u32, &mut alive, &outrigger::Op::SUM).is_ok();
    ///     if !succeeded {
    ///         comm.revoke(); // Releases the ranks that still wait in the reduction.
    ///     }
    ///     // A collective may fail in some ranks only, so they agree on whether to repeat it.
    ///     if comm.agree(succeeded.into())?.flag == 1 {
    ///         break;
    ///     }
    ///     comm = comm.shrink()?;
    /// }
    /// # Ok::<(), outrigger::Error>(())
    /// ```
    #[track_caller]
    pub fn shrink(&self) -> Result<Comm> {
        self.ishrink(Blocking)
    }

    /// `MPIX_Comm_ishrink`: [`Comm::shrink`] in any form.
    #[track_caller]
    pub fn ishrink<F: Form<'static>>(&self, form: F) -> Result<F::Output<Comm>> {
        let _call = form.timed("Comm::shrink", "Comm::ishrink");
        let spec = self.child_spec(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("comm_shrink", async move |schedule| shrink(*schedule, spec).await),
        )
    }

    /// `MPIX_Comm_ack_failed`: acknowledges the first `count` members of [`failed`](crate::Object::failed), so
    /// that they no longer fail receives from any source, or agreements. It is local, and returns how many are
    /// acknowledged in all.
    pub fn ack_failed(&self, count: usize) -> usize {
        let mut guard = progress::enter();
        guard.poll_without_callbacks();
        guard.acknowledge(self, count)
    }

    /// `MPIX_Comm_failure_get_acked`: the dead members that this rank has acknowledged.
    pub fn acked(&self) -> Group {
        Group::from_procs(self.failed().procs().take(self.ack_failed(0))).in_session(self.session.number)
    }
}
