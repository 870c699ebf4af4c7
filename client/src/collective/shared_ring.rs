//! The reductions of a long array on one node, in memory that the ranks share.
//!
//! Each rank copies one share of its operand to a buffer in its pool. The buffers go round the ring, and each rank
//! combines its operand into them where they lie; then those that want the totals copy them out. So data crosses between
//! cores as seldom as it can. Messages carry only the buffers' offsets.
//!
//! A rank has two buffers, which segments use in turn. Once the barrier of one segment is over, every
//! rank has read the totals of the segment before.

use zerocopy::IntoBytes;

use super::reduction::segments;
use super::slots::{PAGE, PoolSlots};
use super::{Blocks, Reduction, Team, barrier};
use crate::Result;
use crate::base::buffer::Buffer;

/// A rank's share of a segment, which is to stay in the cache.
const SHARE_BYTES: usize = 128 << 10;

/// Each rank that has a `result` gets the totals.
pub(super) async fn reduce<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let mut slots = PoolSlots::new(team.schedule(), 2);
    for (turn, (first, count)) in segments(data, team.size() * SHARE_BYTES).enumerate() {
        let (page, result) = (slots.page(turn, SHARE_BYTES)?, result.map(|result| result.part(first, count)));
        segment(team, page, data.part(first, count), result, reduction).await?;
    }
    barrier::on_node(team).await?;
    slots.free();
    Ok(())
}

async fn segment<'s>(
    team: Team<'s>,
    page: u64,
    data: Buffer<'s>,
    result: Option<Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (size, schedule) = (team.size(), team.schedule());
    let (data, result) = (Blocks::cut(data, size), result.map(|result| Blocks::cut(result, size)));
    let mut offset =
        page + skew(&data.get(team.rank()), &result.as_ref().unwrap_or(&data).get(team.rank())) as u64;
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
            // Once now, and once more if the total is copied out.
            schedule.engine().links.count_shared_read((1 + usize::from(result.is_some())) * total.bytes());
        }
        totals.extend(result.as_ref().map(|result| (total, result.get(owner))));
    }
    // The last one is complete, and in this rank's cache.
    totals.pop().map_or(Ok(()), |(total, room)| total.copy_to(&room))?;
    barrier::on_node(team).await?;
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
