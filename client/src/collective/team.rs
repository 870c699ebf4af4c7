//! The ranks that run one collective, and the messages between them.
//!
//! All its messages bear one tag, which no other pending collective on the object has, and name their
//! sender by process. So any part of the object's members can form a team with the same tag. Messages
//! between two ranks match in order. Any member's death, or a revoke, fails every step.

use outrigger_proto::record::Envelope;

use crate::buffer::Buffer;
use crate::engine::{Letter, Needs, Pattern, Round, Step};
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
        self.round.step(|engine| engine.send(object, &letter, buffer, Needs::Everyone))
    }

    /// Starts a receive. The buffer's memory must outlive the step.
    #[inline]
    pub fn post(&self, from: usize, buffer: &Buffer) -> Result<Step> {
        let pattern = Pattern { source: self.group.proc(from).0, tag: self.tag };
        self.round.step(|engine| engine.receive(self.round.object(), pattern, buffer, Needs::Everyone))
    }

    /// Receives. It is quicker than [`Team::post`] and a wait.
    #[inline(always)]
    pub async fn receive(&self, from: usize, buffer: &Buffer) -> Result<()> {
        let from = self.group.proc(from);
        self.round
            .receive(from, Pattern { source: from.0, tag: self.tag }, buffer, Needs::Everyone)
            .await
            .map(drop)
    }

    /// Sends and receives at once.
    #[inline(always)]
    pub async fn swap(&self, to: usize, data: &Buffer, from: usize, room: &Buffer) -> Result<()> {
        let send = self.send(to, data)?;
        self.receive(from, room).await?;
        send.await.map(drop)
    }
}
