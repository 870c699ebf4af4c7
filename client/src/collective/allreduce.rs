//! The reduction whose result all ranks get. They get the same bits: an item is either combined by one
//! rank alone, or by all in the same order. That is the order of the ranks unless the operation commutes.

use smallvec::SmallVec;

use super::reduction::segments;
use super::table::{self, Allreduce, Call, CallForm};
use super::{
    Blocks, Reduction, Team, allgather, boards, broadcast_among, reduce, reduce_scatter, shared_allreduce,
};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::Schedule;
use crate::runtime::Needs;

/// A long operand is reduced in segments with so much for each rank, which then stays in its cache
/// between being combined and being sent back.
const SHARE_BYTES: usize = 128 << 10;
/// Between nodes, the round trips of each segment cost more than leaving the cache.
const REMOTE_SHARE_BYTES: usize = 1 << 20;

#[inline(always)]
fn pick(call: Call<'_>, data: &Buffer<'_>, reduction: &Reduction) -> Allreduce {
    table::allreduce(call, reduction.commutes, || reduction.is_of_numbers(data))
}

/// A blocking allreduce, if it needs neither a future nor scratch memory.
#[inline(always)]
pub(crate) fn try_blocking_allreduce(
    object: &Object,
    data: &Buffer<'_>,
    result: &Buffer<'_>,
    reduction: &Reduction,
) -> Option<Result<()>> {
    let call = Call { object, group: object.group(), form: CallForm::Blocking, bytes: data.bytes() };
    let is_small = || data.count() * data.datatype().extent() as usize <= boards::STACK_BYTES;
    (pick(call, data, reduction) == Allreduce::Boards && reduction.is_builtin_on_named(data) && is_small())
        .then(|| boards::blocking_allreduce(object, data, result, reduction))
}

/// `data` and `result` are alike, and either the same memory or apart.
#[inline(always)]
pub(crate) async fn allreduce<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    match pick(Call::of(schedule, data.bytes()), data, reduction) {
        Allreduce::Empty => schedule.check(Needs::Everyone),
        Allreduce::Boards => boards::allreduce(schedule, data, result, reduction).await,
        Allreduce::RecursiveDoubling => {
            recursive_doubling(Team::new(schedule)?, data, result, reduction).await
        }
        // Their futures are large, and their steps take far longer than the heap.
        Allreduce::Inter => Box::pin(inter(Team::new(schedule)?, data, result, reduction)).await,
        Allreduce::NodeAware => Box::pin(node_aware(Team::new(schedule)?, data, result, reduction)).await,
        Allreduce::SharedMemory => {
            Box::pin(shared_allreduce::allreduce(Team::new(schedule)?, data, result, reduction)).await
        }
        Allreduce::Ring | Allreduce::RecursiveHalving => {
            Box::pin(in_segments(Team::new(schedule)?, data, result, reduction)).await
        }
    }
}

/// Each side gets the result of the other's operands.
async fn inter<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    if let Some(ours) = reduce::to_first(team, data, reduction).await? {
        team.peers().sendrecv(0, &ours, 0, result).await?;
    }
    broadcast_among(team, 0, result).await
}

async fn node_aware<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (node, leaders) = team.node_and_leaders();
    reduce::binomial(node, 0, data, Some(result), reduction).await?;
    if let Some(leaders) = leaders {
        match pick(leaders.phase(result.bytes()), result, reduction) {
            Allreduce::RecursiveDoubling => recursive_doubling(leaders, result, result, reduction).await?,
            _ => in_segments(leaders, result, result, reduction).await?,
        }
    }
    broadcast_among(node, 0, result).await
}

/// The ranks as the corners of a hypercube. Where their number is no power of two, the first ones pair
/// up, and the odd rank of a pair stands for both.
#[derive(Clone, Copy)]
struct Cube {
    rank: usize,
    dimensions: u32,
    pairs: usize,
}

impl Cube {
    #[inline(always)]
    fn of(team: Team<'_>) -> Cube {
        let dimensions = team.size().ilog2();
        Cube { rank: team.rank(), dimensions, pairs: team.size() - (1 << dimensions) }
    }

    /// The other rank of this one's pair.
    #[inline(always)]
    fn mate(self) -> Option<usize> {
        (self.rank < 2 * self.pairs).then_some(self.rank ^ 1)
    }

