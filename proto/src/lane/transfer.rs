//! How two ranks move a *source*, a dense buffer of one of them, by RDMA on their lane.
//!
//! The other rank reads it, so no one ever writes to another's memory. Its owner registers and offers it piece by piece, a
//! window ahead of the reader. An offer holds until the reader has said that it is past it, or the lane has left the device.
//! Bytes that don't move this way are then sent as records.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::record::Token;

/// What a [`Note`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum NoteKind {
    /// From the owner, ahead of the record that names the source: it can be read. This also offers its first `bytes`.
    Announce,
    /// From the owner: it offers the next `bytes`.
    Offer,
    /// From the owner: stop reading it.
    Withdraw,
    /// From the reader: it wants `bytes` in all, and is past those up to `address`.
    Want,
    /// From the reader: it has all that it wanted.
    Done,
    /// From the reader: it has stopped short.
    Declined,
}

/// The body of a record of [`Kind::Transfer`](crate::record::Kind).
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Note {
    /// What is said.
    pub kind: NoteKind,
    /// The owner's operation.
    pub source: Token,
    /// A number of bytes, by the step.
    pub bytes: u64,
    /// How the owner's device names the first byte that is offered.
    pub address: u64,
    /// The key to those bytes.
    pub key: u64,
}

impl Note {
    /// One that has only a step.
    pub fn plain(kind: NoteKind, source: Token) -> Note {
        Note { kind, source, bytes: 0, address: 0, key: 0 }
    }
}
