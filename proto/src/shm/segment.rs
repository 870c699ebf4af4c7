//! Where everything lies in a node's segment. The layout follows from its [`Seating`] alone.
//!
//! The daemon's doorbell and counters come first. Then each rank has a [`Block`]: its doorbells, flags and
//! board, its four rings to and from the daemon, its bulk slots, a ring *from* each rank of the node, and its
//! snapshot and crash pages. The [`UpdateLocks`] come last. Pages that no one touches cost nothing, so the rings of pairs that never talk are free.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::board::BOARD_WORDS;
use super::crash_page::CRASH_BYTES;
use super::ring::{Ring, ring_words};
use super::{
    BoardReader, BoardWriter, CrashPage, Doorbell, LocalRank, ProgressDoorbell, SnapshotPage, UpdateLocks,
    Words,
};
use crate::map::{self, Map};
use crate::{Node, Placement, Proc};

/// The most bulk slots that a rank has. With more than 64 ranks on the node, it has fewer.
pub const BULK_SLOTS: usize = 16;
/// The size of one bulk slot.
pub const BULK_BYTES: usize = 64 << 10;

/// Words that different processes write lie this far apart: processors fetch lines in pairs.
const APART: usize = 16;
const PAGE: usize = 512;
const SNAPSHOT_WORDS: usize = 3 * PAGE;
const CONTROL_RING_WORDS: usize = ring_words(64 << 10);

const DOORBELL: usize = 0;
/// Counts new senders and revokes. Every call reads it, and it changes as rarely as the doorbell.
const ALERTS: usize = 1;
const PROGRESS_DOORBELL: usize = APART;
const OPEN: usize = 2 * APART;
const DROPPED: usize = OPEN + 1;
const QUESTIONS: usize = OPEN + 2;
/// Counts the bytes that the rank has lent in bulk slots, or has read from pools in collectives.
const LENT: usize = OPEN + 3;
const LANE_COUNTERS: usize = OPEN + 4;
/// The rank's process id, and the address and value of a word by which others can tell that they read its memory.
const IDENTITY: usize = LANE_COUNTERS + 4;
const SLEEPS: usize = IDENTITY + 3;
const CRASH_LENGTH: usize = SLEEPS + 1;
/// In a spare seat, its process's number plus one, or 0.
const OCCUPANT: usize = CRASH_LENGTH + 1;
const BULK_FLAGS: usize = 3 * APART;
const BOARD: usize = BULK_FLAGS + BULK_SLOTS * APART;
const SENDER_BITS: usize = BOARD + BOARD_WORDS;

/// In the segment's first page: how many spare seats have ever had a process.
const SPARES_USED: usize = 2 * APART;

/// How many blocks a segment has, and how large they are.
#[derive(Clone, Copy, Debug)]
pub struct Seating {
    /// The seats of the originals, which come first.
    pub originals: usize,
    /// With the spare ones.
    pub seats: usize,
    /// How many ranks are likely to run at once.
    pub ranks: usize,
}

impl Seating {
    /// That of a job's node.
    pub fn of(placement: &Placement, node: Node) -> Seating {
        let procs = placement.numbers_on(node);
        let originals = procs.originals.len();
        let ranks = if originals == 0 { placement.widest() as usize } else { originals };
        Seating { originals, seats: procs.seats(), ranks }
    }
}

impl From<usize> for Seating {
    /// So many ranks, and no spare seat.
    fn from(ranks: usize) -> Seating {
        Seating { originals: ranks, seats: ranks, ranks }
    }
}

/// Offsets within a block, in words.
#[derive(Clone, Copy)]
struct Layout {
    originals: usize,
    seats: usize,
    control_rings: usize,
    data_rings: usize,
    data_ring_words: usize,
    bulk: usize,
    /// A power of two, up to [`BULK_SLOTS`].
    bulk_slots: usize,
    pair_rings: usize,
    pair_ring_words: usize,
    snapshot_page: usize,
    block_words: usize,
}

