//! The ranks of a collective together with the schedule that it runs as.

use std::borrow::Borrow;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;

use super::ranks::{NONE, Ranks, counts_differ};
use super::table::{Call, CallForm};
use super::tree::Tree;
use crate::base::buffer::Buffer;
use crate::progress::{Schedule, Step};
use crate::runtime::Needs;
use crate::{Error, Result, Status};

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

/// Ends an empty collective, which sends nothing. It takes no tag, as programs leave it out in some of their ranks, except
/// in an intercommunicator, where not all ranks know that it is empty.
#[inline]
pub(super) fn skip(schedule: Schedule<'_>) -> Result<()> {
    match schedule.object().shape.remote() {
        Some(_) => Team::new(schedule).map(drop),
        None => schedule.check(Needs::Everyone),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Team<'s> {
    schedule: Schedule<'s>,
    ranks: Ranks<'s>,
    is_urgent: bool,
    /// Whether what goes up its trees comes down again, so that all ranks wait for every step.
    is_round_trip: bool,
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
            ranks: Ranks::new(object, tag),
            is_urgent: !schedule.is_blocking(),
            is_round_trip: false,
        })
    }

    /// For a constructor, which some members may run blocking and others not.
    pub fn urgent(self) -> Team<'s> {
        Team { is_urgent: true, ..self }
    }

    /// The same collective among other members of the object.
    pub(super) fn with(self, ranks: Ranks<'s>) -> Team<'s> {
        Team { ranks, ..self }
    }

    /// The same collective with the ranks that the program's messages go to: the other side, if any.
    #[inline]
    pub(super) fn peers(self) -> Team<'s> {
        self.object.shape.remote().map_or(self, |remote| self.with(self.among(remote)))
    }

    /// The tree for messages of so many bytes.
    #[inline]
    pub(super) fn tree(&self, root: usize, bytes: usize) -> Tree {
        Tree::new(self.ranks, root, self.radix(bytes))
    }

    #[inline]
    pub(super) fn radix(&self, bytes: usize) -> usize {
        self.phase(bytes).radix(self.is_round_trip)
    }

    /// For an algorithm that goes up its trees and down again.
    pub(super) fn round_trip(self) -> Team<'s> {
        Team { is_round_trip: true, ..self }
    }

    /// For picking the algorithm of a phase that this team runs.
    #[inline]
    pub(super) fn phase(&self, bytes: usize) -> Call<'s> {
        Call { object: self.object, group: self.group(), form: CallForm::Phase, bytes }
    }

    #[inline(always)]
    pub fn schedule(&self) -> Schedule<'s> {
        self.schedule
    }

    /// Starts a send.
    #[inline(never)]
    pub fn send(&self, to: usize, data: &Buffer<'s>) -> Result<Step<'s>> {
        self.schedule.send(self.object, &self.outgoing(to, self.is_urgent), data, Needs::Everyone)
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
        self.schedule.start_receive(self.object, self.wanted(from), room, is_awaited, on_end)
    }

    #[inline]
    pub fn receive(&self, from: usize, room: &Buffer<'s>) -> Steps<'s> {
        self.transfer(NONE, Some((from, room)))
    }

    /// Receives a message that may be shorter than its room, and gives its length.
    pub(super) async fn receive_some(&self, from: usize, room: &Buffer<'s>) -> Result<usize> {
        self.schedule.receive(self.object, self.wanted(from), room).await.map(|status| status.bytes)
    }

    #[inline]
    pub fn sendrecv(&self, to: usize, data: &Buffer<'s>, from: usize, room: &Buffer<'s>) -> Steps<'s> {
        self.transfer(Some((to, data)), Some((from, room)))
    }

    /// Starts any number of sends and receives, each with its rank.
    #[inline(always)]
    pub fn transfer(
        &self,
        sends: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
        receives: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'s>>)>,
    ) -> Steps<'s> {
        let mut steps = Steps::default();
        for (to, data) in sends {
            steps.add(self.send(to, data.borrow()));
        }
        for (from, room) in receives {
            steps.receive(self, from, room.borrow());
        }
        steps
    }
}

impl<'s> Deref for Team<'s> {
    type Target = Ranks<'s>;

    #[inline(always)]
    fn deref(&self) -> &Ranks<'s> {
        &self.ranks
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
    #[inline(never)]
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
