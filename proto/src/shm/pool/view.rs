//! Another rank's memory as this process sees it, and how that of a dead rank goes back to the system.
//!
//! A rank marks in its own directory which of the others' extents it uses. It sets the mark and then looks
//! whether the owner is dead; the daemon marks the owner dead and then looks for users. So whichever of them is
//! the last to let go of a dead rank's extent sees that, and releases it.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, MutexGuard, PoisonError};

use memmap2::{Advice, MmapRaw};
use rustc_hash::FxHashMap;

use super::super::atomic::AtomicU64;
use super::super::atomic::Ordering::{Relaxed, SeqCst};
use super::{
    ADDRESS_LIMIT, ENTRIES, ExtentEntry, FIRST, IS_DEAD, LocalRank, Pools, SLOTS, USES, outside, split,
    stride,
};
use crate::map::{Map, gone};

/// By owner and slot.
pub(super) type Viewed = FxHashMap<(usize, usize), Mapped>;

pub(super) struct Mapped {
    entry: ExtentEntry,
    map: Arc<Map>,
    views: usize,
    /// How many of the views are [lent](View::lend).
    lent: usize,
    /// Whether this process knows that the owner is dead.
    is_forsaken: bool,
}

impl Mapped {
    fn is_used(&self) -> bool {
        if self.is_forsaken { self.lent > 0 } else { self.views > 0 }
    }
}

/// Some bytes of a pool, mapped for as long as this lives.
pub struct View {
    map: Arc<Map>,
    at: usize,
    bytes: usize,
    alias: Option<(MmapRaw, usize)>,
    /// `None` for a chunk.
    extent: Option<Use>,
}

struct Use {
    pools: Pools,
    owner: LocalRank,
    slot: usize,
    /// `None` for the daemon.
    user: Option<LocalRank>,
    is_lent: AtomicBool,
}

impl Pools {
    /// Maps bytes of `owner`'s pool for the rank `user`, or else for the daemon.
    /// It fails with `NotFound` if the owner is dead.
    pub fn view(&self, owner: LocalRank, bytes: Range<u64>, user: Option<LocalRank>) -> io::Result<View> {
        let len = bytes.end.checked_sub(bytes.start).ok_or_else(outside)? as usize;
        if Pools::is_in_chunk(bytes.start) {
            let (chunk, start) = self.locate(owner, bytes)?;
            let (map, at) = (chunk.map.clone(), chunk.at + start);
            return Ok(View { map, at, bytes: len, alias: None, extent: None });
        }
        let (entry, (slot, at)) = (self.entry_of(owner, &bytes)?, split(bytes.start));
        let mut viewed = self.viewed();
        let known = viewed.get(&(owner.0, slot)).filter(|mapped| mapped.entry == entry);
        let map = match known {
            Some(mapped) => mapped.map.clone(),
            None => Arc::new(self.map_extent(owner, slot, entry)?),
        };
        let new = || Mapped { entry, map: map.clone(), views: 0, lent: 0, is_forsaken: false };
        let mapped = viewed.entry((owner.0, slot)).or_insert_with(new);
        (mapped.entry, mapped.map, mapped.views) = (entry, map.clone(), mapped.views + 1);
        self.mark(user, owner, slot, mapped.is_used());
        drop(viewed);
        let extent = Use { pools: self.clone(), owner, slot, user, is_lent: AtomicBool::new(false) };
        let view = View { map, at, bytes: len, alias: None, extent: Some(extent) };
        if self.is_dead(owner) { Err(gone()) } else { Ok(view) }
    }

    /// Whether the bytes lie in one part of `owner`'s pool.
    pub fn contains(&self, owner: LocalRank, bytes: &Range<u64>) -> bool {
        match Pools::is_in_chunk(bytes.start) {
            true => self.locate(owner, bytes.clone()).is_ok(),
            false => self.entry_of(owner, bytes).is_ok(),
        }
    }

    /// For the daemon: a mapping of these pages alone, for a device. A child of `fork` does not get it.
    pub fn map(&self, owner: LocalRank, pages: Range<u64>) -> io::Result<MmapRaw> {
        let view = self.view(owner, pages, None)?;
        let map = view.map.alias(view.at, view.bytes, 1)?;
        map.advise(Advice::DontFork).map(|()| map)
    }

    /// Tells that the rank `user` will no longer access the memory of the dead `owner`, except through the
    /// views that it has [lent](View::lend).
    pub fn stop_using(&self, user: LocalRank, owner: LocalRank) {
        for (&(_, slot), mapped) in self.viewed().iter_mut().filter(|((other, _), _)| *other == owner.0) {
            mapped.is_forsaken = true;
            self.mark(Some(user), owner, slot, mapped.is_used());
        }
    }

    /// Marks a rank dead, once the daemon and its device no longer use its memory. What no survivor uses goes
    /// back to the system.
    pub fn mark_dead(&self, dead: LocalRank) {
        self.directory(dead).iter().for_each(|directory| directory[IS_DEAD].store(1, SeqCst));
        // It may have been the last user of an earlier one's.
        for owner in (0..self.ranks()).map(LocalRank).filter(|&owner| self.is_dead(owner)) {
            (1..SLOTS).for_each(|slot| self.release_if_unused(owner, slot));
        }
    }

    /// Unmaps the extents of a dead rank whose seat is to be used again. False while this process has a view of one.
    pub fn forget(&self, owner: LocalRank) -> bool {
        let mut viewed = self.viewed();
        viewed.retain(|&(other, _), mapped| other != owner.0 || mapped.views > 0);
        viewed.keys().all(|&(other, _)| other != owner.0)
    }