impl Layout {
    fn new(Seating { originals, seats, ranks }: Seating) -> Layout {
        // The rings into one rank share about 1 MiB.
        let pair_ring_words = ring_words(((1 << 20) / ranks.next_power_of_two()).clamp(4 << 10, 64 << 10));
        let data_ring_words = ring_words(if ranks <= 64 { 512 << 10 } else { 128 << 10 });
        let control_rings = SENDER_BITS + seats.div_ceil(64).next_multiple_of(APART);
        let data_rings = control_rings + 2 * CONTROL_RING_WORDS;
        // Large buffers start near the start of a page. Copying is slow between like places in two pages.
        let bulk = (data_rings + 2 * data_ring_words).next_multiple_of(PAGE) + PAGE / 2;
        // This keeps each of 256 ranks below 2 MiB, with room in its pool for the buffer of a shared-memory
        // allreduce.
        let bulk_slots = match ranks {
            ..=64 => BULK_SLOTS,
            65..=128 => BULK_SLOTS / 2,
            _ => BULK_SLOTS / 4,
        };
        let pair_rings = bulk + bulk_slots * BULK_BYTES / 8;
        let snapshot_page = (pair_rings + seats * pair_ring_words).next_multiple_of(PAGE);
        Layout {
            originals,
            seats,
            control_rings,
            data_rings,
            data_ring_words,
            bulk,
            bulk_slots,
            pair_rings,
            pair_ring_words,
            snapshot_page,
            block_words: snapshot_page + SNAPSHOT_WORDS + CRASH_BYTES / 8,
        }
    }

    fn bytes(&self) -> usize {
        (PAGE + self.seats * self.block_words + UpdateLocks::words(self.seats)) * 8
    }
}

/// This process's mapping of a node's rings, doorbells and boards.
#[derive(Clone)]
pub struct Segment {
    words: Words,
    layout: Layout,
}

impl Segment {
    /// A new segment, and the file by which ranks [`Segment::open`] it.
    pub fn create(seating: impl Into<Seating>) -> io::Result<(Segment, OwnedFd)> {
        let layout = Layout::new(seating.into());
        let (file, map) = map::create("outrigger-rings", layout.bytes() as u64, layout.bytes())?;
        Ok((Segment::new(map, layout)?, file))
    }

    /// Maps the segment that the daemon has made for these seats.
    pub fn open(file: impl AsFd, seating: impl Into<Seating>) -> io::Result<Segment> {
        let layout = Layout::new(seating.into());
        Segment::new(map::open(file, layout.bytes())?, layout)
    }

    fn new(map: Map, layout: Layout) -> io::Result<Segment> {
        map.keep_from_children()?;
        Ok(Segment { words: Words::of(map.into()), layout })
    }

    /// The size of the pages that have been touched in the segment of `file`.
    pub fn resident_bytes(file: impl AsFd) -> io::Result<u64> {
        map::resident_bytes(file, &[])
    }

    /// How many seats have ever had a process. They are the first ones.
    #[inline]
    pub fn ranks(&self) -> usize {
        let Layout { originals, seats, .. } = self.layout;
        if seats == originals {
            seats
        } else {
            originals.saturating_add(self.words[SPARES_USED].load(Acquire) as usize).min(seats)
        }
    }

    /// The process in a spare seat, from before it starts until the seat is [vacated](Segment::vacate).
    pub fn occupant(&self, seat: LocalRank) -> Option<Proc> {
        let word = self.words[PAGE + seat.0 * self.layout.block_words + OCCUPANT].load(Acquire);
        (word as u32).checked_sub(1).map(Proc)
    }

    /// For the daemon: gives a vacant spare seat to a process.
    pub fn occupy(&self, seat: LocalRank, proc: Proc) {
        self.block(seat).words[OCCUPANT].store(u64::from(proc.0) + 1, Release);
        self.words[SPARES_USED].fetch_max((seat.0 + 1 - self.layout.originals) as u64, Release);
    }

    /// For the daemon: makes a spare seat as new, once no one uses it. The rings from it are their readers' to
    /// [reset](Block::forget_sender).
    pub fn vacate(&self, seat: LocalRank) {
        self.block(seat).words.discard();
    }

    /// The daemon arms this before it sleeps. Whoever disarms it writes to the daemon's eventfd.
    pub fn daemon_doorbell(&self) -> Doorbell {
        Doorbell::new(self.words.part(0, 1))
    }

    /// Words in which the daemon publishes its counts of traffic.
    pub fn counters(&self) -> Words {
        self.words.part(APART, APART)
    }

    /// Makes a rank read its rings at its next call, even one that only sends.
    pub fn alert(&self, rank: LocalRank) {
        self.words[PAGE + rank.0 * self.layout.block_words + ALERTS].fetch_add(1, Release);
    }

    /// The locks for accumulates, as a rank uses them, or else the daemon.
    pub fn update_locks(&self, own: Option<LocalRank>) -> UpdateLocks {
        let (Layout { seats: ranks, block_words, .. }, segment) = (self.layout, self.clone());
        let words = self.words.part(PAGE + ranks * block_words, UpdateLocks::words(ranks));
        UpdateLocks::new(words, ranks, own, move |rank| {
            segment.block(rank).doorbell().ring();
            segment.block(rank).progress_doorbell().wake();
        })
    }

