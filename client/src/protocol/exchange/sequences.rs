//! How far each object's exchanges have come.

use std::collections::VecDeque;

use outrigger_proto::shm::PostHandle;
use outrigger_proto::split;

use crate::base::object::Slot;
use crate::runtime::{PerObject, Token};

/// Objects are retired in batches, which are more than the allocator keeps at hand. So many are kept for reuse.
const SPARE: usize = 256;
/// One that is kept has room for so many exchanges in each sequence.
const SPARE_CAPACITY: usize = 4;

/// An object's exchanges are counted apart by purpose, since a fault stops some and not others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sequence {
    /// Constructors whose members depend on the posts.
    Split = split::SEQUENCE as isize,
    /// `agree` and `shrink`.
    Recovery,
    Collective,
    /// Freeing and finalizing.
    Last,
    /// No exchange: it holds the one [note](super::Exchanges::leave_note) that an object may have.
    Note,
}

impl Sequence {
    pub(super) const ALL: [Sequence; 5] =
        [Sequence::Split, Sequence::Recovery, Sequence::Collective, Sequence::Last, Sequence::Note];
}

/// Counts the exchanges of one sequence.
#[derive(Clone, Copy, Default)]
pub(crate) struct SequenceCounts {
    pub posted: u64,
    /// How many have ended well here.
    pub ended: u64,
    /// How many have ended well in every member.
    pub confirmed: u64,
}

#[derive(Default)]
pub(super) struct SequenceState {
    pub counts: SequenceCounts,
    /// The last ones that were posted and have not ended.
    pub pending: VecDeque<Token>,
    /// The last posts, which some member may not have read.
    pub on_board: VecDeque<PostHandle>,
}

#[derive(Default)]
pub(super) struct Sequences([SequenceState; Sequence::ALL.len()]);

impl Sequences {
    #[inline(always)]
    pub fn get(&mut self, sequence: Sequence) -> &mut SequenceState {
        &mut self.0[sequence as usize]
    }

    /// In the order of [`Sequence::ALL`].
    pub fn states(&self) -> &[SequenceState] {
        &self.0
    }

    pub fn has_posts_on_board(&self) -> bool {
        self.0.iter().any(|state| !state.on_board.is_empty())
    }

    pub fn drain_board(&mut self) -> impl Iterator<Item = PostHandle> {
        self.0.iter_mut().flat_map(|state| state.on_board.drain(..))
    }
}

/// An object has sequences only from its first exchange on.
#[derive(Default)]
pub(super) struct SequenceTable {
    by_slot: PerObject<Option<Box<Sequences>>>,
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spare: Vec<Box<Sequences>>,
}

impl SequenceTable {
    #[inline]
    pub fn at(&mut self, slot: Slot) -> &mut Sequences {
        self.by_slot.at(slot).get_or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    #[inline]
    pub fn existing(&mut self, slot: Slot) -> Option<&mut Sequences> {
        self.by_slot.existing(slot)?.as_deref_mut()
    }

    pub fn get(&self, slot: Slot) -> Option<&Sequences> {
        self.by_slot.get(slot)?.as_deref()
    }

    #[inline]
    pub fn take(&mut self, slot: Slot) -> Option<Box<Sequences>> {
        self.by_slot.existing(slot)?.take()
    }

    /// Keeps sequences that have no post on the board for another object.
    pub fn recycle(&mut self, mut sequences: Box<Sequences>) {
        if self.spare.len() < SPARE {
            for SequenceState { counts, pending, on_board } in &mut sequences.0 {
                *counts = SequenceCounts::default();
                pending.clear();
                pending.shrink_to(SPARE_CAPACITY);
                on_board.shrink_to(SPARE_CAPACITY);
            }
            self.spare.push(sequences);
        }
    }
}
