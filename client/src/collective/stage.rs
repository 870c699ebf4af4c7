//! The allreduce of a long array on one node, in memory that the ranks share.
//!
//! Each rank copies one share of its operand to its stage. The stages go round the ring, and each rank
//! combines its operand into them where they lie; then all copy the totals out. So data crosses between
//! cores as seldom as it can. Messages carry only the stages' offsets.
//!
//! A stage has two halves, which segments use in turn. Once the barrier of one segment is over, every
//! rank has read the totals of the segment before.

use std::io;

use zerocopy::IntoBytes;

use super::Team;
use super::barrier::disseminate;
use super::blocks::Blocks;
use super::reduction::{Reduction, segments};
use crate::base::buffer::Buffer;
use crate::{Class, Error, Result};

/// A rank's share of a segment, which is to stay in the cache.
const SHARE_BYTES: usize = 128 << 10;
const PAGE: usize = 4096;
const HALF_BYTES: usize = SHARE_BYTES + PAGE;
/// With less for each rank, the steps round the ring cost more than they save.
const LEAST_BYTES: usize = 4 << 10;

/// Whether an allreduce of `data` within one side of the object should use stages.
pub(super) fn suits(team: Team<'_>, data: &Buffer, reduction: &Reduction) -> bool {
    team.round().object().is_near
        && team.size() > 1
        && data.bytes() >= team.size() * LEAST_BYTES
        && reduction.is_of_numbers(data)
}

pub(super) async fn allreduce(
    team: Team<'_>,
    data: &Buffer,
    result: &Buffer,
    reduction: &Reduction,
) -> Result<()> {
    let round = team.round();
    let (stage, _) = round.engine().heap.allocate(2 * HALF_BYTES)?;
    let outcome = async {
        for (turn, (first, count)) in segments(data, team.size() * SHARE_BYTES).enumerate() {
            let half = stage + (turn % 2 * HALF_BYTES) as u64;
            segment(team, half, data.part(first, count), result.part(first, count), reduction).await?;
        }
        disseminate(team).await
    }
    .await;
    release(team, stage, &outcome);
    outcome
}

async fn segment(
    team: Team<'_>,
    half: u64,
    data: Buffer,
    result: Buffer,
    reduction: &Reduction,
) -> Result<()> {
    let size = team.size();
    let (data, result) = (Blocks::cut(data, size), Blocks::cut(result, size));
    let mut offset = half + skew(&data.get(team.rank()), &result.get(team.rank())) as u64;
    let mut totals = Vec::with_capacity(size);
    for distance in 0..size {
        let (owner, passed) = (team.behind(distance), offset);
        if distance > 0 {
            // SAFETY: both outlive the swap, and any bytes make an offset.
            let (going, coming) = unsafe {
                (
                    Buffer::of_bytes(passed.as_bytes()),
                    Buffer::of_bytes(std::ptr::from_mut(offset.as_mut_bytes())),
                )
            };
            team.swap(team.ahead(1), &going, team.behind(1), &coming).await?;
        }
        let ours = data.get(owner);
        let total = staged(team, owner, offset, &ours)?;
        if distance == 0 {
            ours.copy_to(&total)?;
        } else {
            reduction.apply(team.round(), &total, &ours, &total);
            // Once now, and once more by whoever copies the total out.
            team.round().engine().count_read(2 * total.bytes());
        }
        totals.push((total, result.get(owner)));
    }
    // The last one is complete, and in this rank's cache.
    totals.pop().map_or(Ok(()), |(total, room)| total.copy_to(&room))?;
    disseminate(team).await?;
    totals.iter().try_for_each(|(total, room)| total.copy_to(room))
}

/// Where in a page to stage a share: as far as can be from where both buffers start in theirs. A CPU
/// holds a load back behind a store to the same place in another page, which makes copying several
/// times slower.
fn skew(data: &Buffer, result: &Buffer) -> usize {
    const LINE: usize = 64;

    let gap = result.base().addr().wrapping_sub(data.base().addr()) % PAGE;
    let farthest = if gap < PAGE / 2 { (gap + PAGE) / 2 } else { gap / 2 };
    (data.base().addr() + farthest / LINE * LINE) % PAGE
}

/// Items like those of `share`, at `offset` in `owner`'s stage.
fn staged(team: Team<'_>, owner: usize, offset: u64, share: &Buffer) -> Result<Buffer> {
    assert!(share.bytes() <= SHARE_BYTES);
    let base = in_pool(team, owner, offset, SHARE_BYTES)?;
    // SAFETY: the items are dense and fit, and a pool stays mapped for as long as the process lives.
    Ok(unsafe { Buffer::new(base, share.count(), share.datatype()) })
}

/// The address of so many bytes at `offset` in `owner`'s pool.
pub(super) fn in_pool(team: Team<'_>, owner: usize, offset: u64, bytes: usize) -> Result<*mut u8> {
    let process = team.round().object().home.process;
    let owner = process.local(team.group().proc(owner)).expect("all ranks are on this node");
    let unmapped = |cause: io::Error| Error::new(Class::NoMem, format!("can't map a rank's memory: {cause}"));
    process.pools.address(owner, offset..offset.saturating_add(bytes as u64)).map_err(unmapped)
}

/// Gives up an allocation that the team has used in a collective with this `outcome`.
pub(super) fn release(team: Team<'_>, offset: u64, outcome: &Result<()>) {
    let round = team.round();
    match outcome {
        Ok(()) => round.engine().heap.free(offset),
        // A rank that has not heard of the fault may still read or write it.
        Err(_) => round.engine().hold_until_retired(round.object(), offset),
    }
}
