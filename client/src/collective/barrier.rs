//! The barrier, and the use of boards by small collectives.

use outrigger_proto::control::{Posts, Value};

use super::blocks::Blocks;
use super::broadcast::down_a_tree;
use super::gather::up_a_tree;
use super::{Team, Tiers, pair};
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::mpi::request::{Blocking, Form, Plan, Ready, Task};
use crate::progress::{Needs, Round, Sequence, enter};
use crate::{Comm, Result};

/// On one node, up to so many ranks are quicker to read each other's boards than to pass messages.
const BOARD_RANKS: usize = 64;
/// Beyond so much from all ranks together, it costs more for each to read it all than boards save in steps.
const BOARDS_BYTES: usize = 4 << 10;

/// Whether a small collective should be one exchange. It takes each rank one turn on a core, where
/// messages take one for each doubling.
#[inline(always)]
pub(super) fn suits_boards(object: &Object) -> bool {
    object.is_near && (3..=BOARD_RANKS).contains(&object.shape.everyone().size())
}

/// A blocking barrier, if it is of the kind that needs no future.
#[inline(always)]
fn barrier_at_once(name: &'static str, object: &Object) -> Option<Result<()>> {
    match object.partner {
        Some(partner) => Some(pair::swap(name, object, partner, &Buffer::empty(), &Buffer::empty())),
        None => suits_boards(object).then(|| barrier_on_boards(name, object)),
    }
}

/// A barrier within a blocking call of this name.
#[inline(always)]
pub(crate) fn blocking_barrier(name: &'static str, object: &Object) -> Result<()> {
    barrier_at_once(name, object).unwrap_or_else(|| barrier_as_future(name, object))
}

#[inline(never)]
fn barrier_as_future(name: &'static str, object: &Object) -> Result<()> {
    Task::new(name, |round| async move { round.barrier().await }).run(Some(object))
}

#[inline(never)]
fn barrier_on_boards(name: &'static str, object: &Object) -> Result<()> {
    enter().share(name, object, Value::new(), |_, _| ())
}

impl Round {
    /// Persistent collectives can't be exchanges, as they start in any order.
    #[inline(always)]
    pub(super) fn suits_boards(&self) -> bool {
        suits_boards(self.object()) && self.kept_tag.is_none()
    }

    /// Whether each rank may also post so many bytes.
    #[inline(always)]
    pub(super) fn fits_boards(&self, bytes: usize) -> bool {
        self.suits_boards() && bytes <= BOARDS_BYTES / self.object().shape.everyone().size()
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
        if form.is_blocking() {
            return form.once(None, Ready(blocking_barrier("barrier", self)));
        }
        form.start(&self.handle, Task::new("barrier", |round| async move { round.barrier().await }))
    }
}
