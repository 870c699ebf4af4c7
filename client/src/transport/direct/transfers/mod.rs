//! [Transfers](outrigger_proto::lane::transfer) by this rank's device: the [`source`]s that it offers, and its [`reading`]s
//! of others'.
//!
//! Each ends once, when no device can touch its buffer any more. To end one early takes a word from the peer, or the end of
//! the reads that are on their way. If that takes long, the lane leaves the device, which needs nothing of the peer.

mod reading;
mod source;

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use outrigger_fabric::{Pinned, Stream, StreamStage};
use outrigger_proto::Proc;
use outrigger_proto::lane::transfer::{Note, NoteKind};
use outrigger_proto::record::{Kind, Token};
use rustc_hash::FxHashMap;
use zerocopy::{IntoBytes, TryFromBytes};

use self::reading::{Offers, Reading};
use self::source::OfferedBuffer;
use super::Direct;
use crate::base::buffer::Memory;
use crate::base::process::corrupt;
use crate::transport::LateCopy;

/// How long a transfer that is to end may wait for the peer.
const PATIENCE: Duration = Duration::from_millis(100);
/// So much is offered in all of sources that no one has asked for yet, which spares their readers a round trip.
const UNASKED_BYTES: usize = 8 << 20;
/// So much of one source is offered ahead of its reader, and so much is being read from one peer at once.
const WINDOW: usize = 8 << 20;

/// A dense buffer of the program.
struct Span {
    addresses: Range<usize>,
    /// It lies in the rank's pool, whose pages go only when the heap says so.
    is_pooled: bool,
}

impl Span {
    fn of(copy: &LateCopy<'_>) -> Option<Span> {
        let start = copy.buffer.dense()?.base().expose_provenance();
        let is_pooled = matches!(copy.buffer.memory(copy.heap, copy.bytes), Memory::Pool { .. });
        Some(Span { addresses: start..start + copy.bytes, is_pooled })
    }

    /// Registers the piece that starts so far into it, and returns its addresses too.
    fn pin(&self, stream: &Stream, position: usize, is_written: bool) -> Option<(Rc<Pinned>, Range<usize>)> {
        let start = self.addresses.start + position;
        let piece = start..self.addresses.end.min((start + 1).next_multiple_of(Pinned::PIECE));
        Some((stream.pin(piece.clone(), is_written, self.is_pooled).ok()?, piece))
    }
}

/// `None` once it has left the device.
fn on_device(stream: &mut Option<Rc<Stream>>) -> Option<&Rc<Stream>> {
    stream.take_if(|stream| stream.stage() != StreamStage::OnDevice);
    stream.as_ref()
}

#[derive(Default)]
pub(super) struct Transfers {
    /// By their operations.
    sources: FxHashMap<Token, OfferedBuffer>,
    /// What is offered of those that no one has asked for, and how many have been asked for.
    unasked_bytes: usize,
    asked: usize,
    /// The sources that are to end, each with the time until which it waits. The earliest is first.
    withdrawn: VecDeque<(Instant, Token)>,
    /// The others' sources that have been announced, and are not being read.
    announced: FxHashMap<(Proc, Token), Offers>,
    /// For each peer, in the order of their starts.
    readings: FxHashMap<Proc, VecDeque<Reading>>,
    /// Some reading may be able to go on.
    has_changed: bool,
    notes: VecDeque<(Proc, Note)>,
    /// The operations whose transfers have ended, and whether all bytes have moved.
    pub ended: VecDeque<(Token, bool)>,
    /// How many bytes have been sent and received.
    pub bytes: usize,
}

