//! The transport between ranks of one node: a ring for each ordered pair, and [bulk slots](super::slots) for long messages.
//!
//! No device copies here, so it takes on no [late copies](super::LateCopy).

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use outrigger_proto::Proc;
use outrigger_proto::record::{BulkFragment, EagerHeader, Envelope, Kind, LentPiece};
use outrigger_proto::route::URGENT;
use outrigger_proto::shm::{BULK_BYTES, Bulk, Doorbell, LocalRank, ProgressDoorbell, Reader, Record, Writer};
use zerocopy::IntoBytes;

use super::distance::{Distance, LEAST_BYTES};
use super::slots::{Loan, PIECE, Slots, bytes_of};
use super::{Limits, Remainder, Sent, Sink, Transport, header};
use crate::base::buffer::Buffer;
use crate::base::process::{Process, corrupt};

/// A lone message that is shorter than this goes in pieces of slots, so that its receiver starts sooner.
const FULL_SLOTS_BYTES: usize = 8 * BULK_BYTES;
/// No ring holds more records. So all that was there at the start is read, and a sender can't keep a poll going.
const RING_RECORDS: usize = 1 << 10;
/// A receive that is awaited watches its sender's ring alone for so many spins.
const SPINS: u32 = 1 << 9;

pub(super) struct SharedMemory {
    slots: Slots,
}

pub(super) struct Neighbour {
    proc: Proc,
    ring: Writer,
    doorbell: Doorbell,
    progress_doorbell: ProgressDoorbell,
    distance: Distance,
    /// Where in the ring the last access to a window ends, until it is known to have been read.
    last_access: Option<u32>,
}

impl Neighbour {
    pub fn connect(process: &Process, local: LocalRank) -> Neighbour {
        let block = process.segment.block(local);
        let ring =
            block.ring_from(process.me()).writer().unwrap_or_else(|| corrupt("a ring has two writers"));
        block.announce(process.me());
        let (doorbell, progress_doorbell) = (block.doorbell(), block.progress_doorbell());
        Neighbour {
            proc: process.proc_of(local),
            ring,
            doorbell,
            progress_doorbell,
            distance: Distance::new(process.crowding),
            last_access: None,
        }
    }

    /// For [`Buffer::pack_for`], of so many bytes.
    pub fn is_far(&mut self, bytes: usize) -> bool {
        self.distance.is_far(&self.ring, bytes)
    }

    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.ring.has_room(len)
    }

    /// Whether it has served all accesses to windows that are in its ring.
    pub fn has_read_accesses(&mut self) -> bool {
        self.last_access.take_if(|end| self.ring.read().wrapping_sub(*end) as i32 >= 0);
        self.last_access.is_none()
    }

    /// For a record that has its room.
    fn announce(&mut self, kind: u8, body: &[u8]) {
        assert!(self.ring.push(kind, body.len(), |room| room.copy_from_slice(body)));
        self.doorbell.ring();
    }
}

impl SharedMemory {
    pub fn new(process: &Process) -> SharedMemory {
        SharedMemory { slots: Slots::new(process) }
    }

    /// Counts bytes that have passed between neighbours in some other way, for `outrigger status`.
    pub fn count(&self, bytes: usize) {
        self.slots.bulk.count(bytes);
    }

    /// Whether a message is so short that it can only go as a plain record.
    #[inline(always)]
    pub fn is_short(data: &Buffer<'_>) -> bool {
        data.bytes() < LEAST_BYTES
    }

    /// Sends any other message, if it is eager and there is room for all of it.
    pub fn try_send_longer(
        &mut self,
        peer: &mut Neighbour,
        kind: u8,
        envelope: Envelope,
        data: &Buffer<'_>,
    ) -> bool {
        let (bytes, spare) = (data.bytes(), self.slots.eager_bytes());
        if bytes <= SharedMemory::limits(peer).message {
            let is_far = peer.is_far(bytes);
            return self.try_send(peer, kind, size_of::<Envelope>() + bytes, |body| {
                let (header, packed) = body.split_at_mut(size_of::<Envelope>());
                data.pack_for(is_far, 0, packed);
                header.copy_from_slice(envelope.as_bytes());
            });
        }
        if bytes > spare || !self.slots.have_room(bytes + spare) || !peer.ring.reserve(bytes.div_ceil(PIECE))
        {
            return false;
        }
        let (header, way) = (EagerHeader { envelope, bytes: bytes as u64 }, (PIECE, peer.is_far(bytes)));
        for position in (0..bytes).step_by(BULK_BYTES) {
            let part = (data, position, BULK_BYTES.min(bytes - position));
            self.slots.lend((peer.proc, true), part, way, |piece| {
                peer.announce(Kind::Lent as u8, LentPiece { header, piece }.as_bytes())
            });
        }
        if kind & URGENT != 0 {
            peer.progress_doorbell.wake();
        }
        true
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
        if kind & !URGENT == Kind::Access as u8 {
            peer.last_access = Some(peer.ring.written());
        }
        is_sent
    }