    /// A rank's part of the segment.
    pub fn block(&self, owner: LocalRank) -> Block {
        let layout = self.layout;
        Block {
            words: self.words.part(PAGE + owner.0 * layout.block_words, layout.block_words),
            layout,
            owner,
        }
    }
}

/// One rank's part of a segment.
pub struct Block {
    words: Words,
    layout: Layout,
    owner: LocalRank,
}

impl Block {
    /// Wakes the rank's threads that sleep in the library. Ring it after writing anything to the rank.
    pub fn doorbell(&self) -> Doorbell {
        Doorbell::new(self.words.part(DOORBELL, 1))
    }

    /// Wakes the rank's progress thread. Use it as well for what can't wait until the rank next calls the
    /// library.
    pub fn progress_doorbell(&self) -> ProgressDoorbell {
        ProgressDoorbell::new(self.words.part(PROGRESS_DOORBELL, 2))
    }

    /// How many sessions, the world model counting as one, the rank has started and not ended.
    pub fn open(&self) -> &AtomicU64 {
        &self.words[OPEN]
    }

    /// How many sessions the rank has dropped without finalizing them, as a Rust program does on an error.
    pub fn dropped(&self) -> &AtomicU64 {
        &self.words[DROPPED]
    }

    /// The records and bytes that the rank has sent on direct lanes, and those that it has received.
    pub fn lane_counters(&self) -> &[AtomicU64] {
        &self.words[LANE_COUNTERS..LANE_COUNTERS + 4]
    }

    /// The rank's process id, and the address and value of a word in its private memory.
    pub fn identity(&self) -> &[AtomicU64] {
        &self.words[IDENTITY..IDENTITY + 3]
    }

    /// Control messages to the daemon.
    pub fn submit_ring(&self) -> Ring {
        Ring(self.words.part(self.layout.control_rings, CONTROL_RING_WORDS))
    }

    /// Control messages from the daemon.
    pub fn completion_ring(&self) -> Ring {
        Ring(self.words.part(self.layout.control_rings + CONTROL_RING_WORDS, CONTROL_RING_WORDS))
    }

    /// Records for the ranks of other nodes.
    pub fn outbound_ring(&self) -> Ring {
        Ring(self.words.part(self.layout.data_rings, self.layout.data_ring_words))
    }

    /// Records from the ranks of other nodes.
    pub fn inbound_ring(&self) -> Ring {
        Ring(
            self.words
                .part(self.layout.data_rings + self.layout.data_ring_words, self.layout.data_ring_words),
        )
    }

    /// Records from a rank of this node, which must [`Block::announce`] itself first.
    pub fn ring_from(&self, sender: LocalRank) -> Ring {
        let words = self.layout.pair_ring_words;
        Ring(self.words.part(self.layout.pair_rings + sender.0 * words, words))
    }

    /// Makes the owner poll the ring from `sender`.
    pub fn announce(&self, sender: LocalRank) {
        self.words[SENDER_BITS + sender.0 / 64].fetch_or(1 << (sender.0 % 64), Relaxed);
        self.words[ALERTS].fetch_add(1, Release);
    }

    /// For the owner: makes the ring from a dead sender as new, for the next process in its seat.
    pub fn forget_sender(&self, sender: LocalRank) {
        self.words[SENDER_BITS + sender.0 / 64].fetch_and(!(1 << (sender.0 % 64)), Relaxed);
        self.ring_from(sender).0.discard();
    }

    /// Changes with each [`Segment::alert`], and so when [`Block::senders`] has. Load it with acquire.
    pub fn alerts(&self) -> &AtomicU64 {
        &self.words[ALERTS]
    }