impl Transfers {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.readings.len() | self.withdrawn.len() | self.notes.len() | self.ended.len() == 0
    }

    /// Whether the next poll has something to do.
    pub fn is_due(&self) -> bool {
        self.has_changed || self.notes.len() | self.ended.len() != 0
    }

    pub fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub fn is_moving(&self) -> bool {
        self.readings.len() | self.asked != 0
    }

    pub fn is_busy_with(&self, peer: Proc) -> bool {
        self.readings.contains_key(&peer)
            || self.announced.keys().any(|&(owner, _)| owner == peer)
            || self.sources.values().any(|source| source.peer == peer)
    }

    pub fn note_change(&mut self) {
        self.has_changed |= !self.readings.is_empty();
    }

    /// Until a transfer gives up on its peer.
    pub fn time_left(&self) -> Option<Duration> {
        let readings = self.readings.values().flatten().filter_map(|reading| reading.deadline);
        let deadline = readings.chain(self.withdrawn.front().map(|&(deadline, _)| deadline)).min()?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    /// Changes a source, and keeps the counts.
    fn change<T>(&mut self, token: Token, change: impl FnOnce(&mut OfferedBuffer) -> T) -> Option<T> {
        let source = self.sources.get_mut(&token)?;
        let (before, value, after) = (source.counts(), change(source), source.counts());
        (self.unasked_bytes, self.asked) =
            (self.unasked_bytes + after.0 - before.0, self.asked + after.1 - before.1);
        Some(value)
    }

    /// For a source that is no longer read.
    fn remove(&mut self, token: Token) -> Option<OfferedBuffer> {
        let source = self.sources.remove(&token)?;
        (self.unasked_bytes, self.asked) =
            (self.unasked_bytes - source.counts().0, self.asked - source.counts().1);
        Some(source)
    }

    fn end_source(&mut self, token: Token, has_moved_all: bool) {
        let ended = self.remove(token).map(|_| (token, has_moved_all));
        self.ended.extend(ended);
    }

    /// For a peer that has ended, and whose lane has left the device.
    pub fn cut(&mut self, peer: Proc) {
        let sources = self.sources.iter().filter(|(_, source)| source.peer == peer).map(|(&token, _)| token);
        Vec::from_iter(sources).into_iter().for_each(|token| self.end_source(token, false));
        self.announced.retain(|&(owner, _), _| owner != peer);
        self.note_change();
    }

    /// Ends what has waited too long. True if there was any.
    fn expire(&mut self) -> bool {
        let mut has_ended = false;
        while let Some((_, token)) = self.withdrawn.pop_front_if(|(deadline, token)| {
            !self.sources.contains_key(token) || *deadline <= Instant::now()
        }) {
            self.change(token, OfferedBuffer::leave_device);
            self.end_source(token, false);
            (has_ended, self.has_changed) = (true, true);
        }
        has_ended
    }
}

impl Direct {
    /// Lets `peer` read a buffer. The note goes ahead of the next record, in the same write.
    pub(super) fn announce(&mut self, peer: Proc, copy: LateCopy<'_>) -> bool {
        self.deregister_released(copy.heap);
        let (Some(stream), Some(span)) = (self.stream(peer).cloned(), Span::of(&copy)) else { return false };
        let mut source = OfferedBuffer::new(peer, stream, span);
        let note = match self.transfers.unasked_bytes < UNASKED_BYTES {
            true => source.offer(copy.token).map(|offer| Note { kind: NoteKind::Announce, ..offer }),
            false => Some(Note::plain(NoteKind::Announce, copy.token)),
        };
        let (Some(note), Some(connection)) =
            (note, self.lanes.get_mut(&peer).and_then(|lane| lane.connection.as_mut()))
        else {
            return false;
        };
        connection
            .writer
            .push(Kind::Transfer as u8, size_of::<Note>(), |body| body.copy_from_slice(note.as_bytes()));
        self.transfers.unasked_bytes += source.counts().0;
        self.transfers.sources.insert(copy.token, source);
        self.settle(peer);
        self.tell_of_work();
        true
    }

    pub fn is_announced(&self, peer: Proc, source: Token) -> bool {
        self.transfers.announced.contains_key(&(peer, source))
    }

    pub(super) fn start_reading(&mut self, (peer, source): (Proc, Token), copy: LateCopy<'_>) -> bool {
        self.deregister_released(copy.heap);
        let (Some(offers), Some(span)) = (self.transfers.announced.remove(&(peer, source)), Span::of(&copy))
        else {
            return false;
        };
        let readings = self.transfers.readings.entry(peer).or_default();
        readings.push_back(Reading::new((source, copy.token), offers, span));
        // The program may not poll for long, and the device can work meanwhile.
        self.advance_readings(peer);
        self.tell_of_work();
        true
    }

