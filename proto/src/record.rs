//! The records that ranks send each other, on a node and between nodes alike.
//!
//! Each is one of the headers here, and then its payload. A message goes by one of two protocols:
//!
//! - *Eager*, if it is small: one `Eager` record. Where the ring is too short for that, an `EagerHeader` and
//!   then the data in fragments, with no answer in between. On a node a longer one lies in the sender's bulk slots, and
//!   `Lent` records say where.
//! - *Rendezvous*, if it is large or synchronous: a `ReadyToSend`, a `ClearToSend` once it is matched, and
//!   then the data in `Fragment` or `Bulk` records. The `ReadyToSend` of a short message, or one on a direct lane, brings
//!   the *head* of the data, so the answer is on its way while that is.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::Id;
use crate::route::{SERVED, URGENT};

/// What a record is, and so which header it starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// An [`Envelope`] and a whole message.
    Eager = 1,
    /// A [`ReadyToSend`], and perhaps the start of its message.
    ReadyToSend,
    /// A [`ClearToSend`].
    ClearToSend,
    /// A [`Token`] of a receive, and the next bytes of its message.
    Fragment,
    /// A [`BulkFragment`].
    Bulk,
    /// A [`ReadyToSend`] that was sent before: drop it unless it has been matched.
    Cancel,
    /// The [`Token`] of a send whose `ReadyToSend` has been dropped.
    Cancelled,
    /// An [`Id`] that the sender has revoked.
    Revoke,
    /// A `u64`: so many more bytes of the receiver's records have left the sender's inbound ring.
    Credit,
    /// The sender holds too much that is unmatched: send it no message until `Resume`.
    Pause,
    /// Ends a `Pause`.
    Resume,
    /// An [`Id`] that the sender has messages for but does not know: has it been retired?
    Check,
    /// The answer to a `Check`: this [`Id`] has been retired.
    Retired,
    /// A [`crate::rma::Access`].
    Access,
    /// A [`crate::rma::Reply`].
    Reply,
    /// An [`EagerHeader`].
    EagerHeader,
    /// A [`LentPiece`].
    Lent,
    /// A [`crate::lane::Signal`].
    Lane,
    /// The sender holds much that is unmatched: send it no data ahead of a `ClearToSend` until `Heads`.
    NoHeads,
    /// Ends a `NoHeads`.
    Heads,
    /// A [`crate::lane::transfer::Note`].
    Transfer,
    /// A [`crate::rma::LongAccess`].
    LongAccess,
    /// A [`PostHeader`], and the sender's value in that exchange.
    Post,
    /// The sender's value of each setting that must be the same in a whole job, as a `usize`.
    Settings,
    /// A [`Recall`].
    Recall,
    /// The [`Token`] of a `Recall`: the sender has no store running on that file, and will begin none.
    Recalled,
    /// The [`Token`] of a send, none of whose later fragments is spliced.
    Drain,
    /// The answer to a `Drain`: all records before it have been read.
    Drained,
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
        !matches!(
            self,
            Kind::Credit
                | Kind::Lane
                | Kind::Access
                | Kind::Reply
                | Kind::Transfer
                | Kind::LongAccess
                | Kind::Post
                | Kind::Recall
                | Kind::Recalled
        )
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
    /// The communicator.
    pub id: Id,
    /// The sender's rank in the communicator.
    pub source: u32,
    /// Negative for the library's own messages.
    pub tag: i32,
}

/// Starts an eager message whose data follows in fragments. The message has arrived when all of them have.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct EagerHeader {
    /// What the message is matched by.
    pub envelope: Envelope,
    /// The message's length.
    pub bytes: u64,
}

/// Starts a rendezvous: the sender has a message, and waits until it is matched.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReadyToSend {
    /// What the message is matched by.
    pub envelope: Envelope,
    /// The message's length.
    pub bytes: u64,
    /// Names the send in the answer.
    pub send: Token,
    /// 1 if the receiver may also fetch the data by RDMA, with no [`ClearToSend`]; else 0.
    pub is_registered: u64,
}

/// Answers a [`ReadyToSend`] that has been matched: the data may come.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ClearToSend {
    /// The send, as the [`ReadyToSend`] named it.
    pub send: Token,
    /// Names the receive in the fragments.
    pub receive: Token,
    /// How much of the message the receiver has room for.
    pub bytes: u64,
}

/// Names the exchange of a post that goes straight to each member.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PostHeader {
    /// As in an [`ExchangeKey`](crate::control::ExchangeKey).
    pub id: Id,
    /// As there.
    pub sequence: u64,
    /// As there.
    pub serial: u64,
}

/// Asks an aggregator to store no more of a collective write that a fault has ended in the sender.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Recall {
    /// The file.
    pub id: Id,
    /// Names the recall in the answer.
    pub token: Token,
}

/// The next bytes of a message lie in one of the sender's bulk slots.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BulkFragment {
    /// The receive that the bytes are for.
    pub receive: Token,
    /// Where they lie.
    pub piece: BulkPiece,
}

/// Some bytes of a bulk slot. A slot is filled from its start, and each piece is announced once it is there.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BulkPiece {
    /// The slot, which the receiver gives back once it has copied all pieces.
    pub slot: u32,
    /// Where in it this piece starts.
    pub start: u32,
    /// Where it ends.
    pub end: u32,
    /// Where the last one ends.
    pub filled: u32,
}

/// The next bytes of an eager message, which stays in its sender's bulk slots until it is received. No other record comes
/// between the pieces of one message.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LentPiece {
    /// The whole message.
    pub header: EagerHeader,
    /// Where the bytes lie.
    pub piece: BulkPiece,
}

/// Each fragment of a message but the last is a multiple of this many bytes, so that none splits a number.
pub const FRAGMENT_GRAIN: usize = 32;
