//! Ids for the constructors that take a tag, and the exchanges that end an epoch of tag counts.
//!
//! Members count their calls for each tag, in [`TagCounts`](crate::protocol::lifecycle::TagCounts). So that the
//! counts do not grow for ever, a constructor now and then has all members drop them together. Its new id
//! decides whether it does, so all members decide alike.

use outrigger_proto::Id;
use zerocopy::IntoBytes;

use crate::base::object::ObjectSpec;
use crate::progress::{Guard, Handle, Schedule};
use crate::protocol::exchange::{Sequence, is_complete};
use crate::protocol::lifecycle::TagScope;
use crate::runtime::{Needs, Reason};
use crate::{Info, Result};

/// On average, one constructor in this many tries to end the epoch.
const EPOCH_CALLS: u128 = 512;
/// What a member whose constructor has failed posts in place of a digest. It keeps the epoch going.
const VETO: &[u8] = &[0];

/// The id of the next object that has this tag. Its constructor must call [`end_epoch_if_due`].
pub(super) fn tagged_id(guard: &mut Guard, scope: TagScope, tag: Id) -> Id {
    guard.wait(
        || Reason::Steps("comm_create", scope.parent),
        |engine| {
            Some(engine.tag_counts(scope))
                .filter(|counts| counts.is_decided())
                .map(|counts| counts.next_id(scope, tag))
        },
    )
}

/// Makes an object that has no parent, with a [`tagged_id`] and the hints in `info`.
pub(super) fn open_tagged(
    guard: &mut Guard,
    scope: TagScope,
    tag: Id,
    spec: ObjectSpec,
    info: &Info,
) -> Handle {
    let id = tagged_id(guard, scope, tag);
    let handle = guard.open(id, spec);
    handle.hints.request_at_creation(&handle, info);
    handle
}

/// Every member of an object with a [`tagged_id`] calls this before any other step on the object. A member that
/// was told the id, and has counted nothing, has no `scope`.
pub(super) async fn end_epoch_if_due(schedule: Schedule<'_>, scope: Option<TagScope>) -> Result<()> {
    if schedule.object().id.mix(0).bits().is_multiple_of(EPOCH_CALLS) {
        Box::pin(end_epoch(schedule, scope)).await
    } else {
        Ok(())
    }
}

/// The first exchange shows that all members are in this constructor. In the second they post the digests of
/// their counts, and drop the counts if all are equal.
async fn end_epoch(schedule: Schedule<'_>, scope: Option<TagScope>) -> Result<()> {
    let arrived = schedule.exchange_urgently(Sequence::Collective, &[], Needs::Everyone).await;
    // As in an agreement, no fault keeps a post back, and all survivors read the same.
    let post =
        |value: &[u8]| schedule.without_parent().exchange_urgently(Sequence::Recovery, value, Needs::Nothing);
    if let Err(error) = arrived {
        drop(post(VETO));
        return Err(error);
    }
    let Some(scope) = scope else { return post(&[]).await.map(drop) };

    let digest = schedule.engine().tag_counts(scope).propose();
    let posts = post(digest.as_bytes()).await;
    let agrees = |value: &[u8]| value.is_empty() || value == digest.as_bytes();
    let mut engine = schedule.engine();
    engine.tag_counts(scope).decide(posts.as_ref().is_ok_and(|posts| {
        is_complete(posts, schedule.object().shape.everyone()) && posts.iter().all(|(value, _)| agrees(value))
    }));
    engine.wake_sleepers();
    posts.map(drop)
}
