//! One lane's registered buffers, each the size of a packet. They are made as they are needed.
//!
//! A buffer is free, or held by a channel, or the device's. Only a completion takes it from the device.
//!
//! Their number is capped, since each is pinned. At the cap a send waits for a completion, and peers have more
//! credit than there are receives, so that the device holds their packets back.

use std::io;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::nic::{Access, LocalBytes, Nic};
use crate::peer::Lane;
use crate::transfer::{Region, whole};

/// So many buffers are registered together.
const SLAB: usize = 8;

pub struct Buffers {
    lane: Lane,
    packet_size: usize,
    /// The most buffers for receives, and as many again for sends.
    cap: usize,
    slabs: Vec<Region>,
    /// A stack, so that the buffer that is most likely in the cache is used next.
    free: Vec<u32>,
    /// How many receives must be posted to cover the credit that peers have been given.
    pub credited: usize,
    /// How many buffers are set aside for receives, and those of them that the device does not have.
    receiving: usize,
    unposted: Vec<(u32, LocalBytes)>,
}

/// The most bytes in a packet. A data packet takes a rank's longest record whole. The odd cache line
/// keeps the buffers' first lines out of each other's sets.
pub const fn packet_size(lane: Lane) -> usize {
    64 + match lane {
        Lane::Control => 4 << 10,
        Lane::Data => 64 << 10,
    }
}

impl Buffers {
    /// Both lanes together stay within `budget` bytes.
    pub fn new(lane: Lane, budget: usize) -> Buffers {
        let share = budget / 8 * if lane == Lane::Control { 1 } else { 7 };
        let cap = (share / 2 / packet_size(lane) / SLAB).max(1) * SLAB;
        Buffers { cap, ..Buffers::unbounded(lane, packet_size(lane)) }
    }

    /// For an owner that bounds their number itself.
    pub fn unbounded(lane: Lane, packet_size: usize) -> Buffers {
        Buffers {
            lane,
            packet_size,
            cap: usize::MAX,
            slabs: Vec::new(),
            free: Vec::new(),
            credited: 0,
            receiving: 0,
            unposted: Vec::new(),
        }
    }

    fn sending(&self) -> usize {
        self.slabs.len() * SLAB - self.free.len() - self.receiving
    }

    /// A buffer for a packet that is posted at once. `None` until a send has completed.
    pub fn take_to_post(&mut self, nic: &mut dyn Nic) -> io::Result<Option<u32>> {
        (self.sending() < self.cap).then(|| self.take(nic)).transpose()
    }

    /// A buffer for a packet that may have to wait behind others. It leaves enough for those.
    pub fn take_to_fill(&mut self, nic: &mut dyn Nic) -> io::Result<Option<u32>> {
        (self.sending() < self.cap / 2).then(|| self.take(nic)).transpose()
    }

    /// Whether peers have more credit than there are receives.
    pub fn is_overcommitted(&self) -> bool {
        self.credited > self.cap
    }

    pub fn take(&mut self, nic: &mut dyn Nic) -> io::Result<u32> {
        self.free.pop().map_or_else(|| self.grow(nic), Ok)
    }

    #[cold]
    fn grow(&mut self, nic: &mut dyn Nic) -> io::Result<u32> {
        let memory = MmapRaw::from(MmapOptions::new().len(SLAB * self.packet_size).map_anon()?);
        // After a fork we could otherwise be left with a copy of the pages that the device uses.
        memory.advise(Advice::DontFork)?;
        let first = (self.slabs.len() * SLAB) as u32;
        self.slabs
            .push(Region { registration: nic.register(self.lane, whole(&memory), Access::Packets)?, memory });
        self.free.extend(first + 1..first + SLAB as u32);
        Ok(first)
    }

    pub fn give_back(&mut self, buffer: u32) {
        self.free.push(buffer);
    }

    pub fn span(&self, buffer: u32, bytes: usize) -> LocalBytes {
        let Region { registration, memory } = &self.slabs[buffer as usize / SLAB];
        let start = memory.as_mut_ptr().wrapping_add(buffer as usize % SLAB * self.packet_size);
        LocalBytes { start, bytes, local_key: registration.local_key }
    }

    /// The content of a buffer that the caller holds.
    pub fn bytes(&mut self, buffer: u32) -> &mut [u8] {
        let span = self.span(buffer, self.packet_size);
        // SAFETY: the span lies in a slab, and the device does not touch a buffer that is not posted.
        unsafe { std::slice::from_raw_parts_mut(span.start, span.bytes) }
    }

    /// Sets aside and posts buffers until all credit is covered, or as many as there may be.
    pub fn cover_credit(&mut self, nic: &mut dyn Nic) -> io::Result<()> {
        while self.receiving < self.credited.min(self.cap) {
            let buffer = self.take(nic)?;
            self.receiving += 1;
            self.receive_again(buffer);
        }
        self.post_receives(nic);
        Ok(())
    }

    /// Takes back a buffer whose packet has been read.
    pub fn receive_again(&mut self, buffer: u32) {
        self.unposted.push((buffer, self.span(buffer, self.packet_size)));
    }

    pub fn post_receives(&mut self, nic: &mut dyn Nic) {
        if !self.unposted.is_empty() {
            // SAFETY: no one holds these buffers, and the slabs outlive the device.
            let posted = unsafe { nic.post_receives(self.lane, &self.unposted) };
            self.unposted.drain(..posted);
        }
    }
}
