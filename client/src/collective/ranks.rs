//! The ranks that run one collective, as one of them sees them, and how they address each other.
//!
//! All its messages bear one tag, which no other pending collective on the object has, and name their
//! sender by process. So any part of the object's members can go on with the same tag. Messages
//! between two ranks match in order. Any member's death, or a revoke, fails every step.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;

use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::pattern::Pattern;
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result};

/// Written under the engine's lock.
static REMOTE_MESSAGES: AtomicUsize = AtomicUsize::new(0);

/// How many messages this rank's collectives have sent to other nodes.
pub(crate) fn remote_messages() -> usize {
    REMOTE_MESSAGES.load(Relaxed)
}

#[derive(Clone, Copy)]
pub(crate) struct Ranks<'s> {
    pub(super) object: &'s Object,
    group: &'s Group,
    rank: usize,
    size: usize,
    /// This rank's process.
    own: Proc,
    procs: Procs,
    tag: i32,
}

/// How to find a rank's process.
#[derive(Clone, Copy)]
enum Procs {
    /// They are consecutive, from this one.
    From(Proc),
    InGroup,
    /// As the group has them, but for one rank.
    Except(u32, Proc),
}

impl<'s> Ranks<'s> {
    /// The object's local group.
    #[inline(always)]
    pub(super) fn new(object: &'s Object, tag: i32) -> Ranks<'s> {
        let (group, rank, peers) = (object.group(), object.rank, &object.peer_range);
        if object.shape.remote().is_none() && !peers.is_empty() {
            let (own, procs) = (Proc(peers.start + rank as u32), Procs::From(Proc(peers.start)));
            return Ranks { object, group, rank, size: peers.len(), own, procs, tag };
        }
        Ranks {
            object,
            group,
            rank,
            size: group.size(),
            own: object.session.process.proc,
            procs: Procs::InGroup,
            tag,
        }
    }

    /// Other members of the object. This rank need not be one of them, but then it has no [`Ranks::rank`].
    pub(super) fn among(self, group: &'s Group) -> Ranks<'s> {
        let rank = group.rank_of(self.own).unwrap_or(usize::MAX);
        Ranks { group, rank, size: group.size(), procs: Procs::InGroup, ..self }
    }

    /// As [`Ranks::among`], with `proc` in the place of one `rank`.
    pub(super) fn among_with(self, group: &'s Group, rank: usize, proc: Proc) -> Ranks<'s> {
        let ranks = Ranks { procs: Procs::Except(rank as u32, proc), ..self.among(group) };
        if proc == self.own { Ranks { rank, ..ranks } } else { ranks }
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
        self.size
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
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (1..self.size()).map(move |distance| self.ahead(distance))
    }

    /// The powers of two below the size.
    #[inline(always)]
    pub(super) fn doublings(self) -> impl Iterator<Item = usize> {
        let size = self.size();
        std::iter::successors(Some(1), |power| Some(2 * power)).take_while(move |&power| power < size)
    }

    #[inline(always)]
    fn proc(self, rank: usize) -> Proc {
        match self.procs {
            Procs::From(first) if rank < self.size => Proc(first.0 + rank as u32),
            Procs::Except(replaced, proc) if rank == replaced as usize => proc,
            _ => self.group.proc(rank),
        }
    }

    /// Addresses one message, and counts it.
    #[inline(always)]
    pub(super) fn outgoing(self, to: usize, urgent: bool) -> Outgoing {
        let to = self.proc(to);
        if !self.object.is_local && self.object.session.process.local(to).is_none() {
            REMOTE_MESSAGES.store(remote_messages() + 1, Relaxed);
        }
        let envelope = Envelope { id: self.object.id, source: self.own.0, tag: self.tag };
        Outgoing { to, envelope, synchronous: false, urgent }
    }

    #[inline(always)]
    pub(super) fn wanted(self, from: usize) -> Wanted {
        let from = self.proc(from);
        Wanted {
            pattern: Pattern { source: from.0, tag: self.tag },
            from: Some(from),
            needs: Needs::Everyone,
        }
    }
}

/// For a step with no sends, or no receives.
pub(super) const NONE: Option<(usize, &Buffer<'static>)> = None;

#[cold]
pub(super) fn counts_differ() -> Error {
    Error::new(Class::Truncate, "the ranks' counts differ")
}

/// Gives up on a fault. A rank that finds that the counts differ notes that in `outcome` and takes its other steps too, so
/// that it leaves no one waiting.
#[inline(always)]
pub(super) fn go_on(outcome: &mut Result<()>, step: Result<()>) -> Result<()> {
    match step {
        Err(error) if error.class() == Class::Truncate => *outcome = Err(error),
        step => return step,
    }
    Ok(())
}
