//! Transfers between registered memory on two nodes, with no copy on either.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::rc::Rc;

use memmap2::MmapRaw;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::Peer;

/// The most bytes in one transfer.
pub const MAX_TRANSFER: usize = 1 << 20;

/// What an endpoint on an RDMA device can do beyond records. It advances with the data lane.
pub trait Direct {
    fn pinning(&self) -> Pinning;

    /// False for a peer that is lost, or to which we have only TCP.
    fn reaches(&self, peer: Peer) -> bool;

    /// Opens memory to transfers with `peer`, and with all others if [`Pinning::is_shared`]. The mapping
    /// must serve nothing else.
    fn register(&mut self, peer: Peer, memory: MmapRaw) -> io::Result<Rc<Region>>;

    /// Queues a transfer. It keeps no order with records or other transfers. If it fails the peer is lost.
    fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Ending;

    /// Loses the peer, so that its transfers stop in both directions.
    fn give_up(&mut self, peer: Peer);

    /// Keeps a region registered for a while, since a peer may yet use its key.
    fn keep(&mut self, region: Rc<Region>);
}

#[derive(Clone, Copy)]
pub struct Pinning {
    /// How many bytes may be registered at once.
    pub budget: usize,
    /// Whether one region serves all peers.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the peer's memory to ours.
    Read,
    /// From ours to the peer's, where the bytes are by the time that it ends.
    Write,
}

pub struct Transfer {
    pub direction: Direction,
    pub region: Rc<Region>,
    pub offset: usize,
    pub bytes: usize,
    pub remote: Remote,
}

/// Set, to whether the transfer succeeded, once it can no longer change our memory, or have what it reads
/// there relied on.
pub type Ending = Rc<Cell<Option<bool>>>;

/// Names a byte of a region to a peer, and gives it the right to the whole region.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u64,
}

/// A device's hold on some memory.
pub struct Registration {
    /// How work on this node names it.
    pub local_key: usize,
    /// Of its first byte.
    pub remote: Remote,
    /// Ends the registration when it is dropped.
    pub _guard: Box<dyn Any>,
}

/// Registered memory. The fields drop in this order.
pub struct Region {
    pub(super) registration: Registration,
    pub(super) memory: MmapRaw,
}

impl Region {
    pub fn remote(&self, offset: usize) -> Remote {
        let start = self.registration.remote;
        Remote { address: start.address + offset as u64, ..start }
    }

    /// Puts blank pages in place of the memory, so that a device which is only software, and whose work
    /// can't be cancelled, no longer reaches it.
    pub(super) fn sever(&self) {
        let (start, len) = (self.memory.as_mut_ptr().cast(), self.memory.len());
        // SAFETY: the mapping is this region's alone, and no reference points into it.
        unsafe {
            mmap_anonymous(
                start,
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE | MapFlags::FIXED,
            )
        }
        .expect("one mapping can replace another");
    }
}
