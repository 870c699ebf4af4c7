//! The part that the root of a collective leaves to this rank.

use crate::base::buffer::Buffer;
use crate::{Class, Error, Result};

/// A rank's part in a rooted collective. Buffers that the part does not need are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The root is a rank of the same group: this one, or another.
    Within {
        /// Its rank.
        root: usize,
        /// Whether it is this one.
        is_root: bool,
    },
    /// This is the root, and the other side gives or gets the data.
    Serving,
    /// The root is on the other side.
    Facing {
        /// Its rank there.
        root: usize,
    },
    /// Another rank of this side is the root, and this one has no part.
    Idle,
}

impl Role {
    /// Whether this rank is the root.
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
    pub(crate) fn block<'a>(
        self,
        given: Option<Buffer<'a>>,
        in_place: impl FnOnce(usize) -> Buffer<'a>,
    ) -> Result<Buffer<'a>> {
        match (self, given) {
            (Role::Serving | Role::Idle, _) => Ok(Buffer::empty()),
            (_, Some(block)) => Ok(block),
            (Role::Within { root, is_root: true }, None) => Ok(in_place(root)),
            (_, None) => Err(Error::new(Class::Buffer, "only the root's data can be in place")),
        }
    }
}
