//! The ids of objects that their members make with a tag, such as by `MPI_Comm_create_from_group`.
//!
//! Threads may make such calls in any order, so each tag has a count of its own. A program may use a new tag
//! in every step, so the counts must not be kept for good, and all members must drop them at the same point
//! among their calls. Now and then a constructor therefore has two more exchanges. The first shows that all
//! members are in it. Each then takes no new call for a moment, and posts a digest of the ids that it has
//! given. If those agree, all start a new *epoch* with no counts.

use outrigger_proto::Id;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::{Birth, Engine, Inside, Needs, Reason, Round, Sequence, Slot, is_whole};
use crate::base::object::{Draft, Handle};
use crate::{Info, Result};

/// One constructor in so many tries to end the epoch.
const EPOCH_CALLS: u128 = 512;
/// What a member posts whose constructor has failed. It is unlike any digest.
const VETO: &[u8] = &[0];

/// The calls that are counted together. All of them are made by the same processes.
#[derive(Clone, Copy)]
pub(crate) struct TagScope {
    /// The parent with which the counts are freed, or [`Slot::NONE`].
    pub parent: Slot,
    pub key: Id,
}

#[derive(Default)]
pub(super) struct TagCounts {
    epoch: u64,
    calls: FxHashMap<Id, u64>,
    /// The sum of this epoch's ids.
    digest: u128,
    /// How many constructors have posted the digest, and wait for the outcome.
    undecided: u32,
}

impl Engine {
    fn tag_counts(&mut self, scope: TagScope) -> &mut TagCounts {
        self.contexts.past(scope.parent).tags.entry(scope.key).or_default()
    }
}

impl Inside {
    /// The id of the next object that has this tag. Its constructor must call [`Round::forget_tags`].
    pub fn tagged_id(&mut self, scope: TagScope, tag: Id) -> Id {
        // All members are in the constructor that this may wait for, so none of their programs holds it up.
        let is_decided = |engine: &mut Engine| (engine.tag_counts(scope).undecided == 0).then_some(());
        self.wait(|| Reason::Steps("comm_create", scope.parent), |cx| is_decided(&mut cx.engine()));

        let mut engine = self.cx().engine();
        let counts = engine.tag_counts(scope);
        let count = *counts.calls.entry(tag).and_modify(|count| *count += 1).or_default();
        let id = Birth::Other.id(scope.key.mix(counts.epoch).mix_id(tag), count);
        counts.digest = counts.digest.wrapping_add(id.bits());
        id
    }

    /// Makes that object, which has no parent.
    pub fn open_tagged(&mut self, scope: TagScope, tag: Id, draft: Draft, info: &Info) -> Handle {
        let id = self.tagged_id(scope, tag);
        let handle = self.cx().engine().open(id, draft);
        handle.hints.present(&handle, info);
        handle
    }
}

impl Round {
    /// Every member of an object with a [`Inside::tagged_id`] calls it before any other step on that. One that has
    /// learned the id from another has no `scope`.
    pub async fn forget_tags(&self, scope: Option<TagScope>) -> Result<()> {
        if self.object().id.mix(0).bits().is_multiple_of(EPOCH_CALLS) {
            Box::pin(self.end_epoch(scope)).await
        } else {
            Ok(())
        }
    }

    async fn end_epoch(&self, scope: Option<TagScope>) -> Result<()> {
        let object = self.object();
        let met =
            self.step(|engine| engine.exchange(object, Sequence::Collective, &[], Needs::Everyone, true));
        let met = async { met?.posts().await }.await;
        // As in an agreement, no fault keeps a post back, and all survivors read the same.
        let unfailing = Round::new(self.cx, Some(object), self.is_blocking, None);
        let post = |value: &[u8]| {
            unfailing.step(|engine| engine.exchange(object, Sequence::Recovery, value, Needs::Nothing, true))
        };
        if let Err(error) = met {
            drop(post(VETO));
            return Err(error);
        }
        let Some(scope) = scope else { return post(&[])?.posts().await.map(drop) };

        let digest = self.engine().tag_counts(scope).digest;
        let posted = post(digest.as_bytes())?;
        self.engine().tag_counts(scope).undecided += 1;
        let posts = posted.posts().await;
        let mut engine = self.engine();
        let counts = engine.tag_counts(scope);
        counts.undecided -= 1;
        let agrees = |value: &[u8]| value.is_empty() || value == digest.as_bytes();
        if posts.as_ref().is_ok_and(|posts| {
            is_whole(posts, object.shape.everyone()) && posts.iter().all(|(value, _)| agrees(value))
        }) {
            *counts =
                TagCounts { epoch: counts.epoch + 1, undecided: counts.undecided, ..TagCounts::default() };
        }
        engine.rouse();
        posts.map(drop)
    }
}
