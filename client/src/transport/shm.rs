//! The transport between ranks of one node: a ring for each ordered pair, and bulk slots for long messages.
//!
//! A sender packs a fragment into one of its bulk slots and lends that to the receiver by a record, so both ranks
//! copy at once. No device copies here, so it takes on no [late copies](super::LateCopy).

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use outrigger_proto::Proc;
use outrigger_proto::record::{BulkFragment, Kind};
use outrigger_proto::route::URGENT;
use outrigger_proto::shm::{
    BULK_BYTES, BULK_SLOTS, Bulk, Doorbell, LocalRank, ProgressDoorbell, Reader, Record, Writer,
};
use zerocopy::IntoBytes;

use super::{Limits, Remainder, Sent, Sink, Transport, header};
use crate::base::process::{Process, corrupt};

/// A lone message that is shorter than this goes in half slots, so that its receiver starts sooner.
const FULL_SLOTS_BYTES: usize = 8 * BULK_BYTES;
/// No ring holds more records. So all that was there at the start is read, and a sender can't keep a poll going.
const RING_RECORDS: usize = 1 << 10;
/// A receive that is awaited watches its sender's ring alone for so many spins.
const SPINS: u32 = 1 << 9;

pub(super) struct SharedMemory {
    bulk: Bulk,
    /// Who last borrowed each slot.
    borrowers: [Proc; BULK_SLOTS],
    next_slot: usize,
}

pub(super) struct Neighbour {
    proc: Proc,
    ring: Writer,
    doorbell: Doorbell,
    progress_doorbell: ProgressDoorbell,
}

impl Neighbour {
    pub fn connect(process: &Process, local: LocalRank) -> Neighbour {
        let block = process.segment.block(local);
        let ring =
            block.ring_from(process.me()).writer().unwrap_or_else(|| corrupt("a ring has two writers"));
        block.announce(process.me());
        let (doorbell, progress_doorbell) = (block.doorbell(), block.progress_doorbell());
        Neighbour { proc: process.proc_of(local), ring, doorbell, progress_doorbell }
    }
}

impl SharedMemory {
    pub fn new(process: &Process) -> SharedMemory {
        SharedMemory { bulk: process.block.bulk(), borrowers: [process.proc; BULK_SLOTS], next_slot: 0 }
    }

    /// Counts bytes that have passed between neighbours in some other way, for `outrigger status`.
    pub fn count(&self, bytes: usize) {
        self.bulk.count(bytes);
    }
}

impl Transport for SharedMemory {
    type Peer = Neighbour;
    type Receiver = NeighbourRings;

    /// A quarter of the ring, so that several records are under way at once.
    fn limits(peer: &Neighbour) -> Limits {
        Limits { message: (peer.ring.limit() + 8) / 2, record: peer.ring.limit() / 2 }
    }

    #[inline(always)]
    fn try_send(&mut self, peer: &mut Neighbour, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let is_sent = peer.ring.push(kind, len, fill);
        peer.doorbell.ring();
        // A full ring cannot wait for the receiver's next call.
        if !is_sent || kind & URGENT != 0 {
            peer.progress_doorbell.wake();
        }
        is_sent
    }

    fn try_send_fragment(&mut self, peer: &mut Neighbour, rest: Remainder<'_>) -> Option<Sent> {
        let mut slots = (0..BULK_SLOTS).map(|offset| (self.next_slot + offset) % BULK_SLOTS);
        let Some(slot) = slots.find(|&slot| self.bulk.is_free(slot)) else {
            // If others hold all the slots, they may be stopped: go on through the ring.
            let will_return_one = self.borrowers.contains(&peer.proc);
            return if will_return_one { None } else { self.try_send_fragment_as_record(peer, rest) };
        };
        let is_short = rest.is_last && rest.position + rest.bytes < FULL_SLOTS_BYTES;
        let bytes = rest.bytes.min(if is_short { BULK_BYTES / 2 } else { BULK_BYTES });
        let fragment = BulkFragment { receive: rest.receive, slot: slot as u32, bytes: bytes as u32 };
        let is_sent = peer.ring.push(Kind::Bulk as u8 | URGENT, size_of::<BulkFragment>(), |body| {
            // SAFETY: the slot has `BULK_BYTES`, and no one reads it while it is free.
            let room = unsafe { std::slice::from_raw_parts_mut(self.bulk.address(slot), bytes) };
            rest.buffer.pack(rest.position, room);
            self.bulk.lend(slot, bytes);
            body.copy_from_slice(fragment.as_bytes());
        });
        peer.doorbell.ring();
        peer.progress_doorbell.wake();
        (self.borrowers[slot], self.next_slot) = (peer.proc, slot + 1);
        is_sent.then_some(Sent { bytes, is_lent: false })
    }

