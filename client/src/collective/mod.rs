//! Collectives. Each algorithm is one future on a [`Team`], and serves the blocking, nonblocking and
//! persistent forms alike.
//!
//! All members must pick the same algorithm, so the choice rests only on what they share: the group,
//! the root, the operation and the lengths of the packed data. `docs/collectives.md` lists the choices.

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod blocks;
mod broadcast;
mod gather;
mod neighbours;
mod pair;
mod reduce;
mod reduce_scatter;
mod reduction;
mod root;
mod scan;
mod scatter;
mod scratch;
mod showcase;
mod stage;
mod team;
mod tiers;
mod tree;

pub(crate) use self::barrier::blocking_barrier;
pub(crate) use self::broadcast::broadcast;
pub use self::root::{Role, Root};
pub(crate) use self::team::Team;
pub(crate) use self::tiers::Tiers;
use crate::mpi::request::{Form, Task};
use crate::progress::{Callback, Needs, Round};
use crate::{Comm, Result};

impl Comm {
    /// Whether a collective is empty, given how many `bytes` all ranks know it to move. In an
    /// intercommunicator some don't know.
    #[inline(always)]
    fn moves_nothing(&self, bytes: usize) -> bool {
        bytes == 0 && !self.is_inter()
    }

    /// An empty collective sends nothing and draws no tag, as programs leave it out in some of their ranks.
    #[inline(never)]
    fn empty_collective<'a, F: Form<'a>>(&self, name: &'static str, form: F) -> Result<F::Output<()>> {
        let check = |round: Round| async move { round.engine().check(round.object(), Needs::Everyone) };
        form.start(&self.handle, Task::new(name, check))
    }

    /// Runs `algorithm` in any form.
    #[inline(always)]
    fn collective<'a, F: Form<'a>>(
        &self,
        name: &'static str,
        form: F,
        callback: Callback,
        algorithm: impl AsyncFnOnce(Team<'_>) -> Result<()> + Clone + Send + 'static,
    ) -> Result<F::Output<()>> {
        let task = Task::new(name, move |round| async move { algorithm(round.team()?).await });
        form.start(&self.handle, task.with_callback(callback))
    }
}
