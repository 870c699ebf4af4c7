//! The reduction whose result all ranks get. They get the same bits: an item is either combined by one
//! rank alone, or by all in the same order. That is the order of the ranks unless the operation commutes.

use std::mem::MaybeUninit;

use outrigger_proto::control::Value;
use smallvec::SmallVec;

use super::allgather::round_a_ring;
use super::barrier::suits_boards;
use super::blocks::Blocks;
use super::reduce::{reduce, to_first};
use super::reduce_scatter::pairwise;
use super::reduction::{Reduction, segments};
use super::{Team, broadcast, pair, stage};
use crate::base::buffer::{Buffer, Scratch};
use crate::base::object::Object;
use crate::mpi::request::{Blocking, Form, Ready, Task};
use crate::progress::{Round, enter};
use crate::{Comm, Data, Op, Result, Room, ensure};

/// Up to this length, steps cost more than combining the whole operand in each.
const WHOLE_BYTES: usize = 8 << 10;
/// A longer operand is reduced in segments with so much for each rank, which then stays in its cache
/// between being combined and being sent back.
const SHARE_BYTES: usize = 128 << 10;
/// Between nodes, the round trips of each segment cost more than leaving the cache.
const FAR_SHARE_BYTES: usize = 1 << 20;

/// Each rank reads all operands from the boards, and combines them itself.
async fn on_boards(round: &Round, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    let posts = round.share(data).await?;
    ensure!(posts.iter().all(|(other, _)| other.len() == data.bytes()), Truncate, "the ranks' counts differ");
    let mut scratch = Scratch::default();
    // SAFETY: the scratch outlives it.
    let operand = unsafe { scratch.room(result.count(), result.datatype()) }?;
    result.unpack(0, &posts[0].0);
    for (value, _) in &posts[1..] {
        operand.unpack(0, value);
        reduction.apply(round, result, &operand, result);
    }
    Ok(())
}

/// As [`on_boards`] for a blocking call, if it is of a few predefined items by a built-in operation.
#[inline(never)]
fn on_boards_at_once(object: &Object, data: &Buffer, result: &Buffer, op: &Op) -> Option<Result<()>> {
    let mut operand = MaybeUninit::<[u128; 4]>::uninit();
    let (datatype, count, bytes) = (result.datatype(), result.count(), data.bytes());
    let fits = |_: &_| count * datatype.extent() as usize <= size_of_val(&operand);
    let kernel = op.array_kernel(datatype).filter(fits)?;
    // SAFETY: the items of a predefined datatype start at its address, and these fit.
    let operand = unsafe { Buffer::new(operand.as_mut_ptr().cast(), count, datatype) };
    let (mut own, mut are_alike) = (Value::from_elem(0, bytes), true);
    data.pack(0, &mut own);
    let shared = enter().share("allreduce", object, own, |rank, value| match rank {
        _ if value.len() != bytes => are_alike = false,
        0 => result.unpack(0, value),
        _ => {
            operand.unpack(0, value);
            // SAFETY: both hold so many items.
            unsafe { kernel(result.base(), operand.base(), result.base(), count) }
        }
    });
    Some(shared.and_then(|()| {
        ensure!(are_alike, Truncate, "the ranks' counts differ");
        Ok(())
    }))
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

/// Recursive doubling: partners swap all that they have, and both combine it.
#[inline(always)]
async fn by_doubling(team: Team<'_>, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    if team.size() == 1 {
        return data.copy_to(result);
    }
    let (cube, mut scratch, mut ours) = (Cube::of(team), Scratch::default(), data);
    // SAFETY: the scratch outlives it.
    let theirs = unsafe { scratch.room(result.count(), result.datatype()) }?;
    if let Some(mate) = cube.mate() {
        if mate > team.rank() {
            team.send(mate, data)?.await?;
            return team.receive(mate, result).await;
        }
        team.receive(mate, &theirs).await?;
        reduction.apply(team.round(), &theirs, data, result);
        ours = result;
    }
    for partner in cube.partners() {
        team.swap(partner, ours, partner, &theirs).await?;
        let (left, right) = if partner < team.rank() { (&theirs, ours) } else { (ours, &theirs) };
        reduction.apply(team.round(), left, right, result);
        ours = result;
    }
    if let Some(mate) = cube.mate() {
        team.send(mate, result)?.await?;
    }
    Ok(())
}

