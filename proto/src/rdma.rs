//! How a rank has its daemon move pooled memory to or from another node by RDMA, with no copy.
//!
//! Each request names a word of the rank's pool, its *completion*. The daemon stores an [`RdmaStatus`] there,
//! once, when no device can touch the memory any more. Only daemons take part in between, so a completion never
//! waits for a rank. Bytes that are not moved this way are then sent as records.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::TryFromBytes;

use crate::record::Token;
use crate::{Id, Proc};

/// The most requests that a rank may have at once without a completion.
pub const MAX_RDMA_REQUESTS: usize = 128;

/// What a rank asks of its daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RdmaRequest {
    /// Let the peer read the data of the send that has this token.
    Register(RdmaBuffer, Token),
    /// Move the bytes to or from the peer's, which start at this position.
    Transfer(RdmaBuffer, RdmaOp, u64),
    /// Complete the request whose completion is at this offset as soon as can be, if it is still pending.
    Cancel(u64),
    /// The allocation at this offset has been freed. Its pages may have been replaced.
    Deregister(u64),
}

/// The memory of a request, in offsets of the rank's pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RdmaBuffer {
    /// The process at the other end.
    pub peer: Proc,
    /// The word that gets the request's status.
    pub completion: u64,
    /// The bytes to move.
    pub bytes: Range<u64>,
    /// The allocation that holds them.
    pub allocation: Range<u64>,
}

/// Which of the peer's memory a transfer is about, and which way it goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RdmaOp {
    /// Read the data that the peer has registered for the send with this token.
    Read(Token),
    /// Write to the peer's part of this window.
    Put(Id),
    /// Read from the peer's part of this window.
    Get(Id),
}

/// How a request has ended. Its completion holds 0 until then.
#[derive(Clone, Copy, Debug, PartialEq, TryFromBytes)]
#[repr(u64)]
pub enum RdmaStatus {
    /// All bytes have moved.
    Done = 1,
    /// Some of the bytes may have moved.
    Declined,
    /// There is no RDMA to the peer's node.
    Unreachable,
}
