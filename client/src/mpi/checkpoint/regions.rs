//! Copies between the program's buffers and the regions that the daemon lends.
//!
//! The daemon gives a rank the same two regions in turn, so the last few stay mapped: a copy then meets no page fault.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use outrigger_proto::checkpoint::RegionAddress;
use outrigger_proto::shm::{MappedRegion, Pools, copy_past_caches};

use crate::base::buffer::Buffer;
use crate::base::threads::lock;
use crate::{Class, Error, Result};

const KEPT: usize = 64;
/// A copy this long would not stay in a cache anyway. On AMD's processors the C library's takes three times as long when
/// its target lies a little further into a page than its source, as a buffer from `malloc` does beside a region.
const LONG: usize = 8 << 20;

/// The one that was used last is at the back.
static MAPPED: Mutex<VecDeque<(RegionAddress, Arc<MappedRegion>)>> = Mutex::new(VecDeque::new());

fn map(pools: &Pools, address: RegionAddress, bytes: usize) -> Result<Arc<MappedRegion>> {
    let mut mapped = lock(&MAPPED);
    let known = mapped.iter().position(|(other, _)| *other == address);
    let region = match known.and_then(|place| mapped.remove(place)) {
        Some((_, region)) => region,
        None => {
            Arc::new(pools.map_region(address).map_err(|cause| Error::new(Class::NoMem, cause.to_string()))?)
        }
    };
    assert!(bytes <= region.bytes(), "the daemon lends regions that hold their parts");
    if pools.may_keep_regions_mapped() {
        // One at the same place has been given up by the daemon.
        mapped.retain(|(other, _)| other.position != address.position);
        mapped.push_back((address, region.clone()));
        if mapped.len() > KEPT {
            mapped.pop_front();
        }
    }
    Ok(region)
}

/// Packs `data` into a region that this rank has reserved.
pub(super) fn write(pools: &Pools, address: RegionAddress, data: &Buffer<'_>) -> Result<()> {
    let region = map(pools, address, data.bytes())?;
    // SAFETY: the region has so many bytes, and no one else touches it until this rank joins the save.
    let part = unsafe { std::slice::from_raw_parts_mut(region.address(), data.bytes()) };
    data.pack_for(part.len() >= LONG, 0, part);
    Ok(())
}

/// Unpacks the first `bytes` of a region that this rank has been lent.
pub(super) fn read(pools: &Pools, address: RegionAddress, bytes: usize, room: &Buffer<'_>) -> Result<()> {
    let region = map(pools, address, bytes)?;
    // SAFETY: the region has so many bytes, and no one writes it until this rank releases it.
    let part = unsafe { std::slice::from_raw_parts(region.address(), bytes) };
    match room.dense().filter(|_| bytes >= LONG) {
        Some(dense) => dense.part(0, bytes).write_with(|out| copy_past_caches(part, out)),
        None => room.unpack(0, part),
    }
    Ok(())
}
