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

pub(crate) use self::barrier::{barrier_at_once, blocking_barrier};
pub(crate) use self::broadcast::broadcast;
pub use self::root::{Role, Root};
pub(crate) use self::team::Team;
pub(crate) use self::tiers::Tiers;
use crate::engine::Callback;
use crate::request::{Form, Task};
use crate::{Comm, Result};

impl Comm {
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
