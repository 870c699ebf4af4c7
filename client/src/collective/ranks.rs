//! The ranks that run one collective, as one of them sees them, and how they address each other.
//!
//! All its messages bear one tag, which no other pending collective on the object has, and name their
//! sender by process. So any part of the object's members can go on with the same tag. Messages
//! between two ranks match in order. Any member's death, or a revoke, fails every step.

use std::borrow::Borrow;
use std::ops::Deref;

use outrigger_proto::record::Envelope;

use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result};

#[derive(Clone, Copy)]
pub(crate) struct Ranks<'s> {
    pub(super) object: &'s Object,
    group: &'s Group,
    rank: usize,
    tag: i32,
}

impl<'s> Ranks<'s> {
    /// The object's local group.
    #[inline(always)]
    pub(super) fn new(object: &'s Object, tag: i32) -> Ranks<'s> {
        Ranks { object, group: object.group(), rank: object.rank, tag }
    }

    /// Other members of the object. This rank need not be one of them, but then it has no [`Ranks::rank`].
    pub(super) fn among(self, group: &'s Group) -> Ranks<'s> {
        Ranks { group, rank: group.rank_of(self.object.session.process.proc).unwrap_or(usize::MAX), ..self }
    }

    /// The members of both sides, if the object has two.
    #[inline(always)]
    pub(super) fn everyone(self) -> Ranks<'s> {
        if self.is_inter() { self.among(self.object.shape.everyone()) } else { self }
    }

    /// Whether the object has two sides.
    #[inline(always)]
    pub(super) fn is_inter(self) -> bool {
        self.object.shape.remote().is_some()
    }

    #[inline(always)]
    pub fn group(self) -> &'s Group {
        self.group
    }

    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.group.size()
    }

    pub fn tag(self) -> i32 {
        self.tag
    }

    /// A number below twice the size, as a rank of the ring.
    #[inline(always)]
    pub(super) fn wrap(self, rank: usize) -> usize {
        if rank >= self.size() { rank - self.size() } else { rank }
    }

    #[inline(always)]
    pub(super) fn ahead(self, distance: usize) -> usize {
        self.wrap(self.rank + distance)
    }

    #[inline(always)]
    pub(super) fn behind(self, distance: usize) -> usize {
        self.wrap(self.rank + self.size() - distance)
    }

    /// The other ranks, from the next one round the ring.
    #[inline(always)]
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.size()).map(move |distance| self.ahead(distance))
    }

    /// The powers of two below the size.
    #[inline]
    pub(super) fn doublings(self) -> impl Iterator<Item = usize> {
        (0..self.size().next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    #[inline(always)]
    pub(super) fn outgoing(self, to: usize, urgent: bool) -> Outgoing {
        let envelope =
            Envelope { id: self.object.id, source: self.object.session.process.proc.0, tag: self.tag };
        Outgoing { to: self.group.proc(to), envelope, synchronous: false, urgent }
    }

    #[inline(always)]
    pub(super) fn wanted(self, from: usize) -> Wanted {
        let from = self.group.proc(from);
        Wanted {
            pattern: Pattern { source: from.0, tag: self.tag },
            from: Some(from),
            needs: Needs::Everyone,
        }
    }
}

/// How the steps of an algorithm are taken: by a schedule's [`Team`](super::Team), or in place by a
/// [blocking call](super::blocking). An algorithm that needs nothing more is written for both.
pub(crate) trait Messenger<'s>: Deref<Target = Ranks<'s>> {
    /// Any number of sends and receives, each with its rank. All run to their ends, so that one message which does not
    /// fit leaves no other rank waiting. If they `must_fill` their rooms, a shorter message is an error.
    fn step(
        &mut self,
        sends: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
        receives: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
        must_fill: bool,
    ) -> impl Future<Output = Result<()>>;
}

/// For a step with no sends, or no receives.
pub(super) const NONE: Option<(usize, &Buffer<'static>)> = None;

#[cold]
pub(super) fn counts_differ() -> Error {
    Error::new(Class::Truncate, "the ranks' counts differ")
}
