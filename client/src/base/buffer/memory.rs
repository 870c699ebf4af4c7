//! The kinds of memory that a buffer can lie in. The kind decides who, besides this rank, can copy the buffer.

use std::ops::Range;

use super::Buffer;
use crate::base::heap::Heap;

pub(crate) enum Memory {
    /// Only this process can reach it.
    Private,
    /// This rank's pool, which its neighbours and its daemon can map. The ranges are offsets there.
    Pool { bytes: Range<u64>, allocation: Range<u64> },
}

impl Buffer<'_> {
    /// Where its first `bytes` packed bytes lie. Items with gaps count as private, as only this rank can pack them.
    /// It is looked up only when a transport asks, so a small message does not pay for it.
    pub fn memory(&self, heap: &Heap, bytes: usize) -> Memory {
        match self.dense().and_then(|dense| heap.locate(dense.base(), bytes)) {
            Some((start, allocation)) => Memory::Pool { bytes: start..start + bytes as u64, allocation },
            None => Memory::Private,
        }
    }
}
