//! Streams of bytes on an RDMA device, for a process that is given a connected socket to each peer.
//!
//! The two ends trade their devices' addresses on the socket, probe, and then write to each other in [`packets`]. Each can
//! also *expose* any memory, which the other reads with no copy.
//!
//! Either end may *leave* the device at any time, and does so if that fails. The stream then goes on by its socket, and
//! loses no byte, while the device no longer touches the program's memory for it. So a process can always take its memory
//! back, and can end, whatever its peers do.

mod cache;
mod device;
mod link;
mod links;
mod monitor;
mod packets;
mod socket;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;

pub use self::cache::Pinned;
use self::device::Read;
use self::link::{LinkStage, StreamLink};
use self::links::{Links, OpenNic};
use crate::kind::FabricKind;
use crate::load;
use crate::peer::Lane;
use crate::rdma::nic::{DeviceInfo, LocalBytes, Purpose, WorkRequest};
use crate::transfer::{Direction, MAX_TRANSFER, RemoteAddress, TransferStatus};

/// Which device to open.
#[derive(Clone)]
pub struct StreamSpec {
    /// As in the [`Address`](crate::Address) of the node's endpoint.
    pub network: String,
    /// The address at which that listens.
    pub host: IpAddr,
    /// This process's place among those of the node, by which they share out its cards.
    pub place: usize,
}

/// What an endpoint has done so far.
#[derive(Clone, Copy, Default)]
pub struct StreamCounts {
    /// How often it has registered the program's memory.
    pub registrations: u64,
}

/// The process's end of all its streams.
pub struct StreamEndpoint {
    links: Rc<RefCell<Links>>,
    info: DeviceInfo,
}

/// Where a stream's bytes go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StreamStage {
    /// Nowhere yet.
    Opening,
    /// By the device.
    OnDevice,
    /// By the socket.
    Left,
}

/// One stream. Dropping it closes the socket, which loses what is not [flushed](Stream::is_flushed).
pub struct Stream {
    links: Rc<RefCell<Links>>,
    number: usize,
}

/// Lets the peer read some memory. Drop it only once the peer is known to have stopped, or the stream has left the device.
pub struct Exposure {
    /// How the peer names the first byte.
    pub remote: RemoteAddress,
    _memory: Rc<Pinned>,
    _use: Rc<()>,
}

impl StreamEndpoint {
    /// Opens the nearest card. That affects the whole process, as [`FabricKind::open`] does, but marks no descriptor.
    pub fn open(spec: StreamSpec) -> io::Result<StreamEndpoint> {
        let kind: FabricKind =
            spec.network.split(' ').next().unwrap_or("").parse().map_err(io::Error::other)?;
        let open_nic = Box::new(move || {
            load::on_own_thread(|| {
                let purpose = Purpose::Streams { network: &spec.network, place: spec.place };
                let first = kind.open_devices(spec.host, purpose)?.next();
                first.unwrap_or_else(|| Err(io::Error::other(format!("no device has {}", spec.network))))
            })
        });
        // Only the first opening loads libraries. A later one must not undo the program's own changes to its handlers.
        load::shield_signals(|| StreamEndpoint::on(open_nic))
    }

    fn on(open_nic: OpenNic) -> io::Result<StreamEndpoint> {
        let links = Links::new(open_nic)?;
        let info = links.device.as_ref().expect("it has been opened").nic.device_info().clone();
        Ok(StreamEndpoint { links: Rc::new(RefCell::new(links)), info })
    }

    /// Whether each write costs a system call, as on a socket.
    pub fn is_software(&self) -> bool {
        self.info.is_software
    }

    /// Whether the process ends if a peer dies while their stream opens.
    pub fn dies_with_peers(&self) -> bool {
        self.info.connects_on_send
    }

    /// Whether some peer would be ended if this process stopped polling now.
    pub fn is_needed_by_peers(&self) -> bool {
        self.links.borrow().is_needed_by_peers()
    }

    /// What it has done so far.
    pub fn counts(&self) -> StreamCounts {
        self.links.borrow().counts
    }

    /// A descriptor that is readable when an [armed](StreamEndpoint::arm) endpoint needs arming again.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.links.borrow().poll.registry().as_fd().try_clone_to_owned()
    }

    /// Starts a stream on a socket that does not block. The peer does the same. `label` is the owner's name for it.
    pub fn add(&self, socket: OwnedFd, label: u32) -> io::Result<Stream> {
        let cookie = self.links.borrow_mut().add(socket, label)?;
        Ok(Stream { links: self.links.clone(), number: cookie.number.get() as usize })
    }

    /// Lets the device work, and passes on the labels of the streams that can be read. Most polls make no system call of their
    /// own, but one that `is_thorough` finds all that has come. True if anything has moved.
    #[inline]
    pub fn poll(&self, is_thorough: bool, mut readable: impl FnMut(u32)) -> bool {
        let links = &mut *self.links.borrow_mut();
        let has_moved = links.poll(is_thorough);
        links.readable.retain(|&number| {
            links.links[number]
                .as_ref()
                .filter(|link| link.is_readable())
                .map(|link| readable(link.label))
                .is_some()
        });
        has_moved
    }

    /// The label of a stream whose stage has changed, or which may have been flushed.
    #[inline]
    pub fn take_changed(&self) -> Option<u32> {
        self.links.borrow_mut().changed.pop()
    }

    /// Makes sure that new work makes the descriptor readable. Returns the longest that the owner may then sleep, or `None`
    /// for no limit. Call it after a poll that has found nothing.
    pub fn arm(&self) -> Option<Duration> {
        self.links.borrow_mut().arm()
    }

    /// False if it has been used since it was last armed.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.links.borrow().is_armed
    }

    /// For when pages have been replaced in the memory that the owner has vouched for.
    pub fn drop_vouched_for(&self) {
        self.links.borrow_mut().device.iter_mut().for_each(|device| device.cache.drop_vouched_for());
    }

    /// Has all streams leave the device, and closes it. The next stream opens it again, unless this `is_final`.
    pub fn close_device(&self, is_final: bool) {
        let mut links = self.links.borrow_mut();
        links.close_device();
        links.open_nic.take_if(|_| is_final);
    }
}