/// Recursive halving: partners combine half each of what they have, and later swap the halves back.
async fn by_halving(team: Team<'_>, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    let (cube, mut ours) = (Cube::of(team), data);
    if let Some(mate) = cube.mate() {
        if mate > team.rank() {
            team.send(mate, data)?.await?;
            return team.receive(mate, result).await;
        }
        reduction.absorb(team, mate, data, result).await?;
        ours = result;
    }
    let (mut first, mut count, mut cuts) = (0, data.count(), SmallVec::<[_; 8]>::new());
    for partner in cube.partners() {
        let (low, high) = ((first, count / 2), (first + count / 2, count - count / 2));
        let given;
        ((first, count), given) = if partner < team.rank() { (high, low) } else { (low, high) };
        let (send, kept) = (team.send(partner, &ours.part(given.0, given.1))?, result.part(first, count));
        reduction.absorb(team, partner, &ours.part(first, count), &kept).await?;
        send.await?;
        cuts.push((partner, kept, result.part(given.0, given.1)));
        ours = result;
    }
    for (partner, kept, given) in cuts.iter().rev() {
        team.swap(*partner, kept, *partner, given).await?;
    }
    if let Some(mate) = cube.mate() {
        team.send(mate, result)?.await?;
    }
    Ok(())
}

/// Two ranks send as much this way as by halving, and wait for each other half as often.
async fn by_one_swap(team: Team<'_>, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    // Parts that are combined as they come would overwrite what is yet to be sent.
    if data.base() == result.base() {
        return by_doubling(team, data, result, reduction).await;
    }
    let send = team.send(team.ahead(1), data)?;
    reduction.absorb(team, team.ahead(1), data, result).await?;
    send.await.map(drop)
}

async fn in_one_tier(team: Team<'_>, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    let size = team.size();
    if data.bytes() <= WHOLE_BYTES || size == 1 {
        return by_doubling(team, data, result, reduction).await;
    }
    let share = if team.round().object().is_near { SHARE_BYTES } else { FAR_SHARE_BYTES };
    for (first, count) in segments(data, size * share) {
        let (data, result) = (data.part(first, count), result.part(first, count));
        // Pairing up would double the work of some ranks, which outweighs the steps that it saves.
        if !size.is_power_of_two() && reduction.commutes && data.bytes() >= size * SHARE_BYTES / 2 {
            let shares = Blocks::cut(result, size);
            pairwise(team, &Blocks::cut(data, size), &shares.get(team.rank()), reduction).await?;
            round_a_ring(team, &shares).await?;
        } else if size == 2 && !team.round().object().is_near {
            by_one_swap(team, &data, &result, reduction).await?;
        } else {
            by_halving(team, &data, &result, reduction).await?;
        }
    }
    Ok(())
}

async fn in_general(team: Team<'_>, data: &Buffer, result: &Buffer, reduction: &Reduction) -> Result<()> {
    if team.is_inter() {
        if let Some(ours) = to_first(team, data, reduction).await? {
            team.peers().swap(0, &ours, 0, result).await?;
        }
        return broadcast(team, 0, result).await;
    }
    if stage::suits(team, data, reduction) {
        return stage::allreduce(team, data, result, reduction).await;
    }
    let Some(tiers) = team.tiers().filter(|tiers| tiers.keeps_order || reduction.commutes) else {
        return in_one_tier(team, data, result, reduction).await;
    };
    let node = tiers.node(team);
    reduce(node, 0, data, Some(result), reduction).await?;
    if let Some(leaders) = tiers.leaders(team) {
        in_one_tier(leaders, result, result, reduction).await?;
    }
    broadcast(node, 0, result).await
}

#[inline(always)]
async fn allreduce(round: Round, data: Buffer, result: Buffer, reduction: Reduction) -> Result<()> {
    let object = round.object();
    if !object.is_near || object.shape.remote().is_some() || data.bytes() > WHOLE_BYTES {
        return Box::pin(in_general(round.team()?, &data, &result, &reduction)).await;
    }
    if round.fits_boards(data.bytes()) {
        return on_boards(&round, &data, &result, &reduction).await;
    }
    by_doubling(round.team()?, &data, &result, &reduction).await
}

impl Comm {
    /// `result` gets the combination of all ranks' `data`.
    #[inline]
    pub fn allreduce<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<()> {
        self.iallreduce(Blocking, Some(data.into()), result, op)
    }

    /// With no `data`, the operand is in `result`.
    #[inline(always)]
    pub fn iallreduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let (data, result) = self.operands(data, result.into())?;
        let reduced = match self.partner {
            _ if data.bytes() == 0 => None,
            _ if !form.is_blocking() => None,
            Some(partner) => pair::allreduce(self, partner, &data, &result, op),
            None if suits_boards(self) && !self.is_inter() => on_boards_at_once(self, &data, &result, op),
            None => None,
        };
        if let Some(reduced) = reduced {
            return form.once(None, Ready(reduced));
        }
        self.start_allreduce(form, data, result, op)
    }

    #[inline(never)]
    fn start_allreduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Buffer,
        result: Buffer,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let reduction = Reduction::new(op, &result)?;
        if self.moves_nothing(data.bytes()) {
            return self.empty_collective("allreduce", form);
        }
        let callback = reduction.callback();
        let task = Task::new("allreduce", move |round| allreduce(round, data, result, reduction));
        form.start(&self.handle, task.with_callback(callback))
    }
}
