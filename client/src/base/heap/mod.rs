//! The allocator of this rank's pool: the shared memory that the node's other ranks and its daemon can map.
//!
//! A pool has *chunks*, which those keep mapped, and *extents*, which they map on demand. An allocation is
//! known by its offset in the pool, which is the same in every process, and never spans two chunks or extents.
//!
//! There is an arena for each [`ArenaKind`]. Freed pages stay for the next allocation until an arena has
//! [`KEPT_BYTES`] of them; then all go back to the system, and so do the extents that are empty.

mod fork;
mod space;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use outrigger_proto::shm::{Extent, Pools};
use rustix::process::{Resource, getrlimit};

use self::space::{Space, pages_in};
use crate::base::process::Process;
use crate::{Class, Error, Result};

/// The least size and alignment: two cache lines, so that allocations never share a prefetched pair.
const LINE_PAIR: u64 = 128;
const PAGE: u64 = 4096;
const KEPT_BYTES: u64 = 8 << 20;
/// The length of the free list for allocations of the least size, of which each window takes one for its lock.
const SPARES: usize = 64;
/// A window of up to this size lies in a chunk, which its members have mapped already.
const SMALL_WINDOW: usize = 128 << 10;
/// Once small windows take this much of the chunks, more go to extents too.
const SMALL_WINDOW_BUDGET: u64 = 2 << 20;
/// A window in an extent is zeroed by writing up to this size, and above it by dropping its pages.
const MEMSET_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ArenaKind {
    /// The library's own needs and small windows, in the chunks.
    Library,
    /// Other allocated windows.
    Window,
    /// `MPI_Alloc_mem`, which a child of `fork` gets a copy of.
    Program,
}

#[derive(Default)]
struct Arena {
    space: Space,
    allocated: u64,
    /// The size of its extents.
    mapped: u64,
}

struct Allocation {
    size: u64,
    references: u32,
    arena: ArenaKind,
    /// Whether the program got it from `MPI_Alloc_mem`, and has not freed it.
    is_from_alloc_mem: bool,
    is_small_window: bool,
}

pub(crate) struct Heap {
    process: &'static Process,
    arenas: [Arena; 3],
    spares: Vec<u64>,
    small_window_bytes: u64,
    allocations: BTreeMap<u64, Allocation>,
    /// By their first offsets.
    extents: BTreeMap<u64, Extent>,
    /// Each extent's first offset, by its address.
    addresses: BTreeMap<usize, u64>,
    /// The extents that others have been asked to map, and their size.
    published: BTreeSet<u64>,
    published_bytes: u64,
    /// The allocations that the daemon may have registered with an RDMA device.
    registered: BTreeSet<u64>,
    /// Those of them that have been freed, of which the daemon is yet to be told.
    deregistrations: Vec<u64>,
    /// Pages have gone back to the system since [`Heap::take_released`].
    has_released: bool,
}

fn extent_of(extents: &BTreeMap<u64, Extent>, offset: u64) -> Option<&Extent> {
    extents.range(..=offset).next_back().map(|(_, extent)| extent)
}

fn address_in(extent: &Extent, offset: u64) -> *mut u8 {
    extent.address().wrapping_add((offset - extent.offsets().start) as usize)
}

