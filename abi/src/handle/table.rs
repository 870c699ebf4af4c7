//! The objects of one kind, found by handle without a lock.
//!
//! A handle is 31 bits: a kind, a generation and an index. The indices below [`PREDEFINED`] belong to
//! the ABI's own handles, whatever their upper bits are, so one lookup serves both sorts. A slot's
//! tag equals its handle while it holds an object; otherwise the tag's index bits are inverted, and
//! no handle that leads to the slot can equal it. Slots never move, and are never given back.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use outrigger::sync::Biased;

const INDEX_BITS: u32 = 23;
const GENERATION_BITS: u32 = 4;
const INDEX: u32 = (1 << INDEX_BITS) - 1;
const GENERATION: u32 = ((1 << GENERATION_BITS) - 1) << INDEX_BITS;
/// A handle's kind lies above so many bits.
pub const KIND_SHIFT: u32 = INDEX_BITS + GENERATION_BITS;
const CHUNK: usize = 256;

/// The index of every predefined handle is less than this, and no other is.
const PREDEFINED: usize = if cfg!(mpich) { 0x2100 } else { 1024 };
/// How many objects of one kind can have handles at once.
pub const CAPACITY: usize = (1 << INDEX_BITS) - PREDEFINED;

#[inline(always)]
pub fn is_predefined(handle: usize) -> bool {
    handle & (INDEX as usize) < PREDEFINED
}

struct Slot<T> {
    tag: AtomicU32,
    /// The index of the next free slot, while this one is free.
    next: AtomicU32,
    object: UnsafeCell<MaybeUninit<T>>,
}

struct FreeList {
    /// The index of the slot freed last, or 0.
    free: u32,
    /// How many slots have ever been used.
    used: u32,
}

pub struct Table<T> {
    chunks: [AtomicPtr<[Slot<T>; CHUNK]>; (1 << INDEX_BITS) / CHUNK],
    free_list: Biased<FreeList>,
}

impl<T: 'static> Table<T> {
    pub const fn new() -> Self {
        Table {
            chunks: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            free_list: Biased::new(FreeList { free: 0, used: 0 }),
        }
    }

    #[inline(always)]
    fn slot(&self, handle: u32) -> Option<&Slot<T>> {
        let index = (handle & INDEX) as usize;
        // Pairs with the release in `grow`.
        let chunk = self.chunks[index / CHUNK].load(Acquire);
        // SAFETY: a chunk that has been published is never freed.
        unsafe { chunk.as_ref() }.map(|chunk| &chunk[index % CHUNK])
    }

    #[inline(always)]
    fn occupied(&self, handle: usize) -> Option<&Slot<T>> {
        // Pairs with the release in `Slot::fill`.
        self.slot(handle as u32).filter(|slot| slot.tag.load(Acquire) as usize == handle)
    }

    /// Where the object is, until it is removed.
    #[inline(always)]
    pub fn find(&self, handle: usize) -> Option<NonNull<T>> {
        self.occupied(handle).map(|slot| NonNull::from(&slot.object).cast())
    }

    /// The slot at an index, made if need be. Only the holder of the lock may grow the table.
    #[cold]
    fn grow(&self, index: u32, _locked: &mut FreeList) -> &Slot<T> {
        if self.slot(index).is_none() {
            let first = index - index % CHUNK as u32;
            let vacant = |index| Slot::<T> {
                tag: AtomicU32::new(index ^ INDEX),
                next: AtomicU32::new(0),
                object: UnsafeCell::new(MaybeUninit::uninit()),
            };
            // An array would be built on the stack, which may be small.
            let chunk: Box<[_]> = (first..first + CHUNK as u32).map(vacant).collect();
            self.chunks[index as usize / CHUNK].store(Box::into_raw(chunk).cast(), Release);
        }
        self.slot(index).expect("its chunk exists")
    }

    /// Sets a handle of a kind (1 to 15) aside. It finds nothing until it is filled.
    #[inline(always)]
    pub fn reserve(&'static self, kind: u32) -> Option<Reserved<T>> {
        let mut free_list = self.free_list.lock();
        let slot = match free_list.free {
            0 if free_list.used as usize == CAPACITY => return None,
            0 => {
                free_list.used += 1;
                self.grow(PREDEFINED as u32 + free_list.used - 1, &mut free_list)
            }
            index => {
                let slot = self.slot(index)?;
                free_list.free = slot.next.load(Relaxed);
                slot
            }
        };
        let last = slot.tag.load(Relaxed) ^ INDEX;
        let generation = (last + (1 << INDEX_BITS)) & GENERATION;
        let handle = kind << KIND_SHIFT | generation | last & INDEX;
        Some(Reserved { table: self, slot, handle })
    }

    /// Gives a predefined handle its object, unless another thread just has.
    pub fn define(&'static self, handle: usize, object: T) {
        assert!(is_predefined(handle));
        let mut free_list = self.free_list.lock();
        let slot = self.grow(handle as u32 & INDEX, &mut free_list);
        if self.occupied(handle).is_none() {
            // SAFETY: the slot is empty, and the lock keeps other writers out.
            unsafe { slot.fill(handle as u32, object) };
        }
    }

    /// Takes an object out. Its handle finds nothing until the slot has been reused for 16 generations.
    #[inline(always)]
    pub fn remove(&'static self, handle: usize) -> Option<T> {
        let mut free_list = self.free_list.lock();
        let slot = self.occupied(handle)?;
        // SAFETY: the slot holds an object, and the lock lets only one thread find it so before it is vacated.
        let object = unsafe { slot.object.get().read().assume_init() };
        slot.vacate(handle as u32, &mut free_list);
        Some(object)
    }
}

