//! The names of processes, nodes and objects.
//!
//! An object's [`Id`] is computed by each member alone. Its upper 96 bits hash the object's lineage
//! and members, and name a *family*; its lower 32 count within the family. So the ids of one family
//! share their members, and a million duplicates of a communicator are one [`Span`].

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A process. Those of one job, and of one node, have consecutive numbers, which all connected jobs know them by.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Proc(pub u32);

/// A rank's place among those of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalRank(pub usize);

/// A node of the job, and so its daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Node(pub u32);

impl Node {
    /// The most children that a node has in the daemons' trees: that of the control lane, and that of checkpoints.
    pub const DEFAULT_DEGREE: u32 = 16;
}

/// A communicator, window or file.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Id {
    high: u64,
    low: u64,
}

impl Id {
    /// The start of every lineage.
    pub const ROOT: Id = Id { high: 0x4f75_7472_6967_6765, low: 0x7220_4d50_4920_3530 };

    /// The id whose [`Id::bits`] these are.
    #[inline]
    pub const fn from_bits(bits: u128) -> Id {
        Id { high: (bits >> 64) as u64, low: bits as u64 }
    }

    /// The id as one number, in which the ids of a family are consecutive.
    #[inline]
    pub const fn bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }

    /// The hash of this id followed by `word`.
    #[inline]
    pub fn mix(self, word: u64) -> Id {
        Id::from_bits(xxh3_128([self.high, self.low, word].as_bytes()))
    }

    /// The hash of this id followed by `other`.
    #[inline]
    pub fn mix_id(self, other: Id) -> Id {
        Id::from_bits(xxh3_128([self, other].as_bytes()))
    }

    /// The hash of this id followed by `bytes`.
    pub fn mix_bytes(self, bytes: &[u8]) -> Id {
        self.mix_id(Id::from_bits(xxh3_128(bytes)))
    }

    /// The `count`th id of the lineage `self`. A new family starts every 2^32 ids, so none runs out.
    #[inline]
    pub fn nth(self, count: u64) -> Id {
        let family = self.mix(count >> 32).family();
        Id { high: family.high, low: family.low | count as u32 as u64 }
    }

    /// The first id of this one's family.
    #[inline]
    pub const fn family(self) -> Id {
        Id { high: self.high, low: self.low >> 32 << 32 }
    }

    /// This id's place in its family.
    #[inline]
    pub const fn serial(self) -> u32 {
        self.low as u32
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:024x}.{}", self.bits() >> 32, self.serial())
    }
}

/// Consecutive ids of one family; never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Id, u32)", into = "(Id, u32)")]
pub struct Span {
    first: Id,
    /// How many ids follow the first.
    more: u32,
}

impl Span {
    /// The span of `id` alone.
    #[inline]
    pub const fn one(id: Id) -> Span {
        Span { first: id, more: 0 }
    }

    /// The ids of a range of [`Id::bits`], a span for each family that it touches.
    pub fn covering(mut bits: Range<u128>) -> impl Iterator<Item = Span> {
        std::iter::from_fn(move || {
            (!bits.is_empty()).then(|| {
                let first = Id::from_bits(bits.start);
                let more = (bits.end - bits.start - 1).min((u32::MAX - first.serial()).into()) as u32;
                bits.start += u128::from(more) + 1;
                Span { first, more }
            })
        })
    }

    /// The lowest id.
    #[inline]
    pub const fn first(self) -> Id {
        self.first
    }

    /// How many ids there are.
    pub const fn count(self) -> u64 {
        self.more as u64 + 1
    }

    /// The span as a range of [`Id::bits`].
    #[inline]
    pub const fn bits(self) -> Range<u128> {
        self.first.bits()..self.first.bits() + self.more as u128 + 1
    }

    /// Whether `id` is one of them.
    #[inline]
    pub fn contains(self, id: Id) -> bool {
        self.bits().contains(&id.bits())
    }

    /// The ids, in ascending order.
    pub fn ids(self) -> impl Iterator<Item = Id> {
        self.bits().map(Id::from_bits)
    }

    /// Extends the span by `id`, if that comes right after it in the same family. Returns whether it did.
    #[inline]
    pub fn extend_to(&mut self, id: Id) -> bool {
        let follows = id.bits() == self.bits().end && id.serial() != 0;
        self.more += u32::from(follows);
        follows
    }
}

impl From<Span> for (Id, u32) {
    fn from(span: Span) -> Self {
        (span.first, span.more)
    }
}

impl TryFrom<(Id, u32)> for Span {
    type Error = &'static str;

    fn try_from((first, more): (Id, u32)) -> Result<Span, Self::Error> {
        first.serial().checked_add(more).ok_or("a span of ids leaves its family")?;
        first.bits().checked_add(u128::from(more) + 1).ok_or("a span of ids has no end")?;
        Ok(Span { first, more })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn lineages_do_not_collide() {
        let mut families = HashSet::new();
        for parent in (0..300).map(|count| Id::ROOT.nth(count)) {
            for colour in 0..300 {
                assert!(families.insert(parent.mix(colour).nth(0).family()));
            }
        }
    }

    #[test]
    fn a_family_is_one_span_until_its_serials_run_out() {
        let last = u64::from(u32::MAX);
        let mut span = Span::one(Id::ROOT.nth(last - 1));
        assert!(span.extend_to(Id::ROOT.nth(last)));
        assert!(!span.extend_to(Id::ROOT.nth(last + 1)));
        assert_ne!(Id::ROOT.nth(last + 1), Id::ROOT.nth(0));
        assert_eq!(span.ids().collect::<Vec<_>>(), [Id::ROOT.nth(last - 1), Id::ROOT.nth(last)]);
    }

    #[test]
    fn a_range_is_cut_where_a_family_ends() {
        let counts: Vec<_> = Span::covering((1 << 32) - 2..(1 << 32) + 3).map(Span::count).collect();
        assert_eq!(counts, [2, 3]);
        assert!(Span::try_from((Id::from_bits((1 << 32) - 2), 2)).is_err());
    }
}
