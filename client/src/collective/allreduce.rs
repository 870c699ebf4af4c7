//! The reduction whose result all ranks get. They get the same bits: an item is either combined by one
//! rank alone, or by all in the same order. That is the order of the ranks unless the operation commutes.

use smallvec::SmallVec;

use super::blocking::BlockingTeam;
use super::levels::Levels;
use super::ranks::{Ranks, counts_differ, go_on};
use super::reduction::{is_plain_array, segments};
use super::table::{self, Allreduce, Call};
use super::team::skip;
use super::{
    Blocks, Reduction, Team, allgather, boards, broadcast_among, reduce, reduce_scatter, shared_reduce,
    shared_ring,
};
use crate::base::buffer::{Buffer, StackScratch};
use crate::base::object::Object;
use crate::base::op::ArrayOp;
use crate::progress::{Schedule, enter};
use crate::runtime::Needs;
use crate::{Op, Result};

/// A long operand is reduced in segments with so much for each rank, which then stays in its cache
/// between being combined and being sent back.
const SHARE_BYTES: usize = 128 << 10;
/// Between nodes, the round trips of each segment cost more than leaving the cache.
const REMOTE_SHARE_BYTES: usize = 1 << 20;

#[inline(always)]
fn pick(call: Call<'_>, data: &Buffer<'_>, reduction: &Reduction) -> Allreduce {
    table::allreduce(call, reduction.commutes, || reduction.is_of_numbers(data))
}

/// A blocking allreduce, if it needs no schedule: its operation is built in, and a spare operand fits the stack.
#[inline(always)]
pub(crate) fn try_blocking_allreduce(
    object: &Object,
    data: &Buffer<'_>,
    result: &Buffer<'_>,
    op: &Op,
) -> Option<Result<()>> {
    const STACK_BYTES: usize = 2 << 10;

    let (op, mut stack) = (op.on_array(result.datatype())?, StackScratch::<{ STACK_BYTES / 16 }>::new());
    let spare = stack.like(result)?;
    match table::allreduce(Call::blocking(object, data.bytes()), true, || is_plain_array(data)) {
        Allreduce::Boards => Some(boards::blocking_allreduce(object, data, result, &spare, op)),
        Allreduce::RecursiveDoubling => Some(blocking_doubling(object, data, result, &spare, op)),
        _ => None,
    }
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
        Allreduce::Empty => skip(schedule),
        Allreduce::Copy => schedule.check(Needs::Everyone).and_then(|()| data.copy_to(result)),
        Allreduce::Boards => boards::allreduce(schedule, data, result, reduction).await,
        Allreduce::RecursiveDoubling => {
            recursive_doubling(Team::new(schedule)?, data, result, reduction).await
        }
        // Their futures are large, and their steps take far longer than the heap.
        Allreduce::Inter => Box::pin(inter(Team::new(schedule)?, data, result, reduction)).await,
        Allreduce::Tree => Box::pin(through_leaders(Team::new(schedule)?, data, result, reduction)).await,
        Allreduce::SharedRing => {
            Box::pin(shared_ring::reduce(Team::new(schedule)?, data, Some(result), reduction)).await
        }
        Allreduce::SharedTree => {
            Box::pin(shared_reduce::to_all(Team::new(schedule)?, data, result, reduction)).await
        }
        algorithm @ (Allreduce::Ring | Allreduce::RecursiveHalving) => {
            Box::pin(in_segments(Team::new(schedule)?, algorithm, data, result, reduction)).await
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

/// Up each node's tree, among the leaders, and down again.
async fn through_leaders<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (Levels { node, leaders, .. }, mut outcome) = (Levels::of(team.round_trip(), None), Ok(()));
    go_on(&mut outcome, reduce::tree(node, 0, data, Some(result), reduction).await)?;
    if let Some(leaders) = leaders {
        go_on(&mut outcome, by_messages(leaders, result, reduction).await)?;
    }
    broadcast_among(node, 0, result).await.and(outcome)
}

/// The phase among the leaders of two nodes or more, in place.
pub(super) async fn by_messages<'s>(
    leaders: Team<'s>,
    total: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    match pick(leaders.phase(total.bytes()), total, reduction) {
        algorithm @ (Allreduce::Ring | Allreduce::RecursiveHalving) => {
            Box::pin(in_segments(leaders, algorithm, total, total, reduction)).await
        }
        _ => recursive_doubling(leaders, total, total, reduction).await,
    }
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
    fn of(team: Ranks<'_>) -> Cube {
        let dimensions = team.size().ilog2();
        Cube { rank: team.rank(), dimensions, pairs: team.size() - (1 << dimensions) }
    }

    /// The other rank of this one's pair.
    #[inline(always)]
    fn mate(self) -> Option<usize> {
        (self.rank < 2 * self.pairs).then_some(self.rank ^ 1)
    }

    /// The rank across a dimension.
    #[inline(always)]
    fn partner(self, dimension: u32) -> usize {
        let corner = if self.rank < 2 * self.pairs { self.rank / 2 } else { self.rank - self.pairs };
        let other = corner ^ 1 << dimension;
        if other < self.pairs { 2 * other + 1 } else { other + self.pairs }
    }

    fn partners(self) -> impl Iterator<Item = usize> {
        (0..self.dimensions).map(move |dimension| self.partner(dimension))
    }
}

