//! The memory that ranks allocate for windows, `MPI_Alloc_mem`, locks and large boards.
//!
//! Each rank of a node has a pool, from which it alone allocates, and which its neighbours and daemon reach by
//! offset. No allocation spans two of its parts, which are of two sorts:
//!
//! - *Chunks* hold what is small. Each is twice the last, and stays mapped from a process's first use of it.
//! - An [`Extent`] is as large as its owner needs it, and lasts until that drops it. Others map it for a [`View`].
//!
//! The *head* is mapped whole. It has each rank's first chunk, and its directory of the other parts.

mod extent;
mod region;
#[cfg(all(test, not(loom)))]
mod tests;
mod view;

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Resource, getrlimit};

pub use self::extent::Extent;
pub use self::region::{MappedRegion, Regions};
pub use self::view::View;
use super::Words;
use super::atomic::AtomicU64;
use super::atomic::Ordering::SeqCst;
use crate::id::LocalRank;
use crate::map::{self, Map};

/// An offset has a slot's number above this bit. The chunks are slot 0, and each other slot may have an extent.
const SLOT_SHIFT: u32 = 44;
const SLOTS: usize = 512;
/// Chunk `k` covers the offsets from `2^(FIRST + k)` to twice that, so offset 0 is in none.
const FIRST: u32 = 19;
const CHUNKS: usize = 22;
/// A multiple of every page size.
const GRAIN: usize = 64 << 10;

/// The words of a directory. The daemon sets the first once the rank is dead and no device reads its pool.
const IS_DEAD: usize = 0;
/// The id of each chunk's System V segment, plus one.
const CHUNK_IDS: usize = 16;
/// The [`ExtentEntry`] of each slot.
const ENTRIES: usize = CHUNK_IDS + CHUNKS.next_multiple_of(16);
/// For each rank of the node, a bit for each of its extents that this rank uses.
const USES: usize = ENTRIES + SLOTS;

static ADDRESS_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::As).current);

/// An extent's size in grains, and above that the id of its System V segment. 0 for an empty slot.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ExtentEntry(u64);

impl ExtentEntry {
    fn new(bytes: usize, id: u32) -> ExtentEntry {
        ExtentEntry(u64::from(id) << 32 | (bytes / GRAIN) as u64)
    }

    fn bytes(self) -> usize {
        self.0 as u32 as usize * GRAIN
    }

    fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

struct Head {
    map: Arc<Map>,
    words: Words,
    /// Whether all parts lie in the file. If not, each is a System V segment.
    is_file: bool,
}

struct Chunk {
    map: Arc<Map>,
    /// Where in the mapping it starts.
    at: usize,
    words: Words,
}

type Chunks = [OnceLock<Chunk>; CHUNKS];

struct Shared {
    file: OwnedFd,
    head: OnceLock<Head>,
    chunks: Box<[OnceLock<Box<Chunks>>]>,
    viewed: Mutex<view::Viewed>,
}

/// The pools of all ranks of a node.
#[derive(Clone)]
pub struct Pools(Arc<Shared>);

fn outside() -> io::Error {
    io::Error::other("the bytes lie in no part of a pool")
}

/// An offset's slot, and its place there.
fn split(offset: u64) -> (usize, usize) {
    ((offset >> SLOT_SHIFT) as usize, (offset % (1 << SLOT_SHIFT)) as usize)
}

fn directory_words(ranks: usize) -> usize {
    (USES + ranks * SLOTS / 64).next_multiple_of(16)
}

fn head_bytes(ranks: usize) -> usize {
    (ranks << FIRST) + (ranks * directory_words(ranks) * 8).next_multiple_of(GRAIN)
}

/// The room that each slot has in the file, whose size must stay below 2⁶³.
fn stride(ranks: usize) -> u64 {
    ((1 << 62) / (ranks * SLOTS).next_power_of_two() as u64).min(1 << SLOT_SHIFT)
}

impl Head {
    fn new(file: &OwnedFd, map: Map) -> io::Result<Head> {
        let map = Arc::new(map);
        Ok(Head { words: Words::of(map.clone()), map, is_file: map::segment_of(file)?.is_none() })
    }
}

impl Pools {
    /// Makes the pools of a node of so many ranks. Other processes open them by [`Pools::file`].
    pub fn create(ranks: usize) -> io::Result<Pools> {
        let bytes = (1 + ranks * SLOTS) as u64 * stride(ranks);
        let (file, map) = map::create("outrigger-pools", bytes, head_bytes(ranks))?;
        let (head, pools) = (Head::new(&file, map)?, Pools::open(file, ranks));
        pools.0.head.get_or_init(|| head);
        Ok(pools)
    }

