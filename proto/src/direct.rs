//! How a rank has pooled memory moved to or from another node by RDMA, with no copy.
//!
//! The rank *pledges* the memory to its daemon, and names a word of its pool, the *receipt*. The daemon
//! stores a [`Verdict`] there, once, when no device can touch the memory any more. Only daemons take part
//! in between, so a verdict never waits for a rank. What is not done this way is then sent as records.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::TryFromBytes;

use crate::record::Token;
use crate::{Id, Proc};

/// The most pledges that a rank may have at once.
pub const PLEDGES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// The data of this send is for the peer to fetch.
    Offer(Pledge, Token),
    /// Move the bytes to or from the peer's, which start at this position.
    Move(Pledge, Errand, u64),
    /// Give the pledge with this receipt its verdict as soon as can be, if it has none yet.
    Recall(u64),
    /// The allocation at this offset has been freed. Its pages may have been replaced.
    Release(u64),
}

/// All of it in offsets of the rank's pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pledge {
    pub peer: Proc,
    pub receipt: u64,
    pub bytes: Range<u64>,
    /// That which holds the bytes.
    pub allocation: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Errand {
    /// Receive what the peer has offered as this send.
    Fetch(Token),
    Put(Id),
    Get(Id),
}

/// A receipt holds 0 until it holds this.
#[derive(Clone, Copy, Debug, PartialEq, TryFromBytes)]
#[repr(u64)]
pub enum Verdict {
    Done = 1,
    /// Some of the bytes may have moved.
    Declined,
    /// There is no RDMA to the peer's node.
    Unreachable,
}
