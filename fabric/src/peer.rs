//! How endpoints name, reach and number each other.

use serde::{Deserialize, Serialize};

/// The secret that two peers prove to each other before either is heard.
pub type Key = [u8; 32];

/// Tells an endpoint from all others. The endpoint draws it at random.
pub type Name = [u8; 16];

/// What a dialer tells the listener of a [socket](crate::Fabric::dial_socket). Only the owners look inside.
pub type SocketLabel = [u8; 24];

/// How to reach an endpoint. Its owner passes it to the peers by some other channel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    /// The endpoint's name.
    pub name: Name,
    /// The IP address and port at which it listens, as text.
    pub place: Vec<u8>,
    /// The kind of network that its RDMA device is on, as in "verbs on InfiniBand", or `None` without one.
    /// Two devices can talk only if this is the same.
    pub network: Option<String>,
}

/// An endpoint's number for one of its peers. Numbers are reused, so they stay below the most peers that the
/// endpoint has known at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// The number, for indexing a table of peers.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One of the two independent streams of records between two endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// For short, urgent records. They never wait behind those of the data lane.
    Control,
    /// For payload.
    Data,
}

/// Both lanes, in the order of their numbers.
pub const LANES: [Lane; 2] = [Lane::Control, Lane::Data];
