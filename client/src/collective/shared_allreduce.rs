//! The allreduce of a long array on one node, in memory that the ranks share.
//!
//! Each rank copies one share of its operand to a buffer in its pool. The buffers go round the ring, and each rank
//! combines its operand into them where they lie; then all copy the totals out. So data crosses between
//! cores as seldom as it can. Messages carry only the buffers' offsets.
//!
//! A buffer has two halves, which segments use in turn. Once the barrier of one segment is over, every
//! rank has read the totals of the segment before.

use zerocopy::IntoBytes;

use super::barrier::dissemination;
use super::reduction::segments;
use super::{Blocks, Reduction, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;

/// A rank's share of a segment, which is to stay in the cache.
const SHARE_BYTES: usize = 128 << 10;
const PAGE: usize = 4096;
const HALF_BYTES: usize = SHARE_BYTES + PAGE;

pub(super) async fn allreduce<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (shared, _) = team.schedule().engine().heap.allocate(2 * HALF_BYTES)?;
    let outcome = async {
        for (turn, (first, count)) in segments(data, team.size() * SHARE_BYTES).enumerate() {
            let half = shared + (turn % 2 * HALF_BYTES) as u64;
            segment(team, half, data.part(first, count), result.part(first, count), reduction).await?;
        }
        dissemination(team).await
    }
    .await;
    release(team.schedule(), shared, &outcome);
    outcome
}

async fn segment<'s>(
    team: Team<'s>,
    half: u64,
    data: Buffer<'s>,
    result: Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (size, schedule) = (team.size(), team.schedule());
    let (data, result) = (Blocks::cut(data, size), Blocks::cut(result, size));
    let mut offset = half + skew(&data.get(team.rank()), &result.get(team.rank())) as u64;
    let (going, coming) =
        (schedule.scratch_bytes(size_of::<u64>())?, schedule.scratch_bytes(size_of::<u64>())?);
    let mut totals = Vec::with_capacity(size);
    for distance in 0..size {
        if distance > 0 {
            going.unpack(0, offset.as_bytes());
            team.sendrecv(team.ahead(1), &going, team.behind(1), &coming).await?;
            coming.pack(0, offset.as_mut_bytes());
        }
        let owner = team.behind(distance);
        let ours = data.get(owner);
        assert!(ours.bytes() <= SHARE_BYTES);
        let total = schedule.in_pool(team.group().proc(owner), offset, ours.count(), ours.datatype())?;
        if distance == 0 {
            ours.copy_to(&total)?;
        } else {
            reduction.apply_builtin(&total, &ours, &total);
            // Once now, and once more by whoever copies the total out.
            schedule.engine().links.count_shared_read(2 * total.bytes());
        }
        totals.push((total, result.get(owner)));
    }
    // The last one is complete, and in this rank's cache.
    totals.pop().map_or(Ok(()), |(total, room)| total.copy_to(&room))?;
    dissemination(team).await?;
    totals.iter().try_for_each(|(total, room)| total.copy_to(room))
}

/// Where in a page to put a share: as far as can be from where both buffers start in theirs. A CPU
/// holds a load back behind a store to the same place in another page, which makes copying several
/// times slower.
fn skew(data: &Buffer<'_>, result: &Buffer<'_>) -> usize {
    const LINE: usize = 64;

    let gap = result.base().addr().wrapping_sub(data.base().addr()) % PAGE;
    let farthest = if gap < PAGE / 2 { (gap + PAGE) / 2 } else { gap / 2 };
    (data.base().addr() + farthest / LINE * LINE) % PAGE
}

/// Gives up an allocation of the pool that all ranks have used in a collective with this `outcome`.
pub(super) fn release(schedule: Schedule<'_>, offset: u64, outcome: &Result<()>) {
    match outcome {
        Ok(()) => schedule.engine().heap.free(offset),
        // A rank that has not heard of the fault may still read or write it.
        Err(_) => schedule.engine().hold_until_retired(schedule.object(), offset),
    }
}
