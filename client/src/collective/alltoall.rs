//! Sending a block from each rank to each rank.

use super::blocks::Blocks;
use super::scratch::Spare;
use super::{Team, pair};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form, Ready};
use crate::progress::Callback;
use crate::{Comm, Data, Result, Room};

/// With more ranks than this, equal blocks up to `RELAYED_BYTES` go through other ranks to save messages.
const DIRECT_RANKS: usize = 8;
const RELAYED_BYTES: usize = 128;

/// All messages at once, each rank starting with its neighbours. Empty blocks need none.
async fn directly(team: Team<'_>, data: &Blocks, rooms: &Blocks) -> Result<()> {
    let has_data = |(_, block): &(usize, Buffer)| block.bytes() > 0;
    if team.is_inter() {
        let (peers, all) = (team.peers(), 0..team.peers().size());
        return peers
            .trade(data.of(all.clone()).filter(has_data), rooms.of(all).filter(has_data))?
            .finish()
            .await;
    }
    let steps =
        team.trade(data.of(team.others()).filter(has_data), rooms.of(team.others().rev()).filter(has_data))?;
    data.get(team.rank()).copy_to(&rooms.get(team.rank())).and(steps.finish().await)
}

/// Pairs of ranks swap in turn, so that only one block is ever set aside.
async fn in_place(team: Team<'_>, rooms: &Blocks) -> Result<()> {
    let aside = Spare::bytes(rooms.of(team.others()).map(|(_, room)| room.bytes()).max().unwrap_or(0))?;
    let partners = (0..team.size()).map(|step| team.wrap(step + team.size() - team.rank()));
    for (partner, room) in rooms.of(partners.filter(|&partner| partner != team.rank())) {
        if room.bytes() > 0 {
            room.copy_to(&aside)?;
            team.swap(partner, &aside.part(0, room.bytes()), partner, &room).await?;
        }
    }
    Ok(())
}

/// Bruck's algorithm: a block that has a distance to go makes one hop for each bit of that distance.
async fn by_doubling(team: Team<'_>, data: &Blocks, rooms: &Blocks) -> Result<()> {
    let (size, each) = (team.size(), rooms.get(0).bytes());
    let (packed, going, coming) =
        (Spare::bytes(size * each)?, Spare::bytes(size / 2 * each)?, Spare::bytes(size / 2 * each)?);
    let block = |of: &Buffer, place: usize| of.part(place * each, each);
    (0..size).try_for_each(|place| data.get(team.ahead(place)).copy_to(&block(&packed, place)))?;
    for distance in team.doublings() {
        let mut hopping = (0..size).filter(|place| place & distance != 0).enumerate();
        hopping.clone().try_for_each(|(at, place)| block(&packed, place).copy_to(&block(&going, at)))?;
        let going = going.part(0, hopping.clone().count() * each);
        team.swap(team.ahead(distance), &going, team.behind(distance), &coming).await?;
        hopping.try_for_each(|(at, place)| block(&coming, at).copy_to(&block(&packed, place)))?;
    }
    (0..size).try_for_each(|place| block(&packed, place).copy_to(&rooms.get(team.behind(place))))
}

async fn alltoall(team: Team<'_>, data: Option<Blocks>, rooms: Blocks) -> Result<()> {
    match data {
        Some(data) => directly(team, &data, &rooms).await,
        None => in_place(team, &rooms).await,
    }
}

impl Comm {
    /// `data` has an equal block for each rank, and `room` gets one from each.
    pub fn alltoall<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.ialltoall(Blocking, Some(data.into()), room)
    }

    /// With no `data`, the blocks to send are in `room`.
    pub fn ialltoall<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| Blocks::even(data.0, self.peer_count())).transpose()?;
        let rooms = Blocks::even(room.into().0, self.peer_count())?;
        if rooms.are_empty() && self.moves_nothing(data.as_ref().map_or(0, |data| data.get(0).bytes())) {
            return self.empty_collective("alltoall", form);
        }
        if let (Some(partner), Some(data)) = (self.partner_for(&form), &data)
            && let (going, coming) = (data.get(1 - self.rank), rooms.get(1 - self.rank))
            && going.bytes().min(coming.bytes()) > 0
        {
            let passed = pair::pass("alltoall", self, partner, Some(&going), Some(&coming));
            return form
                .once(None, Ready(passed.and_then(|_| data.get(self.rank).copy_to(&rooms.get(self.rank)))));
        }
        self.collective("alltoall", form, Callback::None, async move |team| {
            if team.size() > DIRECT_RANKS && !team.is_inter() && rooms.get(0).bytes() <= RELAYED_BYTES {
                return by_doubling(team, data.as_ref().unwrap_or(&rooms), &rooms).await;
            }
            alltoall(team, data, rooms).await
        })
    }

    /// `MPI_Alltoallv` and `MPI_Alltoallw`: one of `data` goes to each rank, and one of `rooms` is for each.
    pub fn alltoallv<'a>(
        &self,
        data: impl IntoIterator<Item: Into<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.ialltoallv(Blocking, Some(data.into_iter().map(Into::into).collect()), rooms)
    }

    /// With no `data`, the blocks to send are in `rooms`.
    pub fn ialltoallv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Vec<Data<'a>>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| Blocks::of_data(data, self.peer_count())).transpose()?;
        let rooms = Blocks::of_rooms(rooms, self.peer_count())?;
        self.collective("alltoallv", form, Callback::None, async move |team| {
            alltoall(team, data, rooms).await
        })
    }
}
