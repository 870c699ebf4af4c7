//! The ranks that run one collective, and the messages between them.
//!
//! All its messages bear one tag, which no other pending collective on the object has, and name their
//! sender by process. So any part of the object's members can form a team with the same tag. Messages
//! between two ranks match in order. Any member's death, or a revoke, fails every step.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use outrigger_proto::record::Envelope;
use smallvec::SmallVec;

use super::table::{Call, CallForm};
use crate::base::buffer::Buffer;
use crate::base::pattern::Pattern;
use crate::progress::{Schedule, Step};
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::Needs;
use crate::{Class, Error, Group, Result, Status};

impl<'s> Call<'s> {
    /// For a whole collective among the object's local group.
    #[inline(always)]
    pub(super) fn of(schedule: Schedule<'s>, bytes: usize) -> Call<'s> {
        let form = match schedule.persistent_tag() {
            Some(_) => CallForm::Persistent,
            None if schedule.is_blocking() => CallForm::Blocking,
            None => CallForm::Nonblocking,
        };
        Call { object: schedule.object(), group: schedule.object().group(), form, bytes }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Team<'s> {
    schedule: Schedule<'s>,
    group: &'s Group,
    rank: usize,
    tag: i32,
    is_urgent: bool,
}

impl<'s> Team<'s> {
    /// Starts a collective among the object's local group. Call it once, before the future first waits.
    #[inline(always)]
    pub fn new(schedule: Schedule<'s>) -> Result<Team<'s>> {
        let (object, mut engine) = (schedule.object(), schedule.engine());
        engine.check(object, Needs::Everyone)?;
        let tag = schedule.persistent_tag().unwrap_or_else(|| engine.objects.next_tag(object.slot, false));
        Ok(Team {
            schedule,
            group: object.group(),
            rank: object.rank,
            tag,
            is_urgent: !schedule.is_blocking(),
        })
    }

    /// For a constructor, which some members may run blocking and others not.
    pub fn urgent(self) -> Team<'s> {
        Team { is_urgent: true, ..self }
    }

    /// The same collective among other members of the object. This rank need not be one of them, but
    /// then it has no [`Team::rank`].
    pub(super) fn among(self, group: &'s Group) -> Team<'s> {
        Team {
            group,
            rank: group.rank_of(self.schedule.object().session.process.proc).unwrap_or(usize::MAX),
            ..self
        }
    }

    /// The same collective with the ranks that the program's messages go to: the other side, if any.
    #[inline]
    pub(super) fn peers(self) -> Team<'s> {
        self.schedule.object().shape.remote().map_or(self, |remote| self.among(remote))
    }

    /// For a node-aware algorithm: the team of this node, whose rank 0 leads it, and that of the leaders if this rank
    /// is one.
    pub(super) fn node_and_leaders(self) -> (Team<'s>, Option<Team<'s>>) {
        let by_node = self.phase(0).by_node().expect("the team spans nodes");
        (
            self.among(&by_node.node),
            Some(self.among(&by_node.leaders)).filter(|leaders| leaders.rank < leaders.size()),
        )
    }

    /// For picking the algorithm of a phase that this team runs.
    #[inline]
    pub(super) fn phase(&self, bytes: usize) -> Call<'s> {
        Call { object: self.schedule.object(), group: self.group, form: CallForm::Phase, bytes }
    }

    #[inline(always)]
    pub fn schedule(&self) -> Schedule<'s> {
        self.schedule
    }

    #[inline(always)]
    pub fn group(&self) -> &'s Group {
        self.group
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    pub fn tag(&self) -> i32 {
        self.tag
    }

    /// Whether the object has two sides.
    #[inline(always)]
    pub(super) fn is_inter(&self) -> bool {
        self.schedule.object().shape.remote().is_some()
    }

    /// A number below twice the size, as a rank of the ring.
    #[inline(always)]
    pub(super) fn wrap(&self, rank: usize) -> usize {
        if rank >= self.size() { rank - self.size() } else { rank }
    }

    #[inline(always)]
    pub(super) fn ahead(&self, distance: usize) -> usize {
        self.wrap(self.rank + distance)
    }

    #[inline(always)]
    pub(super) fn behind(&self, distance: usize) -> usize {
        self.wrap(self.rank + self.size() - distance)
    }