    pub fn take_transfer_note(&mut self, peer: Proc, body: &[u8]) {
        let note =
            Note::try_read_from_bytes(body).unwrap_or_else(|_| corrupt("a malformed note on a transfer"));
        let (token, stream) = (note.source, self.stream_from(peer).cloned());
        let transfers = &mut self.transfers;
        let is_ours = transfers.sources.get(&token).is_some_and(|source| source.peer == peer);
        let reading =
            transfers.readings.get_mut(&peer).into_iter().flatten().find(|reading| reading.source == token);
        transfers.has_changed |= reading.is_some();
        match (note.kind, reading) {
            (NoteKind::Announce, _) => {
                _ = transfers.announced.insert((peer, token), Offers::new(stream, &note))
            }
            (NoteKind::Offer, reading) => reading.into_iter().for_each(|reading| reading.offers.add(&note)),
            (NoteKind::Withdraw, Some(reading)) => reading.stop(),
            (NoteKind::Withdraw, None) => {
                transfers.announced.remove(&(peer, token));
                transfers.notes.push_back((peer, Note::plain(NoteKind::Declined, token)));
            }
            (NoteKind::Want, _) if is_ours => {
                let notes = transfers.change(token, |source| source.take_want(&note));
                transfers.notes.extend(notes.into_iter().flatten().map(|note| (peer, note)));
            }
            (NoteKind::Want, _) => transfers.notes.push_back((peer, Note::plain(NoteKind::Withdraw, token))),
            (NoteKind::Done | NoteKind::Declined, _) if is_ours => {
                transfers.end_source(token, note.kind == NoteKind::Done);
                self.count_transfer(0, note.bytes as usize);
            }
            (NoteKind::Done | NoteKind::Declined, _) => {}
        }
    }

    /// Has an operation's transfer end soon. Unless it `is_awaited`, the peer is known not to read, and it ends now with no
    /// report. False if the operation has none.
    pub fn cancel_transfer(&mut self, token: Token, is_awaited: bool) -> bool {
        let transfers = &mut self.transfers;
        if let Some((peer, is_exposed)) = transfers.change(token, |source| (source.peer, source.withdraw())) {
            transfers.notes.push_back((peer, Note::plain(NoteKind::Withdraw, token)));
            match (is_awaited, is_exposed) {
                (false, _) => drop(transfers.remove(token)),
                (true, false) => transfers.end_source(token, false),
                (true, true) => transfers.withdrawn.push_back((Instant::now() + PATIENCE, token)),
            }
        } else if let Some(reading) =
            transfers.readings.values_mut().flatten().find(|reading| reading.receive == token)
        {
            reading.stop();
            reading.deadline = Some(Instant::now() + PATIENCE);
            transfers.has_changed = true;
        } else {
            return false;
        }
        self.tell_of_work();
        true
    }

    /// True if anything has moved.
    pub fn advance_transfers(&mut self) -> bool {
        let mut has_moved = self.transfers.expire();
        let is_overdue = |transfers: &Transfers| transfers.time_left() == Some(Duration::ZERO);
        if std::mem::take(&mut self.transfers.has_changed) || is_overdue(&self.transfers) {
            for peer in Vec::from_iter(self.transfers.readings.keys().copied()) {
                has_moved |= self.advance_readings(peer);
            }
        }
        has_moved
    }

    /// The readings from one peer share a window, in their order.
    fn advance_readings(&mut self, peer: Proc) -> bool {
        let Transfers { readings, notes, ended, .. } = &mut self.transfers;
        let Some(queue) = readings.get_mut(&peer) else { return false };
        let (mut room, mut has_moved, mut bytes) = (WINDOW, false, 0);
        queue.retain_mut(|reading| {
            has_moved |= reading.advance(&mut room, |note| notes.push_back((peer, note)));
            let Some(note) = reading.outcome() else { return true };
            notes.push_back((peer, note));
            ended.push_back((reading.receive, note.kind == NoteKind::Done));
            (has_moved, bytes) = (true, bytes + note.bytes as usize);
            false
        });
        if queue.is_empty() {
            readings.remove(&peer);
        }
        self.count_transfer(2, bytes);
        has_moved
    }

    fn count_transfer(&mut self, first: usize, bytes: usize) {
        self.transfers.bytes += bytes;
        self.count(first, [0, bytes as u64]);
    }

    pub fn next_transfer_note(&mut self) -> Option<(Proc, Note)> {
        self.transfers.notes.pop_front()
    }
}
