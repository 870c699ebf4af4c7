//! A ring of records with one writer and one reader.
//!
//! A record starts on a cache line, with a word that holds its kind, its length and a stamp of its
//! position. The reader polls that word, so a small record reaches it in one line and neither side
//! reads the other's cursor on the way. The reader never writes a cell. Old payload could pass for
//! a stamp, so before the writer publishes a record it spoils any such word in the cell that follows.

use super::Words;
use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

const CELL_WORDS: usize = 8;
const CELL_BYTES: usize = 64;
/// The reader's cursor and the writer's flag have a pair of lines to themselves.
const CONTROL_WORDS: usize = 16;
const CURSOR: usize = 0;
const STALLED: usize = 1;
/// Set for good once the ring has had a writer, or a reader.
const HAS_WRITER: usize = 2;
const HAS_READER: usize = 3;
/// A stream of small records needs its cells this far in advance.
const AHEAD: u32 = 6;
/// The lines of a record of up to so many cells are worth taking from the reader beforehand.
const FEW_CELLS: u32 = 16;
/// The kind of the record that fills the end of the ring when the next one would not fit there.
const PAD: u8 = 0;

/// The peer has written something that no correct one would.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(pub &'static str);

#[inline(always)]
fn stamp(position: u32) -> u64 {
    u64::from(!position) << 32
}

#[inline(always)]
fn has_stamp(word: u64, position: u32) -> bool {
    (word >> 32) as u32 == !position
}

#[inline(always)]
fn cells_for(len: usize) -> u32 {
    (len + 8).div_ceil(CELL_BYTES) as u32
}

/// One side's view of a ring. Positions count cells, and wrap.
struct Side {
    words: Words,
    cells: u32,
    position: u32,
}

impl Side {
    fn new(words: Words) -> Side {
        let cells = (words.len() - CONTROL_WORDS) / CELL_WORDS;
        assert!(cells.is_power_of_two() && (2..=1 << 17).contains(&cells));
        Side { words, cells: cells as u32, position: 0 }
    }

    #[inline(always)]
    fn index(&self, position: u32) -> usize {
        CONTROL_WORDS + (position & (self.cells - 1)) as usize * CELL_WORDS
    }

    #[inline(always)]
    fn first_word(&self, position: u32) -> &AtomicU64 {
        // SAFETY: `index` masks the position, and `new` took `cells` from the length.
        unsafe { self.words.get_unchecked(self.index(position)) }
    }

    #[inline(always)]
    fn control(&self, word: usize) -> &AtomicU64 {
        // SAFETY: `new` checked that the control words are there.
        unsafe { self.words.get_unchecked(word % CONTROL_WORDS) }
    }

    #[inline(always)]
    fn cells_to_end(&self) -> u32 {
        self.cells - (self.position & (self.cells - 1))
    }
}

pub(super) const fn ring_words(bytes: usize) -> usize {
    CONTROL_WORDS + bytes / 8
}

/// A ring's memory. It gives out one [`Writer`] and one [`Reader`] in all, however often and in whichever processes
/// it is mapped, because records are written and read as plain bytes.
#[derive(Clone)]
pub struct Ring(pub(super) Words);

impl Ring {
    /// A ring that only this process sees. `bytes` is a power of two from 128 on.
    pub fn private(bytes: usize) -> Ring {
        Ring(Words::private(ring_words(bytes)))
    }

    /// The writing end, unless that has been taken.
    pub fn writer(&self) -> Option<Writer> {
        self.take(HAS_WRITER).map(|side| Writer { side, room: 0, suspect: 0, last_read: 0 })
    }

    /// The reading end, unless that has been taken.
    pub fn reader(&self) -> Option<Reader> {
        self.take(HAS_READER).map(|side| Reader { side })
    }

    fn take(&self, end: usize) -> Option<Side> {
        (self.0[end].swap(1, Relaxed) == 0).then(|| Side::new(self.0.clone()))
    }

    /// The ring's control words and cells, for playing a peer that corrupts them.
    ///
    /// # Safety
    /// No word may be written while this process reads or writes a record of the ring.
    pub unsafe fn words(&self) -> &Words {
        &self.0
    }

    /// The size of the cells that have been read. It starts again at 256 GiB.
    pub(super) fn bytes_read(&self) -> u64 {
        u64::from(self.0[CURSOR].load(Relaxed) as u32) * CELL_BYTES as u64
    }
}

