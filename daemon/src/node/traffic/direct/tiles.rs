//! The parts of the ranks' pools that are registered with the device.
//!
//! Registering pins pages and takes time, so it is done for one tile of one allocation or window at a
//! time, and lasts until that is freed or the room is needed.

use std::ops::Range;
use std::rc::Rc;

use outrigger_proto::shm::{LocalRank, Pools};
use outrigger_proto::{Id, Node};
use rustc_hash::FxHashMap;

use crate::fabric::{Lanes, Region};

const TILE: u64 = 4 << 20;
/// A multiple of every page size.
const GRAIN: u64 = 64 << 10;

/// A rank keeps the pages of these for as long as they live.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Allocation(u64),
    Window(Id),
}

/// Some bytes of a rank's pool, within the `bounds` of their owner.
#[derive(Clone)]
pub struct Stretch {
    pub local: usize,
    pub owner: Owner,
    pub bounds: Range<u64>,
    pub bytes: Range<u64>,
}

/// The start of a stretch, as far as one region holds it.
pub struct Piece {
    pub region: Rc<Region>,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    local: usize,
    owner: Owner,
    bytes: Range<u64>,
    /// `None` if the region serves all nodes.
    node: Option<Node>,
}

#[derive(Default)]
pub struct Tiles {
    /// Each with the time of its last use.
    regions: FxHashMap<Key, (Rc<Region>, u64)>,
    clock: u64,
    pinned: usize,
}

impl Tiles {
    /// Opens the start of a stretch to transfers with `node`. `None` if it can't be registered.
    pub fn open(&mut self, stretch: &Stretch, node: Node, pools: &Pools, lanes: &mut Lanes) -> Option<Piece> {
        let Stretch { local, owner, ref bounds, ref bytes } = *stretch;
        let (pinning, tile) = (lanes.direct(node, |direct, _| direct.pinning())?, bytes.start / TILE * TILE);
        let mapped =
            tile.max(bounds.start / GRAIN * GRAIN)..(tile + TILE).min(bounds.end.next_multiple_of(GRAIN));
        let key = Key { local, owner, bytes: mapped.clone(), node: (!pinning.is_shared).then_some(node) };
        if !self.regions.contains_key(&key) {
            let size = (mapped.end - mapped.start) as usize;
            self.make_room(pinning.budget.checked_sub(size)?)?;
            let memory = pools.map(LocalRank(local), mapped.clone()).ok()?;
            let region = lanes.direct(node, |direct, peer| direct.register(peer, memory))?.ok()?;
            self.regions.insert(key.clone(), (region, 0));
            self.pinned += size;
        }
        self.clock += 1;
        let (region, used) = self.regions.get_mut(&key)?;
        *used = self.clock;
        let (offset, bytes) = (bytes.start - mapped.start, bytes.end.min(mapped.end) - bytes.start);
        Some(Piece { region: region.clone(), offset: offset as usize, bytes: bytes as usize })
    }

    /// Drops idle regions, the stalest first, until at most `limit` bytes are pinned.
    fn make_room(&mut self, limit: usize) -> Option<()> {
        while self.pinned > limit {
            let idle = self.regions.iter().filter(|(_, (region, _))| Rc::strong_count(region) == 1);
            let stalest = idle.min_by_key(|(_, (_, used))| used)?.0.clone();
            self.regions.remove(&stalest);
            self.pinned -= (stalest.bytes.end - stalest.bytes.start) as usize;
        }
        Some(())
    }

    /// A region that is in use lasts until its transfers have ended.
    fn drop_if(&mut self, goes: impl Fn(&Key, &Rc<Region>) -> bool) {
        for (key, _) in self.regions.extract_if(|key, (region, _)| goes(key, region)) {
            self.pinned -= (key.bytes.end - key.bytes.start) as usize;
        }
    }

    pub fn release(&mut self, local: usize, is_freed: impl Fn(Owner) -> bool) {
        self.drop_if(|key, _| key.local == local && is_freed(key.owner));
    }

    /// For a region whose key a lost node may still use.
    pub fn revoke(&mut self, lost: &Rc<Region>) {
        self.drop_if(|_, region| Rc::ptr_eq(region, lost));
    }
}
