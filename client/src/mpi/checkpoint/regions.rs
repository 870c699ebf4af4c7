//! Copies between the program's buffers and the regions that the daemon lends.
//!
//! The daemon gives a rank the same two regions in turn, so the last few stay mapped: a copy then meets no page fault.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use outrigger_proto::checkpoint::RegionAddress;
use outrigger_proto::shm::{MappedRegion, Pools};

use crate::base::buffer::Buffer;
use crate::base::threads::lock;
use crate::{Class, Error, Result};

const KEPT: usize = 64;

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
    data.pack(0, unsafe { std::slice::from_raw_parts_mut(region.address(), data.bytes()) });
    Ok(())
}

/// Unpacks the first `bytes` of a region that this rank has been lent.
pub(super) fn read(pools: &Pools, address: RegionAddress, bytes: usize, room: &Buffer<'_>) -> Result<()> {
    let region = map(pools, address, bytes)?;
    // SAFETY: the region has so many bytes, and no one writes it until this rank releases it.
    room.unpack(0, unsafe { std::slice::from_raw_parts(region.address(), bytes) });
    Ok(())
}
