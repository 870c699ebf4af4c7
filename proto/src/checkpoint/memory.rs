//! The regions that hold parts: their limit, and their reuse.
//!
//! A replaced version's regions are kept as *spares* for the next save of the same name, since writing to pages that
//! are there already is several times faster. Spares count against the limit, and give way when room is short.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::rc::Rc;

use super::messages::RegionAddress;

/// A region counts as a whole number of these, and at least one.
const PAGE: u64 = 4096;

/// Memory that the node's ranks can map. Dropping it gives it back.
pub trait Region {
    /// Where the ranks find it.
    fn address(&self) -> RegionAddress;
    /// Fills `out` with the bytes from `at` on.
    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()>;
    /// Stores `data` from `at` on.
    fn write(&self, at: u64, data: &[u8]) -> io::Result<()>;
}

/// Makes a region of at least so many bytes.
pub type Allocator = Box<dyn FnMut(u64) -> Option<Box<dyn Region>>>;

/// A region, which counts against the limit until its last user has dropped it.
pub struct Allocation {
    region: Box<dyn Region>,
    charge: u64,
    used: Rc<Cell<u64>>,
}

impl Deref for Allocation {
    type Target = dyn Region;

    fn deref(&self) -> &Self::Target {
        &*self.region
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.used.update(|used| used - self.charge);
    }
}

pub(super) struct Budget {
    allocate: Allocator,
    pub limit: u64,
    used: Rc<Cell<u64>>,
    /// By name, and by the rank of the part that each has held.
    spares: BTreeMap<String, BTreeMap<u32, Rc<Allocation>>>,
}

impl Budget {
    pub fn new(limit: u64, allocate: Allocator) -> Budget {
        Budget { allocate, limit, used: Rc::default(), spares: BTreeMap::new() }
    }

    pub fn used(&self) -> u64 {
        self.used.get()
    }

    /// Room for a part, unless that would pass the limit.
    pub fn reserve(&mut self, name: &str, rank: u32, bytes: u64) -> Option<Rc<Allocation>> {
        let charge = bytes.max(1).checked_next_multiple_of(PAGE).filter(|&charge| charge <= self.limit)?;
        let spare = self.spares.get_mut(name).and_then(|spares| spares.remove(&rank));
        let fits =
            |spare: &Rc<Allocation>| (charge..=charge.saturating_add(charge / 8)).contains(&spare.charge);
        // A load may still be reading it.
        if let Some(spare) = spare.filter(|spare| fits(spare) && Rc::strong_count(spare) == 1) {
            return Some(spare);
        }
        while self.used() > self.limit - charge {
            let mut spares = self.spares.first_entry()?;
            if spares.get_mut().pop_last().is_none() {
                spares.remove();
            }
        }
        self.make(charge, charge)
    }

    /// Room for a part on its way to a rank. It does not count, so that a full node can still load.
    pub fn stage(&mut self, bytes: u64) -> Option<Rc<Allocation>> {
        self.make(bytes, 0)
    }

    fn make(&mut self, bytes: u64, charge: u64) -> Option<Rc<Allocation>> {
        let region = (self.allocate)(bytes)?;
        self.used.update(|used| used + charge);
        Some(Rc::new(Allocation { region, charge, used: self.used.clone() }))
    }

    /// Replaces the spares of a name.
    pub fn set_spares(&mut self, name: &str, spares: BTreeMap<u32, Rc<Allocation>>) {
        _ = if spares.is_empty() {
            self.spares.remove(name)
        } else {
            self.spares.insert(name.into(), spares)
        };
    }
}