    /// The rank across each dimension, the nearest first.
    #[inline(always)]
    fn partners(self) -> impl Iterator<Item = usize> {
        let corner = if self.rank < 2 * self.pairs { self.rank / 2 } else { self.rank - self.pairs };
        (0..self.dimensions)
            .map(move |dimension| corner ^ 1 << dimension)
            .map(move |other| if other < self.pairs { 2 * other + 1 } else { other + self.pairs })
    }
}

/// Partners swap all that they have, and both combine it.
#[inline(always)]
async fn recursive_doubling<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    if team.size() == 1 {
        return data.copy_to(result);
    }
    let (cube, schedule, mut ours, mut scratch) = (Cube::of(team), team.schedule(), data, None);
    if let Some(mate) = cube.mate() {
        if mate > team.rank() {
            return through_mate(team, mate, data, result).await;
        }
        reduction.absorb(team, mate, data, result).await?;
        ours = result;
    }
    for partner in cube.partners() {
        // Until the result holds this rank's operand, it is room for the partner's.
        if ours.base() == result.base() && scratch.is_none() {
            scratch = Some(schedule.scratch_like(result)?);
        }
        let theirs = scratch.as_deref().unwrap_or(result);
        team.sendrecv(partner, ours, partner, theirs).exactly().await?;
        let (left, right) = if partner < team.rank() { (theirs, ours) } else { (ours, theirs) };
        reduction.apply(schedule, left, right, result);
        ours = result;
    }
    if let Some(mate) = cube.mate() {
        team.send(mate, result)?.await?;
    }
    Ok(())
}

/// For the rank of a pair that is not a corner of the cube.
async fn through_mate<'s>(team: Team<'s>, mate: usize, data: &Buffer<'s>, result: &Buffer<'s>) -> Result<()> {
    team.send(mate, data)?.await?;
    team.receive(mate, result).await
}

/// The last segment may be too short for a ring.
async fn in_segments<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let share = if team.schedule().object().is_local { SHARE_BYTES } else { REMOTE_SHARE_BYTES };
    for (first, count) in segments(data, team.size() * share) {
        let (data, result) = (data.part(first, count), result.part(first, count));
        if pick(team.phase(data.bytes()), &data, reduction) == Allreduce::Ring {
            let (operands, shares) = (Blocks::cut(data, team.size()), Blocks::cut(result, team.size()));
            reduce_scatter::pairwise(team, &operands, &shares.get(team.rank()), reduction).await?;
            allgather::ring(team, &shares).await?;
        } else {
            recursive_halving(team, &data, &result, reduction).await?;
        }
    }
    Ok(())
}

/// Partners combine half each of what they have, and later swap the halves back.
///
/// Between nodes, the last partners swap all that is left and both combine it. That sends as much as halving it and
/// swapping back would, and saves a round trip.
async fn recursive_halving<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (cube, mut ours) = (Cube::of(team), data);
    if let Some(mate) = cube.mate() {
        if mate > team.rank() {
            return through_mate(team, mate, data, result).await;
        }
        reduction.absorb(team, mate, data, result).await?;
        ours = result;
    }
    let halvings = cube.dimensions as usize - usize::from(!team.schedule().object().is_local);
    let (mut first, mut count, mut cuts) = (0, data.count(), SmallVec::<[_; 8]>::new());
    for partner in cube.partners().take(halvings) {
        let (low, high) = ((first, count / 2), (first + count / 2, count - count / 2));
        let given;
        ((first, count), given) = if partner < team.rank() { (high, low) } else { (low, high) };
        let (send, kept) = (team.send(partner, &ours.part(given.0, given.1))?, result.part(first, count));
        reduction.absorb(team, partner, &ours.part(first, count), &kept).await?;
        send.await?;
        cuts.push((partner, kept, result.part(given.0, given.1)));
        ours = result;
    }
    if let Some(partner) = cube.partners().nth(halvings) {
        reduction
            .swap_and_combine(team, partner, &ours.part(first, count), &result.part(first, count))
            .await?;
    }
    for (partner, kept, given) in cuts.iter().rev() {
        team.sendrecv(*partner, kept, *partner, given).await?;
    }
    if let Some(mate) = cube.mate() {
        team.send(mate, result)?.await?;
    }
    Ok(())
}
