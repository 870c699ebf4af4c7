//! Gathering a block from each rank at every rank.

use std::ops::Range;

use super::blocking::BlockingTeam;
use super::levels::{Levels, sorted, sorted_blocks};
use super::ranks::{Ranks, go_on};
use super::swaps::{partners, swap_all};
use super::table::{self, Allgather, Call};
use super::team::skip;
use super::{Blocks, Team, boards, broadcast, broadcast_among, gather, shared_allgather};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Schedule, enter};

/// A blocking [`allgather`], if it needs no schedule.
#[inline(never)]
pub(crate) fn try_blocking_allgather<'s>(
    object: &'s Object,
    data: Option<&Buffer<'s>>,
    rooms: &Blocks<'s>,
) -> Option<Result<()>> {
    let call = Call::blocking(object, rooms.longest());
    let gather_others = match table::allgather(call, || rooms.total_bytes()) {
        Allgather::Boards => boards::blocking_allgather,
        Allgather::Ring if call.by_node().is_none() => blocking_ring,
        _ => return None,
    };
    let own = data.map_or(Ok(()), |data| data.copy_to(&rooms.get(object.rank)));
    Some(own.and(gather_others(object, rooms)))
}

/// With no `data`, this rank's block is in its room already.
#[inline(always)]
pub(crate) async fn allgather<'s>(
    schedule: Schedule<'s>,
    data: Option<&Buffer<'s>>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    let (rank, is_inter) = (schedule.object().rank, schedule.object().shape.remote().is_some());
    let sent = data.filter(|_| is_inter).map_or(0, Buffer::bytes);
    // A block that is too long is this rank's error, and leaves no other waiting.
    let own = data.filter(|_| !is_inter).map_or(Ok(()), |data| data.copy_to(&rooms.get(rank)));
    let others = match table::allgather(Call::of(schedule, rooms.longest().max(sent)), || rooms.total_bytes())
    {
        Allgather::Empty => skip(schedule),
        Allgather::Inter => {
            let data = data.expect("an intercommunicator has no data in place");
            Box::pin(inter(Team::new(schedule)?, data, rooms)).await
        }
        Allgather::Boards => boards::allgather(schedule, rooms).await,
        Allgather::SharedMemory => Box::pin(shared_allgather::allgather(schedule, rooms)).await,
        Allgather::NodeAware => Box::pin(node_aware(Team::new(schedule)?, rooms)).await,
        Allgather::Bruck => bruck(Team::new(schedule)?, rooms).await,
        Allgather::Ring => {
            // Node by node, the ring enters each node once.
            let team = Team::new(schedule)?;
            ring(sorted(team), &sorted_blocks(team, rooms)).await
        }
    };
    own.and(others)
}

async fn inter<'s>(team: Team<'s>, data: &Buffer<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let peers = team.peers();
    let ranks = partners(team.rank(), team.size().max(peers.size())).filter(|&rank| rank < peers.size());
    swap_all(peers, rooms.of(ranks).map(|(rank, room)| (rank, data.clone(), room))).await
}

/// Each node's leader gathers its blocks, swaps them with the other leaders, and broadcasts all on its node.
async fn node_aware<'s>(team: Team<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let (levels, rooms, mut outcome) =
        (Levels::of(team.round_trip(), None), sorted_blocks(team, rooms), Ok(()));
    let (node, first) = (levels.node, levels.ranks_on(levels.own_node()).start);
    let mut starts = vec![0; team.size() + 1];
    (0..team.size()).for_each(|rank| starts[rank + 1] = starts[rank] + rooms.get(rank).bytes());
    let dense = rooms.dense();
    let scratch = team.schedule().scratch_bytes(if dense.is_some() { 0 } else { starts[team.size()] })?;
    let packed = dense.as_ref().unwrap_or(&scratch);
    let run = |ranks: Range<usize>| packed.part(starts[ranks.start], starts[ranks.end] - starts[ranks.start]);
    let on_node = |ranks: Range<usize>| run(first + ranks.start..first + ranks.end);
    if dense.is_none() {
        rooms.get(first + node.rank()).copy_to(&on_node(node.rank()..node.rank() + 1))?;
    }
    go_on(&mut outcome, gather::up_tree(node, &node.tree(0, 0), on_node).await)?;
    if let Some(leaders) = levels.leaders {
        let by_node = Blocks::Listed((0..leaders.size()).map(|other| run(levels.ranks_on(other))).collect());
        go_on(&mut outcome, bruck(leaders, &by_node).await)?;
    }
    go_on(&mut outcome, broadcast_among(node, 0, packed).await)?;
    if dense.is_none() {
        (0..team.size()).try_for_each(|rank| run(rank..rank + 1).copy_to(&rooms.get(rank)))?;
    }
    outcome
}

/// A phase for a few bytes from `each` rank, which has its own in their place in `all`.
pub(super) async fn through_first<'s>(team: Team<'s>, all: &Buffer<'s>, each: usize) -> Result<()> {
    gather::up_tree(team, &team.tree(0, each), |ranks| all.part(ranks.start * each, ranks.len() * each))
        .await?;
    broadcast::tree(team, 0, all).await
}

/// What to send and to receive. Each rank has its own block in `rooms`, and passes on the one that it got last.
#[inline(always)]
fn ring_steps<'s>(ranks: Ranks<'_>, rooms: &Blocks<'s>) -> impl Iterator<Item = [(usize, Buffer<'s>); 2]> {
    (1..ranks.size()).map(
        #[inline(always)]
        move |step| {
            [
                (ranks.ahead(1), rooms.get(ranks.behind(step - 1))),
                (ranks.behind(1), rooms.get(ranks.behind(step))),
            ]
        },
    )
}

pub(super) async fn ring<'s>(team: Team<'s>, rooms: &Blocks<'s>) -> Result<()> {
    for [send, receive] in ring_steps(*team, rooms) {
        team.transfer(Some(send), Some(receive)).await?;
    }
    Ok(())
}

#[inline(always)]
fn blocking_ring(object: &Object, rooms: &Blocks<'_>) -> Result<()> {
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, "allgather", object)?;
    for [send, receive] in ring_steps(team.ranks, rooms) {
        team.sendrecv(Some((send.0, &send.1)), Some((receive.0, &receive.1)))?;
    }
    Ok(())
}

/// Each rank packs the blocks from its own onwards, and doubles them in each step.
async fn bruck<'s>(team: Team<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let size = team.size();
    let mut starts = vec![0; size + 1];
    for place in 0..size {
        starts[place + 1] = starts[place] + rooms.get(team.ahead(place)).bytes();
    }
    let packed = team.schedule().scratch_bytes(starts[size])?;
    let run =
        |first: usize, blocks: usize| packed.part(starts[first], starts[first + blocks] - starts[first]);
    rooms.get(team.rank()).copy_to(&packed)?;
    for distance in team.doublings() {
        let blocks = distance.min(size - distance);
        team.sendrecv(team.behind(distance), &run(0, blocks), team.ahead(distance), &run(distance, blocks))
            .await?;
    }
    (1..size).try_for_each(|place| run(place, 1).copy_to(&rooms.get(team.ahead(place))))
}
