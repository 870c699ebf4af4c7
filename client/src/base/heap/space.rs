//! The free space of an arena: best fit in logarithmic time, and a count of the free pages that may be
//! resident.
//!
//! Such pages are called *dirty*. Adjacent free blocks are always merged, except across the border of two
//! chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use outrigger_proto::shm::Pools;

#[derive(Clone)]
struct FreeBlock {
    bytes: Range<u64>,
    /// A range that covers all of its bytes that may be resident.
    dirty: Range<u64>,
}

#[derive(Default)]
pub struct Space {
    /// By their starts.
    blocks: BTreeMap<u64, FreeBlock>,
    /// The length and the start of each.
    by_length: BTreeSet<(u64, u64)>,
    /// The starts of those that have pages to release.
    dirty: BTreeSet<u64>,
    dirty_bytes: u64,
}

/// The whole pages within `bytes`.
pub fn pages_in(bytes: &Range<u64>) -> Range<u64> {
    let mask = rustix::param::page_size() as u64 - 1;
    (bytes.start + mask) & !mask..bytes.end & !mask
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl FreeBlock {
    /// The pages that it shares with no allocation, and that may be resident.
    fn dirty_pages(&self) -> Option<Range<u64>> {
        let mask = rustix::param::page_size() as u64 - 1;
        let touched = self.dirty.start & !mask..(self.dirty.end + mask) & !mask;
        Some(overlap(&touched, &pages_in(&self.bytes)))
            .filter(|pages| !pages.is_empty() && !self.dirty.is_empty())
    }

    fn merge(self, next: FreeBlock) -> FreeBlock {
        let dirty = match (self.dirty.is_empty(), next.dirty.is_empty()) {
            (true, _) => next.dirty,
            (_, true) => self.dirty,
            _ => self.dirty.start..next.dirty.end,
        };
        FreeBlock { bytes: self.bytes.start..next.bytes.end, dirty }
    }
}

impl Space {
    pub fn dirty_bytes(&self) -> u64 {
        self.dirty_bytes
    }

    /// Adds a part of the pool that has no pages.
    pub fn add(&mut self, bytes: Range<u64>) {
        self.insert(FreeBlock { bytes, dirty: 0..0 });
    }

    /// Allocates `size` bytes at an offset whose address is a multiple of `align`.
    pub fn allocate(&mut self, size: u64, align: u64, address_of: impl Fn(u64) -> u64) -> Option<u64> {
        // The best fit may lack room for the padding. One that is longer by the alignment never does.
        [size, size.saturating_add(align)].into_iter().find_map(|least| {
            let &(length, start) = self.by_length.range((least, 0)..).next()?;
            let padding = address_of(start).wrapping_neg() & (align - 1);
            (padding <= length - size).then(|| self.allocate_at(start, padding, size))
        })
    }

    /// Allocates `size` bytes that lie `padding` into the free block at `start`.
    pub fn allocate_at(&mut self, start: u64, padding: u64, size: u64) -> u64 {
        let (block, taken) = (self.remove(start), start + padding);
        for bytes in
            [start..taken, taken + size..block.bytes.end].into_iter().filter(|bytes| !bytes.is_empty())
        {
            self.insert(FreeBlock { dirty: overlap(&block.dirty, &bytes), bytes });
        }
        taken
    }

    /// Frees `bytes`, which lie in `extent` or else in a chunk. An extent that is then all free counts as dirty
    /// throughout, so that a purge gives back its address space too.
    pub fn free(&mut self, bytes: Range<u64>, extent: Option<Range<u64>>) {
        // Chunks are neighbours, but no allocation may span two.
        let is_border = |offset: u64| Pools::is_in_chunk(offset) && offset.is_power_of_two();
        let mut block = FreeBlock { dirty: bytes.clone(), bytes: bytes.clone() };
        let before = self.blocks.range(..bytes.start).next_back();
        if let Some((&start, _)) =
            before.filter(|(_, block)| block.bytes.end == bytes.start && !is_border(bytes.start))
        {
            block = self.remove(start).merge(block);
        }
        if self.blocks.contains_key(&bytes.end) && !is_border(bytes.end) {
            block = block.merge(self.remove(bytes.end));
        }
        if extent.as_ref() == Some(&block.bytes) {
            block.dirty = block.bytes.clone();
        }
        self.insert(block);
    }

    /// Hands `release` the dirty pages of each free block. That returns whether the block is still there.
    pub fn purge(&mut self, mut release: impl FnMut(Range<u64>) -> bool) {
        while let Some(&start) = self.dirty.first() {
            let block = self.remove(start);
            if block.dirty_pages().is_none_or(&mut release) {
                self.add(block.bytes);
            }
        }
    }

    fn insert(&mut self, block: FreeBlock) {
        let Range { start, end } = block.bytes;
        if let Some(pages) = block.dirty_pages() {
            self.dirty.insert(start);
            self.dirty_bytes += pages.end - pages.start;
        }
        self.by_length.insert((end - start, start));
        self.blocks.insert(start, block);
    }

    fn remove(&mut self, start: u64) -> FreeBlock {
        let block = self.blocks.remove(&start).expect("a free block starts there");
        self.by_length.remove(&(block.bytes.end - start, start));
        if let Some(pages) = block.dirty_pages() {
            self.dirty.remove(&start);
            self.dirty_bytes -= pages.end - pages.start;
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rangemap::RangeSet;

    use super::*;

    proptest! {
        #[test]
        fn allocations_lie_apart_and_a_purge_finds_every_page(
            steps in prop::collection::vec((1..200u64, 7..15u32, any::<prop::sample::Index>(), any::<bool>()), 1..200),
        ) {
            let (mut space, mut live, mut touched) = (Space::default(), Vec::<Range<u64>>::new(), RangeSet::new());
            Pools::chunks().for_each(|chunk| space.add(chunk));
            for (lines, log, victim, frees) in steps {
                let start = space.allocate(lines * 128, 1 << log, |offset| offset).unwrap();
                let new = start..start + lines * 128;
                prop_assert!(start % (1 << log) == 0 && start.ilog2() == (new.end - 1).ilog2());
                prop_assert!(live.iter().all(|other| overlap(other, &new).is_empty()));
                touched.insert(new.clone());
                live.push(new);
                if frees {
                    space.free(live.swap_remove(victim.index(live.len())), None);
                    space.purge(|pages| {
                        assert!(live.iter().all(|other| overlap(other, &pages).is_empty()));
                        touched.remove(pages);
                        true
                    });
                }
            }
            live.into_iter().for_each(|bytes| space.free(bytes, None));
            space.purge(|pages| { touched.remove(pages); true });
            prop_assert!(touched.is_empty() && space.dirty_bytes() == 0);
            prop_assert!(space.blocks.values().map(|block| block.bytes.clone()).eq(Pools::chunks()));
        }
    }
}
