//! A rank's board: where it posts its values for the exchanges among the ranks of its node.
//!
//! A board is a table of slots, one cache line each, in levels that grow fourfold. A key has one
//! slot on each level and is posted in the first that is free, so posting never waits, and a reader
//! knows where to look. The first word of the key is stored last: a post is there whole or not at
//! all, whenever its poster dies. Keys never repeat, so a slot is not wiped before its next use.

use std::io;
use std::ops::Deref;

use zerocopy::IntoBytes;

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::ring::prepare_to_write;
use super::{LocalRank, Pools, Words};
use crate::control::{ExchangeKey, Value};

const SLOT_WORDS: usize = 8;
const FIRST_SLOTS: usize = 256;
const LEVELS: usize = 12;
/// The pool offsets of the levels after the first, which follows them; 0 where there is none yet.
const DIRECTORY_WORDS: usize = 32;
/// Counts the posts. It ends the directory, in a pair of lines that readers of posts leave alone.
const POSTS: usize = DIRECTORY_WORDS - 1;
pub(super) const BOARD_WORDS: usize = DIRECTORY_WORDS + FIRST_SLOTS * SLOT_WORDS;
/// A longer value is *spilled*: it lies in the pool, and the slot holds its offset.
const INLINE_BYTES: usize = 40;
/// So many spills of up to so many bytes are kept for later posts.
const SPARES: usize = 8;
const SPARE_BYTES: usize = 4 << 10;

/// An exchange's key as boards know it. Consecutive exchanges use consecutive slots.
#[derive(Clone, Copy)]
pub struct PostKey([u64; 2]);

impl From<ExchangeKey> for PostKey {
    #[inline]
    fn from(key: ExchangeKey) -> PostKey {
        let bits = key.id.mix(key.sequence.into()).bits();
        PostKey([(bits as u64).wrapping_add(key.serial), (bits >> 64) as u64])
    }
}

impl PostKey {
    /// A number that is the same in all members of the exchange, by which `outrigger status` finds them.
    pub fn digest(self) -> u64 {
        self.0[0] ^ self.0[1]
    }

    #[inline]
    fn slot(self, level: usize) -> usize {
        self.0[0] as usize % (FIRST_SLOTS << (2 * level))
    }

    /// Stores the key, a length and five words.
    #[inline]
    pub(super) fn write(self, slot: &[AtomicU64], len: usize, content: [u64; 5]) {
        slot[1].store(self.0[1], Relaxed);
        slot[2].store(len as u64, Relaxed);
        slot[3..SLOT_WORDS].iter().zip(content).for_each(|(word, value)| word.store(value, Relaxed));
        slot[0].store(self.0[0], Release);
    }

    #[inline]
    pub(super) fn read(self, slot: &[AtomicU64]) -> Option<(usize, [u64; 5])> {
        // Acquire pairs with the release in `write`.
        (slot[0].load(Acquire) == self.0[0] && slot[1].load(Relaxed) == self.0[1])
            .then(|| (slot[2].load(Relaxed) as usize, std::array::from_fn(|i| slot[3 + i].load(Relaxed))))
    }
}

/// The bytes of a post.
pub enum Post<'a> {
    /// A copy of the slot's words, and how many of their bytes count.
    Inline([u64; 5], usize),
    /// They are still in their poster's pool.
    Spilled(&'a [u8]),
}

impl Deref for Post<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Post::Inline(content, len) => &content.as_bytes()[..*len],
            Post::Spilled(bytes) => bytes,
        }
    }
}

impl From<Post<'_>> for Value {
    #[inline(always)]
    fn from(post: Post<'_>) -> Value {
        match post {
            Post::Inline(content, len) => Value::from_buf_and_len(zerocopy::transmute!(content), len),
            Post::Spilled(bytes) => Value::from_slice(bytes),
        }
    }
}

/// Reads the posts on one rank's board.
pub struct BoardReader {
    words: Words,
    owner: LocalRank,
}

impl BoardReader {
    pub(super) fn new(words: Words, owner: LocalRank) -> BoardReader {
        BoardReader { words, owner }
    }

