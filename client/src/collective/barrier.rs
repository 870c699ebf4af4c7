//! The barrier.

use super::Team;
use crate::buffer::Buffer;
use crate::engine::{Needs, Round, Sequence};
use crate::request::{Blocking, Form, Task};
use crate::{Comm, Result};

/// On one node, up to so many ranks are quicker to read each other's boards than to pass messages.
const BOARD_RANKS: usize = 64;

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

    /// A barrier among all members of the object. Call it before the future first waits.
    #[inline(always)]
    pub async fn barrier(&self) -> Result<()> {
        if self.suits_boards() {
            return self.exchange(Sequence::Collective, &[], Needs::Everyone).await.map(drop);
        }
        let team = self.team()?;
        disseminate(self.object().shape.remote().map_or(team, |_| team.among(self.object().shape.everyone())))
            .await
    }
}

/// A barrier by messages, which may also come in the middle of a collective.
#[inline(always)]
pub(crate) async fn disseminate(team: Team<'_>) -> Result<()> {
    let (rank, size, nothing) = (team.rank(), team.size(), Buffer::empty());
    let wrap = |rank: usize| if rank >= size { rank - size } else { rank };
    let mut distance = 1;
    while distance < size {
        team.swap(wrap(rank + distance), &nothing, wrap(rank + size - distance), &nothing).await?;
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
        form.start(&self.handle, Task::new(|round| async move { round.barrier().await }))
    }
}
