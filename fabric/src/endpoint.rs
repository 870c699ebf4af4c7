//! The trait that every back end implements. The crate's documentation gives its guarantees.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use mio::Token;
use mio::event::Event;

use crate::peer::{Address, Key, Lane, Peer, SocketLabel};
use crate::transfer::Rdma;

/// The most bytes in one record.
pub const MAX_RECORD: usize = 256 << 10;

/// The owner of a poll leaves this token and all above it to its endpoints.
pub const FIRST_TOKEN: Token = Token(1 << (usize::BITS - 1));

/// How many consecutive tokens one endpoint uses.
pub const TOKENS: usize = 1 << 48;

/// An endpoint. In each duty cycle its owner passes on the poll's events, receives, sends and flushes. Before
/// the owner sleeps it calls [`Fabric::arm`].
pub trait Fabric {
    /// What a peer needs to [introduce](Fabric::introduce) this endpoint.
    fn address(&self) -> Address;

    /// Adds an endpoint that is not a peer yet. Both ends do this, with the same key. What one sends before
    /// the other has done so waits, for some seconds.
    fn introduce(&mut self, address: &Address, key: &Key) -> io::Result<Peer>;

    /// Closes a peer's lanes, drops all that is queued for it or about it, and frees its number. A peer that
    /// was connected reports this endpoint lost. Once both ends have forgotten each other, they can be
    /// introduced again.
    fn forget(&mut self, peer: Peer);

    /// Takes an event for one of the fabric's tokens.
    fn notify(&mut self, event: &Event);

    /// Delivers a bounded batch of the records that have arrived on a lane. Returns the work done, which is 0
    /// if there was nothing to do.
    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize;

    /// Queues one record for a peer: `parts` end to end, at most [`MAX_RECORD`] bytes in all. It is never
    /// refused, so the caller must bound what it sends, by credit or by [`Fabric::backlog`].
    fn send(&mut self, to: Peer, lane: Lane, parts: &[&[u8]]);

    /// As [`Fabric::send`] for each of `records`, which a back end may pass on without copying them.
    fn send_all(&mut self, to: Peer, lane: Lane, records: &[[&[u8]; 3]]) {
        records.iter().for_each(|parts| self.send(to, lane, parts));
    }

    /// About how many bytes are queued in this endpoint for a lane.
    fn backlog(&self, to: Peer, lane: Lane) -> usize;

    /// Passes what is queued to the network, packed together. Returns the work done.
    fn flush(&mut self) -> usize;

    /// The next peer to which a lane has broken, and why. Each is reported once, and what is sent to it from
    /// then on is dropped.
    fn take_lost(&mut self) -> Option<(Peer, io::Error)>;

    /// Makes sure that new work raises an event. Returns the longest that the owner may then sleep, or `None`
    /// for no limit.
    fn arm(&mut self) -> Option<Duration>;

    /// Whether records to this peer go over TCP.
    fn is_on_tcp(&self, peer: Peer) -> bool;

    /// Makes one more TCP connection to a peer, for the owner's own use. Both ends prove their key on it.
    fn dial_socket(&mut self, to: Peer, label: SocketLabel);

    /// The next connection that this endpoint or a peer has dialed so, or why this one's has failed. The socket does
    /// not block, and is in no poll.
    fn take_socket(&mut self) -> Option<(Peer, SocketLabel, io::Result<OwnedFd>)>;

    /// The endpoint's RDMA operations, if it is on an RDMA device.
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        None
    }

    /// Something that the user should be told: that `Auto` has had to take TCP to a peer, and why.
    fn take_notice(&mut self) -> Option<String> {
        None
    }
}
