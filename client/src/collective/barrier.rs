//! The barrier, and the use of boards by small collectives.

use outrigger_proto::control::{Posts, Value};

use super::blocks::Blocks;
use super::broadcast::down_a_tree;
use super::gather::up_a_tree;
use super::{Team, Tiers, pair};
use crate::buffer::Buffer;
use crate::engine::{Needs, Round, Sequence};
use crate::request::{Blocking, Form, Ready, Task};
use crate::{Comm, Result};

/// On one node, up to so many ranks are quicker to read each other's boards than to pass messages.
const BOARD_RANKS: usize = 64;
/// So much fits a board's slot.
pub(super) const BOARD_BYTES: usize = 32;

impl Round {
    /// Whether a small collective should be one exchange. It takes each rank one turn on a core, where
    /// messages take one for each doubling. Persistent ones can't, as they start in any order.
    #[inline(always)]
    pub(super) fn suits_boards(&self) -> bool {
        let object = self.object();
        object.is_near
            && (3..=BOARD_RANKS).contains(&object.shape.everyone().size())
            && self.kept_tag.is_none()
    }

    /// Every member's packed `data`, by rank, where boards suit. Call it before the future first waits.
    #[inline]
    pub(super) async fn share(&self, data: &Buffer) -> Result<Posts> {
        let mut value = Value::from_elem(0, data.bytes());
        data.pack(0, &mut value);
        self.exchange(Sequence::Collective, &value, Needs::Everyone).await
    }

    /// A barrier among all members of the object. Call it before the future first waits.
    #[inline(always)]
    pub async fn barrier(&self) -> Result<()> {
        if self.suits_boards() {
            return self.exchange(Sequence::Collective, &[], Needs::Everyone).await.map(drop);
        }
        let team = self.team()?;
        let team = if team.is_inter() { team.among(self.object().shape.everyone()) } else { team };
        match team.tiers() {
            Some(tiers) => Box::pin(through_leaders(team, tiers)).await,
            None => disseminate(team).await,
        }
    }
}

async fn through_leaders(team: Team<'_>, tiers: &Tiers) -> Result<()> {
    let (node, nothing) = (tiers.node(team), Buffer::empty());
    up_a_tree(node, 0, &nothing, &Blocks::cut(Buffer::empty(), node.size())).await?;
    if let Some(leaders) = tiers.leaders(team) {
        disseminate(leaders).await?;
    }
    down_a_tree(node, 0, &nothing).await
}

/// A barrier by messages, which may also come in the middle of a collective.
#[inline(always)]
pub(crate) async fn disseminate(team: Team<'_>) -> Result<()> {
    let (mut distance, nothing) = (1, Buffer::empty());
    while distance < team.size() {
        team.swap(team.ahead(distance), &nothing, team.behind(distance), &nothing).await?;
        distance *= 2;
    }
    Ok(())
}

impl Comm {
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.ibarrier(Blocking)
    }

    #[inline(always)]
    pub fn ibarrier<F: Form<'static>>(&self, form: F) -> Result<F::Output<()>> {
        if let Some(partner) = self.partner.filter(|_| form.is_blocking()) {
            return form
                .once(None, Ready(pair::swap("barrier", self, partner, &Buffer::empty(), &Buffer::empty())));
        }
        form.start(&self.handle, Task::new("barrier", |round| async move { round.barrier().await }))
    }
}