/// A step of recursive doubling, in which partners swap all that they have and both combine it.
struct DoublingStep<'a, 's> {
    send: Option<(usize, &'a Buffer<'s>)>,
    receive: Option<(usize, &'a Buffer<'s>)>,
    /// What then makes the result, in this order.
    operands: Option<(&'a Buffer<'s>, &'a Buffer<'s>)>,
}

/// For two ranks or more. `theirs` is room for one operand. A pair's steps come before and after those of the cube.
#[inline(always)]
fn doubling_steps<'a, 's>(
    cube: Cube,
    [data, result, theirs]: [&'a Buffer<'s>; 3],
) -> impl Iterator<Item = DoublingStep<'a, 's>> {
    let mut ours = data;
    let (mate, is_corner) = (cube.mate(), cube.mate().is_none_or(|mate| mate < cube.rank));
    let last = 1 + if is_corner { cube.dimensions } else { 0 };
    (if mate.is_some() { 0..last + 1 } else { 1..last }).map(
        #[inline(always)]
        move |step| {
            let (other, sends, receives) = match mate {
                Some(mate) if step == 0 => (mate, !is_corner, is_corner),
                Some(mate) if step == last => (mate, is_corner, !is_corner),
                _ => (cube.partner(step - 1), true, true),
            };
            let send = sends.then_some((other, ours));
            let operands = (receives && is_corner).then_some(if other < cube.rank {
                (theirs, ours)
            } else {
                (ours, theirs)
            });
            ours = if operands.is_some() { result } else { ours };
            DoublingStep {
                send,
                receive: receives.then_some((other, if is_corner { theirs } else { result })),
                operands,
            }
        },
    )
}

async fn recursive_doubling<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (theirs, mut outcome) = (team.schedule().scratch_like(result)?, Ok(()));
    for DoublingStep { send, receive, operands } in doubling_steps(Cube::of(*team), [data, result, &theirs]) {
        go_on(&mut outcome, team.transfer(send, receive).exactly().await)?;
        if let Some((left, right)) = operands {
            reduction.apply(team.schedule(), left, right, result);
        }
    }
    outcome
}

#[inline(always)]
fn blocking_doubling<'s>(
    object: &Object,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    theirs: &Buffer<'s>,
    op: ArrayOp,
) -> Result<()> {
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, "allreduce", object)?;
    let cube = Cube::of(team.ranks);
    // With no pairs, the compiler leaves out most of each step.
    match cube.pairs {
        0 => take_steps(&mut team, Cube { pairs: 0, ..cube }, [data, result, theirs], op),
        _ => take_steps(&mut team, cube, [data, result, theirs], op),
    }
}

#[inline(always)]
fn take_steps(team: &mut BlockingTeam<'_>, cube: Cube, buffers: [&Buffer<'_>; 3], op: ArrayOp) -> Result<()> {
    let ([data, result, _], mut outcome) = (buffers, Ok(()));
    for DoublingStep { send, receive, operands } in doubling_steps(cube, buffers) {
        match team.sendrecv(send, receive) {
            Ok(bytes) if bytes == data.bytes() || receive.is_none() => {}
            Ok(_) => outcome = Err(counts_differ()),
            Err(error) => go_on(&mut outcome, Err(error))?,
        }
        if let Some((left, right)) = operands {
            op.apply(left, right, result);
        }
    }
    outcome
}

async fn in_segments<'s>(
    team: Team<'s>,
    algorithm: Allreduce,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let share = if team.schedule().object().is_local { SHARE_BYTES } else { REMOTE_SHARE_BYTES };
    for (first, count) in segments(data, team.size() * share) {
        let (data, result) = (data.part(first, count), result.part(first, count));
        if algorithm == Allreduce::Ring {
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
    let (cube, mut ours) = (Cube::of(*team), data);
    if let Some(mate) = cube.mate() {
        if mate > team.rank() {
            team.send(mate, data)?.await?;
            return team.receive(mate, result).await;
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