/// The writing end of a [`Ring`].
pub struct Writer {
    side: Side,
    /// Cells that are known to be free and lie before the ring's end.
    room: u32,
    /// For so many more cells, one may start with old payload.
    suspect: u32,
    last_read: u32,
}

impl Writer {
    /// The longest record; one of this length fits once the reader has caught up.
    #[inline]
    pub fn limit(&self) -> usize {
        self.side.cells as usize / 2 * CELL_BYTES - 8
    }

    /// Writes a record of `len` bytes and any kind but 0, unless the ring is too full.
    #[inline(always)]
    pub fn push(&mut self, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(body) = self.claim(len) else { return false };
        let body = self.side.words.address(body);
        // SAFETY: `claim` found these bytes inside the ring, and the reader is done with them.
        self.publish(
            kind,
            len,
            #[inline(always)]
            || fill(unsafe { std::slice::from_raw_parts_mut(body, len) }),
        );
        true
    }

    /// Whether at least half of the ring is unread.
    pub fn is_half_full(&self) -> bool {
        self.unread() >= self.side.cells / 2
    }

    /// Makes sure of room for so many records of one cell each. False if there is none.
    pub fn reserve(&mut self, records: usize) -> bool {
        self.has_room(records * CELL_BYTES - 8)
    }

    /// Whether a record of `len` bytes can be pushed now.
    #[inline]
    pub fn has_room(&mut self, len: usize) -> bool {
        self.claim(len).is_some()
    }

    /// Counts all that has been written, in cells, and wraps.
    #[inline]
    pub fn written(&self) -> u32 {
        self.side.position
    }

    /// The same for what the reader is done with. It stores that after each record.
    #[inline]
    pub fn read(&self) -> u32 {
        // Acquire pairs with the release in `Reader::free_room`: those cells have been read.
        self.side.control(CURSOR).load(Acquire) as u32
    }

    /// What [`Writer::read`] was when a record last needed it.
    pub fn last_read(&self) -> u32 {
        self.last_read
    }

    fn unread(&self) -> u32 {
        self.side.position.wrapping_sub(self.read()).min(self.side.cells)
    }

    /// The index of the word where a body of `len` bytes may be written.
    #[inline(always)]
    pub(super) fn claim(&mut self, len: usize) -> Option<usize> {
        (len + 8 <= self.room as usize * CELL_BYTES || self.make_room(len))
            .then(|| self.side.index(self.side.position) + 1)
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> bool {
        assert!(len <= self.limit(), "a record of {len} bytes can never fit its ring");
        let (cells, to_end) = (cells_for(len), self.side.cells_to_end());
        let pad = if cells > to_end { to_end } else { 0 };
        let unread = self.unread();
        let free = self.side.cells - unread;
        self.last_read = self.side.position.wrapping_sub(unread);
        if free < pad + cells {
            self.side.control(STALLED).store(1, Relaxed);
            return false;
        }
        if pad > 0 {
            self.room = pad;
            self.publish(PAD, pad as usize * CELL_BYTES - 8, || ());
        }
        self.room = (free - pad).min(self.side.cells_to_end());
        true
    }

    /// All else is worked out before `fill` runs: a reader that polls between its stores and the stamp's
    /// would take the cache line away, and the stamp would have to fetch it again.
    #[inline(always)]
    pub(super) fn publish(&mut self, kind: u8, len: usize, fill: impl FnOnce()) {
        let (side, cells) = (&self.side, cells_for(len));
        let next = side.position.wrapping_add(cells);
        let (first, following) = (side.first_word(side.position), side.first_word(next));
        // If that cell is still unread it starts a record of the last lap, so it is left alone.
        if self.suspect > 0 && has_stamp(following.load(Relaxed), next) {
            following.store(!stamp(next), Relaxed);
        }
        let word = stamp(side.position) | (len as u64) << 8 | u64::from(kind);
        fill();
        first.store(word, Release);
        prepare_to_write(following);
        prepare_to_write(side.first_word(next.wrapping_add(AHEAD)));
        if (2..=FEW_CELLS).contains(&cells) {
            // The next record is likely to be as long, and its reader polls only the first cell.
            (1..=2 * cells).for_each(|ahead| prepare_to_write(side.first_word(next.wrapping_add(ahead))));
        }
        self.suspect = if cells > 1 { side.cells } else { self.suspect.saturating_sub(1) };
        self.side.position = next;
        self.room -= cells;
    }
}

/// Starts to take a cache line from its reader, so that a later store need not wait for that.
#[inline(always)]
pub(super) fn prepare_to_write(_word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, and processors that lack it ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _word, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
fn prepare_to_read(_word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(_word).cast());
    }
}

