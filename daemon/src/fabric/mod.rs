//! What carries records between daemons.
//!
//! An endpoint belongs to no job. It has two lanes to each peer that it has been introduced to, made on
//! first use. Records arrive whole and in the order sent, per lane and direction, or the peer is reported
//! lost. Only a peer that proves the key of its introduction is heard. No call blocks, and none exposes a
//! socket: a back end may as well poll completion queues. A job sees an endpoint through [`Lanes`].

mod choice;
mod direct;
mod handshake;
mod hardware;
#[cfg(feature = "ofi")]
mod ofi;
mod peers;
mod rdma;
mod shared;
mod tcp;
#[cfg(feature = "verbs")]
mod verbs;

use std::time::Duration;
use std::{fmt, io};

use mio::Token;
use mio::event::Event;
use serde::{Deserialize, Serialize};

pub use self::choice::{FabricKind, describe};
use self::direct::Registration;
pub use self::direct::{Direct, Direction, Ending, MAX_TRANSFER, Pinning, Region, Remote, Transfer};
pub use self::shared::{Counts, Endpoint, Lanes};

/// The most bytes in one record.
pub const MAX_RECORD: usize = 256 << 10;

/// This token and those above it are for endpoints.
pub const FIRST_TOKEN: Token = Token(1 << (usize::BITS - 1));

/// How many tokens one endpoint has.
pub const TOKENS: usize = 1 << 48;

/// The secret that two peers share.
pub type Key = [u8; 32];

/// Tells a job from all others, in its records and to the user. It gives nothing of the key away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId([u8; 8]);

impl JobId {
    pub fn of(key: &Key) -> JobId {
        let hash = blake3::derive_key("outrigger job id", key);
        JobId(std::array::from_fn(|place| hash[place]))
    }

    /// Where the job starts to number its processes.
    pub fn first_proc(self) -> outrigger_proto::Proc {
        outrigger_proto::universe::first_from(u64::from_be_bytes(self.0) as u32)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", u64::from_be_bytes(self.0))
    }
}

/// Tells an endpoint from all others. It is drawn at random.
pub type Name = [u8; 16];

/// How to reach an endpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub name: Name,
    /// Where it listens.
    pub place: Vec<u8>,
    /// What its RDMA device is on, as in "verbs on InfiniBand". Two devices can talk only if this is the same.
    pub network: Option<String>,
    /// A standing daemon's half of the key that it shares with each other one. A fabric leaves it `None`.
    pub pass: Option<Key>,
}

/// An endpoint's number for a peer. It is below the most peers that the endpoint has known at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub u32);

impl Peer {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Never waits behind payload.
    Control,
    Data,
}

/// An endpoint. In each duty cycle its owner passes on events, receives, sends, and flushes.
pub trait Fabric {
    fn address(&self) -> Address;

    /// Takes another endpoint, not known yet, for a peer. Both ends do this, with the same key; what one
    /// sends before the other has done so waits, for some seconds.
    fn introduce(&mut self, address: &Address, key: &Key) -> io::Result<Peer>;

    /// Closes a peer's lanes and drops all that is queued for it or about it. If it had a lane, it finds
    /// us lost. Its number is free again. Once both ends have forgotten, they can be introduced anew.
    fn forget(&mut self, peer: Peer);

    /// Takes an event for one of the fabric's tokens.
    fn notify(&mut self, event: &Event);

    /// Hands over a bounded batch of the records that have come on a lane. Returns the work done.
    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize;

    /// Queues one record for a peer: `parts` end to end, at most [`MAX_RECORD`] bytes in all.
    /// It is never refused: the ranks' credit bounds the queue.
    fn send(&mut self, to: Peer, lane: Lane, parts: &[&[u8]]);

    /// As [`Fabric::send`] for each of `records`, which a back end may pass on without copying them.
    fn send_all(&mut self, to: Peer, lane: Lane, records: &[[&[u8]; 3]]) {
        records.iter().for_each(|parts| self.send(to, lane, parts));
    }

    /// About how many bytes a record that is sent now would wait behind, here in the endpoint.
    fn backlog(&self, to: Peer, lane: Lane) -> usize;

    /// Passes what is queued to the network, packed together. Returns the work done.
    fn flush(&mut self) -> usize;

    /// A peer to which a lane has broken. Each is reported once; what is sent to it is dropped.
    fn take_lost(&mut self) -> Option<(Peer, io::Error)>;

    /// Makes sure that new work raises an event. Returns the longest that the owner may then sleep.
    fn arm(&mut self) -> Option<Duration>;

    /// Only an endpoint on an RDMA device has this.
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        None
    }
}
