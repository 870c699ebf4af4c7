//! A rank's board: where it posts its values for the exchanges among the ranks of its node.
//!
//! A board is a table of slots, one cache line each, in levels that grow fourfold. A key has one
//! slot on each level and is posted in the first that is free, so posting never waits, and a reader
//! knows where to look. The first word of the key is stored last: a post is there whole or not at
//! all, whenever its poster dies. Keys never repeat, so a slot is not wiped before its next use.

use std::io;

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
/// A longer value lies in the pool, and the slot holds its offset.
const INLINE_BYTES: usize = 40;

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
        take: impl FnOnce(Value) -> T,
    ) -> io::Result<Option<T>> {
        for level in 0..LEVELS {
            let Some(slot) = self.slot(pools, key, level)? else { break };
            match key.read(slot) {
                None => {}
                Some((len @ ..=INLINE_BYTES, content)) => {
                    return Ok(Some(take(Value::from_buf_and_len(zerocopy::transmute!(content), len))));
                }
                Some((len, [offset, ..])) => {
                    return self.read_spilled(pools, offset, len).map(take).map(Some);
                }
            }
        }
        Ok(None)
    }

    #[cold]
    fn read_spilled(&self, pools: &Pools, offset: u64, len: usize) -> io::Result<Value> {
        let words = pools.words(self.owner, offset, len.div_ceil(8))?;
        let mut value = Value::from_elem(0, words.len() * 8);
        for (part, word) in value.chunks_exact_mut(8).zip(words) {
            part.copy_from_slice(&word.load(Relaxed).to_ne_bytes());
        }
        value.truncate(len);
        Ok(value)
    }
}

/// Holds a post in its slot until it is given to [`BoardWriter::release`].
#[must_use]
pub struct PostHandle {
    level: u8,
    slot: u32,
    spill: u64,
}

/// Posts on this rank's own board.
pub struct BoardWriter {
    board: BoardReader,
    /// For each level, a bit for each slot that is in use.
    pinned: Vec<Vec<u64>>,
    posts: u64,
}

impl BoardWriter {
    pub(super) fn new(board: BoardReader) -> BoardWriter {
        BoardWriter { board, pinned: vec![vec![0; FIRST_SLOTS / 64]], posts: 0 }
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
        let (mut content, mut spill) = ([0u64; 5], 0);
        if value.len() <= INLINE_BYTES {
            content.as_mut_bytes()[..value.len()].copy_from_slice(value);
        } else {
            spill = allocate(value.len().next_multiple_of(8))?;
            content[0] = spill;
            for (word, part) in
                pools.words(self.board.owner, spill, value.len().div_ceil(8))?.iter().zip(value.chunks(8))
            {
                let mut bytes = [0; 8];
                bytes[..part.len()].copy_from_slice(part);
                word.store(u64::from_ne_bytes(bytes), Relaxed);
            }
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

    /// Frees the slot of a post that all members have read. If the value was too long for the slot, it
    /// returns the offset of its allocation, for the caller to free.
    #[inline]
    pub fn release(&mut self, pin: PostHandle) -> Option<u64> {
        self.pinned[usize::from(pin.level)][pin.slot as usize / 64] &= !(1 << (pin.slot % 64));
        (pin.spill != 0).then_some(pin.spill)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Id;

    fn key(object: u64, serial: u64) -> PostKey {
        ExchangeKey { id: Id::ROOT.nth(object), sequence: 0, serial }.into()
    }

    #[test]
    fn grows_to_hold_every_pending_post_and_reuses_unpinned_slots() {
        let (pools, words) = (Pools::create(1).unwrap(), Words::private(BOARD_WORDS));
        let reader = BoardReader::new(words.clone(), LocalRank(0));
        let mut writer = BoardWriter::new(BoardReader::new(words, LocalRank(0)));
        let mut next = Pools::chunks().nth(10).unwrap().start;
        let mut allocate = |bytes: usize| {
            next += bytes as u64;
            Ok(next - bytes as u64)
        };
        let value = |object: u64| Value::from_elem(object as u8, object as usize % 100);

        let pins: Vec<_> =
            (0..5000).map(|i| writer.post(&pools, key(i, 0), &value(i), &mut allocate)).collect();
        for object in 0..5000 {
            assert_eq!(reader.read(&pools, key(object, 0), |value| value).unwrap(), Some(value(object)));
            assert_eq!(reader.read(&pools, key(object, 1), |value| value).unwrap(), None);
        }
        let spilled = pins.into_iter().filter_map(|pin| writer.release(pin.unwrap())).count();
        assert_eq!(spilled, 50 * 59);
        let pin = writer.post(&pools, key(1, 1), &value(1), &mut allocate).unwrap();
        assert_eq!(pin.level, 0);
    }
}
