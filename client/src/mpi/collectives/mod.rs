//! The collective calls of a communicator. They check their arguments, and leave the rest to `collective`.

mod all;
mod neighbours;
mod reductions;
mod rooted;

use crate::base::op::Callback;
use crate::mpi::request::{Form, Task};
use crate::progress::Start;
use crate::{Comm, Result, Role, ensure};

/// The root of a collective. A rank converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// In an intercommunicator, a rank of the other side.
    Rank(usize),
    /// `MPI_ROOT`: this rank of an intercommunicator.
    Here,
    /// `MPI_PROC_NULL`: another rank on this side of an intercommunicator.
    Beside,
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Root {
        Root::Rank(rank)
    }
}

impl Comm {
    /// This rank's part in a collective with this root, which tells a language binding the buffers that count.
    #[inline]
    pub fn role(&self, root: Root) -> Result<Role> {
        let Root::Rank(root) = root else {
            ensure!(self.is_inter(), Root, "the root of an intracommunicator must be a rank");
            return Ok(if root == Root::Here { Role::Serving } else { Role::Idle });
        };
        ensure!(root < self.peer_count(), Root, "{root} is not one of {} ranks", self.peer_count());
        Ok(if self.is_inter() {
            Role::Facing { root }
        } else {
            Role::Within { root, is_root: root == self.rank() }
        })
    }

    #[inline(always)]
    fn check_in_place(&self, is_in_place: bool) -> Result<()> {
        ensure!(!(is_in_place && self.is_inter()), Buffer, "an intercommunicator has no data in place");
        Ok(())
    }

    /// Runs `algorithm` in any form.
    #[inline(always)]
    fn collective<'a, F: Form<'a>>(
        &self,
        name: &'static str,
        form: F,
        callback: Callback,
        algorithm: impl for<'s> AsyncFnOnce(Start<'s, 'a>) -> Result<()> + Clone + Send + 'a,
    ) -> Result<F::Output<()>> {
        form.start(&self.handle, Task::new(name, algorithm).with_callback(callback))
    }
}