impl Stream {
    #[inline]
    fn look<T>(&self, look: impl FnOnce(&StreamLink) -> T) -> T {
        look(self.links.borrow().links[self.number].as_ref().expect("a stream lasts as long as its handle"))
    }

    /// Where its bytes go.
    #[inline]
    pub fn stage(&self) -> StreamStage {
        match self.look(|link| link.stage) {
            LinkStage::Open => StreamStage::OnDevice,
            LinkStage::Left => StreamStage::Left,
            _ => StreamStage::Opening,
        }
    }

    /// At least so many bytes can be written without waiting for the peer.
    pub fn room(&self) -> usize {
        self.look(StreamLink::room)
    }

    /// As a write to a socket that does not block. It may change `parts`.
    #[inline]
    pub fn write(&self, parts: &mut [IoSlice<'_>]) -> Result<usize, Errno> {
        self.links.borrow_mut().with(self.number, |link, device| link.write(device, parts))
    }

    /// As a read from such a socket.
    #[inline]
    pub fn read(&self, rooms: &mut [IoSliceMut<'_>]) -> Result<usize, Errno> {
        self.links.borrow_mut().with(self.number, |link, device| link.read(device, rooms))
    }

    /// Goes on by the socket. All reads have ended when this returns, and no exposed memory is read any more. On libfabric,
    /// if there were any such, all other streams leave too.
    pub fn leave(&self) {
        self.links.borrow_mut().leave(self.number);
    }

    /// Whether it has left the device, and all that was written is in the kernel, where it outlives this process.
    pub fn is_flushed(&self) -> bool {
        self.look(|link| link.stage == LinkStage::Left && link.socket.unsent.is_empty())
    }

    /// Registers the `bytes` at these addresses, which lie within one [`Pinned::PIECE`], unless the cache has them. Memory
    /// that `is_vouched_for` keeps its pages until [`StreamEndpoint::drop_vouched_for`].
    pub fn pin(&self, bytes: Range<usize>, is_written: bool, is_vouched_for: bool) -> io::Result<Rc<Pinned>> {
        let is_on_device = self.stage() == StreamStage::OnDevice;
        let Links { device, counts, .. } = &mut *self.links.borrow_mut();
        let device = device.as_mut().filter(|_| is_on_device).ok_or(io::ErrorKind::NotConnected)?;
        device.cache.pin(bytes, (is_written, is_vouched_for), |pages, access| {
            counts.registrations += 1;
            let start = std::ptr::with_exposed_provenance_mut(pages.start);
            device.nic.register(Lane::Data, std::ptr::slice_from_raw_parts_mut(start, pages.len()), access)
        })
    }

    /// Lets the peer read `memory` from `address` on.
    ///
    /// # Safety
    /// The bytes that the peer is told of must stay mapped until the exposure is dropped, or the stream has left the device.
    pub unsafe fn expose(&self, memory: Rc<Pinned>, address: usize) -> Exposure {
        Exposure {
            remote: memory.remote(address),
            _memory: memory,
            _use: self.look(|link| link.uses.clone()),
        }
    }

    /// Starts to fill the `bytes` at these addresses, at most [`MAX_TRANSFER`], from what the peer has exposed. If that
    /// fails, the stream leaves the device.
    ///
    /// # Safety
    /// They lie in `memory`, which this stream has pinned for writing. They must be left alone
    /// until the status is set.
    pub unsafe fn fetch(
        &self,
        memory: Rc<Pinned>,
        bytes: Range<usize>,
        remote: RemoteAddress,
    ) -> TransferStatus {
        assert!(
            bytes.len() <= MAX_TRANSFER && memory.pages.start <= bytes.start && bytes.end <= memory.pages.end
        );
        let (status, start) = (TransferStatus::default(), std::ptr::with_exposed_provenance_mut(bytes.start));
        let span = LocalBytes { start, bytes: bytes.len(), local_key: memory.registration.local_key };
        self.links.borrow_mut().with(self.number, |link, device| {
            let read = Read { status: status.clone(), _memory: memory, _use: link.uses.clone() };
            if let Some(device) = device.filter(|_| link.stage == LinkStage::Open) {
                let tag = device.begin_read(read);
                link.packets.unposted.push(WorkRequest {
                    tag,
                    span,
                    access: Some((Direction::Read, remote)),
                });
                link.post(device);
            }
        });
        status
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.links.borrow_mut().remove(self.number);
    }
}
