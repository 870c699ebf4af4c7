//! The part that constructors with a tag have in [counting their tags](crate::protocol::lifecycle::TagCounts).

use outrigger_proto::Id;
use zerocopy::IntoBytes;

use crate::base::object::ObjectSpec;
use crate::progress::{Guard, Handle, Schedule};
use crate::protocol::exchange::{Sequence, is_complete};
use crate::protocol::lifecycle::TagScope;
use crate::runtime::{Needs, Reason};
use crate::{Info, Result};

/// One constructor in so many tries to end the epoch.
const EPOCH_CALLS: u128 = 512;
/// What a member posts whose constructor has failed. It is unlike any digest.
const VETO: &[u8] = &[0];

/// The id of the next object that has this tag. Its constructor must call [`forget_tags`].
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

/// Makes such an object, which has no parent.
pub(super) fn open_tagged(
    guard: &mut Guard,
    scope: TagScope,
    tag: Id,
    spec: ObjectSpec,
    info: &Info,
) -> Handle {
    let id = tagged_id(guard, scope, tag);
    let handle = guard.open(id, spec);
    handle.hints.present(&handle, info);
    handle
}

/// Every member of an object with a [`tagged_id`] calls it before any other step on that. One that has learned the
/// id from another has no `scope`.
pub(super) async fn forget_tags(schedule: Schedule<'_>, scope: Option<TagScope>) -> Result<()> {
    if schedule.object().id.mix(0).bits().is_multiple_of(EPOCH_CALLS) {
        Box::pin(end_epoch(schedule, scope)).await
    } else {
        Ok(())
    }
}

async fn end_epoch(schedule: Schedule<'_>, scope: Option<TagScope>) -> Result<()> {
    let met = schedule.exchange_urgently(Sequence::Collective, &[], Needs::Everyone).await;
    // As in an agreement, no fault keeps a post back, and all survivors read the same.
    let post =
        |value: &[u8]| schedule.without_parent().exchange_urgently(Sequence::Recovery, value, Needs::Nothing);
    if let Err(error) = met {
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
