//! RDMA reads and writes between registered memory on two nodes, with no copy on either.
//!
//! A region stays registered and mapped for as long as a transfer uses it, whoever else drops it.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::rc::Rc;

use memmap2::MmapRaw;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::peer::Peer;

/// The most bytes in one transfer.
pub const MAX_TRANSFER: usize = 1 << 20;

/// What an endpoint on an RDMA device can do beyond records. Transfers advance as the data lane is flushed
/// and received from.
pub trait Rdma {
    /// How much memory may be registered, and for whom.
    fn limits(&self) -> RegistrationLimits;

    /// Whether transfers with `peer` are possible. They are not if it is lost, or is reached only by TCP.
    fn reaches(&self, peer: Peer) -> bool;

    /// Registers memory for transfers with `peer`, and with all other peers if
    /// [`RegistrationLimits::is_shared`]. Nothing else may use this mapping, as its pages may be replaced
    /// when the peer is lost.
    fn register(&mut self, peer: Peer, memory: MmapRaw) -> io::Result<Rc<Region>>;

    /// Queues a transfer, which keeps no order with records or other transfers. If it fails, the peer is
    /// lost.
    ///
    /// # Panics
    /// If it has more than [`MAX_TRANSFER`] bytes, or runs past the end of its region.
    fn transfer(&mut self, peer: Peer, transfer: Transfer) -> TransferStatus;

    /// Cuts the connection to a peer, so that transfers stop in both directions. The peer is reported lost.
    fn disconnect(&mut self, peer: Peer);

    /// Keeps a region registered for 30 more seconds, for a peer that has its key and may yet use it.
    fn defer_release(&mut self, region: Rc<Region>);
}

/// What a device allows of registrations.
#[derive(Clone, Copy)]
pub struct RegistrationLimits {
    /// How many bytes may be registered at once.
    pub budget: usize,
    /// Whether one region serves all peers.
    pub is_shared: bool,
}

/// Which way a transfer's bytes go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the peer's memory to ours.
    Read,
    /// From our memory to the peer's. It completes only once the bytes are there.
    Write,
}

/// One RDMA read or write.
pub struct Transfer {
    /// Whether the peer's memory is read or written.
    pub direction: Direction,
    /// The memory on this node.
    pub region: Rc<Region>,
    /// Where the bytes start in `region`.
    pub offset: usize,
    /// How many bytes to move.
    pub bytes: usize,
    /// Where they start in the peer's memory.
    pub remote: RemoteAddress,
}

/// Holds `None` while a transfer is in flight, and then whether it has succeeded. From then on it can't
/// change our memory. A write that has failed may still be read by the device, so its target must not use
/// what it got.
pub type TransferStatus = Rc<Cell<Option<bool>>>;

/// How a peer names a byte of a region. It gives the right to read and write the whole region.
#[derive(Clone, Copy)]
pub struct RemoteAddress {
    /// The byte's address, as the region's device counts.
    pub address: u64,
    /// The region's remote key.
    pub key: u64,
}

/// What a device returns for registering some memory.
pub struct Registration {
    /// The key or descriptor by which this node's work requests name the memory.
    pub local_key: usize,
    /// How peers name its first byte.
    pub remote: RemoteAddress,
    /// Ends the registration when it is dropped.
    pub _guard: Box<dyn Any>,
}

/// Registered memory. Dropping it ends the registration, and then unmaps the memory.
pub struct Region {
    pub(crate) registration: Registration,
    pub(crate) memory: MmapRaw,
}

/// All the bytes of a mapping.
pub(crate) fn whole(memory: &MmapRaw) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(memory.as_mut_ptr(), memory.len())
}

impl Region {
    /// What a peer needs to reach the byte at `offset`.
    pub fn remote(&self, offset: usize) -> RemoteAddress {
        let start = self.registration.remote;
        RemoteAddress { address: start.address + offset as u64, ..start }
    }

    /// Maps blank pages over the memory. That is how a software provider, whose work can't be cancelled, is
    /// kept from it.
    pub(crate) fn blank(&self) {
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
