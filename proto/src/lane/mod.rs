//! Direct lanes: connections between two ranks of different nodes, which their daemons grant, make and cut.
//!
//! Two ranks agree on a lane by [`Signal`]s, which travel through the relay in order with their other records.
//!
//! ```text
//! asker's daemon      asker                  other            other's daemon
//!        <- Expect
//!       Granted ->          Ask ->
//!                                                    Dial ->
//!        <------------------------ connection -------------------
//!        Opened ->                                   <- Opened
//!                         Ready <-> Ready
//!                        Switch <-> Switch
//! ```
//!
//! Each direction changes its way alone. `Switch` is a rank's last record through the relay, and the other reads the lane
//! only after that. To close, a rank ends its stream on the lane and sends `Back`, and the other holds what follows `Back`
//! until it has read to that end. So records keep their order, and no sender waits for an answer.
//!
//! Between nodes that are joined by RDMA, the two ranks use the connection to join their own devices before they say `Ready`.

pub mod handover;
mod state;
#[cfg(test)]
mod tests;
pub mod transfer;

use serde::{Deserialize, Serialize};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub use self::state::{LaneState, Way};
use crate::Proc;

/// Tells one attempt at a lane from all others between the same two ranks. The asker picks it.
pub type Tag = u64;

/// What a [`Signal`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Step {
    /// The sender's daemon expects a connection.
    Ask,
    /// There will be no lane. Only a rank that has not said `Ready` says this.
    Decline,
    /// The sender has its end.
    Ready,
    /// The sender's next records come on the lane.
    Switch,
    /// The sender's next records come through the relay, and follow all that is on the lane.
    Back,
}

/// The body of a record of [`Kind::Lane`](crate::record::Kind).
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Signal {
    /// The lane.
    pub tag: Tag,
    /// What is said of it.
    pub step: Step,
}

/// What a rank asks of its daemon about one lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneRequest {
    /// The rank at the other end.
    pub peer: Proc,
    /// The lane.
    pub tag: Tag,
    /// What to do.
    pub action: LaneAction,
}

/// The part of a [`LaneRequest`] that differs by kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LaneAction {
    /// Grant the lane, take the connection that the peer's daemon will make, and hand it over there.
    Expect(handover::Address),
    /// Make the connection that the peer's daemon expects, and hand it over there.
    Dial(handover::Address),
    /// The rank is done with the lane.
    Close,
    /// The peer's stream has stopped short. The daemons know whether that is because the peer has ended.
    HungUp,
    /// The lane has failed for this cause, and records may be lost.
    Broken(String),
    /// The rank can have no lane on a device, for this cause.
    NoDevice(String),
}

/// What a daemon tells a rank about one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaneNews {
    /// The peer may be asked.
    Granted,
    /// The socket has been handed over.
    Opened {
        /// Whether the two nodes are joined by RDMA, so that the lane is to be on the ranks' devices.
        is_on_device: bool,
    },
    /// There can be no lane now.
    Refused,
    /// The lane has hung up because the peer's process has ended.
    PeerEnded,
    /// There can never be a lane to this peer.
    Unavailable,
}