    /// Takes another process's [`Pools::file`]. Nothing is mapped until it is used.
    pub fn open(file: OwnedFd, ranks: usize) -> Pools {
        let chunks = (0..ranks).map(|_| OnceLock::new()).collect();
        Pools(Arc::new(Shared { file, head: OnceLock::new(), chunks, viewed: Mutex::default() }))
    }

    /// The descriptor to pass to another process.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }

    /// The offsets of each chunk of a pool.
    pub fn chunks() -> impl Iterator<Item = Range<u64>> {
        (FIRST..FIRST + CHUNKS as u32).map(|log| 1 << log..2 << log)
    }

    /// Whether an offset is in a chunk, and not in an extent.
    pub fn is_in_chunk(offset: u64) -> bool {
        split(offset).0 == 0
    }

    /// How many bytes of its extents each rank may ask others to map, so that they keep most of their `ulimit -v`.
    pub fn allowance(&self) -> u64 {
        ADDRESS_LIMIT.map_or(u64::MAX, |limit| limit / 8 / self.ranks() as u64)
    }

    /// The size of the pages that have been touched.
    pub fn resident_bytes(&self) -> io::Result<u64> {
        let mut ids = Vec::new();
        for owner in (0..self.ranks()).filter(|_| self.head().is_ok_and(|head| !head.is_file)) {
            let directory = self.directory(LocalRank(owner))?;
            let chunks = directory[CHUNK_IDS..ENTRIES].iter().map(|word| word.load(SeqCst) as u32);
            let extents = directory[ENTRIES..USES].iter().map(|word| ExtentEntry(word.load(SeqCst)));
            ids.extend(chunks.filter_map(|id| id.checked_sub(1)));
            ids.extend(extents.filter(|entry| entry.bytes() > 0).map(ExtentEntry::id));
        }
        map::resident_bytes(self.file(), &ids)
    }

    fn ranks(&self) -> usize {
        self.0.chunks.len()
    }

    fn head(&self) -> io::Result<&Head> {
        if let Some(head) = self.0.head.get() {
            return Ok(head);
        }
        let head = Head::new(&self.0.file, map::open(self.file(), head_bytes(self.ranks()))?)?;
        Ok(self.0.head.get_or_init(|| head))
    }

    fn directory(&self, owner: LocalRank) -> io::Result<&[AtomicU64]> {
        let (first, words) = ((self.ranks() << FIRST) / 8, directory_words(self.ranks()));
        let all = &self.head()?.words[first..][..self.ranks() * words];
        all.chunks(words).nth(owner.0).ok_or_else(outside)
    }

    /// Where a slot starts in the file.
    fn position(&self, owner: LocalRank, slot: usize) -> u64 {
        (1 + owner.0 * SLOTS + slot) as u64 * stride(self.ranks())
    }

    /// Gives whole pages of a mapping back to the system. They start at `position`, if they lie in the file.
    fn discard(&self, position: u64, map: &Map, at: usize, bytes: usize) -> io::Result<()> {
        // Unlike advice on a mapping, a hole also works for a program that has locked its memory.
        if self.head()?.is_file { self.punch(position, bytes) } else { map.discard(at, bytes, true) }
    }

