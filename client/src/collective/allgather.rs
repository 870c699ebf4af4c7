//! Gathering a block from each rank at every rank.

use super::ranks::Messenger;
use super::table::{self, Allgather, Call};
use super::{Blocks, Team, blocking, boards, shared_broadcast};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::Schedule;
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
    Some(own.and(blocking::run("allgather", object, async |team| ring(team, rooms).await)))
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

/// Each rank has its own block in `rooms`, and passes on the one that it got last.
#[inline(always)]
pub(super) async fn ring<'s>(mut team: impl Messenger<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let ranks = *team;
    for step in 1..ranks.size() {
        let (going, coming) = (rooms.get(ranks.behind(step - 1)), rooms.get(ranks.behind(step)));
        team.step(Some((ranks.ahead(1), going)), Some((ranks.behind(1), coming)), false).await?;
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