    fn try_send_fragment(&mut self, peer: &mut Neighbour, rest: Remainder<'_>) -> Option<Sent> {
        if !self.slots.have_room(1) {
            // If others hold all the slots, they may be stopped: go on through the ring.
            return if self.slots.are_due_from(peer.proc) {
                None
            } else {
                self.try_send_fragment_as_record(peer, rest)
            };
        }
        let is_short = rest.is_last && rest.position + rest.bytes < FULL_SLOTS_BYTES;
        let (bytes, piece) = (rest.bytes.min(BULK_BYTES), if is_short { PIECE } else { BULK_BYTES });
        let has_room = peer.ring.reserve(bytes.div_ceil(piece));
        if has_room {
            let (part, way) = ((rest.buffer, rest.position, bytes), (piece, peer.is_far(bytes)));
            self.slots.lend((peer.proc, false), part, way, |piece| {
                peer.announce(Kind::Bulk as u8, BulkFragment { receive: rest.receive, piece }.as_bytes())
            });
        }
        peer.doorbell.ring();
        peer.progress_doorbell.wake();
        has_room.then_some(Sent { bytes, is_lent: false })
    }

    #[inline(always)]
    fn poll(rings: &mut NeighbourRings, budget: usize, sink: &mut impl Sink) -> bool {
        let mut has_read = false;
        for local in &rings.senders {
            let Some(source) = &mut rings.sources[local.0] else { continue };
            if source.ring.is_empty() {
                source.is_busy = false;
            } else {
                // Looking for a second record fetches a line from the writer, which the first one's receive would wait for.
                let is_burst = std::mem::replace(&mut source.is_busy, true) || budget == usize::MAX;
                source.read(rings.process, if is_burst { budget } else { 1 }, sink);
                has_read = true;
            }
            // Even if the ring is empty: its writer may have found it full just before.
            source.wake_stalled_writer(rings.process);
        }
        has_read
    }

    fn cut(&mut self, peer: &mut Neighbour) {
        self.slots.cut(peer.proc);
    }
}

/// The rings from the ranks of this node.
pub(super) struct NeighbourRings {
    process: &'static Process,
    /// By seat.
    sources: Box<[Option<Source>]>,
    /// The ranks that have sent anything.
    senders: Vec<LocalRank>,
}

struct Source {
    ring: Reader,
    local: LocalRank,
    proc: Proc,
    bulk: Bulk,
    /// Each [`Loan`] from it has a clone.
    loans: Arc<()>,
    /// The last poll found a record.
    is_busy: bool,
}

impl NeighbourRings {
    pub fn new(process: &'static Process) -> NeighbourRings {
        NeighbourRings {
            process,
            sources: (0..process.neighbours.seats()).map(|_| None).collect(),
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
                let (proc, bulk) = (self.process.proc_of(local), segment.block(local).bulk());
                Source { ring, local, proc, bulk, loans: Arc::default(), is_busy: false }
            });
        }
    }

    /// Whether a message that has not been received lies in the neighbour's slots.
    pub fn has_loans(&self, local: LocalRank) -> bool {
        self.sources[local.0].as_ref().is_some_and(|source| Arc::strong_count(&source.loans) > 1)
    }

    /// Makes way for the next process in a dead neighbour's seat.
    pub fn forget(&mut self, local: LocalRank) {
        self.sources[local.0] = None;
        self.senders.retain(|&sender| sender != local);
        self.process.block.forget_sender(local);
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
        let from = self.proc;
        for count in 0..budget.min(RING_RECORDS) {
            if count % 2 == 1 {
                self.ring.read_ahead();
            }
            if self.ring.is_empty() {
                break;
            }
            self.ring.fetch_front();
            let taken = self.ring.pop(
                #[inline(always)]
                |Record { kind, body }| match kind {
                    _ if kind == Kind::Bulk as u8 => read_bulk(process, (&self.bulk, self.local), body, sink),
                    _ if kind == Kind::Lent as u8 => {
                        read_lent(process, (&self.bulk, self.local, &self.loans), body, sink)
                    }
                    _ => sink.take_record(from, kind, body),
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
    let BulkFragment { receive, piece } = header(body).0;
    sink.take_fragment(process.proc_of(lender), receive, bytes_of(bulk, &piece));
    if piece.end == piece.filled {
        bulk.give_back(piece.slot as usize);
        process.wake(lender, true);
    }
}

/// No sender waits for these slots, so none is woken.
#[inline(never)]
fn read_lent(
    process: &Process,
    (bulk, lender, loans): (&Bulk, LocalRank, &Arc<()>),
    body: &[u8],
    sink: &mut impl Sink,
) {
    let lent @ LentPiece { piece, .. } = header(body).0;
    let (is_last, mut is_kept) = (piece.end == piece.filled, false);
    let keep = || {
        is_kept = true;
        Loan::new(process, lender, piece, loans.clone())
    };
    sink.take_lent(process.proc_of(lender), &lent, bytes_of(bulk, &piece), is_last.then_some(keep));
    if is_last && !is_kept {
        bulk.give_back(piece.slot as usize);
    }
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
