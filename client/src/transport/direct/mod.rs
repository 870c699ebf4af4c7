//! The transport on direct lanes: a stream of bytes to each busy peer on another node, which the rank reads and writes
//! itself. Its [`wire`] is a TCP connection, or the rank's RDMA [`device`].
//!
//! [`table`] opens and closes the lanes, and this file moves records on them. A lane needs no credit, since its wire
//! bounds what is on its way. On a device, [`transfers`] move long buffers with no copy.

mod demand;
mod device;
mod frame;
mod reader;
mod readiness;
mod splice;
mod table;
#[cfg(test)]
mod tests;
mod transfers;
mod wire;
mod writer;

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use outrigger_fabric::StreamEndpoint;
use outrigger_proto::Proc;
use outrigger_proto::lane::handover::Listener;
use outrigger_proto::lane::{LaneAction, LaneRequest, Signal};
use outrigger_proto::record::{Envelope, Kind, Token};
use outrigger_proto::route::URGENT;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use zerocopy::IntoBytes;

pub(super) use self::demand::Demand;
pub(crate) use self::device::LaneCounts;
use self::frame::{FRAGMENT_BYTES, HEAD_BYTES};
use self::reader::Stop;
pub(crate) use self::readiness::Readiness;
use self::splice::Splicer;
use self::table::{Connection, Lane};
use self::transfers::Transfers;
use self::writer::{Moment, Writer};
use super::relay::LIMITS;
use super::{LateCopy, Limits, Remainder, RemoteMemory, Sent, Sink, Transport};
use crate::base::buffer::Buffer;
use crate::base::process::Process;
use crate::base::settings::SPLICE;

/// A shorter payload is copied to the queue, where it can share a write with others.
const UNCOPIED_BYTES: usize = 16 << 10;
/// A payload that must be packed goes in such pieces, so that both ranks work at once.
const PACKED_BYTES: usize = 64 << 10;
/// Up to so many lanes are read in turn. For more, it is quicker to ask the kernel which are ready.
const FEW_LANES: usize = 2;
/// What a record in the budget of a poll stands for. A poll with no budget reads more than a socket holds.
const BUDGET_UNIT: usize = 16 << 10;
const MOST_BYTES: usize = 64 << 20;

pub(super) struct Direct {
    process: &'static Process,
    lanes: FxHashMap<Proc, Lane>,
    /// Made for the first lane.
    listener: Option<Listener>,
    /// `None` if the node has no RDMA device, and else this rank's, or why it has none.
    device: Option<Result<StreamEndpoint, String>>,
    /// How many lanes have a stream on that.
    streams: usize,
    transfers: Transfers,
    /// Made for the first long message. `None` if it can't be.
    splicer: OnceCell<Option<Rc<Splicer>>>,
    attempts: u32,
    /// The peers whose sockets are being read.
    readable: Vec<Proc>,
    /// The peers whose writers have something left.
    unflushed: Vec<Proc>,
    signals: VecDeque<(Proc, Signal)>,
    requests: Vec<LaneRequest>,
    /// The operations whose loans have ended.
    returned: Vec<Token>,
    /// The peers that have ended with their lanes open. What else comes from them might follow a gap.
    gone: FxHashSet<Proc>,
    /// The peers to which there can be no lane.
    unavailable: FxHashSet<Proc>,
    polls: u64,
    /// The last poll has left sends that could go on.
    is_unfinished: bool,
}

// SAFETY: all that shares its counts of references lies in the engine, and so is used by one thread at a time. The devices'
// libraries ask no more than that.
unsafe impl Send for Direct {}

impl Direct {
    /// How much of a message may go with its first record.
    pub fn head_limit(buffer: &Buffer<'_>) -> usize {
        if buffer.dense().is_some() { HEAD_BYTES } else { PACKED_BYTES }
    }

    /// Whether the lane to `peer` can take the pages of a dense buffer in place of a copy.
    pub fn can_splice(&self, peer: Proc) -> bool {
        let open = || Splicer::open(self.process.neighbours.originals.len()).ok().map(Rc::new);
        let connection = self.lanes.get(&peer).and_then(|lane| lane.connection.as_ref());
        SPLICE.get() != 0
            && self.carries(peer)
            && connection.is_some_and(|connection| connection.wire.stream().is_none())
            && self.splicer.get_or_init(open).is_some()
    }

    /// Has `queue` add a record of `len` bytes to the lane's writer if that `is_ready`, and commits it.
    fn send<T>(
        &mut self,
        peer: Proc,
        len: usize,
        is_ready: impl FnOnce(&Connection) -> bool,
        queue: impl FnOnce(&mut Writer),
        then: impl FnOnce(&mut Writer) -> T,
    ) -> Option<T> {
        let Lane { connection, last_used, .. } = self.lanes.get_mut(&peer)?;
        let connection = connection.as_mut().filter(|it| !it.is_broken && is_ready(it))?;
        *last_used = Instant::now();
        queue(&mut connection.writer);
        let outcome =
            connection.writer.commit(&connection.wire, Moment { time: *last_used, polls: self.polls });
        let value = then(&mut connection.writer);
        self.count(0, [1, len as u64]);
        self.after_write(peer, outcome);
        self.tell_of_work();
        Some(value)
    }

