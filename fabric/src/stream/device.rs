//! The open device, and the memory that it may touch.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use mio::Waker;
use rustc_hash::FxHashMap;

use super::cache::{Cache, Pinned};
use super::packets::PACKET;
use crate::load;
use crate::peer::{Lane, Peer};
use crate::rdma::buffers::Buffers;
use crate::rdma::memlock;
use crate::rdma::nic::{Nic, WorkId, WorkRequest};
use crate::transfer::TransferStatus;

/// A read that has not completed.
pub struct Read {
    pub status: TransferStatus,
    pub _memory: Rc<Pinned>,
    /// Counts it among its stream's uses of the program's memory.
    pub _use: Rc<()>,
}

impl Drop for Read {
    fn drop(&mut self) {
        self.status.set(self.status.get().or(Some(false)));
    }
}

/// The device is the first field, so that it is closed before anything that it may touch is given up.
pub struct OpenDevice {
    pub nic: Box<dyn Nic>,
    pub buffers: Buffers,
    /// By buffer for sends: how many still need it, of the device and its stream.
    holders: Vec<u8>,
    reads: FxHashMap<u64, Read>,
    reads_begun: u64,
    pub cache: Cache,
    /// Empty between calls, and kept for its capacity.
    batch: Vec<WorkRequest>,
}

impl OpenDevice {
    pub fn new(nic: Box<dyn Nic>, waker: &Arc<Waker>) -> OpenDevice {
        let info = nic.device_info();
        // A provider on sockets registers for nothing. And a child of `fork` must not miss what is only cached.
        let keeps = !info.is_software && !load::hides_pinned_pages();
        OpenDevice {
            cache: Cache::new(memlock::for_transfers(info.lockable), keeps.then(|| waker.clone())),
            nic,
            buffers: Buffers::unbounded(Lane::Data, PACKET),
            holders: Vec::new(),
            reads: FxHashMap::default(),
            reads_begun: 0,
            batch: Vec::new(),
        }
    }

    /// A buffer for a send, which holds it until it ends.
    pub fn take_buffer(&mut self) -> io::Result<u32> {
        let buffer = self.buffers.take(&mut *self.nic)?;
        self.holders.resize(self.holders.len().max(buffer as usize + 1), 0);
        self.hold(buffer);
        Ok(buffer)
    }

    pub fn hold(&mut self, buffer: u32) {
        self.holders[buffer as usize] += 1;
    }

    pub fn release(&mut self, buffer: u32) {
        self.holders[buffer as usize] -= 1;
        if self.holders[buffer as usize] == 0 {
            self.buffers.give_back(buffer);
        }
    }

    pub fn send_request(&self, buffer: u32, length: usize) -> WorkRequest {
        WorkRequest { tag: WorkId::Buffer(buffer), span: self.buffers.span(buffer, length), access: None }
    }

    pub fn begin_read(&mut self, read: Read) -> WorkId {
        self.reads_begun += 1;
        self.reads.insert(self.reads_begun, read);
        WorkId::Transfer(self.reads_begun)
    }

    pub fn has_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Takes back what some work held.
    pub fn end(&mut self, tag: WorkId, is_done: bool) {
        match tag {
            WorkId::Inline => {}
            WorkId::Buffer(buffer) => self.release(buffer),
            WorkId::Transfer(number) => {
                self.reads.remove(&number).into_iter().for_each(|read| read.status.set(Some(is_done)))
            }
        }
    }

    /// Hands the device as much of `work` as it takes. True if that was any.
    pub fn post(&mut self, peer: Peer, work: &mut Vec<WorkRequest>) -> bool {
        let limit = self.nic.device_info().inline_limit;
        let is_inline = |request: &WorkRequest| request.access.is_none() && request.span.bytes <= limit;
        let tagged = |request: &WorkRequest| WorkRequest {
            tag: if is_inline(request) { WorkId::Inline } else { request.tag },
            ..*request
        };
        self.batch.extend(work.iter().map(tagged));
        // SAFETY: a buffer is held until its send ends, and a read's memory is its starter's to vouch for.
        let taken = unsafe { self.nic.post(peer, Lane::Data, &self.batch) };
        self.batch.clear();
        work.drain(..taken).filter(is_inline).for_each(|request| self.end(request.tag, true));
        taken > 0
    }
}
