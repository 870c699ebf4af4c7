//! All that differs between verbs and libfabric. Their modes and limits stay behind this trait.

use std::io;
use std::time::Duration;

use mio::{Registry, Token};

use crate::peer::{LANES, Lane, Peer};
use crate::transfer::{Direction, Registration, RemoteAddress};

/// A description of a device.
#[derive(Clone)]
pub struct DeviceInfo {
    /// Two devices can talk only if this is the same.
    pub network: String,
    /// Its name and settings, for people.
    pub details: String,
    /// A send of at most so many bytes has left its buffer when `post` returns.
    pub inline_limit: usize,
    /// How many bytes it may pin in all.
    pub lockable: usize,
    /// It is a library on sockets: it pins nothing, and only moves while we call it.
    pub is_software: bool,
    /// It raises no events, and allows only short sleeps. After a [`Nic::notify`] it allows none for a while.
    pub is_polled: bool,
    /// The first send on a lane waits for the peer's device, and ends the process if that does not answer. So it
    /// is made while the peer is known to be there.
    pub connects_on_send: bool,
    /// Once a peer is disconnected, its work no longer touches memory. Otherwise only closing the device sees to that.
    pub can_cut_one_peer: bool,
}

/// What a device is opened for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Both lanes to all peers, on the best card.
    Lanes,
    /// The data lane alone, with short queues, on a [rail](crate::rail) that is on this network.
    Streams { network: &'a str, place: usize },
}

impl Purpose<'_> {
    pub fn lanes(self) -> &'static [Lane] {
        if let Purpose::Lanes = self { &LANES } else { &[Lane::Data] }
    }
}

/// The place of a lane's state among that of `count` lanes. A single one also reports what the control lane would.
#[inline]
pub fn index(lane: Lane, count: usize) -> usize {
    (lane as usize).min(count - 1)
}

/// What registered memory is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Sends and receives.
    Packets,
    /// Peers read it. It need not be writable.
    Source,
    /// Peers read it, and reads from them fill it.
    Sink,
    /// Transfers in both directions, by either side.
    Open,
}

/// Some bytes of registered memory on this node.
#[derive(Clone, Copy)]
pub struct LocalBytes {
    pub start: *mut u8,
    pub bytes: usize,
    pub local_key: usize,
}

/// Names a work request, and comes back in its completion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkId {
    /// The send is inline, and its buffer was free at once.
    Inline,
    /// The send is from the lane's buffer of this number.
    Buffer(u32),
    /// The number of an RDMA read or write.
    Transfer(u64),
}

/// A send, or an RDMA read or write.
#[derive(Clone, Copy)]
pub struct WorkRequest {
    pub tag: WorkId,
    pub span: LocalBytes,
    /// `None` for a send.
    pub access: Option<(Direction, RemoteAddress)>,
}

pub enum Completion {
    /// A receive has ended. One that failed has no bytes.
    Received { buffer: u32, bytes: usize },
    /// A work request has completed, and the device no longer touches its memory.
    Ended { tag: WorkId, is_done: bool },
    /// The connection to a peer has failed.
    Broken(Peer, io::Error),
}

/// A device, with a queue of receives and one of completions for each lane.
///
/// A send arrives whole and once, in some receive of its lane, or the peer is reported broken. Sends may
/// arrive in any order, and anyone may have made them. All work is completed, if only in failure.
pub trait Nic {
    fn device_info(&self) -> &DeviceInfo;

    /// Has its events raised under these tokens, by lane where they have one.
    fn watch(&mut self, registry: &Registry, tokens: [Token; 2]) -> io::Result<()>;

    /// The memory must be mapped whenever work names it.
    fn register(&mut self, lane: Lane, memory: *mut [u8], access: Access) -> io::Result<Registration>;

    /// Makes our end of the lanes to a peer. Returns the address that the peer's device connects to.
    fn prepare(&mut self, peer: Peer) -> io::Result<Vec<u8>>;

    /// From now on the peer's sends arrive. Ours may start once it has done the same.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> io::Result<()>;

    /// Closes our end. Nothing more is reported about the peer, but for the completions of its work.
    fn disconnect(&mut self, peer: Peer);

    /// Returns how many of the receives, from the first, there was room for.
    ///
    /// # Safety
    /// Their memory must stay registered, and be left alone, until they end or the device is dropped.
    unsafe fn post_receives(&mut self, lane: Lane, receives: &[(u32, LocalBytes)]) -> usize;

    /// Returns how much of the work, from the first, there was room for.
    ///
    /// # Safety
    /// As for [`Nic::post_receives`].
    unsafe fn post(&mut self, peer: Peer, lane: Lane, work: &[WorkRequest]) -> usize;

    /// Adds a bounded batch of a lane's completions.
    fn poll(&mut self, lane: Lane, completions: &mut Vec<Completion>);

    /// An event has been raised under a lane's token.
    fn notify(&mut self, lane: Lane);

    /// Makes sure that a completion, or room for work, raises an event. Returns the longest sleep.
    fn arm(&mut self) -> Option<Duration>;
}

/// Each device is opened only when the iterator comes to it.
pub type Devices = Box<dyn Iterator<Item = io::Result<Box<dyn Nic>>>>;
