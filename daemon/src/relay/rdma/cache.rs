//! The registration cache: the parts of the ranks' pools that are registered with the device.
//!
//! Registering pins pages and takes time. So it is done on first use, for one block of one allocation or
//! window at a time, and lasts until that is freed or the room is needed. A region that is in use is never
//! evicted.

use std::ops::Range;
use std::rc::Rc;

use outrigger_fabric::Region;
use outrigger_proto::shm::{LocalRank, Pools};
use outrigger_proto::{Id, Node};
use rustc_hash::FxHashMap;

use crate::lanes::Lanes;

/// The most bytes in one registration.
const BLOCK: u64 = 4 << 20;
/// A multiple of every page size.
const GRAIN: u64 = 64 << 10;

/// What a registration is part of. A rank keeps the same pages for as long as that lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Allocation(u64),
    Window(Id),
}

/// Some bytes of a rank's pool, within the `bounds` of their owner.
#[derive(Clone)]
pub struct PoolRange {
    pub local: usize,
    pub owner: Owner,
    pub bounds: Range<u64>,
    pub bytes: Range<u64>,
}

/// The start of a range, as far as one region holds it.
pub struct RegisteredPiece {
    pub region: Rc<Region>,
    pub offset: usize,
    pub bytes: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CacheKey {
    local: usize,
    owner: Owner,
    bytes: Range<u64>,
    /// `None` if the region serves all nodes.
    node: Option<Node>,
}

#[derive(Default)]
pub struct RegistrationCache {
    /// Each with the time of its last use.
    regions: FxHashMap<CacheKey, (Rc<Region>, u64)>,
    clock: u64,
    pinned: usize,
}

impl RegistrationCache {
    /// Registers the start of a range for transfers with `node`, unless it is cached. `None` if that fails.
    pub fn open(
        &mut self,
        range: &PoolRange,
        node: Node,
        pools: &Pools,
        lanes: &mut Lanes,
    ) -> Option<RegisteredPiece> {
        let PoolRange { local, owner, ref bounds, ref bytes } = *range;
        let (limits, block) = (lanes.rdma(node, |rdma, _| rdma.limits())?, bytes.start / BLOCK * BLOCK);
        let mapped =
            block.max(bounds.start / GRAIN * GRAIN)..(block + BLOCK).min(bounds.end.next_multiple_of(GRAIN));
        let key = CacheKey { local, owner, bytes: mapped.clone(), node: (!limits.is_shared).then_some(node) };
        if !self.regions.contains_key(&key) {
            let size = (mapped.end - mapped.start) as usize;
            self.make_room(limits.budget.checked_sub(size)?)?;
            let memory = pools.map(LocalRank(local), mapped.clone()).ok()?;
            let region = lanes.rdma(node, |rdma, peer| rdma.register(peer, memory))?.ok()?;
            self.regions.insert(key.clone(), (region, 0));
            self.pinned += size;
        }
        self.clock += 1;
        let (region, used) = self.regions.get_mut(&key)?;
        *used = self.clock;
        let (offset, bytes) = (bytes.start - mapped.start, bytes.end.min(mapped.end) - bytes.start);
        Some(RegisteredPiece { region: region.clone(), offset: offset as usize, bytes: bytes as usize })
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

    /// Removes regions from the cache. One that is in use stays registered until its transfers have
    /// completed.
    fn drop_if(&mut self, goes: impl Fn(&CacheKey, &Rc<Region>) -> bool) {
        for (key, _) in self.regions.extract_if(|key, (region, _)| goes(key, region)) {
            self.pinned -= (key.bytes.end - key.bytes.start) as usize;
        }
    }

    pub fn release(&mut self, local: usize, is_freed: impl Fn(Owner) -> bool) {
        self.drop_if(|key, _| key.local == local && is_freed(key.owner));
    }

    /// Removes a region whose key a lost node may still use.
    pub fn revoke(&mut self, lost: &Rc<Region>) {
        self.drop_if(|_, region| Rc::ptr_eq(region, lost));
    }
}
