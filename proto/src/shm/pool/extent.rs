//! An extent of a pool, as its owner holds it.

use std::io;
use std::ops::Range;

use super::super::atomic::Ordering::SeqCst;
use super::{ENTRIES, ExtentEntry, GRAIN, LocalRank, Pools, SLOT_SHIFT, SLOTS, split, stride};
use crate::map::Map;

/// A part of a rank's pool that starts as zeros. Dropping it gives its pages and its addresses back.
pub struct Extent {
    pools: Pools,
    owner: LocalRank,
    slot: usize,
    map: Map,
    is_shared: bool,
}

impl Pools {
    /// Adds an extent of at least `bytes` to the pool of `owner`, which must be the caller. If it
    /// `needs_file` and the pools are in System V segments, the extent is private to this process.
    pub fn grow(&self, owner: LocalRank, bytes: usize, needs_file: bool) -> io::Result<Extent> {
        let (entries, is_file) = (&self.directory(owner)?[ENTRIES..][..SLOTS], self.head()?.is_file);
        let bytes =
            bytes.checked_next_multiple_of(GRAIN).filter(|&bytes| (bytes as u64) < stride(self.ranks()));
        let slot = (1..SLOTS).find(|&slot| entries[slot].load(SeqCst) == 0);
        let (bytes, slot) = bytes.zip(slot).ok_or_else(|| io::Error::other("the rank's pool is full"))?;
        let (map, entry) = match (is_file, needs_file) {
            (true, _) => {
                (Map::file(self.file(), self.position(owner, slot), bytes)?, ExtentEntry::new(bytes, 0))
            }
            (false, false) => Map::new_segment(bytes).map(|(map, id)| (map, ExtentEntry::new(bytes, id)))?,
            // The slot is taken, but has nothing for others.
            (false, true) => (Map::private(bytes)?, ExtentEntry::new(0, u32::MAX)),
        };
        entries[slot].store(entry.0, SeqCst);
        Ok(Extent { pools: self.clone(), owner, slot, map, is_shared: entry.bytes() > 0 })
    }
}

impl Extent {
    /// The offsets by which others name its bytes.
    pub fn offsets(&self) -> Range<u64> {
        let start = (self.slot as u64) << SLOT_SHIFT;
        start..start + self.map.bytes as u64
    }

    /// Its size, which may be more than was asked for.
    pub fn bytes(&self) -> usize {
        self.map.bytes
    }

    /// Where it starts in this process.
    pub fn address(&self) -> *mut u8 {
        self.map.address(0)
    }

    /// Whether others can view it.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Where it starts in [`Pools::file`], if it is shared and needed a file.
    pub fn position(&self) -> u64 {
        self.pools.position(self.owner, self.slot)
    }

    /// Gives whole pages back to the system. They read as zeros afterwards.
    pub fn release(&self, pages: Range<u64>) -> io::Result<()> {
        let (at, bytes) = (split(pages.start).1, (pages.end - pages.start) as usize);
        match self.is_shared {
            true => self.pools.discard(self.position() + at as u64, &self.map, at, bytes),
            false => self.map.discard(at, bytes, false),
        }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        // If the kernel refuses, the pages stay until the job ends.
        let _ = self.release(self.offsets());
        if let Ok(directory) = self.pools.directory(self.owner) {
            directory[ENTRIES + self.slot].store(0, SeqCst);
        }
    }
}
