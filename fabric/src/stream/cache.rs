//! The registration cache, which keeps memory registered between transfers and never past the life of its pages.
//!
//! It keeps what the [monitor](super::monitor) can watch, and what its owner vouches for. All other memory is registered
//! for each use.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use mio::Waker;

use super::monitor::Monitor;
use crate::rdma::nic::Access;
use crate::transfer::{Registration, RemoteAddress};

const MOST_ENTRIES: usize = 2 << 10;

/// Registered pages of the process. Dropping the last reference ends the registration.
pub struct Pinned {
    pub(super) registration: Registration,
    pub(super) pages: Range<usize>,
    /// The bytes of all that are registered, cached or not.
    total: Rc<Cell<usize>>,
}

impl Pinned {
    /// Memory is registered in pieces that don't cross a multiple of this.
    pub const PIECE: usize = 2 << 20;

    /// How a peer names the byte at `address`.
    pub(super) fn remote(&self, address: usize) -> RemoteAddress {
        let start = self.registration.remote;
        RemoteAddress { address: start.address + (address - self.pages.start) as u64, ..start }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.pages.len());
    }
}

struct Entry {
    pinned: Rc<Pinned>,
    is_vouched_for: bool,
    last_use: u64,
}

enum Watch {
    /// The monitor starts when it is first needed.
    Unstarted(Arc<Waker>),
    Running(Box<Monitor>),
    Impossible,
}

pub struct Cache {
    /// By the start and end of their pages, and by whether they are writable.
    entries: BTreeMap<(usize, usize, bool), Entry>,
    /// `None` if nothing is to be kept.
    watch: Option<Watch>,
    budget: usize,
    total: Rc<Cell<usize>>,
    clock: u64,
}

impl Cache {
    /// With no `waker` it keeps nothing. That is woken when [`Cache::drop_stale`] has work.
    pub fn new(budget: usize, waker: Option<Arc<Waker>>) -> Cache {
        Cache {
            entries: BTreeMap::new(),
            watch: waker.map(Watch::Unstarted),
            budget,
            total: Rc::default(),
            clock: 0,
        }
    }

    /// Drops the entries whose pages have gone. False if some that are left may be stale.
    pub fn drop_stale(&mut self) -> bool {
        let Some(Watch::Running(monitor)) = &mut self.watch else { return true };
        monitor.take_changes(|gone| {
            let near = (gone.start.saturating_sub(Pinned::PIECE), 0, false)..(gone.end, 0, false);
            self.entries.extract_if(near, |&(_, end, _), _| end > gone.start).for_each(drop);
        })
    }

    pub fn drop_vouched_for(&mut self) {
        self.entries.retain(|_, entry| !entry.is_vouched_for);
    }

    /// Gives a registration that covers `bytes`, which lie within one [`Pinned::PIECE`]. If there is none, `register`
    /// makes it. Memory that `is_vouched_for` keeps its pages until [`Cache::drop_vouched_for`].
    pub fn pin(
        &mut self,
        bytes: Range<usize>,
        (is_written, is_vouched_for): (bool, bool),
        mut register: impl FnMut(&Range<usize>, Access) -> io::Result<Registration>,
    ) -> io::Result<Rc<Pinned>> {
        let page = rustix::param::page_size();
        let pages = bytes.start / page * page..bytes.end.next_multiple_of(page);
        let is_settled = self.drop_stale();
        self.clock += 1;
        let candidates = (pages.start / Pinned::PIECE * Pinned::PIECE, 0, false)..(pages.start + 1, 0, false);
        let covers =
            |&(_, end, is_writable): &(usize, usize, bool)| end >= pages.end && is_writable >= is_written;
        if let Some((_, entry)) =
            self.entries.range_mut(candidates).rfind(|(key, _)| is_settled && covers(key))
        {
            entry.last_use = self.clock;
            return Ok(entry.pinned.clone());
        }

        let is_kept = is_settled && self.watch.is_some() && (is_vouched_for || self.watches(&pages));
        while (self.total.get() + pages.len() > self.budget || self.entries.len() >= MOST_ENTRIES)
            && self.evict()
        {}
        if self.total.get() + pages.len() > self.budget {
            return Err(io::Error::other("too much memory is registered"));
        }
        let access = if is_written { Access::Sink } else { Access::Source };
        let registration = register(&pages, access)?;
        self.total.set(self.total.get() + pages.len());
        let key = (pages.start, pages.end, is_written);
        let pinned = Rc::new(Pinned { registration, pages, total: self.total.clone() });
        if is_kept {
            self.entries.insert(key, Entry { pinned: pinned.clone(), is_vouched_for, last_use: self.clock });
        }
        Ok(pinned)
    }

    fn watches(&mut self, pages: &Range<usize>) -> bool {
        if let Some(Watch::Unstarted(waker)) = &self.watch {
            self.watch =
                Some(Monitor::start(waker.clone()).map(Box::new).map_or(Watch::Impossible, Watch::Running));
        }
        if let Some(Watch::Running(monitor)) = &mut self.watch { monitor.watch(pages) } else { false }
    }

    /// Drops the eighth of the idle entries that have been so longest. False if none is idle.
    fn evict(&mut self) -> bool {
        let is_idle = |entry: &Entry| Rc::strong_count(&entry.pinned) == 1;
        let mut uses =
            Vec::from_iter(self.entries.values().filter(|entry| is_idle(entry)).map(|entry| entry.last_use));
        uses.sort_unstable();
        let Some(&latest) = uses.get(uses.len() / 8) else { return false };
        self.entries.retain(|_, entry| entry.last_use > latest || !is_idle(entry));
        true
    }
}