/// A record that is still in its ring. A reader that distrusts the writer copies what it checks.
pub struct Record<'a> {
    /// The kind that it was pushed with.
    pub kind: u8,
    /// Its bytes.
    pub body: &'a [u8],
}

/// The reading end of a [`Ring`].
pub struct Reader {
    side: Side,
}

impl Reader {
    /// Whether no record is waiting.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !has_stamp(self.side.first_word(self.side.position).load(Relaxed), self.side.position)
    }

    /// Starts to fetch a cell that lies a little ahead, for a reader that has found several records waiting.
    #[inline(always)]
    pub fn read_ahead(&self) {
        prepare_to_read(self.side.first_word(self.side.position.wrapping_add(4)));
    }

    /// For a ring that is not empty: starts to fetch the rest of a short record, and the cell after it, all at once.
    #[inline(always)]
    pub fn fetch_front(&self) {
        let (side, position) = (&self.side, self.side.position);
        let cells = cells_for((side.first_word(position).load(Relaxed) as u32 >> 8) as usize);
        (1..=cells.min(FEW_CELLS))
            .for_each(|ahead| prepare_to_read(side.first_word(position.wrapping_add(ahead))));
    }

    /// Hands the next record, if there is one, to `read`, and then frees its room.
    #[inline(always)]
    pub fn pop<T>(&mut self, read: impl FnOnce(Record<'_>) -> T) -> Result<Option<T>, Corrupt> {
        self.pop_if(
            #[inline(always)]
            |record| Some(read(record)),
        )
    }

    /// As [`Reader::pop`], but the record stays where `read` returns `None`.
    #[inline(always)]
    pub fn pop_if<T>(&mut self, read: impl FnOnce(Record<'_>) -> Option<T>) -> Result<Option<T>, Corrupt> {
        let Some((kind, body, len)) = self.front()? else { return Ok(None) };
        // SAFETY: `front` found these bytes inside the ring; the writer leaves them until `advance`.
        let body = unsafe { std::slice::from_raw_parts(self.side.words.address(body), len) };
        let outcome = read(Record { kind, body });
        if outcome.is_some() {
            self.advance(len);
        }
        Ok(outcome)
    }

    /// Starts to take records whose room is not freed yet, so that their bodies can be used together.
    pub fn batch(&mut self) -> Batch<'_> {
        Batch(self)
    }

    /// Whether the writer has found the ring full since the last call. If so, ring its doorbells.
    #[inline(always)]
    pub fn take_stalled(&self) -> bool {
        super::doorbell::light_fence();
        let flag = self.side.control(STALLED);
        flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0
    }

    /// The next record's kind, the index of its body's first word, and its length.
    #[inline(always)]
    pub(super) fn front(&mut self) -> Result<Option<(u8, usize, usize)>, Corrupt> {
        loop {
            // Acquire pairs with the release in `Writer::publish`.
            let word = self.side.first_word(self.side.position).load(Acquire);
            if !has_stamp(word, self.side.position) {
                return Ok(None);
            }
            let (kind, len) = (word as u8, (word as u32 >> 8) as usize);
            let to_end = self.side.cells_to_end();
            if kind != PAD && cells_for(len) <= to_end {
                return Ok(Some((kind, self.side.index(self.side.position) + 1, len)));
            }
            // Padding reaches the end and never starts at the start, so this loops at most once.
            if kind != PAD || cells_for(len) != to_end || to_end == self.side.cells {
                return Err(Corrupt("a record runs past the end of its ring"));
            }
            // A record follows the padding, and the room of both is freed at once.
            self.step(len);
        }
    }

    #[inline(always)]
    fn step(&mut self, len: usize) {
        self.side.position = self.side.position.wrapping_add(cells_for(len));
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, len: usize) {
        self.step(len);
        self.free_room();
    }

    #[inline(always)]
    fn free_room(&self) {
        self.side.control(CURSOR).store(self.side.position.into(), Release);
    }
}

/// Records that have been taken from a ring. Their room is freed when it is dropped.
pub struct Batch<'a>(&'a mut Reader);

