//! The barrier, and its form that ends a window's fence.

use outrigger_proto::dissemination;

use super::blocking::BlockingTeam;
use super::levels::Levels;
use super::table::{self, Barrier, Call};
use super::{Team, boards, broadcast, gather};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Schedule, enter};

/// Among all members of an object, of both sides.
#[inline(always)]
fn blocking_call(object: &Object) -> Call<'_> {
    Call { group: object.shape.everyone(), ..Call::blocking(object, 0) }
}

/// A barrier within a blocking call of this name.
#[inline(always)]
pub(crate) fn blocking_barrier(name: &'static str, object: &Object) -> Result<()> {
    match table::barrier(blocking_call(object)) {
        Barrier::Boards => boards::blocking_barrier(name, object),
        Barrier::Tree => as_schedule(name, object),
        Barrier::Dissemination => in_place(name, object),
    }
}

#[inline(never)]
fn as_schedule(name: &'static str, object: &Object) -> Result<()> {
    let mut guard = enter();
    guard.poll_if_due();
    guard.run(name, Some(object), async |schedule| barrier(*schedule).await)
}

#[inline(never)]
fn in_place(name: &'static str, object: &Object) -> Result<()> {
    let (mut guard, nothing) = (enter(), Buffer::empty());
    let mut team = BlockingTeam::new(&mut guard, name, object)?;
    team.ranks = team.ranks.everyone();
    for (to, from) in dissemination::steps(team.ranks.rank(), team.ranks.size()) {
        team.sendrecv(Some((to, &nothing)), Some((from, &nothing)))?;
    }
    Ok(())
}

/// A barrier among all members of the object. Call it before the future first waits.
#[inline(always)]
pub(crate) async fn barrier(schedule: Schedule<'_>) -> Result<()> {
    let everyone = || Team::new(schedule).map(|team| team.with(team.everyone()));
    match table::barrier(Call { group: schedule.object().shape.everyone(), ..Call::of(schedule, 0) }) {
        Barrier::Boards => boards::post(schedule, &Buffer::empty()).await.map(drop),
        Barrier::Tree => Box::pin(through_leaders(everyone()?)).await,
        Barrier::Dissemination => dissemination(everyone()?).await,
    }
}

/// A node's ranks report to their leader, and are released once the leaders have met.
async fn through_leaders(team: Team<'_>) -> Result<()> {
    let Levels { node, leaders, .. } = Levels::of(team.round_trip(), None);
    gather::up_tree(node, &node.tree(0, 0), |_| Buffer::empty()).await?;
    if let Some(leaders) = leaders {
        dissemination(leaders).await?;
    }
    broadcast::tree(node, 0, &Buffer::empty()).await
}

/// A barrier as a phase of a larger operation on one node.
pub(super) async fn on_node(team: Team<'_>) -> Result<()> {
    match table::barrier(team.phase(0)) {
        Barrier::Tree => Box::pin(through_leaders(team)).await,
        Barrier::Boards | Barrier::Dissemination => dissemination(team).await,
    }
}

async fn dissemination(team: Team<'_>) -> Result<()> {
    for (to, from) in dissemination::steps(team.rank(), team.size()) {
        team.sendrecv(to, &Buffer::empty(), from, &Buffer::empty()).await?;
    }
    Ok(())
}

/// Whether a window's [`fence`] sends a message to every other member, behind this rank's accesses to it.
#[inline]
pub(crate) fn fence_follows_accesses(window: &Object) -> bool {
    table::fence_is_linear(blocking_call(window))
}

/// The barrier of a fence. If that [follows accesses](fence_follows_accesses), a member may come to it with
/// `unflushed` writes. Its message then tells their target that it has them all, and the origin's later accesses can't
/// pass them. Those of a third member could, so if there is one, a second round shows that all targets have heard.
pub(crate) fn fence(window: &Object, has_unflushed: bool) -> Result<()> {
    const NAME: &str = "win_fence";

    if !fence_follows_accesses(window) {
        return blocking_barrier(NAME, window);
    }
    let mut heard = [0];
    let (said, room) = (Buffer::of_bytes(&[1][..has_unflushed.into()]), Buffer::of_bytes_mut(&mut heard));
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, NAME, window)?;
    let others = team.ranks.others();
    team.transfer(others.clone().map(|rank| (rank, &said)), others.rev().map(|rank| (rank, &room)))?;
    drop(guard);
    let has_third_member = window.size() > 2;
    if has_third_member && (has_unflushed || heard == [1]) { blocking_barrier(NAME, window) } else { Ok(()) }
}