    /// For the daemon: empties the pool of a dead rank that all have [forgotten](Pools::forget). Chunks stay mapped.
    pub fn vacate(&self, dead: LocalRank) {
        let Ok(directory) = self.directory(dead) else { return };
        (1..SLOTS).for_each(|slot| self.release_if_unused(dead, slot));
        // No one relies on a chunk's zeros, so it does no harm if the kernel refuses.
        let _ = self.release(dead, 1 << FIRST..2 << FIRST);
        if self.head().is_ok_and(|head| head.is_file) {
            let _ = self.punch(self.position(dead, 0), stride(self.ranks()) as usize);
        }
        let words = directory[ENTRIES..].iter().chain([&directory[IS_DEAD]]);
        words.filter(|word| word.load(SeqCst) != 0).for_each(|word| word.store(0, SeqCst));
    }

    /// Whether the daemon has [marked](Pools::mark_dead) the rank dead.
    pub fn is_dead(&self, rank: LocalRank) -> bool {
        self.directory(rank).is_ok_and(|directory| directory[IS_DEAD].load(SeqCst) != 0)
    }

    fn viewed(&self) -> MutexGuard<'_, Viewed> {
        self.0.viewed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn entry(&self, owner: LocalRank, slot: usize) -> Option<ExtentEntry> {
        let entry = ExtentEntry(self.directory(owner).ok()?[ENTRIES..USES].get(slot)?.load(SeqCst));
        (1..stride(self.ranks())).contains(&(entry.bytes() as u64)).then_some(entry)
    }

    /// That of the extent which holds `bytes`.
    fn entry_of(&self, owner: LocalRank, bytes: &Range<u64>) -> io::Result<ExtentEntry> {
        let (slot, at) = split(bytes.start);
        let end = bytes.end.checked_sub(bytes.start).and_then(|len| at.checked_add(len as usize));
        self.head()?;
        self.entry(owner, slot)
            .filter(|entry| end.is_some_and(|end| end <= entry.bytes()))
            .ok_or_else(outside)
    }

    fn map_extent(&self, owner: LocalRank, slot: usize, entry: ExtentEntry) -> io::Result<Map> {
        match self.head()?.is_file {
            true => Map::file(self.file(), self.position(owner, slot), entry.bytes()),
            false => Map::segment(entry.id(), entry.bytes()),
        }
    }

    fn use_bit(&self, user: LocalRank, owner: LocalRank, slot: usize) -> Option<(&AtomicU64, u64)> {
        Some((&self.directory(user).ok()?[USES + (owner.0 * SLOTS + slot) / 64], 1 << (slot % 64)))
    }

    fn mark(&self, user: Option<LocalRank>, owner: LocalRank, slot: usize, is_used: bool) {
        let Some((word, bit)) = user.and_then(|user| self.use_bit(user, owner, slot)) else { return };
        if is_used {
            word.fetch_or(bit, SeqCst);
        } else if word.fetch_and(!bit, SeqCst) & bit != 0 && self.is_dead(owner) {
            self.release_if_unused(owner, slot);
        }
    }

    fn release_if_unused(&self, dead: LocalRank, slot: usize) {
        let Some(entry) = self.entry(dead, slot) else { return };
        let is_user = |user| {
            self.use_bit(user, dead, slot).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
                && !self.is_dead(user)
        };
        if (0..self.ranks()).map(LocalRank).any(is_user) {
            return;
        }
        // A segment that can't be attached has gone already.
        let _ = match self.head() {
            Ok(head) if head.is_file => self.punch(self.position(dead, slot), entry.bytes()),
            _ => self.map_extent(dead, slot, entry).and_then(|map| map.discard(0, map.bytes, true)),
        };
    }
}

impl View {
    /// Where the bytes start in this process.
    pub fn address(&self) -> *mut u8 {
        match &self.alias {
            Some((alias, align)) => alias.as_mut_ptr().map_addr(|start| start.next_multiple_of(*align)),
            None => self.map.address(self.at),
        }
    }

    /// Moves the view to an address that is a multiple of `align`. Its bytes must start at a page.
    pub fn aligned(mut self, align: usize) -> io::Result<View> {
        if !self.address().addr().is_multiple_of(align) && self.bytes > 0 {
            self.alias = Some((self.map.alias(self.at, self.bytes, align)?, align));
        }
        Ok(self)
    }

    /// Notes that the program has been given the address. The bytes then outlast their owner's death, for as
    /// long as the view lives.
    pub fn lend(&self) {
        if let Some(extent) = self.extent.as_ref().filter(|extent| !extent.is_lent.swap(true, Relaxed)) {
            extent.change(|mapped| mapped.lent += 1);
        }
    }
}

impl Use {
    fn change(&self, change: impl FnOnce(&mut Mapped)) {
        let (pools, key) = (&self.pools, (self.owner.0, self.slot));
        let mut viewed = pools.viewed();
        let Some(mapped) = viewed.get_mut(&key) else { return };
        change(mapped);
        pools.mark(self.user, self.owner, self.slot, mapped.is_used());
        // An idle mapping is kept for the next window, unless addresses or segments are limited.
        if mapped.views == 0 && (ADDRESS_LIMIT.is_some() || pools.head().is_ok_and(|head| !head.is_file)) {
            viewed.remove(&key);
        }
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.change(|mapped| {
            mapped.views -= 1;
            mapped.lent -= usize::from(self.is_lent.load(Relaxed));
        });
    }
}
