//! The records that ranks send each other, on a node and between nodes alike.
//!
//! Each is one of the headers here, and then its payload. A small message is one `Eager` record. A
//! large or synchronous one is a `ReadyToSend`, a `ClearToSend` once it is matched, and then its data in
//! `Fragment` or `Bulk` records. Where a ring is too short for a small message, that is an `EagerHeader` and its
//! data at once.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::Id;
use crate::route::{SERVED, URGENT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// An [`Envelope`] and a whole message.
    Eager = 1,
    /// A [`ReadyToSend`].
    ReadyToSend,
    /// A [`ClearToSend`].
    ClearToSend,
    /// A [`Token`] of a receive, and the next bytes of its message.
    Fragment,
    /// A [`BulkFragment`].
    Bulk,
    /// A [`ReadyToSend`] again: drop it unless it has been matched.
    Cancel,
    /// The [`Token`] of a send whose offer was dropped.
    Cancelled,
    /// An [`Id`] that the sender has revoked.
    Revoke,
    /// A `u64`: so many more bytes of the receiver's records have left the sender's inbound ring.
    Credit,
    /// The sender holds too much that is unmatched: send it no message until `Resume`.
    Pause,
    Resume,
    /// An [`Id`] that the sender has messages for but does not know: has it been retired?
    Check,
    /// An [`Id`]: yes, it has.
    Retired,
    /// A [`crate::rma::Access`].
    Access,
    /// A [`crate::rma::Reply`].
    Reply,
    /// An [`EagerHeader`].
    EagerHeader,
}

impl Kind {
    /// The kind of a ring's record, less its flags.
    #[inline(always)]
    pub fn of(kind: u8) -> Option<Kind> {
        Kind::try_read_from_bytes(&[kind & !(URGENT | SERVED)]).ok()
    }

    /// Whether records of this kind between nodes use up credit. One-sided ones have their own limit.
    #[inline(always)]
    pub fn needs_credit(self) -> bool {
        !matches!(self, Kind::Credit | Kind::Access | Kind::Reply)
    }
}

/// Names an operation in the rank that started it.
pub type Token = u64;

/// In place of a receive's token: the data follows an [`EagerHeader`].
pub const EAGER_RECEIVE: Token = 0;

/// What a message is matched by. With a ring's own word it leaves 32 bytes of the first cache line.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Envelope {
    pub id: Id,
    /// The sender's rank in the communicator.
    pub source: u32,
    /// Negative for the library's own messages.
    pub tag: i32,
}

/// A message whose data follows without a `ClearToSend`. It has arrived when all of that has.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct EagerHeader {
    pub envelope: Envelope,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReadyToSend {
    pub envelope: Envelope,
    pub bytes: u64,
    pub send: Token,
    /// 1 if the data can also be fetched by a [direct transfer](crate::rdma), with no `ClearToSend`.
    pub is_registered: u64,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ClearToSend {
    pub send: Token,
    pub receive: Token,
    /// How much of the message the receiver has room for.
    pub bytes: u64,
}

/// The next bytes of a message lie in one of the sender's bulk slots.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BulkFragment {
    pub receive: Token,
    pub slot: u32,
    pub bytes: u32,
}

/// Each part of a streamed message but the last is a multiple of this, so none splits a number.
pub const PART_GRAIN: usize = 32;
