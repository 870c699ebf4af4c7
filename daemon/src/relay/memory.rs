//! What one job's ranks share with their daemon: the segment, the pools, and the eventfd that wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::shm::{LocalRank, Pools, Seating, Segment, Words};
use rustix::event::{EventfdFlags, eventfd};

use crate::lanes::Counts;

/// The first of the counters that tell of checkpoints.
const CHECKPOINTS: usize = 8;

pub struct Memory {
    pub segment: Segment,
    segment_file: OwnedFd,
    pub pools: Pools,
    /// Each write raises an event, so it is never read.
    pub waker: OwnedFd,
    counters: Words,
}

impl Memory {
    pub fn create(seating: Seating) -> io::Result<Memory> {
        let (segment, segment_file) = Segment::create(seating)?;
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Memory {
            counters: segment.counters(),
            segment,
            segment_file,
            pools: Pools::create(seating.seats)?,
            waker,
        })
    }

    /// Takes another process's [`Memory::files`].
    pub fn open([segment_file, pools, waker]: [OwnedFd; 3], seating: Seating) -> io::Result<Memory> {
        let segment = Segment::open(&segment_file, seating)?;
        Ok(Memory {
            counters: segment.counters(),
            segment,
            segment_file,
            pools: Pools::open(pools, seating.seats),
            waker,
        })
    }

    /// The segment, the pools and the waker.
    pub fn files(&self) -> [BorrowedFd<'_>; 3] {
        [self.segment_file.as_fd(), self.pools.file(), self.waker.as_fd()]
    }

    /// The size of the pages that have been touched.
    pub fn resident_bytes(&self) -> u64 {
        [Segment::resident_bytes(&self.segment_file), self.pools.resident_bytes()].into_iter().flatten().sum()
    }

    /// What the ranks have passed to each other.
    pub fn bytes_moved(&self) -> u64 {
        let blocks = (0..self.segment.ranks()).map(|local| self.segment.block(LocalRank(local)));
        blocks.map(|block| block.bytes_moved()).fold(0, u64::wrapping_add)
    }

    /// Stores the counts of what has been sent and received, for the job's own daemon to show in `outrigger
    /// status`.
    pub fn publish(&self, counts: [Counts; 2]) {
        let values = counts.into_iter().flat_map(|Counts { records, bytes }| [records, bytes]);
        self.counters.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Stores the bytes that checkpoints take, their limit, and the number of parts.
    pub fn publish_checkpoints(&self, usage: [u64; 3]) {
        self.counters[CHECKPOINTS..].iter().zip(usage).for_each(|(word, value)| word.store(value, Relaxed));
    }

    pub fn checkpoints(&self) -> [u64; 3] {
        std::array::from_fn(|word| self.counters[CHECKPOINTS + word].load(Relaxed))
    }

    /// With what the ranks have counted on their direct lanes.
    pub fn published(&self) -> [Counts; 2] {
        let blocks: Vec<_> =
            (0..self.segment.ranks()).map(|local| self.segment.block(LocalRank(local))).collect();
        let count = |word: usize| {
            let direct = blocks.iter().map(|block| block.lane_counters()[word].load(Relaxed));
            direct.fold(self.counters[word].load(Relaxed), u64::wrapping_add)
        };
        [0, 2].map(|first| Counts { records: count(first), bytes: count(first + 1) })
    }
}