    fn punch(&self, position: u64, bytes: usize) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(self.file(), flags, position, bytes as u64)?)
    }

    /// The chunk that holds `bytes`, and where in it they start.
    fn locate(&self, owner: LocalRank, bytes: Range<u64>) -> io::Result<(&Chunk, usize)> {
        let log = bytes.start.checked_ilog2().ok_or_else(outside)?;
        let chunks = self.0.chunks.get(owner.0).ok_or_else(outside)?.get_or_init(Box::default);
        let (number, size) = (log.wrapping_sub(FIRST) as usize, 1 << log);
        let place = chunks.get(number).ok_or_else(outside)?;
        if !(bytes.start..=2 * size).contains(&bytes.end) {
            return Err(outside());
        }
        let chunk = match place.get() {
            Some(chunk) => chunk,
            None => self.map_chunk(owner, number).map(|chunk| place.get_or_init(|| chunk))?,
        };
        Ok((chunk, (bytes.start - size) as usize))
    }

    #[cold]
    fn map_chunk(&self, owner: LocalRank, number: usize) -> io::Result<Chunk> {
        let (head, bytes) = (self.head()?, 1 << FIRST << number);
        let (map, at) = match number {
            0 => (head.map.clone(), owner.0 << FIRST),
            _ if head.is_file => {
                (Map::file(self.file(), self.position(owner, 0) + bytes as u64, bytes)?.into(), 0)
            }
            _ => (self.attach_chunk(owner, number, bytes)?.into(), 0),
        };
        Ok(Chunk { words: Words::of(map.clone()).part(at / 8, bytes / 8), map, at })
    }

    /// The first to need a chunk makes its segment.
    fn attach_chunk(&self, owner: LocalRank, number: usize, bytes: usize) -> io::Result<Map> {
        let word = &self.directory(owner)?[CHUNK_IDS + number];
        if word.load(SeqCst) == 0 {
            let (map, id) = Map::new_segment(bytes)?;
            if word.compare_exchange(0, u64::from(id) + 1, SeqCst, SeqCst).is_ok() {
                return Ok(map);
            }
        }
        Map::segment((word.load(SeqCst) as u32).wrapping_sub(1), bytes)
    }

    /// Where these bytes of one of `owner`'s chunks are in this process, for as long as `self` lives.
    pub fn address(&self, owner: LocalRank, bytes: Range<u64>) -> io::Result<*mut u8> {
        self.locate(owner, bytes).map(|(chunk, start)| chunk.words.address(0).wrapping_add(start))
    }

    /// So many words of one of `owner`'s chunks.
    pub fn words(&self, owner: LocalRank, offset: u64, len: usize) -> io::Result<&[AtomicU64]> {
        let (chunk, start) = self.locate(owner, offset..offset.saturating_add(len as u64 * 8))?;
        Ok(&chunk.words[start / 8..][..len])
    }

    /// The offset of the byte at `address`, if that is in one of `owner`'s chunks.
    pub fn offset_of(&self, owner: LocalRank, address: *const u8) -> Option<u64> {
        let mut mapped = self.0.chunks[owner.0].get()?.iter().filter_map(OnceLock::get);
        mapped.find_map(|Chunk { words, .. }| {
            let (start, size) = (address.addr().checked_sub(words.address(0).addr())?, words.len() * 8);
            (start < size).then_some((size + start) as u64)
        })
    }

    /// Gives whole pages of a chunk back to the system. They read as zeros afterwards.
    pub fn release(&self, owner: LocalRank, pages: Range<u64>) -> io::Result<()> {
        let (chunk, start) = self.locate(owner, pages.clone())?;
        let (at, is_in_head) = (chunk.at + start, pages.start < 2 << FIRST);
        let position = if is_in_head { at as u64 } else { self.position(owner, 0) + pages.start };
        self.discard(position, &chunk.map, at, (pages.end - pages.start) as usize)
    }
}
