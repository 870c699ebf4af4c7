//! All that differs between verbs and libfabric. Their modes and limits stay behind this trait.

use std::io;
use std::time::Duration;

use memmap2::MmapRaw;
use mio::{Registry, Token};

use crate::fabric::{Direction, Lane, Peer, Registration, Remote};

/// What a device is, for people and for peers.
#[derive(Clone)]
pub struct Profile {
    /// Two devices can talk only if this is the same.
    pub network: String,
    pub details: String,
    /// A send of at most so many bytes has left its buffer when `post` returns.
    pub inline_limit: usize,
    /// It is a library on sockets: it pins nothing, and only moves while we call it.
    pub is_software: bool,
}

/// Registered bytes.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub bytes: usize,
    pub local_key: usize,
}

/// Comes back with the completion of the work that it was posted with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    /// The send is inline, and its buffer was free at once.
    Inline,
    Buffer(u32),
    Transfer(u64),
}

#[derive(Clone, Copy)]
pub struct Work {
    pub tag: Tag,
    pub span: Span,
    /// `None` for a send.
    pub access: Option<(Direction, Remote)>,
}

pub enum Completion {
    /// A receive has ended. One that failed has no bytes.
    Received { buffer: u32, bytes: usize },
    /// The device has let go of the work's memory.
    Ended { tag: Tag, is_done: bool },
    /// The way to a connected peer has failed.
    Broken(Peer, io::Error),
}

/// A device, with a queue of receives and one of completions for each lane.
///
/// A send arrives whole and once, in some receive of its lane, or the peer is reported broken. Sends may
/// arrive in any order, and anyone may have made them. All work is completed, if only in failure.
pub trait Nic {
    fn profile(&self) -> &Profile;

    /// Has its events raised under these tokens, by lane where they have one.
    fn watch(&mut self, registry: &Registry, tokens: [Token; 2]) -> io::Result<()>;

    /// Peers can read and write the memory only if it `is_open`.
    fn register(&mut self, lane: Lane, memory: &MmapRaw, is_open: bool) -> io::Result<Registration>;

    /// Makes our end of both lanes to a peer. Returns the *card* that the peer connects with.
    fn prepare(&mut self, peer: Peer) -> io::Result<Vec<u8>>;

    /// From now on the peer's sends arrive. Ours may start once it has done the same.
    fn connect(&mut self, peer: Peer, card: &[u8]) -> io::Result<()>;

    /// Nothing more is reported about the peer, but for the ends of its work.
    fn disconnect(&mut self, peer: Peer);

    /// Returns how many of the receives, from the first, there was room for.
    ///
    /// # Safety
    /// Their memory must stay registered, and be left alone, until they end or the device is dropped.
    unsafe fn post_receives(&mut self, lane: Lane, receives: &[(u32, Span)]) -> usize;

    /// Returns how much of the work, from the first, there was room for.
    ///
    /// # Safety
    /// As for [`Nic::post_receives`].
    unsafe fn post(&mut self, peer: Peer, lane: Lane, work: &[Work]) -> usize;

    /// Adds a bounded batch of a lane's completions.
    fn poll(&mut self, lane: Lane, completions: &mut Vec<Completion>);

    /// An event has been raised under a lane's token.
    fn notify(&mut self, lane: Lane);

    /// Makes sure that a completion, or room for work, raises an event. Returns the longest sleep.
    fn arm(&mut self) -> Option<Duration>;
}