impl<T> Slot<T> {
    /// # Safety
    /// The slot is empty, and no other thread is filling it.
    #[inline(always)]
    unsafe fn fill(&self, handle: u32, object: T) {
        // SAFETY: nothing reads the object until the tag matches.
        unsafe { self.object.get().write(MaybeUninit::new(object)) };
        self.tag.store(handle, Release);
    }

    #[inline(always)]
    fn vacate(&self, handle: u32, free_list: &mut FreeList) {
        self.tag.store(handle ^ INDEX, Relaxed);
        if !is_predefined(handle as usize) {
            self.next.store(free_list.free, Relaxed);
            free_list.free = handle & INDEX;
        }
    }
}

/// A handle whose object is yet to come. Dropping it frees the handle.
pub struct Reserved<T: 'static> {
    table: &'static Table<T>,
    slot: &'static Slot<T>,
    handle: u32,
}

// SAFETY: it is the right to put a `T` in a slot that no one else touches.
unsafe impl<T: Send> Send for Reserved<T> {}

impl<T> Reserved<T> {
    pub fn handle(&self) -> usize {
        self.handle as usize
    }

    #[inline(always)]
    pub fn fill(self, object: T) {
        // SAFETY: the slot is off the free list, so it is this reservation's alone.
        unsafe { self.slot.fill(self.handle, object) };
        std::mem::forget(self);
    }
}

impl<T> Drop for Reserved<T> {
    fn drop(&mut self) {
        self.slot.vacate(self.handle, &mut self.table.free_list.lock());
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn new_table() -> &'static Table<usize> {
        Box::leak(Box::new(Table::new()))
    }

    fn insert(table: &'static Table<usize>, kind: u32, value: usize) -> usize {
        let reserved = table.reserve(kind).unwrap();
        let handle = reserved.handle();
        reserved.fill(value);
        handle
    }

    fn get(table: &Table<usize>, handle: usize) -> Option<usize> {
        // SAFETY: no test removes a handle while another thread reads it.
        table.find(handle).map(|value| unsafe { value.read() })
    }

    #[test]
    fn a_full_table_has_distinct_handles_that_fit_an_int_and_refuses_one_more() {
        let table = new_table();
        let handles: Vec<_> = (0..CAPACITY).map(|value| insert(table, 15, value)).collect();
        for (value, &handle) in handles.iter().enumerate() {
            assert!((PREDEFINED..=i32::MAX as usize).contains(&handle));
            assert_eq!(get(table, handle), Some(value));
        }
        assert!(table.reserve(15).is_none());
        table.remove(handles[7]);
        assert!(table.reserve(15).is_some());
    }

    #[test]
    fn a_freed_handle_finds_nothing_while_its_slot_is_reused() {
        let table = new_table();
        let stale = insert(table, 1, 0);
        assert_eq!(table.remove(stale), Some(0));
        for value in 1..16 {
            let handle = insert(table, 1, value);
            assert_eq!(handle as u32 & INDEX, stale as u32 & INDEX);
            assert_eq!((get(table, stale), table.remove(stale)), (None, None));
            assert_eq!(table.remove(handle), Some(value));
        }
    }

    #[test]
    fn handles_of_another_kind_and_stray_values_find_nothing() {
        let (ours, theirs) = (new_table(), new_table());
        ours.define(1, 0);
        let handle = insert(ours, 1, 0);
        for stray in [insert(theirs, 2, 0), 0, PREDEFINED, handle + 1, handle | 1 << 40, usize::MAX] {
            assert_eq!(get(ours, stray), None, "{stray:#x}");
        }
    }

    #[test]
    fn a_reserved_handle_finds_nothing_and_is_free_again_once_dropped() {
        let table = new_table();
        let reserved = table.reserve(1).unwrap();
        let first = reserved.handle();
        assert_eq!(get(table, first), None);
        drop(reserved);
        let second = insert(table, 1, 0);
        assert!(second != first && second as u32 & INDEX == first as u32 & INDEX);
    }

    #[test]
    fn a_predefined_handle_keeps_its_first_object_and_its_slot_is_never_lent() {
        let table = new_table();
        table.define(0x101, 1);
        table.define(0x101, 2);
        assert_eq!(table.remove(0x101), Some(1));
        assert!(insert(table, 1, 0) as u32 & INDEX >= PREDEFINED as u32);
    }

    #[test]
    fn threads_never_get_each_others_objects() {
        static TABLE: Table<usize> = Table::new();
        thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for _ in 0..20 {
                        let values = thread * 1000..(thread + 1) * 1000;
                        let handles: Vec<_> = values.clone().map(|value| insert(&TABLE, 1, value)).collect();
                        assert!(handles.iter().map(|&handle| TABLE.remove(handle).unwrap()).eq(values));
                    }
                });
            }
        });
    }
}
