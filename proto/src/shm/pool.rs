//! The memory that ranks allocate for windows, `MPI_Alloc_mem` and large boards.
//!
//! Each rank of a node has a pool: a sparse stretch of one memfd, from which it alone allocates and
//! which its neighbours and daemon can reach by offset. A pool is a series of chunks, each twice the
//! last, and a process maps a chunk when it first needs it. No allocation spans two chunks.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::Words;
use super::atomic::AtomicU64;
use super::words::sealed_file;

/// Chunk `k` covers the offsets from `2^(FIRST + k)` to twice that, so offset 0 is in none.
const FIRST: u32 = 22;
const CHUNKS: usize = 22;
const POOL_BYTES: u64 = 1 << (FIRST + CHUNKS as u32);

/// A rank's place among those of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(pub usize);

type Pool = [OnceLock<Words>; CHUNKS];

/// The pools of all ranks of a node.
pub struct Pools {
    file: OwnedFd,
    chunks: Box<[OnceLock<Box<Pool>>]>,
}

impl Pools {
    pub fn create(ranks: usize) -> io::Result<Pools> {
        Ok(Pools::open(sealed_file("outrigger-pools", ranks as u64 * POOL_BYTES)?, ranks))
    }

    pub fn open(file: OwnedFd, ranks: usize) -> Pools {
        Pools { file, chunks: (0..ranks).map(|_| OnceLock::new()).collect() }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The offsets of each chunk of a pool.
    pub fn chunks() -> impl Iterator<Item = Range<u64>> {
        (FIRST..FIRST + CHUNKS as u32).map(|log| 1 << log..2 << log)
    }

    /// The chunk that holds `bytes`, and where in it they start.
    fn locate(&self, owner: Local, bytes: Range<u64>) -> io::Result<(&Words, usize)> {
        let outside = || io::Error::other("the bytes lie in no chunk of a pool");
        let log = bytes.start.checked_ilog2().ok_or_else(outside)?;
        let chunks = self.chunks.get(owner.0).ok_or_else(outside)?.get_or_init(Box::default);
        let chunk = chunks.get(log.wrapping_sub(FIRST) as usize).ok_or_else(outside)?;
        let size = 1 << log;
        if !(bytes.start..=2 * size).contains(&bytes.end) {
            return Err(outside());
        }
        let words = match chunk.get() {
            Some(words) => words,
            None => {
                let words = Words::map(&self.file, owner.0 as u64 * POOL_BYTES + size, size as usize, true)?;
                chunk.get_or_init(|| words)
            }
        };
        Ok((words, (bytes.start - size) as usize))
    }

    /// Where these bytes of `owner`'s pool are in this process, for as long as `self` lives.
    pub fn address(&self, owner: Local, bytes: Range<u64>) -> io::Result<*mut u8> {
        self.locate(owner, bytes).map(|(words, start)| words.address(0).wrapping_add(start))
    }

    /// A mapping of these bytes alone, for a device. A child of `fork` does not get it.
    pub fn map(&self, owner: Local, bytes: Range<u64>) -> io::Result<MmapRaw> {
        self.locate(owner, bytes.clone())?;
        let (start, len) = (owner.0 as u64 * POOL_BYTES + bytes.start, (bytes.end - bytes.start) as usize);
        let map = MmapOptions::new().offset(start).len(len).map_raw(&self.file)?;
        map.advise(Advice::DontFork).map(|()| map)
    }

    pub fn words(&self, owner: Local, offset: u64, len: usize) -> io::Result<&[AtomicU64]> {
        let (words, start) = self.locate(owner, offset..offset.saturating_add(len as u64 * 8))?;
        Ok(&words[start / 8..][..len])
    }

    /// The offset in `owner`'s pool of the `len` bytes at `address`, if that is where they are.
    pub fn offset_of(&self, owner: Local, address: *const u8, len: usize) -> Option<u64> {
        let mut mapped = self.chunks[owner.0].get()?.iter().filter_map(OnceLock::get);
        mapped.find_map(|words| {
            let (start, size) = (address.addr().checked_sub(words.address(0).addr())?, words.len() * 8);
            (start < size && len <= size - start).then_some((size + start) as u64)
        })
    }

    /// Gives the pages of these bytes back to the system. They read as zeros afterwards.
    pub fn release(&self, owner: Local, bytes: Range<u64>) -> io::Result<()> {
        use rustix::fs::{FallocateFlags as Flags, fallocate};
        let start = owner.0 as u64 * POOL_BYTES + bytes.start;
        Ok(fallocate(&self.file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, start, bytes.end - bytes.start)?)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn an_offset_names_the_same_word_in_every_mapping() {
        let ours = Pools::create(2).unwrap();
        let theirs = Pools::open(ours.file().try_clone_to_owned().unwrap(), 2);
        let offset = Pools::chunks().nth(3).unwrap().start + 4096;
        ours.words(Local(1), offset, 1).unwrap()[0].store(7, Relaxed);
        assert_eq!(theirs.words(Local(1), offset, 1).unwrap()[0].load(Relaxed), 7);
        assert_eq!(theirs.words(Local(0), offset, 1).unwrap()[0].load(Relaxed), 0);
        let address = ours.address(Local(1), offset..offset + 8).unwrap();
        assert_eq!(ours.offset_of(Local(1), address, 8), Some(offset));
        ours.release(Local(1), offset..offset + 4096).unwrap();
        assert_eq!(theirs.words(Local(1), offset, 1).unwrap()[0].load(Relaxed), 0);
    }

    #[test]
    fn bytes_outside_a_chunk_are_refused() {
        let pools = Pools::create(1).unwrap();
        let Range { start, end } = Pools::chunks().next().unwrap();
        for bytes in [0..8, 8..16, end - 4..end + 4, start + 8..start, u64::MAX - 8..u64::MAX] {
            assert!(pools.address(Local(0), bytes).is_err());
        }
        assert!(pools.address(Local(1), start..end).is_err());
    }
}
