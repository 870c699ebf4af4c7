//! Allocation from this rank's pool, the memory that its neighbours and its daemon can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use outrigger_proto::shm::Pools;
use rangemap::RangeSet;

use crate::process::Process;
use crate::{Class, Error, Result};

/// Keeps apart what different processes write.
const LINE_PAIR: u64 = 128;
const PAGE: u64 = 4096;
/// Below this offset freed memory keeps its pages, which spares the next user their faults.
const KEPT_BYTES: u64 = 16 << 20;
/// So many freed allocations of the least size are kept apart, as each window takes one for its lock.
const SPARES: usize = 64;

pub(crate) struct Heap {
    process: &'static Process,
    /// The free parts of each chunk.
    chunks: Vec<RangeSet<u64>>,
    spares: Vec<u64>,
    /// The size of each allocation, and how many hold it.
    allocations: BTreeMap<u64, (u64, usize)>,
    /// The allocations that the daemon may have registered, and those of them that have been freed.
    pledged: BTreeSet<u64>,
    released: Vec<u64>,
}

impl Heap {
    pub(super) fn new(process: &'static Process) -> Heap {
        Heap {
            process,
            chunks: Pools::chunks().map(|chunk| RangeSet::from_iter([chunk])).collect(),
            spares: Vec::new(),
            allocations: BTreeMap::new(),
            pledged: BTreeSet::new(),
            released: Vec::new(),
        }
    }

    /// The offset and the address of so many bytes, whose content is arbitrary.
    pub fn allocate(&mut self, bytes: usize) -> Result<(u64, *mut u8)> {
        let refusal = |cause| {
            Error::new(Class::NoMem, format!("can't allocate {bytes} bytes of shared memory: {cause}"))
        };
        let offset = self.reserve(bytes).map_err(refusal)?;
        let address = self.process.pools.address(self.process.me(), offset..offset + bytes as u64);
        Ok((offset, address.inspect_err(|_| self.free(offset)).map_err(refusal)?))
    }

    /// As [`Heap::allocate`], but the bytes are zeros. The pages of a large allocation stay untouched.
    pub fn allocate_zeroed(&mut self, bytes: usize) -> Result<(u64, *mut u8)> {
        const WRITTEN_BYTES: usize = 32 << 10;

        let (offset, address) = self.allocate(bytes)?;
        let pages = offset..offset + (bytes as u64).next_multiple_of(PAGE);
        if bytes <= WRITTEN_BYTES || self.process.pools.release(self.process.me(), pages).is_err() {
            // SAFETY: the allocation is that long, and no one else knows of it yet.
            unsafe { address.write_bytes(0, bytes) };
        }
        Ok((offset, address))
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> io::Result<u64> {
        let bytes = bytes.max(1) as u64;
        // The pool is sparse, so only a touch would show that there is too little.
        if bytes > KEPT_BYTES {
            let memory = rustix::system::sysinfo();
            if bytes > (memory.totalram + memory.totalswap) * u64::from(memory.mem_unit) {
                return Err(io::Error::other("the machine has less"));
            }
        }
        let align = if bytes >= PAGE { PAGE } else { LINE_PAIR };
        let size = bytes.next_multiple_of(align);
        if let Some(start) = self.spares.pop_if(|_| size == LINE_PAIR) {
            self.allocations.insert(start, (size, 1));
            return Ok(start);
        }
        for free in &mut self.chunks {
            let fit = |part: &Range<u64>| {
                Some(part.start.next_multiple_of(align)).filter(|start| start + size <= part.end)
            };
            if let Some(start) = free.iter().find_map(fit) {
                free.remove(start..start + size);
                self.allocations.insert(start, (size, 1));
                return Ok(start);
            }
        }
        Err(io::Error::other("the rank's pool is full"))
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocations.values().map(|&(size, _)| size as usize).sum()
    }

    pub fn is_allocated(&self, offset: u64) -> bool {
        self.allocations.contains_key(&offset)
    }

    /// Becomes another holder of the allocation that `inside` lies in, and returns its offset.
    pub fn share(&mut self, inside: u64) -> Option<u64> {
        let (&offset, (size, holders)) = self.allocations.range_mut(..=inside).next_back()?;
        (inside < offset + *size).then(|| {
            *holders += 1;
            offset
        })
    }

    /// The allocation that holds all of `bytes`. Its end will be a [release](Heap::take_release).
    pub(super) fn pledge(&mut self, bytes: &Range<u64>) -> Option<Range<u64>> {
        let (&offset, (size, _)) = self.allocations.range(..=bytes.start).next_back()?;
        (bytes.end <= offset + size).then(|| {
            self.pledged.insert(offset);
            offset..offset + size
        })
    }

    pub(super) fn take_release(&mut self) -> Option<u64> {
        self.released.pop()
    }

    /// Frees an allocation, unless it has another holder.
    pub fn free(&mut self, offset: u64) {
        let Some((size, holders)) = self.allocations.get_mut(&offset) else { return };
        *holders -= 1;
        let (size, 0) = (*size, *holders) else { return };
        self.allocations.remove(&offset);
        self.released.extend(self.pledged.take(&offset));
        if size == LINE_PAIR && self.spares.len() < SPARES {
            return self.spares.push(offset);
        }
        let chunk = Pools::chunks().position(|chunk| chunk.contains(&offset)).expect("it was allocated");
        self.chunks[chunk].insert(offset..offset + size);
        if offset + size > KEPT_BYTES && size >= PAGE {
            // If the kernel refuses, the pages stay for the next allocation.
            let _ = self.process.pools.release(self.process.me(), offset..offset + size);
        }
    }
}