    /// Sends a record of `header` and a part of a buffer, unless the lane is full.
    pub fn try_send_long(
        &mut self,
        peer: Proc,
        kind: u8,
        header: &[u8],
        part: &Remainder<'_>,
    ) -> Option<Sent> {
        let (len, bytes) = (header.len() + part.bytes, part.bytes);
        let Some(dense) = part.buffer.dense().filter(|_| bytes >= UNCOPIED_BYTES) else {
            let is_sent = self.try_send(&mut { peer }, kind, len, |body| {
                body[..header.len()].copy_from_slice(header);
                part.buffer.pack(part.position, &mut body[header.len()..]);
            });
            return is_sent.then_some(Sent { bytes, is_lent: false });
        };
        let splicer = self.splicer.get().filter(|_| part.is_spliced).cloned().flatten();
        let queue = |writer: &mut Writer| {
            writer.push_lent(kind, header, dense.part(part.position, bytes), part.send);
            writer.splice_loan(splicer);
        };
        let is_lent = |writer: &mut Writer| writer.take_returned().is_none();
        self.send(peer, len, |connection| !connection.writer.is_blocked(), queue, is_lent)
            .map(|is_lent| Sent { bytes, is_lent })
    }

    fn after_write<T>(&mut self, peer: Proc, outcome: io::Result<T>) {
        match outcome {
            Ok(_) => self.settle(peer),
            Err(error) => self.report_broken(peer, &error),
        }
    }

    pub fn set_unfinished(&mut self, is_unfinished: bool) {
        self.is_unfinished = is_unfinished && !self.lanes.is_empty();
        self.tell_of_work();
    }

    /// See [`Writer::disown_loan`].
    pub fn disown(&mut self, send: Token) {
        let writers = self.lanes.values_mut().filter_map(|lane| Some(&mut lane.connection.as_mut()?.writer));
        writers.filter(|writer| writer.lender() == Some(send)).for_each(Writer::disown_loan);
    }

    /// Lets the lane thread know whether there is work that no socket will tell it of.
    pub(super) fn tell_of_work(&self) {
        let is_deferring =
            |peer| self.lanes[peer].connection.as_ref().is_some_and(|it| !it.writer.is_blocked());
        if let Some(readiness) = Readiness::get() {
            readiness.set_has_work(
                self.is_unfinished
                    || !self.returned.is_empty()
                    || self.unflushed.iter().any(is_deferring)
                    || self.device_has_work(),
            );
        }
    }

    fn count(&self, first: usize, counts: [u64; 2]) {
        for (counter, count) in self.process.block.lane_counters()[first..].iter().zip(counts) {
            counter.store(counter.load(Relaxed).wrapping_add(count), Relaxed);
        }
    }

    /// Writes what waits, as far as the sockets take it. True if anything went.
    pub fn flush(&mut self) -> bool {
        let mut has_sent = false;
        for peer in SmallVec::<[_; 8]>::from_slice(&self.unflushed) {
            let Some(Lane { connection: Some(connection), .. }) = self.lanes.get_mut(&peer) else { continue };
            let was_blocked = connection.writer.is_blocked();
            let outcome = connection.writer.write(&connection.wire, Instant::now());
            let has_moved = !matches!(outcome, Ok(false));
            has_sent |= has_moved;
            Readiness::get()
                .filter(|_| was_blocked && has_moved)
                .into_iter()
                .for_each(Readiness::note_urgent);
            self.after_write(peer, outcome);
        }
        has_sent
    }

    /// An operation whose buffer is no longer lent, and whether a device has moved all of it.
    pub fn next_ended(&mut self) -> Option<(Token, bool)> {
        self.returned.pop().map(|token| (token, false)).or_else(|| self.transfers.ended.pop_front())
    }

    /// Has an operation's loan end with the next poll. False if it has none.
    pub fn give_back(&mut self, token: Token) -> bool {
        let writers = self
            .lanes
            .iter_mut()
            .filter_map(|(&peer, lane)| Some((peer, &mut lane.connection.as_mut()?.writer)));
        let Some((peer, writer)) = writers.into_iter().find(|(_, writer)| writer.lender() == Some(token))
        else {
            return false;
        };
        writer.copy_loan();
        self.settle(peer);
        self.tell_of_work();
        true
    }
}

impl Transport for Direct {
    type Peer = Proc;
    /// A lane's reader leaves the table only while it hands on records.
    type Receiver = ();