/// The C library reserves 64 MiB of addresses for each thread that allocates, and so for each of this library's.
/// Under a tight `ulimit -v` the program needs those for its data, so all threads then share one malloc arena.
fn limit_malloc_arenas() {
    const TIGHT: u64 = 4 << 30;

    let is_tight = getrlimit(Resource::As).current.is_some_and(|limit| limit < TIGHT);
    if is_tight && std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes no pointer.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

impl Heap {
    pub fn new(process: &'static Process) -> io::Result<Heap> {
        limit_malloc_arenas();
        fork::install(process.pools.file())?;
        let mut arenas: [Arena; 3] = Default::default();
        Pools::chunks().for_each(|chunk| arenas[ArenaKind::Library as usize].space.add(chunk));
        Ok(Heap {
            process,
            arenas,
            spares: Vec::new(),
            small_window_bytes: 0,
            allocations: BTreeMap::new(),
            extents: BTreeMap::new(),
            addresses: BTreeMap::new(),
            published: BTreeSet::new(),
            published_bytes: 0,
            registered: BTreeSet::new(),
            deregistrations: Vec::new(),
            has_released: false,
        })
    }

    /// Allocates uninitialized bytes in a chunk, and returns their offset and address.
    pub fn allocate(&mut self, bytes: usize) -> Result<(u64, *mut u8)> {
        self.allocate_in(ArenaKind::Library, bytes, 1)
    }

    /// As [`Heap::allocate`], for a caller that needs no address.
    pub fn reserve(&mut self, bytes: usize) -> io::Result<u64> {
        self.reserve_in(ArenaKind::Library, bytes, 1)
    }

    /// Allocates zeroed bytes for a window, at an address that is a multiple of `align`. The pages of a large
    /// one stay untouched.
    pub fn allocate_window(&mut self, bytes: usize, align: usize) -> Result<(u64, *mut u8)> {
        let is_small =
            bytes <= SMALL_WINDOW && align as u64 <= PAGE && self.small_window_bytes < SMALL_WINDOW_BUDGET;
        let (offset, address) =
            self.allocate_in(if is_small { ArenaKind::Library } else { ArenaKind::Window }, bytes, align)?;
        let allocation = self.allocations.get_mut(&offset).expect("it has just been made");
        allocation.is_small_window = is_small;
        self.small_window_bytes += if is_small { allocation.size } else { 0 };
        let (end, pages) = (offset + bytes as u64, pages_in(&(offset..offset + allocation.size)));
        // Dropping pages interrupts every process that maps them, and they must then be faulted in again.
        let is_written = is_small || bytes <= MEMSET_BYTES || pages.is_empty();
        let is_dropped = !is_written && self.release(pages.clone()).is_ok();
        let rest =
            if is_dropped { [offset..pages.start, pages.end.min(end)..end] } else { [offset..end, end..end] };
        for Range { start, end } in rest {
            // SAFETY: the bytes lie in the allocation, and no one else knows of it yet.
            unsafe { address.add((start - offset) as usize).write_bytes(0, (end - start) as usize) };
        }
        Ok((offset, address))
    }

    /// `MPI_Alloc_mem`
    pub fn allocate_for_program(&mut self, bytes: usize, align: usize) -> Result<*mut u8> {
        self.allocate_in(ArenaKind::Program, bytes, align).map(|(_, address)| address)
    }

    /// `MPI_Free_mem`. False if the program has no allocation at that address.
    pub fn free_for_program(&mut self, address: *mut u8) -> bool {
        let disown = |offset: &u64| {
            self.allocations.get_mut(offset).is_some_and(|one| std::mem::take(&mut one.is_from_alloc_mem))
        };
        let offset = Heap::find(&self.extents, &self.addresses, address).filter(disown);
        offset.map(|offset| self.free(offset)).is_some()
    }

    fn allocate_in(&mut self, arena: ArenaKind, bytes: usize, align: usize) -> Result<(u64, *mut u8)> {
        let no_memory = |cause| Error::new(Class::NoMem, format!("can't allocate {bytes} bytes: {cause}"));
        let offset = self.reserve_in(arena, bytes, align).map_err(no_memory)?;
        let address = match extent_of(&self.extents, offset) {
            Some(extent) => Ok(address_in(extent, offset)),
            None => self.process.pools.address(self.process.me(), offset..offset + bytes as u64),
        };
        Ok((offset, address.inspect_err(|_| self.free(offset)).map_err(no_memory)?))
    }

    fn reserve_in(&mut self, arena: ArenaKind, bytes: usize, align: usize) -> io::Result<u64> {
        let bytes = bytes.max(1) as u64;
        // The pool is sparse, so only a touch would show that there is too little.
        if bytes > 2 * KEPT_BYTES {
            let memory = rustix::system::sysinfo();
            if bytes > (memory.totalram + memory.totalswap) * u64::from(memory.mem_unit) {
                return Err(io::Error::other("the machine has less"));
            }
        }
        let granularity = if bytes >= PAGE { PAGE } else { LINE_PAIR };
        let (size, align) = (bytes.next_multiple_of(granularity), granularity.max(align as u64));
        let address_of = |offset| match extent_of(&self.extents, offset) {
            Some(extent) if align > PAGE => address_in(extent, offset).addr() as u64,
            _ => offset,
        };
        let spare =
            self.spares.pop_if(|_| (arena, size, align) == (ArenaKind::Library, LINE_PAIR, LINE_PAIR));
        let offset = match spare
            .or_else(|| self.arenas[arena as usize].space.allocate(size, align, address_of))
        {
            Some(offset) => offset,
            None if arena == ArenaKind::Library => return Err(io::Error::other("the rank's pool is full")),
            None => self.grow(arena, size, align)?,
        };
        self.arenas[arena as usize].allocated += size;
        let is_from_alloc_mem = arena == ArenaKind::Program;
        self.allocations.insert(
            offset,
            Allocation { size, references: 1, arena, is_from_alloc_mem, is_small_window: false },
        );
        Ok(offset)
    }

    /// Allocates in a new extent. Extents grow with their arena, so that they are few, but slowly, so that
    /// little of `ulimit -v` lies idle.
    #[cold]
    fn grow(&mut self, arena: ArenaKind, size: u64, align: u64) -> io::Result<u64> {
        let (pools, me) = (&self.process.pools, self.process.me());
        let mapped = self.arenas[arena as usize].mapped;
        let least = size.saturating_add(align.saturating_sub(PAGE));
        let usual = least.max(mapped.clamp(1 << 20, 4 << 20)).max(mapped / 16);
        let extent = pools.grow(me, usual as usize, arena == ArenaKind::Program).or_else(|_| {
            [ArenaKind::Window, ArenaKind::Program].into_iter().for_each(|arena| self.purge(arena));
            pools.grow(me, least.max(usual / 8) as usize, arena == ArenaKind::Program)
        })?;
        if arena == ArenaKind::Program && extent.is_shared() {
            fork::add(&extent);
        }
        let (offsets, address) = (extent.offsets(), extent.address().addr());
        let Arena { space, mapped, .. } = &mut self.arenas[arena as usize];
        *mapped += extent.bytes() as u64;
        self.addresses.insert(address, offsets.start);
        self.extents.insert(offsets.start, extent);
        space.add(offsets.clone());
        Ok(space.allocate_at(offsets.start, (address as u64).wrapping_neg() & (align - 1), size))
    }

    pub fn allocated_bytes(&self) -> usize {
        self.arenas.iter().map(|arena| arena.allocated as usize).sum()
    }

    /// The offset of an address in an extent.
    fn find(
        extents: &BTreeMap<u64, Extent>,
        addresses: &BTreeMap<usize, u64>,
        address: *const u8,
    ) -> Option<u64> {
        let (start, first) = addresses.range(..=address.addr()).next_back()?;
        let distance = address.addr() - start;
        (distance < extents[first].bytes()).then(|| first + distance as u64)
    }

    /// The offset of `bytes` bytes at `address`, and the allocation that holds them all, if other processes can
    /// map it.
    pub fn locate(&self, address: *const u8, bytes: usize) -> Option<(u64, Range<u64>)> {
        let offset = Heap::find(&self.extents, &self.addresses, address)
            .filter(|&offset| extent_of(&self.extents, offset).is_some_and(Extent::is_shared))
            .or_else(|| self.process.pools.offset_of(self.process.me(), address))?;
        let (&start, Allocation { size, .. }) = self.allocations.range(..=offset).next_back()?;
        (offset + bytes.max(1) as u64 <= start + size).then(|| (offset, start..start + size))
    }

    /// Adds a reference to an allocation, which then takes one more [`Heap::free`].
    pub fn share(&mut self, offset: u64) {
        self.allocations.entry(offset).and_modify(|allocation| allocation.references += 1);
    }

    /// Whether the neighbours and the daemon can be asked to map the part of the pool that `offset` is in.
    pub fn publish(&mut self, offset: u64) -> bool {
        let Some(extent) = extent_of(&self.extents, offset) else { return true };
        let (first, total) = (extent.offsets().start, self.published_bytes + extent.bytes() as u64);
        if total <= self.process.pools.allowance() && self.published.insert(first) {
            self.published_bytes = total;
        }
        self.published.contains(&first)
    }

    /// Has [`Heap::take_deregistration`] report the allocation once it is freed.
    pub fn mark_registered(&mut self, offset: u64) {
        self.registered.insert(offset);
    }

    /// The offset of a freed allocation that the daemon may still have in its registration cache.
    pub fn take_deregistration(&mut self) -> Option<u64> {
        self.deregistrations.pop()
    }

    /// Whether any address of the pool may have new pages since the last call.
    pub fn take_released(&mut self) -> bool {
        std::mem::take(&mut self.has_released)
    }

    /// Drops a reference to an allocation, and frees it if that was the last.
    pub fn free(&mut self, offset: u64) {
        let Some(allocation) = self.allocations.get_mut(&offset) else { return };
        allocation.references -= 1;
        let Allocation { size, references: 0, arena, is_small_window, .. } = *allocation else { return };
        self.small_window_bytes -= if is_small_window { size } else { 0 };
        self.allocations.remove(&offset);
        self.deregistrations.extend(self.registered.take(&offset));
        let Arena { space, allocated, .. } = &mut self.arenas[arena as usize];
        *allocated -= size;
        if (arena, size) == (ArenaKind::Library, LINE_PAIR) && self.spares.len() < SPARES {
            return self.spares.push(offset);
        }
        space.free(offset..offset + size, extent_of(&self.extents, offset).map(Extent::offsets));
        if space.dirty_bytes() > KEPT_BYTES {
            self.purge(arena);
        }
    }

    /// Returns an arena's free pages and empty extents to the system.
    #[cold]
    fn purge(&mut self, arena: ArenaKind) {
        let mut space = std::mem::take(&mut self.arenas[arena as usize].space);
        space.purge(|pages| {
            let is_extent = self.extents.get(&pages.start).is_some_and(|extent| extent.offsets() == pages);
            if is_extent {
                self.drop_extent(arena, pages.start);
            } else {
                // If the kernel refuses, the pages stay for the next allocation.
                let _ = self.release(pages);
            }
            !is_extent
        });
        self.arenas[arena as usize].space = space;
    }

    fn drop_extent(&mut self, arena: ArenaKind, first: u64) {
        let Some(extent) = self.extents.remove(&first) else { return };
        self.has_released = true;
        fork::remove(&extent);
        self.addresses.remove(&extent.address().addr());
        self.arenas[arena as usize].mapped -= extent.bytes() as u64;
        if self.published.remove(&first) {
            self.published_bytes -= extent.bytes() as u64;
        }
    }

    fn release(&mut self, pages: Range<u64>) -> io::Result<()> {
        self.has_released = true;
        match extent_of(&self.extents, pages.start) {
            Some(extent) => extent.release(pages),
            None => self.process.pools.release(self.process.me(), pages),
        }
    }
}
