//! The relay to other nodes: one ring to this node's daemon and one from it, for all peers.
//!
//! A sender needs credit, which the receiver returns as it empties its ring. That bounds what the daemons hold for a
//! pair of ranks. On an RDMA fabric the daemons also [copy pooled memory](super::rdma) with their devices.

use outrigger_proto::Proc;
use outrigger_proto::rdma::{RdmaOp, RdmaRequest};
use outrigger_proto::record::{Envelope, Kind};
use outrigger_proto::route::{RECORD_LIMIT, Route, URGENT};
use outrigger_proto::shm::{Reader, Record, Writer};
use zerocopy::IntoBytes;

use super::rdma::RdmaRequests;
use super::{LateCopy, Limits, RemoteMemory, Sink, Transport, WindowPlace, header};
use crate::base::process::{Process, corrupt};

pub(super) const LIMITS: Limits = {
    let record = RECORD_LIMIT - size_of::<Route>();
    Limits { message: record - size_of::<Envelope>(), record }
};
const CREDIT: isize = 1 << 20;
/// What a record costs beyond its body.
const OVERHEAD: usize = 64;
/// The inbound ring holds no more records.
const RING_RECORDS: usize = 1 << 13;

pub(super) struct Relay {
    process: &'static Process,
    outbound: Writer,
    pub rdma: RdmaRequests,
}

pub(super) struct RelayedPeer {
    proc: Proc,
    /// How many more bytes may be sent to it.
    credit: isize,
    /// How many of its bytes have been read since credit was last returned.
    owed: usize,
    /// Until the daemon says that there is no RDMA to its node.
    pub may_have_rdma: bool,
}

impl RelayedPeer {
    pub fn new(proc: Proc) -> RelayedPeer {
        RelayedPeer { proc, credit: CREDIT, owed: 0, may_have_rdma: true }
    }
}

pub(super) fn needs_credit(kind: u8) -> bool {
    Kind::of(kind).is_some_and(Kind::needs_credit)
}

impl Relay {
    pub fn new(process: &'static Process) -> Relay {
        let outbound = process.block.outbound_ring().writer().expect("a ring has one writer");
        Relay { process, outbound, rdma: RdmaRequests::new(process) }
    }

    /// Sends a record that needs no credit, if there is room.
    pub fn try_send_uncounted(&mut self, to: Proc, kind: u8, body: &[u8]) -> bool {
        self.push(to, kind, body.len(), |room| room.copy_from_slice(body))
    }

    #[inline]
    fn push(&mut self, to: Proc, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let is_sent = self.outbound.push(kind, size_of::<Route>() + len, |record| {
            let (route, body) = record.split_at_mut(size_of::<Route>());
            route.copy_from_slice(Route::new(to).as_bytes());
            fill(body);
        });
        self.process.wake_daemon();
        is_sent
    }

    fn transfer(&mut self, peer: &RelayedPeer, copy: LateCopy<'_>, op: RdmaOp, position: u64) -> bool {
        peer.may_have_rdma
            && self.rdma.submit(peer.proc, copy, |buffer| RdmaRequest::Transfer(buffer, op, position))
    }
}

impl Transport for Relay {
    type Peer = RelayedPeer;
    type Receiver = InboundRing;

    fn limits(_: &RelayedPeer) -> Limits {
        LIMITS
    }

    fn try_send(
        &mut self,
        peer: &mut RelayedPeer,
        kind: u8,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let cost = if needs_credit(kind) { (len + OVERHEAD) as isize } else { 0 };
        if cost > 0 && peer.credit <= 0 {
            return false;
        }
        // A receiver that is outside the library must return credit before this rank runs out.
        let kind = if cost > 0 && peer.credit - cost < CREDIT / 2 { kind | URGENT } else { kind };
        let is_sent = self.push(peer.proc, kind, len, fill);
        peer.credit -= if is_sent { cost } else { 0 };
        is_sent
    }

    #[inline(always)]
    fn poll(inbound: &mut InboundRing, budget: usize, sink: &mut impl Sink) -> bool {
        let Some(ring) = &mut inbound.ring else { return false };
        let has_read = !ring.is_empty();
        if has_read {
            read(ring, budget, sink);
        }
        if ring.take_stalled() {
            inbound.process.wake_daemon();
        }
        has_read
    }

    fn register(&mut self, peer: &mut RelayedPeer, copy: LateCopy<'_>) -> bool {
        let send = copy.token;
        peer.may_have_rdma && self.rdma.submit(peer.proc, copy, |buffer| RdmaRequest::Register(buffer, send))
    }

    fn read(&mut self, peer: &mut RelayedPeer, copy: LateCopy<'_>, source: RemoteMemory) -> bool {
        match source {
            RemoteMemory::Send(send) => self.transfer(peer, copy, RdmaOp::Read(send), 0),
            RemoteMemory::Window(place) => {
                self.transfer(peer, copy, RdmaOp::Get(place.window), place.position)
            }
        }
    }

    fn write(&mut self, peer: &mut RelayedPeer, copy: LateCopy<'_>, target: WindowPlace) -> bool {
        self.transfer(peer, copy, RdmaOp::Put(target.window), target.position)
    }
}

/// The ring from the daemon. A job of one node does not poll it until it meets another job.
pub(super) struct InboundRing {
    process: &'static Process,
    ring: Option<Reader>,
}

impl InboundRing {
    pub fn new(process: &'static Process) -> InboundRing {
        let mut inbound = InboundRing { process, ring: None };
        if process.placement.nodes() > 1 {
            inbound.open();
        }
        inbound
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.ring.is_some()
    }

    pub fn open(&mut self) {
        let ring = self.process.block.inbound_ring();
        self.ring.get_or_insert_with(|| ring.reader().unwrap_or_else(|| corrupt("a ring has two readers")));
    }
}

#[inline(never)]
fn read(ring: &mut Reader, budget: usize, sink: &mut impl Sink) {
    for _ in 0..budget.min(RING_RECORDS) {
        let Some(()) = ring.pop(|record| take(record, sink)).unwrap_or_else(|how| corrupt(how)) else {
            break;
        };
    }
}

#[inline(always)]
fn take(Record { kind, body }: Record<'_>, sink: &mut impl Sink) {
    let (Route { peer: from, .. }, body) = header(body);
    // The news of a death may have overtaken the record.
    let Some(peer) = sink.links().relayed(from) else { return };
    if Kind::of(kind) == Some(Kind::Credit) {
        peer.credit += header::<u64>(body).0 as isize;
        return;
    }
    peer.owed += if needs_credit(kind) { body.len() + OVERHEAD } else { 0 };
    if peer.owed >= CREDIT as usize / 4 {
        let owed = std::mem::take(&mut peer.owed) as u64;
        sink.links().send(from, Kind::Credit as u8 | URGENT, &[owed.as_bytes()]);
    }
    if !sink.links().intercept(from, kind, body) {
        sink.take_record(from, kind, body);
    }
}
