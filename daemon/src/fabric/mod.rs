//! What carries records between the daemons of a job.
//!
//! Each pair of nodes has two lanes, made on first use. Records arrive whole and in the order sent, per
//! lane and direction, or the peer is reported lost. Only a peer that holds the job's key is heard.
//! No call blocks, and none exposes a socket: a back end may as well poll completion queues.

mod tcp;

use std::io;
use std::time::Duration;

use mio::event::Event;
use mio::{Registry, Token};
use outrigger_proto::Node;
use serde::{Deserialize, Serialize};

/// The most bytes in one record.
pub const MAX_RECORD: usize = 256 << 10;

/// A fabric registers its descriptors under this token and those above it.
pub const FIRST_TOKEN: Token = Token(1 << (usize::BITS - 1));

/// The job's secret.
pub type Key = [u8; 32];

/// How to reach a node. Only its fabric can read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address(pub Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Never waits behind payload.
    Control,
    Data,
}

/// Who we are in which job.
#[derive(Clone, Copy)]
pub struct Identity {
    pub node: Node,
    pub nodes: u32,
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum FabricKind {
    Tcp,
}

impl FabricKind {
    /// Opens an endpoint that other nodes can reach.
    pub fn open(self, identity: Identity, registry: &Registry) -> io::Result<Box<dyn Fabric>> {
        match self {
            FabricKind::Tcp => Ok(Box::new(tcp::Tcp::open(identity, registry)?)),
        }
    }
}

/// One node's endpoint. In each duty cycle its owner passes on events, receives, sends, and flushes.
pub trait Fabric {
    fn address(&self) -> Address;

    /// Takes every node's address, our own included. Comes before the first `send`.
    fn introduce(&mut self, addresses: &[Address]) -> io::Result<()>;

    /// Takes an event for one of the fabric's tokens.
    fn notify(&mut self, event: &Event);

    /// Hands over a bounded batch of the records that have come on a lane. Returns the work done.
    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Node, &[u8])) -> usize;

    /// Queues one record for another node: `parts` end to end, at most [`MAX_RECORD`] bytes in all.
    /// It is never refused: the ranks' credit bounds the queue.
    fn send(&mut self, to: Node, lane: Lane, parts: &[&[u8]]);

    /// Passes what is queued to the network, packed together. Returns the work done.
    fn flush(&mut self) -> usize;

    /// A peer to which a lane has broken. Each is reported once; what is sent to it is dropped.
    fn take_lost(&mut self) -> Option<(Node, io::Error)>;

    /// Makes sure that new work raises an event. Returns the longest that the owner may then sleep.
    fn arm(&mut self) -> Option<Duration>;
}
