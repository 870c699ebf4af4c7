//! Shared memory as a slice of atomic words that keeps its mapping alive.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::mm::{Advice, madvise};

use super::atomic::AtomicU64;
use super::atomic::Ordering::Relaxed;
use crate::map::Map;

/// Part of a mapping. Clones and parts share it.
#[derive(Clone)]
pub struct Words {
    start: NonNull<AtomicU64>,
    len: usize,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the words are atomics, and `_owner` keeps them alive on any thread.
unsafe impl Send for Words {}
// SAFETY: as for `Send`.
unsafe impl Sync for Words {}

impl Words {
    pub(super) fn of(map: Arc<Map>) -> Words {
        let start = NonNull::new(map.address(0).cast()).expect("a mapping is not at address 0");
        Words { start, len: map.bytes / 8, _owner: map }
    }

    /// Zeroed words that only this process sees.
    pub fn private(len: usize) -> Words {
        let owner: Arc<Vec<_>> = Arc::new((0..len).map(|_| AtomicU64::new(0)).collect());
        Words { start: NonNull::from(owner.as_slice()).cast(), len, _owner: owner }
    }

    /// The `len` words from `start` on. Panics if they are not all among these.
    pub fn part(&self, start: usize, len: usize) -> Words {
        Words { start: NonNull::from(&self[start..start + len]).cast(), len, _owner: self._owner.clone() }
    }

    /// Zeroes words of a shared mapping, and gives their whole pages back to the system.
    pub(super) fn discard(&self) {
        let page = rustix::param::page_size() / 8;
        let head = self.address(0).cast::<u64>().align_offset(page * 8).min(self.len);
        let whole = head..head + (self.len - head) / page * page;
        // SAFETY: the pages are among these words, which are reached only as atomics or by raw pointers.
        let is_removed =
            unsafe { madvise(self.address(head).cast(), whole.len() * 8, Advice::LinuxRemove) }.is_ok();
        let rest = if is_removed { [&self[..whole.start], &self[whole.end..]] } else { [&self[..], &[]] };
        rest.into_iter().flatten().for_each(|word| word.store(0, Relaxed));
    }

    /// Copies as many of `bytes` as fit to the first words.
    pub(super) fn store_bytes(&self, bytes: &[u8]) {
        for (word, bytes) in self.iter().zip(bytes.chunks(8)) {
            let mut value = [0; 8];
            value[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(value), Relaxed);
        }
    }

    /// The first `len` bytes, or all that there are.
    pub(super) fn load_bytes(&self, len: usize) -> Vec<u8> {
        self.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).take(len).collect()
    }

    /// Where the word at `index` starts, for plain copies of the bytes from there on.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(index).cast()
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: `start` and `len` lie within what `_owner` keeps alive.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}