    /// The slot of `key` on `level`, if the board has that level.
    #[inline(always)]
    fn slot<'a>(
        &'a self,
        pools: &'a Pools,
        key: PostKey,
        level: usize,
    ) -> io::Result<Option<&'a [AtomicU64]>> {
        let start = key.slot(level) * SLOT_WORDS;
        if level == 0 {
            return Ok(Some(&self.words[DIRECTORY_WORDS + start..][..SLOT_WORDS]));
        }
        match self.words[level].load(Relaxed) {
            0 => Ok(None),
            offset => pools.words(self.owner, offset + start as u64 * 8, SLOT_WORDS).map(Some),
        }
    }

    /// How many posts the board has had. A reader that awaits many can watch this in place of looking for
    /// each.
    pub fn posts(&self) -> u64 {
        // Acquire pairs with the release in `BoardWriter::post`.
        self.words[POSTS].load(Acquire)
    }

    /// Hands `take` the value that is posted under `key`, if there is one. Only a member of the exchange may
    /// read it, since the poster keeps a post just until all members have.
    #[inline(always)]
    pub fn read<T>(
        &self,
        pools: &Pools,
        key: PostKey,
        take: impl FnOnce(Post<'_>) -> T,
    ) -> io::Result<Option<T>> {
        for level in 0..LEVELS {
            let Some(slot) = self.slot(pools, key, level)? else { break };
            match key.read(slot) {
                None => {}
                Some((len @ ..=INLINE_BYTES, content)) => return Ok(Some(take(Post::Inline(content, len)))),
                Some((len, [offset, ..])) => {
                    let start = self.spill(pools, offset, len)?.as_ptr().cast();
                    // SAFETY: the words hold so many bytes, which were written before the key and stay while it is read.
                    return Ok(Some(take(Post::Spilled(unsafe { std::slice::from_raw_parts(start, len) }))));
                }
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn spill<'a>(&self, pools: &'a Pools, offset: u64, bytes: usize) -> io::Result<&'a [AtomicU64]> {
        pools.words(self.owner, offset, bytes.div_ceil(8))
    }
}

/// Where a long value lies, and its length. The allocation has the next power of two.
#[derive(Clone, Copy, Default)]
struct Spill {
    offset: u64,
    bytes: usize,
}

/// Holds a post in its slot until it is given to [`BoardWriter::release`].
#[must_use]
pub struct PostHandle {
    level: u8,
    slot: u32,
    spill: Spill,
}

/// Posts on this rank's own board.
pub struct BoardWriter {
    board: BoardReader,
    /// For each level, a bit for each slot that is in use.
    pinned: Vec<Vec<u64>>,
    posts: u64,
    /// The spills of released posts, the oldest first.
    spares: Vec<Spill>,
}

impl BoardWriter {
    pub(super) fn new(board: BoardReader) -> BoardWriter {
        BoardWriter { board, pinned: vec![vec![0; FIRST_SLOTS / 64]], posts: 0, spares: Vec::new() }
    }

    /// Posts `value`. `allocate` gives the offset of so many bytes of this rank's pool.
    #[inline]
    pub fn post(
        &mut self,
        pools: &Pools,
        key: PostKey,
        value: &Value,
        mut allocate: impl FnMut(usize) -> io::Result<u64>,
    ) -> io::Result<PostHandle> {
        let is_free =
            |(level, bits): (usize, &Vec<u64>)| bits[key.slot(level) / 64] >> (key.slot(level) % 64) & 1 == 0;
        let level = self.pinned.iter().enumerate().position(is_free).unwrap_or(self.pinned.len());
        if level == self.pinned.len() {
            if level == LEVELS {
                return Err(io::Error::other("too many exchanges are pending"));
            }
            let slots = FIRST_SLOTS << (2 * level);
            self.board.words[level].store(allocate(slots * SLOT_WORDS * 8)?, Relaxed);
            self.pinned.push(vec![0; slots / 64]);
        }
        let (mut content, mut spill) = ([0u64; 5], Spill::default());
        if value.len() <= INLINE_BYTES {
            content.as_mut_bytes()[..value.len()].copy_from_slice(value);
        } else {
            spill = self.spill(pools, value, allocate)?;
            content[0] = spill.offset;
        }
        let slot = self.board.slot(pools, key, level)?.ok_or(io::ErrorKind::InvalidData)?;
        key.write(slot, value.len(), content);
        // The sequence's next post most likely goes to the next slot.
        prepare_to_write(&self.board.words[DIRECTORY_WORDS + (key.slot(0) + 1) % FIRST_SLOTS * SLOT_WORDS]);
        self.posts += 1;
        self.board.words[POSTS].store(self.posts, Release);
        let slot = key.slot(level);
        self.pinned[level][slot / 64] |= 1 << (slot % 64);
        Ok(PostHandle { level: level as u8, slot: slot as u32, spill })
    }

    #[inline(never)]
    fn spill(
        &mut self,
        pools: &Pools,
        value: &[u8],
        allocate: impl FnOnce(usize) -> io::Result<u64>,
    ) -> io::Result<Spill> {
        let (bytes, room) = (value.len(), value.len().next_power_of_two());
        // The lines of the newest spare are still on their way back from its readers.
        let ready = &self.spares[..self.spares.len().saturating_sub(1)];
        let offset = match ready.iter().position(|spare| spare.bytes.next_power_of_two() == room) {
            Some(place) => self.spares.remove(place).offset,
            None => allocate(room)?,
        };
        let start = self.board.spill(pools, offset, bytes)?.as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the words hold so many bytes, and no one reads them before the key has been written.
        unsafe { start.copy_from_nonoverlapping(value.as_ptr(), bytes) };
        Ok(Spill { offset, bytes })
    }

    /// Frees the slot of a post that all members have read. It may return the offset of an allocation, for the caller to
    /// free.
    #[inline]
    pub fn release(&mut self, pools: &Pools, pin: PostHandle) -> Option<u64> {
        self.pinned[usize::from(pin.level)][pin.slot as usize / 64] &= !(1 << (pin.slot % 64));
        if pin.spill.bytes == 0 { None } else { self.keep(pools, pin.spill) }
    }

    /// Returns the offset of a spill that is not kept: this one, or the oldest.
    #[inline(never)]
    fn keep(&mut self, pools: &Pools, spill @ Spill { offset, bytes }: Spill) -> Option<u64> {
        if bytes > SPARE_BYTES {
            return Some(offset);
        }
        let words = self.board.spill(pools, offset, bytes).unwrap_or_default();
        words.iter().step_by(SLOT_WORDS).for_each(prepare_to_write);
        self.spares.push(spill);
        (self.spares.len() > SPARES).then(|| self.spares.remove(0).offset)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::cell::Cell;
    use std::collections::VecDeque;

    use super::*;
    use crate::Id;

    fn key(object: u64, serial: u64) -> PostKey {
        ExchangeKey { id: Id::ROOT.nth(object), sequence: 0, serial }.into()
    }

    fn board() -> (Pools, BoardReader, BoardWriter) {
        let words = Words::private(BOARD_WORDS);
        let [reader, own] = [words.clone(), words].map(|words| BoardReader::new(words, LocalRank(0)));
        (Pools::create(1).unwrap(), reader, BoardWriter::new(own))
    }

    /// An allocator that hands out each offset once, and counts.
    fn allocator(count: &Cell<usize>) -> impl FnMut(usize) -> io::Result<u64> {
        let mut next = Pools::chunks().nth(10).unwrap().start;
        move |bytes| {
            count.set(count.get() + 1);
            next += bytes as u64;
            Ok(next - bytes as u64)
        }
    }

    #[test]
    fn grows_to_hold_every_pending_post_and_reuses_unpinned_slots() {
        let ((pools, reader, mut writer), count) = (board(), Cell::new(0));
        let mut allocate = allocator(&count);
        let value = |object: u64| Value::from_elem(object as u8, object as usize % 100);

        let pins: Vec<_> =
            (0..5000).map(|i| writer.post(&pools, key(i, 0), &value(i), &mut allocate)).collect();
        for object in 0..5000 {
            let read = |serial| reader.read(&pools, key(object, serial), |post| post.into()).unwrap();
            assert_eq!([read(0), read(1)], [Some(value(object)), None]);
        }
        let freed = pins.into_iter().filter_map(|pin| writer.release(&pools, pin.unwrap())).count();
        assert_eq!(freed, 50 * 59 - SPARES);
        let pin = writer.post(&pools, key(1, 1), &value(1), &mut allocate).unwrap();
        assert_eq!(pin.level, 0);
    }

    #[test]
    fn spills_are_used_again_but_never_while_their_posts_stand() {
        let ((pools, reader, mut writer), count) = (board(), Cell::new(0));
        let (mut allocate, mut standing) = (allocator(&count), VecDeque::new());
        let value = |serial: u64| {
            Value::from_elem(serial as u8, [41, 64, 700, 1024][serial as usize % 4] - serial as usize % 3)
        };
        for serial in 0..1000 {
            let pin = writer.post(&pools, key(0, serial), &value(serial), &mut allocate).unwrap();
            standing.push_back((serial, pin));
            for &(serial, _) in &standing {
                let read = reader.read(&pools, key(0, serial), |post| post.to_vec()).unwrap();
                assert_eq!(read.unwrap(), value(serial).as_slice());
            }
            if standing.len() > 3 {
                assert_eq!(writer.release(&pools, standing.pop_front().unwrap().1), None);
            }
        }
        assert!(count.get() <= 4 + SPARES, "{} allocations", count.get());
    }
}
