//! The ids of objects that their members make with a tag, such as by `MPI_Comm_create_from_group`.
//!
//! Threads may make such calls in any order, so each tag has a count of its own. A program may use a new tag
//! in every step, so the counts must not be kept for good, and all members must drop them at the same point
//! among their calls. Now and then a constructor therefore has two more exchanges. The first shows that all
//! members are in it. Each then takes no new call for a moment, and posts a digest of the ids that it has
//! given. If those agree, all start a new *epoch* with no counts.

use outrigger_proto::Id;
use rustc_hash::FxHashMap;

use super::{Lifecycle, Origin};
use crate::base::object::Slot;

/// The calls that are counted together. All of them are made by the same processes.
#[derive(Clone, Copy)]
pub(crate) struct TagScope {
    /// The parent with which the counts are freed, or [`Slot::NONE`].
    pub parent: Slot,
    pub key: Id,
}

#[derive(Default)]
pub(crate) struct TagCounts {
    epoch: u64,
    calls: FxHashMap<Id, u64>,
    /// The sum of this epoch's ids.
    digest: u128,
    /// How many constructors have posted the digest, and wait for the outcome.
    undecided: u32,
}

impl TagCounts {
    /// Whether ids may be given. All members are in a constructor that is undecided, so no program holds that up.
    pub fn is_decided(&self) -> bool {
        self.undecided == 0
    }

    /// The id of the next object of the scope that has this tag.
    pub fn next_id(&mut self, scope: TagScope, tag: Id) -> Id {
        let count = *self.calls.entry(tag).and_modify(|count| *count += 1).or_default();
        let id = Origin::Other.id(scope.key.mix(self.epoch).mix_id(tag), count);
        self.digest = self.digest.wrapping_add(id.bits());
        id
    }

    /// Gives the digest to post, and no id until [`TagCounts::decide`].
    pub fn propose(&mut self) -> u128 {
        self.undecided += 1;
        self.digest
    }

    pub fn decide(&mut self, do_all_agree: bool) {
        self.undecided -= 1;
        if do_all_agree {
            *self = TagCounts { epoch: self.epoch + 1, undecided: self.undecided, ..TagCounts::default() };
        }
    }
}

impl Lifecycle {
    pub fn tag_counts(&mut self, scope: TagScope) -> &mut TagCounts {
        self.state(scope.parent).tags.entry(scope.key).or_default()
    }
}