    /// The ranks that have [announced](Block::announce) themselves.
    pub fn senders(&self) -> impl Iterator<Item = LocalRank> + '_ {
        let has_sent =
            |&rank: &usize| self.words[SENDER_BITS + rank / 64].load(Relaxed) >> (rank % 64) & 1 != 0;
        (0..self.layout.seats).filter(has_sent).map(LocalRank)
    }

    /// How many bytes the rank has read from its neighbours' rings, in whole cells, plus those of
    /// [`Bulk::count`].
    pub fn bytes_moved(&self) -> u64 {
        let read: u64 = self.senders().map(|sender| self.ring_from(sender).bytes_read()).sum();
        read.wrapping_add(self.words[LENT].load(Relaxed))
    }

    /// Where the rank is asked for its snapshot, and answers.
    pub fn snapshot_page(&self) -> SnapshotPage {
        SnapshotPage {
            questions: self.words.part(QUESTIONS, 1),
            answer: self.words.part(self.layout.snapshot_page, SNAPSHOT_WORDS),
        }
    }

    /// Where the rank leaves its stack if it crashes.
    pub fn crash_page(&self) -> CrashPage {
        CrashPage {
            length: self.words.part(CRASH_LENGTH, 1),
            text: self.words.part(self.layout.snapshot_page + SNAPSHOT_WORDS, CRASH_BYTES / 8),
        }
    }

    /// 0 while none of the rank's waits has gone to sleep. Else it changes whenever one starts, ends or has found work.
    pub fn sleeps(&self) -> &AtomicU64 {
        &self.words[SLEEPS]
    }

    /// A number that changes when the rank reads records, whichever way they have come.
    pub fn reads(&self) -> u64 {
        let on_lanes = self.lane_counters()[2].load(Relaxed);
        self.bytes_moved().wrapping_add(self.inbound_ring().bytes_read()).wrapping_add(on_lanes)
    }

    /// A reader of the rank's board.
    pub fn board(&self) -> BoardReader {
        BoardReader::new(self.words.part(BOARD, BOARD_WORDS), self.owner)
    }

    /// The writer of the rank's board. Only the owner may make one, and only once: two would overwrite each
    /// other's posts. That can't break memory safety, as a board is read and written by atomics alone.
    pub fn board_writer(&self) -> BoardWriter {
        BoardWriter::new(self.board())
    }

    /// The rank's bulk slots.
    pub fn bulk(&self) -> Bulk {
        Bulk {
            flags: self.words.part(BULK_FLAGS, BULK_SLOTS * APART),
            slots: self.words.part(self.layout.bulk, self.layout.bulk_slots * BULK_BYTES / 8),
            usable: self.layout.bulk_slots,
            lent: self.words.part(LENT, 1),
        }
    }
}

/// The buffers through which a rank copies large messages to its neighbours. It fills one and lends
/// it by a record in the pair's ring; the receiver empties it and gives it back.
pub struct Bulk {
    flags: Words,
    slots: Words,
    usable: usize,
    lent: Words,
}

impl Bulk {
    /// How many slots there are.
    pub fn slots(&self) -> usize {
        self.usable
    }

    /// Whether the slot exists, and the owner may fill it.
    pub fn is_free(&self, slot: usize) -> bool {
        // Acquire pairs with the release in `give_back`.
        slot < self.usable && self.flags[slot * APART].load(Acquire) == 0
    }

    /// For the owner: marks a slot as in use, before it sends the record that names it.
    pub fn lend(&self, slot: usize, bytes: usize) {
        self.flags[slot * APART].store(1, Relaxed);
        self.count(bytes);
    }

    /// For the owner: counts bytes that pass between it and a neighbour outside the rings.
    pub fn count(&self, bytes: usize) {
        self.lent[0].store(self.lent[0].load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }

    /// For the receiver: frees a slot whose bytes it has copied.
    pub fn give_back(&self, slot: usize) {
        self.flags[slot * APART].store(0, Release);
    }

    /// Where the slot's [`BULK_BYTES`] start.
    pub fn address(&self, slot: usize) -> *mut u8 {
        self.slots.address((slot & (self.usable - 1)) * BULK_BYTES / 8)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_of_256_ranks_can_touch_no_more_than_2_mib_less_an_allreduce_buffer() {
        const ALLREDUCE_BUFFER: usize = 264 << 10;
        for ranks in 129..=256 {
            let layout = Layout::new(ranks.into());
            assert!(layout.bytes().div_ceil(ranks) + ALLREDUCE_BUFFER <= 2 << 20, "with {ranks} ranks");
        }
    }

    #[test]
    fn no_two_parts_of_a_segment_overlap() {
        for ranks in [1, 3, 65] {
            let (segment, _) = Segment::create(ranks).unwrap();
            let mut parts = Vec::new();
            for block in (0..ranks).map(|rank| segment.block(LocalRank(rank))) {
                let Bulk { flags, slots, .. } = block.bulk();
                parts.extend([
                    flags,
                    slots,
                    block.snapshot_page().answer,
                    block.crash_page().text,
                    block.words.part(BOARD, BOARD_WORDS),
                ]);
                parts.extend([block.submit_ring().0, block.completion_ring().0]);
                parts.extend([block.outbound_ring().0, block.inbound_ring().0]);
                parts.extend((0..ranks).map(|sender| block.ring_from(LocalRank(sender)).0));
            }
            parts.sort_by_key(|part| part.address(0));
            assert!(parts.is_sorted_by(|part, next| part.address(part.len()) <= next.address(0)));
            assert!(parts.iter().all(|part| part.address(0).addr() % (APART * 8) == 0));
        }
    }
}
