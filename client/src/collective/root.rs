//! The root of a collective, and the part that it leaves to this rank.

use crate::base::buffer::Buffer;
use crate::{Class, Comm, Error, Result, ensure};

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

/// A rank's part in a rooted collective. Buffers that the part does not need are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The root is a rank of the same group: this one, or another.
    Within {
        root: usize,
        is_root: bool,
    },
    /// This is the root, and the other side gives or gets the data.
    Serving,
    /// The root is on the other side.
    Facing {
        root: usize,
    },
    Idle,
}

impl Role {
    #[inline]
    pub fn is_root(self) -> bool {
        matches!(self, Role::Within { is_root: true, .. } | Role::Serving)
    }

    /// Whether this rank gives a block to the root, or gets one from it.
    #[inline]
    pub fn has_block(self) -> bool {
        matches!(self, Role::Within { .. } | Role::Facing { .. })
    }

    /// This rank's block. Only a root that has one may leave it in place.
    pub(super) fn block(
        self,
        given: Option<Buffer>,
        in_place: impl FnOnce(usize) -> Buffer,
    ) -> Result<Buffer> {
        match (self, given) {
            (Role::Serving | Role::Idle, _) => Ok(Buffer::empty()),
            (_, Some(block)) => Ok(block),
            (Role::Within { root, is_root: true }, None) => Ok(in_place(root)),
            (_, None) => Err(Error::new(Class::Buffer, "only the root's data can be in place")),
        }
    }
}

impl Comm {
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
    pub(super) fn check_in_place(&self, is_in_place: bool) -> Result<()> {
        ensure!(!(is_in_place && self.is_inter()), Buffer, "an intercommunicator has no data in place");
        Ok(())
    }
}
