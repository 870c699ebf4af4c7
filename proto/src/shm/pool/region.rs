//! The regions in which a daemon holds checkpoints.
//!
//! They lie in the pools' file, which every rank of the node has, but behind its head and so in no rank's pool. The daemon
//! maps none of them. Where the pools are in System V segments, each region is one too.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use rangemap::RangeSet;
use rustix::io::{pread, pwrite};

use super::{ADDRESS_LIMIT, GRAIN, Pools, stride};
use crate::checkpoint::{Region, RegionAddress};
use crate::map::Map;

/// So many bytes go back to the system at a time, which takes well under a millisecond.
const RELEASE_STEP: u64 = 2 << 20;

/// The daemon's allocator of regions.
#[derive(Clone)]
pub struct Regions(Rc<RegionSpace>);

struct RegionSpace {
    pools: Pools,
    vacant: RefCell<RangeSet<u64>>,
    /// What has been dropped, and still has its pages: bytes of the file, or of a segment.
    dropped: RefCell<VecDeque<(Range<u64>, Option<Map>)>>,
}

struct SharedRegion {
    space: Rc<RegionSpace>,
    address: RegionAddress,
    segment: Option<Map>,
}

/// A region as a rank sees it.
pub struct MappedRegion(Map);

impl Regions {
    /// There must be only one for a node's pools.
    pub fn new(pools: Pools) -> Regions {
        let end = stride(pools.ranks());
        let vacant = RefCell::new(RangeSet::from_iter(std::iter::once(end / 2..end)));
        Regions(Rc::new(RegionSpace { pools, vacant, dropped: RefCell::default() }))
    }

    /// A region of at least so many bytes, which costs nothing until it is written.
    pub fn allocate(&self, bytes: u64) -> Option<Box<dyn Region>> {
        let bytes = bytes.max(1).checked_next_multiple_of(GRAIN as u64)?;
        let (position, segment) = if self.0.pools.head().ok()?.is_file {
            let mut vacant = self.0.vacant.borrow_mut();
            let position = vacant.iter().find(|range| range.end - range.start >= bytes)?.start;
            vacant.remove(position..position + bytes);
            (position, None)
        } else {
            let (map, id) = Map::new_segment(bytes as usize).ok()?;
            (id.into(), Some(map))
        };
        Some(Box::new(SharedRegion {
            space: self.0.clone(),
            address: RegionAddress { position, bytes },
            segment,
        }))
    }

    /// Whether regions have been dropped whose pages have not all been released.
    #[inline]
    pub fn is_releasing(&self) -> bool {
        !self.0.dropped.borrow().is_empty()
    }

    /// Gives some pages of dropped regions back to the system. All at once would hold the daemon up.
    pub fn release_some(&self) {
        let (mut dropped, mut budget) = (self.0.dropped.borrow_mut(), RELEASE_STEP);
        while let Some((left, segment)) = dropped.front_mut().filter(|_| budget > 0) {
            let (start, bytes) = (left.start, budget.min(left.end - left.start));
            // If the kernel refuses, the pages stay until they are used again or the job ends.
            match segment {
                Some(map) => _ = map.discard(start as usize, bytes as usize, true),
                None => {
                    _ = self.0.pools.punch(start, bytes as usize);
                    self.0.vacant.borrow_mut().insert(start..start + bytes);
                }
            }
            (left.start, budget) = (start + bytes, budget - bytes);
            dropped.pop_front_if(|(left, _)| left.is_empty());
        }
    }
}

impl SharedRegion {
    fn check(&self, at: u64, len: usize) -> io::Result<()> {
        let fits = at.checked_add(len as u64).is_some_and(|end| end <= self.address.bytes);
        fits.then_some(()).ok_or_else(|| io::Error::other("the bytes lie outside their region"))
    }
}

fn whole(moved: usize, len: usize) -> io::Result<()> {
    (moved == len).then_some(()).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

impl Region for SharedRegion {
    fn address(&self) -> RegionAddress {
        self.address
    }

    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.check(at, out.len())?;
        let Some(map) = &self.segment else {
            return whole(pread(self.space.pools.file(), &mut *out, self.address.position + at)?, out.len());
        };
        // SAFETY: the bytes lie in the mapping. A rank that writes them out of turn only spoils their values.
        unsafe { map.address(at as usize).copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    fn write(&self, at: u64, data: &[u8]) -> io::Result<()> {
        self.check(at, data.len())?;
        let Some(map) = &self.segment else {
            return whole(pwrite(self.space.pools.file(), data, self.address.position + at)?, data.len());
        };
        // SAFETY: the bytes lie in the mapping, to which there is no reference.
        unsafe { map.address(at as usize).copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        let start = if self.segment.is_some() { 0 } else { self.address.position };
        self.space.dropped.borrow_mut().push_back((start..start + self.address.bytes, self.segment.take()));
    }
}

impl Pools {
    /// For a rank: maps a region that its daemon has lent it.
    pub fn map_region(&self, RegionAddress { position, bytes }: RegionAddress) -> io::Result<MappedRegion> {
        let map = match self.head()?.is_file {
            true => Map::file(self.file(), position, bytes as usize)?,
            false => Map::segment(position as u32, bytes as usize)?,
        };
        map.keep_from_children().map(|()| MappedRegion(map))
    }

    /// Whether a mapping of a region is worth keeping for its next use. It is not where addresses are limited.
    pub fn may_keep_regions_mapped(&self) -> bool {
        ADDRESS_LIMIT.is_none()
    }
}

impl MappedRegion {
    /// Where it starts in this process.
    pub fn address(&self) -> *mut u8 {
        self.0.address(0)
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }
}
