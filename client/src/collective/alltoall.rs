//! Sending a block from each rank to each rank.

use super::blocking::BlockingTeam;
use super::ranks::Ranks;
use super::swaps::{partners, swap_all};
use super::table::{self, Alltoall, Call};
use super::team::skip;
use super::{Blocks, Team, alltoall_by_node};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::settings::collectives::ALLTOALL_PEERS;
use crate::progress::{Schedule, enter};

/// Whether the swaps with all other ranks may be in flight together.
#[inline(always)]
fn goes_at_once(object: &Object) -> bool {
    object.shape.remote().is_none() && object.size() - 1 <= ALLTOALL_PEERS.get()
}

/// A blocking [`alltoall`], if it needs no schedule.
#[inline(never)]
pub(crate) fn try_blocking_alltoall<'s>(
    object: &'s Object,
    data: &Blocks<'s>,
    rooms: &Blocks<'s>,
) -> Option<Result<()>> {
    let call = Call::blocking(object, rooms.longest().max(data.longest()));
    if table::alltoall(call) != Alltoall::Linear || !goes_at_once(object) {
        return None;
    }
    Some(blocking_linear(object, data, rooms))
}

/// For equal blocks. With no `data`, the blocks to send are in `rooms`.
#[inline(always)]
pub(crate) async fn alltoall<'s>(
    schedule: Schedule<'s>,
    data: Option<&Blocks<'s>>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    let bytes = rooms.longest().max(data.map_or(0, Blocks::longest));
    match table::alltoall(Call::of(schedule, bytes)) {
        Alltoall::Empty => skip(schedule),
        Alltoall::NodeAware => {
            Box::pin(alltoall_by_node::alltoall(Team::new(schedule)?, data.unwrap_or(rooms), rooms)).await
        }
        Alltoall::Bruck => Box::pin(bruck(Team::new(schedule)?, data.unwrap_or(rooms), rooms)).await,
        Alltoall::Linear => alltoallv(schedule, data, rooms).await,
    }
}

#[inline(always)]
pub(crate) async fn alltoallv<'s>(
    schedule: Schedule<'s>,
    data: Option<&Blocks<'s>>,
    rooms: &Blocks<'s>,
) -> Result<()> {
    let team = Team::new(schedule)?;
    match data {
        Some(data) if goes_at_once(schedule.object()) => linear(team, data, rooms).await,
        Some(data) => Box::pin(in_rounds(team, data, rooms)).await,
        None => pairwise(team, rooms).await,
    }
}

/// What to send and to receive, all at once. Each rank starts with its neighbours, and empty blocks need no message.
#[inline(always)]
fn linear_step<'s>(
    ranks: Ranks<'_>,
    data: &Blocks<'s>,
    rooms: &Blocks<'s>,
) -> (impl Iterator<Item = (usize, Buffer<'s>)>, impl Iterator<Item = (usize, Buffer<'s>)>) {
    (data.of(ranks.others()).filter(has_data), rooms.of(ranks.others().rev()).filter(has_data))
}

async fn linear<'s>(team: Team<'s>, data: &Blocks<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let (sends, receives) = linear_step(*team, data, rooms);
    let others = team.transfer(sends, receives);
    data.get(team.rank()).copy_to(&rooms.get(team.rank())).and(others.await)
}

#[inline(always)]
fn blocking_linear<'s>(object: &Object, data: &Blocks<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let mut guard = enter();
    let mut team = BlockingTeam::new(&mut guard, "alltoall", object)?;
    let (sends, receives) = linear_step(team.ranks, data, rooms);
    team.transfer_with_own(sends, receives, (&data.get(object.rank), &rooms.get(object.rank)))
}

/// It also serves an intercommunicator, whose smaller side sits some rounds out.
async fn in_rounds<'s>(team: Team<'s>, data: &Blocks<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let peers = team.peers();
    let ranks = partners(team.rank(), team.size().max(peers.size())).filter(|&rank| rank < peers.size());
    swap_all(peers, ranks.map(|rank| (rank, data.get(rank), rooms.get(rank)))).await
}

#[inline(always)]
fn has_data((_, block): &(usize, Buffer<'_>)) -> bool {
    block.bytes() > 0
}

/// In place: pairs of ranks swap in turn, so that only one block is ever set aside.
async fn pairwise<'s>(team: Team<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let aside = team
        .schedule()
        .scratch_bytes(rooms.of(team.others()).map(|(_, room)| room.bytes()).max().unwrap_or(0))?;
    for (partner, room) in
        rooms.of(partners(team.rank(), team.size()).filter(|&partner| partner != team.rank()))
    {
        if room.bytes() > 0 {
            room.copy_to(&aside)?;
            team.sendrecv(partner, &aside.part(0, room.bytes()), partner, &room).await?;
        }
    }
    Ok(())
}

/// A block that has a distance to go makes one hop for each bit of that distance.
async fn bruck<'s>(team: Team<'s>, data: &Blocks<'s>, rooms: &Blocks<'s>) -> Result<()> {
    let (size, each) = (team.size(), rooms.get(0).bytes());
    let (packed, going, coming) = (
        team.schedule().scratch_bytes(size * each)?,
        team.schedule().scratch_bytes(size / 2 * each)?,
        team.schedule().scratch_bytes(size / 2 * each)?,
    );
    let block = |of: &Buffer<'s>, place: usize| of.part(place * each, each);
    (0..size).try_for_each(|place| data.get(team.ahead(place)).copy_to(&block(&packed, place)))?;
    for distance in team.doublings() {
        let mut hopping = (0..size).filter(|place| place & distance != 0).enumerate();
        hopping.clone().try_for_each(|(at, place)| block(&packed, place).copy_to(&block(&going, at)))?;
        let going = going.part(0, hopping.clone().count() * each);
        team.sendrecv(team.ahead(distance), &going, team.behind(distance), &coming).await?;
        hopping.try_for_each(|(at, place)| block(&coming, at).copy_to(&block(&packed, place)))?;
    }
    (0..size).try_for_each(|place| block(&packed, place).copy_to(&rooms.get(team.behind(place))))
}
