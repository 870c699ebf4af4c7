//! The ranks that run one collective, and the messages between them.
//!
//! All its messages bear one tag, which no other pending collective on the object has, and name their
//! sender by process. So any part of the object's members can form a team with the same tag. Messages
//! between two ranks match in order. Any member's death, or a revoke, fails every step.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use outrigger_proto::record::Envelope;
use smallvec::SmallVec;

use crate::base::buffer::Buffer;
use crate::progress::{Letter, Needs, Pattern, Round, Step};
use crate::{Group, Result};

#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    round: &'a Round,
    group: &'a Group,
    rank: usize,
    tag: i32,
    is_urgent: bool,
}

impl Round {
    /// Starts a collective among the object's local group. Call it once, before the future first waits.
    #[inline(always)]
    pub fn team(&self) -> Result<Team<'_>> {
        let (object, mut engine) = (self.object(), self.engine());
        engine.check(object, Needs::Everyone)?;
        let tag = self.kept_tag.unwrap_or_else(|| engine.draw_tag(object.slot, false));
        Ok(Team { round: self, group: object.group(), rank: object.rank, tag, is_urgent: !self.is_blocking })
    }
}

impl<'a> Team<'a> {
    /// For a constructor, which some members may run blocking and others not.
    pub fn urgent(self) -> Team<'a> {
        Team { is_urgent: true, ..self }
    }

    /// The same collective among other members of the object. This rank need not be one of them, but
    /// then it has no [`Team::rank`].
    pub fn among(self, group: &'a Group) -> Team<'a> {
        Team {
            group,
            rank: group.rank_of(self.round.object().home.process.proc).unwrap_or(usize::MAX),
            ..self
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The same collective with the ranks that the program's messages go to: the other side, if any.
    #[inline]
    pub(super) fn peers(self) -> Team<'a> {
        self.round.object().shape.remote().map_or(self, |remote| self.among(remote))
    }

    /// Whether the object has two sides.
    #[inline(always)]
    pub(super) fn is_inter(&self) -> bool {
        self.round.object().shape.remote().is_some()
    }

    #[inline(always)]
    pub(super) fn round(&self) -> &'a Round {
        self.round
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
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.size()).map(move |distance| self.ahead(distance))
    }

    /// The powers of two below the size.
    #[inline]
    pub(super) fn doublings(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size().next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    #[inline(always)]
    pub fn group(&self) -> &'a Group {
        self.group
    }

    pub fn tag(&self) -> i32 {
        self.tag
    }

    /// Starts a send. The buffer's memory must outlive the step.
    #[inline(always)]
    pub fn send(&self, to: usize, buffer: &Buffer) -> Result<Step> {
        let object = self.round.object();
        let envelope = Envelope { id: object.id, source: object.home.process.proc.0, tag: self.tag };
        let letter = Letter { to: self.group.proc(to), envelope, synchronous: false, urgent: self.is_urgent };
        self.round.step(
            #[inline(always)]
            |engine| engine.send(object, &letter, buffer, Needs::Everyone),
        )
    }

    /// Starts a receive. The buffer's memory must outlive the step.
    #[inline(never)]
    pub fn post(&self, from: usize, buffer: &Buffer) -> Result<Step> {
        let pattern = Pattern { source: self.group.proc(from).0, tag: self.tag };
        self.round.step(|engine| engine.receive(self.round.object(), pattern, buffer, Needs::Everyone))
    }

    /// Receives. It is quicker than [`Team::post`] and a wait, but must be awaited at once.
    #[inline(always)]
    pub fn receive(&self, from: usize, buffer: &Buffer) -> Pair {
        self.receive_after(self.round.done(), from, buffer)
    }

    /// Sends and receives at once. It must be awaited at once.
    #[inline(always)]
    pub fn swap(&self, to: usize, data: &Buffer, from: usize, room: &Buffer) -> Pair {
        match self.send(to, data) {
            Ok(send) => self.receive_after(send, from, room),
            Err(error) => Pair(Err(error)),
        }
    }

    #[inline(always)]
    fn receive_after(&self, send: Step, from: usize, buffer: &Buffer) -> Pair {
        let proc = self.group.proc(from);
        let is_received =
            self.round.receive_directly(proc, Pattern { source: proc.0, tag: self.tag }, buffer).is_some();
        if is_received && send.is_done() {
            return Pair(Ok(None));
        }
        let receive = if is_received { Ok(self.round.done()) } else { self.post(from, buffer) };
        Pair(receive.map(|receive| Some([receive, send])))
    }

    /// Starts any number of sends and receives, each with its rank. Their memory must outlive the steps.
    #[inline]
    pub fn trade(
        &self,
        sends: impl IntoIterator<Item = (usize, Buffer)>,
        receives: impl IntoIterator<Item = (usize, Buffer)>,
    ) -> Result<Steps> {
        let mut steps = SmallVec::new();
        for (to, data) in sends {
            steps.extend(Some(self.send(to, &data)?).filter(|send| !send.is_done()));
        }
        for (from, room) in receives {
            steps.push(self.post(from, &room)?);
        }
        Ok(Steps(steps))
    }
}

/// A receive and a send, unless both have ended. It is written out so that it inlines, as `async` code does not.
#[must_use]
pub(crate) struct Pair(Result<Option<[Step; 2]>>);

impl Future for Pair {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if matches!(self.0, Ok(None)) { Poll::Ready(Ok(())) } else { self.poll_steps(context) }
    }
}

impl Pair {
    #[inline(never)]
    fn poll_steps(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        for step in self.0.as_mut().map_err(|error| error.clone())?.iter_mut().flatten() {
            ready!(Pin::new(step).poll(context))?;
        }
        Poll::Ready(Ok(()))
    }
}

#[must_use]
pub(crate) struct Steps(SmallVec<[Step; 8]>);

impl Steps {
    /// Waits for all, so that one message which does not fit leaves no other rank waiting.
    #[inline]
    pub async fn finish(mut self) -> Result<()> {
        let mut outcome = Ok(());
        for step in &mut self.0 {
            outcome = outcome.and(step.await.map(drop));
        }
        outcome
    }
}