impl Batch<'_> {
    /// Hands `read` one record after another, for as long as it tells that it has taken them.
    #[inline]
    pub fn take_while<'a>(
        &'a mut self,
        mut read: impl FnMut(Record<'a>) -> Result<bool, Corrupt>,
    ) -> Result<(), Corrupt> {
        while let Some((kind, body, len)) = self.0.front()? {
            // SAFETY: `front` found these bytes inside the ring; the writer leaves them until the drop.
            let body = unsafe { std::slice::from_raw_parts(self.0.side.words.address(body), len) };
            if !read(Record { kind, body })? {
                break;
            }
            self.0.step(len);
        }
        Ok(())
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.0.free_room();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ring(bytes: usize) -> (Writer, Reader, Words) {
        let ring = Ring::private(bytes);
        (ring.writer().unwrap(), ring.reader().unwrap(), ring.0)
    }

    #[test]
    fn each_end_is_given_out_once_even_by_another_mapping_or_after_it_is_dropped() {
        use crate::shm::{LocalRank, Segment};

        let (segment, file) = Segment::create(1).unwrap();
        let again = Segment::open(file, 1).unwrap();
        let [ring, same] = [segment, again].map(|segment| segment.block(LocalRank(0)).submit_ring());
        assert!(ring.writer().is_some() && same.reader().is_some());
        assert!([ring, same].iter().all(|ring| ring.writer().is_none() && ring.reader().is_none()));
    }

    #[test]
    fn payload_that_looks_like_a_later_stamp_is_not_read_as_a_record() {
        let (mut writer, mut reader, _) = ring(256);
        let forged = (stamp(5) | 1).to_ne_bytes();
        assert!(writer.push(1, 100, |body| body[56..64].copy_from_slice(&forged)));
        for _ in 0..3 {
            assert_eq!(reader.pop(|record| record.kind), Ok(Some(1)));
            assert!(writer.push(1, 0, |_| ()));
        }
        assert_eq!(reader.pop(|record| record.kind), Ok(Some(1)));
        assert!(reader.is_empty());
    }

    #[test]
    fn a_batch_keeps_its_records_from_the_writer_also_across_the_end_of_the_ring() {
        let (mut writer, mut reader, _) = ring(512);
        for _ in 0..5 {
            assert!(writer.push(1, 0, |_| ()) && reader.pop(|_| ()) == Ok(Some(())));
        }
        assert!((1..=3).all(|serial| writer.push(1, 100, |body| body.fill(serial))));
        let (mut batch, mut taken) = (reader.batch(), Vec::new());
        let outcome = batch.take_while(|record| {
            taken.extend((record.body[0] < 3).then_some(record.body));
            Ok(record.body[0] < 3)
        });
        assert!(outcome.is_ok() && !writer.push(1, 100, |body| body.fill(4)));
        assert_eq!(taken, [[1; 100], [2; 100]]);
        drop(batch);
        assert!(writer.push(1, 100, |body| body.fill(4)));
        assert_eq!(reader.pop(|record| record.body[0]), Ok(Some(3)));
    }

    #[test]
    fn a_full_ring_tells_its_reader_once() {
        let (mut writer, reader, _) = ring(128);
        assert!(writer.push(1, 0, |_| ()) && writer.push(1, 0, |_| ()) && !reader.take_stalled());
        assert!(!writer.push(1, 0, |_| ()));
        assert!(reader.take_stalled() && !reader.take_stalled());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn is_a_queue(steps in prop::collection::vec(prop::option::of(0..=504usize), 0..300)) {
            let (mut writer, mut reader, _) = ring(1024);
            let mut model = VecDeque::new();
            for (serial, step) in steps.into_iter().enumerate() {
                match step {
                    Some(len) if writer.push(7, len, |body| body.fill(serial as u8)) => {
                        model.push_back(vec![serial as u8; len]);
                    }
                    Some(_) => prop_assert!(!model.is_empty()),
                    None => prop_assert_eq!(reader.pop(|record| record.body.to_vec()), Ok(model.pop_front())),
                }
            }
        }

        #[test]
        fn a_scribbling_peer_cannot_lead_either_side_out_of_the_ring(noise in any::<[u32; 20]>()) {
            let (mut writer, mut reader, words) = ring(1024);
            for (cell, word) in noise.into_iter().enumerate() {
                let position = reader.side.position;
                reader.side.first_word(position).store(stamp(position) | u64::from(word >> cell), Relaxed);
                words[CURSOR].store(word.into(), Relaxed);
                let inside = |body: &[u8]| body.as_ptr_range().end <= words.address(words.len()).cast_const();
                prop_assert_ne!(reader.pop(|record| inside(record.body)), Ok(Some(false)));
                writer.push(1, word as usize % 500, |body| assert!(inside(body)));
            }
        }
    }
}