    /// The other ranks, from the next one round the ring.
    #[inline(always)]
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.size()).map(move |distance| self.ahead(distance))
    }

    /// The powers of two below the size.
    #[inline]
    pub(super) fn doublings(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    /// Starts a send.
    #[inline(always)]
    pub fn send(&self, to: usize, data: &Buffer<'s>) -> Result<Step<'s>> {
        let object = self.schedule.object();
        let envelope = Envelope { id: object.id, source: object.session.process.proc.0, tag: self.tag };
        let outgoing =
            Outgoing { to: self.group.proc(to), envelope, synchronous: false, urgent: self.is_urgent };
        self.schedule.send(object, &outgoing, data, Needs::Everyone)
    }

    /// See [`Schedule::start_receive`].
    #[inline(always)]
    pub(super) fn start_receive(
        &self,
        from: usize,
        room: &Buffer<'s>,
        is_awaited: bool,
        on_end: impl FnOnce(Status),
    ) -> Result<Step<'s>> {
        let from = self.group.proc(from);
        let wanted = Wanted {
            pattern: Pattern { source: from.0, tag: self.tag },
            from: Some(from),
            needs: Needs::Everyone,
        };
        self.schedule.start_receive(self.schedule.object(), wanted, room, is_awaited, on_end)
    }

    #[inline(always)]
    pub fn receive(&self, from: usize, room: &Buffer<'s>) -> Steps<'s> {
        let mut steps = Steps::default();
        steps.receive(self, from, room);
        steps
    }

    #[inline(always)]
    pub fn sendrecv(&self, to: usize, data: &Buffer<'s>, from: usize, room: &Buffer<'s>) -> Steps<'s> {
        let mut steps = Steps::default();
        steps.add(self.send(to, data));
        steps.receive(self, from, room);
        steps
    }

    /// Starts any number of sends and receives, each with its rank.
    #[inline(always)]
    pub fn transfer(
        &self,
        sends: impl IntoIterator<Item = (usize, Buffer<'s>)>,
        receives: impl IntoIterator<Item = (usize, Buffer<'s>)>,
    ) -> Steps<'s> {
        let mut steps = Steps::default();
        for (to, data) in sends {
            steps.add(self.send(to, &data));
        }
        for (from, room) in receives {
            steps.receive(self, from, &room);
        }
        steps
    }
}

/// Sends and receives that are awaited together, and soon. It waits for all, so that one message which does not fit
/// leaves no other rank waiting, and then gives the first error. It is written out so that it inlines.
#[must_use]
#[derive(Default)]
pub(crate) struct Steps<'s> {
    pending: SmallVec<[Step<'s>; 4]>,
    /// How many of them have been awaited.
    ended: usize,
    error: Option<Error>,
    /// How many bytes of the receives' room have not been filled.
    unfilled: usize,
    must_fill: bool,
}

impl<'s> Steps<'s> {
    #[inline(always)]
    fn add(&mut self, started: Result<Step<'s>>) {
        match started {
            Ok(step) if step.token() == 0 => {}
            started => self.add_unfinished(started),
        }
    }

    #[inline(never)]
    fn add_unfinished(&mut self, started: Result<Step<'s>>) {
        match started {
            Ok(step) => self.pending.push(step),
            Err(error) => _ = self.error.get_or_insert(error),
        }
    }

    /// It waits a moment for the message only while no earlier step is pending, which that would hold up.
    #[inline(always)]
    fn receive(&mut self, team: &Team<'s>, from: usize, room: &Buffer<'s>) {
        self.unfilled += room.bytes();
        let started =
            team.start_receive(from, room, self.pending.is_empty(), |status| self.unfilled -= status.bytes);
        self.add(started);
    }

    /// Makes it an error if a message is shorter than its room.
    #[inline(always)]
    pub fn exactly(mut self) -> Self {
        self.must_fill = true;
        self
    }

    #[inline(never)]
    fn poll_pending(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        for step in &mut self.pending[self.ended..] {
            match ready!(Pin::new(step).poll(context)) {
                Ok(status) => self.unfilled -= status.bytes,
                Err(error) => _ = self.error.get_or_insert(error),
            }
            self.ended += 1;
        }
        let is_short = self.must_fill && self.unfilled > 0;
        let error = self.error.take().or_else(|| is_short.then(counts_differ));
        Poll::Ready(error.map_or(Ok(()), Err))
    }
}

impl Future for Steps<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.pending.is_empty() && self.error.is_none() && self.unfilled == 0 {
            return Poll::Ready(Ok(()));
        }
        self.poll_pending(context)
    }
}

#[cold]
pub(super) fn counts_differ() -> Error {
    Error::new(Class::Truncate, "the ranks' counts differ")
}
