//! Gathering a block from each rank at every rank.

use super::blocking::BlockingTeam;
use super::ranks::Ranks;
use super::table::{self, Allgather, Call};
use super::{Blocks, Team, boards, shared_broadcast};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Schedule, enter};
use crate::runtime::Needs;

/// A blocking [`allgather`], if it needs no schedule.
#[inline(never)]
pub(crate) fn try_blocking_allgather<'s>(
    object: &'s Object,
    data: Option<&Buffer<'s>>,
    rooms: &Blocks<'s>,
) -> Option<Result<()>> {
    if table::allgather(Call::blocking(object, rooms.longest()), || rooms.total_bytes()) != Allgather::Ring {
        return None;
    }
    let own = data.map_or(Ok(()), |data| data.copy_to(&rooms.get(object.rank)));
    Some(own.and(blocking_ring(object, rooms)))
}

/// With no `data`, this rank's block is in its room already.
#[inline(always)]
pub(crate) async fn allgather<'s>(
    schedule: Schedule<'s>,
    data: Option<&Buffer<'s>>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    let (rank, call) = (schedule.object().rank, Call::of(schedule, rooms.longest()));
    let algorithm = table::allgather(call, || rooms.total_bytes());
    // A block that is too long is this rank's error, and leaves no other waiting.
    let own =
        data.filter(|_| algorithm != Allgather::Inter).map_or(Ok(()), |data| data.copy_to(&rooms.get(rank)));
    let others = match algorithm {
        Allgather::Empty => schedule.check(Needs::Everyone),
        Allgather::Inter => {
            let (peers, data) =
                (Team::new(schedule)?.peers(), data.expect("an intercommunicator has no data in place"));
            peers
                .transfer((0..peers.size()).map(|rank| (rank, data.clone())), rooms.of(0..peers.size()))
                .await
        }
        Allgather::Boards => boards::allgather(schedule, rooms).await,
        Allgather::SharedMemory => {
            let room = |other| (other != rank).then(|| rooms.get(other));
            Box::pin(shared_broadcast::broadcast_blocks(schedule, Some(&rooms.get(rank)), room)).await
        }
        Allgather::Bruck => bruck(Team::new(schedule)?, rooms).await,
        Allgather::Ring => ring(Team::new(schedule)?, rooms).await,
    };
    own.and(others)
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
