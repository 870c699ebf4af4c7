//! Agreeing and shrinking: the calls that no revoke or death ends. Each is one exchange, whose result
//! follows from the posts alone, so all survivors get the same.

use outrigger_proto::control::{Posts, Value};
use outrigger_proto::{Members, Proc};
use zerocopy::{FromBytes, IntoBytes};

use super::{Comm, HINTS};
use crate::base::object::ObjectSpec;
use crate::mpi::request::{Blocking, Form, Task};
use crate::progress::{PendingPosts, Schedule};
use crate::protocol::exchange::{Sequence, is_complete};
use crate::protocol::lifecycle::Origin;
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result, progress};

/// The outcome of an agreement, the same in every survivor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Agreement {
    /// The bitwise and of the flags of those who took part; on an intercommunicator, of the other side's.
    pub flag: i32,
    /// Set if a member is dead whose death not all have acknowledged.
    pub error: Option<Error>,
}

impl Agreement {
    pub fn into_result(self) -> Result<i32> {
        self.error.map_or(Ok(self.flag), Err)
    }
}

/// Posts `flag` and the first `deaths` deaths of members.
#[inline(always)]
fn post(schedule: Schedule<'_>, flag: i32, deaths: usize) -> PendingPosts<'_> {
    let mut value = Value::from_slice(flag.as_bytes());
    let everyone = schedule.object().shape.everyone();
    schedule
        .engine()
        .dead_among(everyone)
        .take(deaths)
        .for_each(|dead| value.extend_from_slice(dead.as_bytes()));
    schedule.exchange(Sequence::Recovery, &value, Needs::Nothing)
}

fn read(value: &[u8]) -> (i32, impl Iterator<Item = Proc>) {
    let (flag, deaths) = i32::read_from_prefix(value).unwrap_or((-1, &[]));
    (flag, deaths.chunks_exact(size_of::<Proc>()).filter_map(|proc| Proc::read_from_bytes(proc).ok()))
}

/// The members that have no post.
fn absent(posts: &Posts, everyone: &Group) -> Members {
    if is_complete(posts, everyone) {
        return Members::default();
    }
    let posters = Members::from_runs(posts.iter().flat_map(|(_, posters)| posters.runs().iter().cloned()));
    everyone.procs().filter(|&proc| !posters.contains(proc)).collect()
}

async fn agree(schedule: Schedule<'_>, flag: i32) -> Result<Agreement> {
    let object = schedule.object();
    let acknowledged = schedule.engine().acknowledged(object);
    let posts = post(schedule, flag, acknowledged).await?;
    let counts = |posters: &Members| {
        object.shape.remote().is_none_or(|remote| posters.iter().any(|proc| remote.contains(proc)))
    };
    let flag =
        posts.iter().filter(|(_, posters)| counts(posters)).fold(-1, |flag, (value, _)| flag & read(value).0);
    if is_complete(&posts, object.shape.everyone()) {
        return Ok(Agreement { flag, error: None });
    }
    let is_news = |&dead: &Proc| posts.iter().any(|(value, _)| read(value).1.all(|known| known != dead));
    let error = absent(&posts, object.shape.everyone()).iter().find(is_news).map(|dead| {
        let mut error = schedule.engine().death_error(object, dead, Class::ProcFailed);
        error.set_owner(object.owner().clone());
        error
    });
    Ok(Agreement { flag, error })
}

async fn shrink(schedule: Schedule<'_>, spec: ObjectSpec) -> Result<Comm> {
    let parent = schedule.object();
    let serial = schedule.engine().next_serial(parent, Sequence::Recovery);
    let posts = post(schedule, 0, usize::MAX).await?;
    let reported: Members = posts.iter().flat_map(|(value, _)| read(value).1).collect();
    // News of these deaths must not come after the child is made, when it might revoke it by a hint.
    schedule.until(|engine| reported.iter().all(|dead| engine.links.is_dead(dead)).then_some(())).await;
    let gone = reported.union(&absent(&posts, parent.shape.everyone()));
    let shape =
        if gone.is_empty() { Some(spec.shape) } else { parent.shape.retain(|proc| !gone.contains(proc)) };
    let shape = shape.ok_or_else(|| Error::new(Class::ProcFailed, "the whole remote group has died"))?;
    let id = Origin::Other.id(parent.id.mix_id(shape.digest()), serial);
    Ok(Comm::new(schedule.engine().open(id, ObjectSpec { shape, ..spec })))
}

impl Comm {
    pub fn agree(&self, flag: i32) -> Result<Agreement> {
        self.iagree(Blocking, flag)
    }

    #[inline]
    pub fn iagree<F: Form<'static>>(&self, form: F, flag: i32) -> Result<F::Output<Agreement>> {
        form.once(
            Some(&self.handle),
            Task::new("comm_agree", async move |schedule| agree(*schedule, flag).await),
        )
    }

    pub fn shrink(&self) -> Result<Comm> {
        self.ishrink(Blocking)
    }

    /// A communicator of the members that are alive, in their old order.
    pub fn ishrink<F: Form<'static>>(&self, form: F) -> Result<F::Output<Comm>> {
        let spec = self.child_spec(self.shape.clone(), HINTS);
        form.once(
            Some(&self.handle),
            Task::new("comm_shrink", async move |schedule| shrink(*schedule, spec).await),
        )
    }

    /// Acknowledges the first `count` of [`failed`](crate::Object::failed), so that they no longer hold
    /// up receives from any source or make agreements fail. Returns how many are acknowledged in all.
    pub fn ack_failed(&self, count: usize) -> usize {
        let mut guard = progress::enter();
        guard.poll_without_callbacks();
        guard.acknowledge(self, count)
    }

    /// The dead members that have been acknowledged.
    pub fn acked(&self) -> Group {
        Group::from_procs(self.failed().procs().take(self.ack_failed(0))).in_session(self.session.number)
    }
}