    /// Those of the relay, so that a record may take either way.
    fn limits(_: &Proc) -> Limits {
        LIMITS
    }

    fn try_send(&mut self, peer: &mut Proc, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.send(
            *peer,
            len,
            |connection| connection.has_room(len),
            |writer| writer.push(kind, len, fill),
            |_| (),
        )
        .is_some()
    }

    fn try_send_message(&mut self, peer: &mut Proc, kind: u8, envelope: Envelope, data: &Buffer<'_>) -> bool {
        let (header, len) = (envelope.as_bytes(), size_of::<Envelope>() + data.bytes());
        let queue = |writer: &mut Writer| match data
            .dense()
            .filter(|_| len >= UNCOPIED_BYTES && !writer.is_blocked())
        {
            // SAFETY: the loan ends before this call does.
            Some(dense) => writer.push_lent(kind, header, unsafe { dense.unbounded() }.clone(), 0),
            None => writer.push(kind, len, |body| {
                body[..header.len()].copy_from_slice(header);
                data.pack(0, &mut body[header.len()..]);
            }),
        };
        let end_loan = |writer: &mut Writer| {
            if writer.lender() == Some(0) {
                writer.copy_loan();
            }
        };
        self.send(*peer, len, |connection| connection.has_room(len), queue, end_loan).is_some()
    }

    fn try_send_fragment(&mut self, peer: &mut Proc, rest: Remainder<'_>) -> Option<Sent> {
        let bytes = rest.bytes.min(if rest.buffer.dense().is_some() { FRAGMENT_BYTES } else { PACKED_BYTES });
        self.try_send_long(
            *peer,
            Kind::Fragment as u8 | URGENT,
            rest.receive.as_bytes(),
            &Remainder { bytes, ..rest },
        )
    }

    #[inline(always)]
    fn poll((): &mut (), budget: usize, sink: &mut impl Sink) -> bool {
        sink.links().direct().has_readable() && read_lanes(budget, sink)
    }

    fn register(&mut self, peer: &mut Proc, copy: LateCopy<'_>) -> bool {
        self.announce(*peer, copy)
    }

    fn read(&mut self, peer: &mut Proc, copy: LateCopy<'_>, source: RemoteMemory) -> bool {
        matches!(source, RemoteMemory::Send(send) if self.start_reading((*peer, send), copy))
    }

    fn cut(&mut self, peer: &mut Proc) {
        Direct::cut(self, *peer);
    }
}

#[inline(never)]
fn read_lanes(budget: usize, sink: &mut impl Sink) -> bool {
    let direct = sink.links().direct();
    direct.polls += 1;
    let mut peers =
        match Readiness::get().filter(|_| direct.readable.len() > FEW_LANES && budget < usize::MAX) {
            Some(readiness) => readiness.ready(),
            None => SmallVec::from_slice(&direct.readable),
        };
    let has_moved = direct.streams > 0 && direct.poll_device(budget == usize::MAX, &mut peers);
    let budget = budget.saturating_mul(BUDGET_UNIT).min(MOST_BYTES);
    peers.into_iter().fold(has_moved, |has_read, peer| read_lane(peer, budget, sink) | has_read)
}

/// True if anything has come.
fn read_lane(peer: Proc, budget: usize, sink: &mut impl Sink) -> bool {
    let direct = sink.links().direct();
    let connection = direct.lanes.get_mut(&peer).and_then(|lane| lane.connection.as_mut());
    let Some(connection) = connection.filter(|connection| connection.is_read()) else { return false };
    let (wire, mut reader) = (connection.wire.clone(), connection.reader.take().expect("no protocol polls"));
    let outcome = reader.read(&wire, peer, (budget, budget == MOST_BYTES), sink);

    let direct = sink.links().direct();
    let (counts, kinds) = (std::mem::take(&mut reader.counts), std::mem::take(&mut reader.kinds));
    let (has_read, is_urgent) =
        (counts != [0; 2], kinds & URGENT != 0 || reader.is_amid_record() || counts[0] == 0);
    let Some(Lane { connection: Some(connection), last_used, .. }) = direct.lanes.get_mut(&peer) else {
        return true;
    };
    let is_broken = connection.is_broken;
    connection.reader = Some(reader);
    if has_read {
        *last_used = Instant::now();
        direct.count(2, counts);
        Readiness::get().filter(|_| is_urgent).into_iter().for_each(Readiness::note_urgent);
    }
    match outcome {
        Ok(()) => return has_read,
        Err(_) if is_broken => {}
        Err(Stop::Ended) => {
            direct.take_end(peer).iter().for_each(|(kind, body)| sink.take_record(peer, *kind, body))
        }
        Err(Stop::HungUp) => direct.report(peer, LaneAction::HungUp),
        Err(Stop::Failed(cause)) => direct.report_broken(peer, &cause),
    }
    true
}
