//! The buffers in this rank's pool through which one collective passes its data to the node's other ranks.

use smallvec::SmallVec;

use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;

pub(super) const PAGE: usize = 4096;
const LINE: usize = 64;

/// Unless they are [freed](PoolSlots::free), they are kept until the object is retired: a rank that has not heard of a fault
/// may still read or write them.
pub(super) struct PoolSlots<'s> {
    schedule: Schedule<'s>,
    /// How many take turns.
    number: usize,
    /// The offset and the length of each that has been used.
    allocations: SmallVec<[(u64, usize); 4]>,
}

impl<'s> PoolSlots<'s> {
    pub fn new(schedule: Schedule<'s>, number: usize) -> PoolSlots<'s> {
        PoolSlots { schedule, number, allocations: SmallVec::new() }
    }

    /// The offset of a page, from which there is room for so many bytes and a page more. Turns count up from 0, and
    /// none needs more than the first in the same slot.
    pub fn page(&mut self, turn: usize, bytes: usize) -> Result<u64> {
        if turn % self.number == self.allocations.len() {
            self.allocations.push((self.schedule.engine().heap.allocate(bytes + PAGE)?.0, bytes));
        }
        let (offset, room) = self.allocations[turn % self.number];
        assert!(bytes <= room);
        Ok(offset)
    }

    /// As [`PoolSlots::page`], for bytes that are copied from or to `other`. They start half a page from where that does, since
    /// a CPU holds a load back behind a store to the same place in another page.
    pub fn beside(&mut self, turn: usize, bytes: usize, other: &Buffer<'_>) -> Result<u64> {
        let skew = other.base().addr().wrapping_add(PAGE / 2) % PAGE / LINE * LINE;
        Ok(self.page(turn, bytes)? + skew as u64)
    }

    /// For when no other rank will touch them again.
    pub fn free(mut self) {
        self.allocations.drain(..).for_each(|(offset, _)| self.schedule.engine().heap.free(offset));
    }
}

impl Drop for PoolSlots<'_> {
    fn drop(&mut self) {
        for &(offset, _) in &self.allocations {
            self.schedule.engine().hold_until_retired(self.schedule.object(), offset);
        }
    }
}
