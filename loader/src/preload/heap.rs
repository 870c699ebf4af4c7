//! The loader's memory. A hook frees all that it takes, so blocks are cut from one arena, which starts again whenever
//! none is in use. There is no lock for a signal handler or a forked child to find taken.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use crate::sys;

const SIZE: usize = 1 << 20;
const ONE_BLOCK: usize = 1 << 32;

#[repr(C, align(64))]
pub struct Heap {
    /// The number of blocks in use, times [`ONE_BLOCK`], plus the offset of the free part.
    state: AtomicUsize,
    /// What lies below this offset is never freed.
    floor: AtomicUsize,
    arena: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: `state` gives each part of the arena to one user at a time.
unsafe impl Sync for Heap {}

#[cfg_attr(preload, global_allocator)]
static HEAP: Heap =
    Heap { state: AtomicUsize::new(0), floor: AtomicUsize::new(0), arena: UnsafeCell::new([0; SIZE]) };

/// Leaves all blocks that are in use out of the count for good.
///
/// # Safety
/// None of them may ever be freed, and no other thread may use the heap meanwhile.
pub unsafe fn keep_all() {
    let offset = HEAP.state.load(SeqCst) % ONE_BLOCK;
    HEAP.floor.store(offset, SeqCst);
    HEAP.state.store(offset, SeqCst);
}

// SAFETY: blocks in use never overlap, and nothing here asks for more alignment than a page has.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let arena = self.arena.get().cast::<u8>();
        let start =
            |state: usize| (arena.addr() + state % ONE_BLOCK).next_multiple_of(layout.align()) - arena.addr();
        let taken = self.state.fetch_update(SeqCst, SeqCst, |state| {
            let end = start(state) + layout.size();
            (end <= SIZE).then(|| (state / ONE_BLOCK + 1) * ONE_BLOCK + end)
        });
        taken.map_or_else(|_| sys::map(layout.size()), |state| arena.wrapping_add(start(state)))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let offset = block.addr().wrapping_sub(self.arena.get().addr());
        if offset >= SIZE {
            // SAFETY: it is a mapping of its own, which the caller gives up.
            return unsafe { sys::unmap(block, layout.size()) };
        }
        let _ = self.state.fetch_update(SeqCst, SeqCst, |state| match state - ONE_BLOCK {
            rest if rest < ONE_BLOCK => Some(self.floor.load(SeqCst)),
            rest if rest % ONE_BLOCK == offset + layout.size() => Some(rest - layout.size()),
            rest => Some(rest),
        });
    }
}