    #[inline(always)]
    fn poll(rings: &mut NeighbourRings, budget: usize, sink: &mut impl Sink) -> bool {
        let mut has_read = false;
        for local in &rings.senders {
            let Some(source) = &mut rings.sources[local.0] else { continue };
            if !source.ring.is_empty() {
                source.read(rings.process, budget, sink);
                has_read = true;
            }
            // Even if the ring is empty: its writer may have found it full just before.
            source.wake_stalled_writer(rings.process);
        }
        has_read
    }

    fn cut(&mut self, peer: &mut Neighbour) {
        let lent = (0..BULK_SLOTS).filter(|&slot| self.borrowers[slot] == peer.proc);
        lent.for_each(|slot| self.bulk.give_back(slot));
    }
}

/// The rings from the ranks of this node.
pub(super) struct NeighbourRings {
    process: &'static Process,
    /// By rank on the node.
    sources: Box<[Option<Source>]>,
    /// The ranks that have sent anything.
    senders: Vec<LocalRank>,
}

struct Source {
    ring: Reader,
    local: LocalRank,
    bulk: Bulk,
}

impl NeighbourRings {
    pub fn new(process: &'static Process) -> NeighbourRings {
        NeighbourRings {
            process,
            sources: process.neighbours.clone().map(|_| None).collect(),
            senders: Vec::new(),
        }
    }

    #[cold]
    pub fn find_senders(&mut self) {
        let Process { block, segment, .. } = self.process;
        for local in block.senders() {
            self.sources[local.0].get_or_insert_with(|| {
                self.senders.push(local);
                let ring =
                    block.ring_from(local).reader().unwrap_or_else(|| corrupt("a ring has two readers"));
                Source { ring, local, bulk: segment.block(local).bulk() }
            });
        }
    }

    #[inline(always)]
    pub fn is_empty(&self, local: LocalRank) -> Option<bool> {
        self.sources[local.0].as_ref().map(|source| source.ring.is_empty())
    }

    /// See [`Receivers::take_next_if`](super::Receivers::take_next_if).
    #[inline(always)]
    pub fn take_next_if<T>(
        &mut self,
        local: LocalRank,
        must_spin: bool,
        take: impl FnOnce(Record<'_>) -> Option<T>,
    ) -> Option<T> {
        let source = self.sources[local.0].as_mut()?;
        if must_spin {
            for _ in 0..SPINS {
                std::hint::spin_loop();
                if !source.ring.is_empty() {
                    break;
                }
            }
        }
        let taken = source.ring.pop_if(take);
        source.wake_stalled_writer(self.process);
        taken.unwrap_or_else(|how| corrupt(how))
    }
}

impl Source {
    fn read(&mut self, process: &Process, budget: usize, sink: &mut impl Sink) {
        let from = process.proc_of(self.local);
        for count in 0..budget.min(RING_RECORDS) {
            if count % 2 == 1 {
                self.ring.read_ahead();
            }
            let taken = self.ring.pop(
                #[inline(always)]
                |Record { kind, body }| match kind == Kind::Bulk as u8 | URGENT {
                    true => read_bulk(process, (&self.bulk, self.local), body, sink),
                    false => sink.take_record(from, kind, body),
                },
            );
            let Some(()) = taken.unwrap_or_else(|how| corrupt(how)) else { break };
        }
    }

    #[inline(always)]
    fn wake_stalled_writer(&self, process: &Process) {
        if self.ring.take_stalled() {
            process.wake(self.local, true);
        }
    }
}

#[inline(never)]
fn read_bulk(process: &Process, (bulk, lender): (&Bulk, LocalRank), body: &[u8], sink: &mut impl Sink) {
    let BulkFragment { receive, slot, bytes } = header(body).0;
    let (slot, bytes) = (slot as usize % BULK_SLOTS, BULK_BYTES.min(bytes as usize));
    // SAFETY: the bytes lie in the slot, which its owner leaves alone until it is given back.
    let data = unsafe { std::slice::from_raw_parts(bulk.address(slot), bytes) };
    sink.take_fragment(process.proc_of(lender), receive, data);
    bulk.give_back(slot);
    process.wake(lender, true);
}

/// A count that neighbours raise to have this rank read its rings at its next call, even one that only sends.
/// They do so for their first record, a revoke and a pause.
pub(crate) struct Alerts {
    count: &'static AtomicU64,
    seen: u64,
}

impl Alerts {
    pub fn new(process: &'static Process) -> Alerts {
        Alerts { count: process.block.alerts(), seen: 0 }
    }

    #[inline(always)]
    pub fn are_new(&self) -> bool {
        self.seen != self.count.load(Relaxed)
    }

    /// Whether there are new ones. They are not new afterwards.
    #[inline(always)]
    pub fn take(&mut self) -> bool {
        let are_new = self.are_new();
        if are_new {
            self.seen = self.count.load(Acquire);
        }
        are_new
    }
}
