//! Gathering a block from each rank at every rank.

use super::blocks::Blocks;
use super::scratch::Spare;
use super::{Team, pair, showcase};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form, Ready};
use crate::progress::Callback;
use crate::{Comm, Data, Result, Room};

/// Up to this mean length, blocks are worth packing to save steps.
const PACKED_BYTES: usize = 8 << 10;
/// From this length on, the copies that a showcase saves outweigh reading from each rank.
const SHOWN_BYTES: usize = 1 << 10;

/// Each rank has its own block in `rooms`, and passes on the one that it got last.
pub(super) async fn round_a_ring(team: Team<'_>, rooms: &Blocks) -> Result<()> {
    for step in 1..team.size() {
        let (going, coming) = (rooms.get(team.behind(step - 1)), rooms.get(team.behind(step)));
        team.swap(team.ahead(1), &going, team.behind(1), &coming).await?;
    }
    Ok(())
}

/// Bruck's algorithm: each rank packs the blocks from its own onwards, and doubles them in each step.
async fn by_doubling(team: Team<'_>, rooms: &Blocks) -> Result<()> {
    let size = team.size();
    let mut starts = vec![0; size + 1];
    for place in 0..size {
        starts[place + 1] = starts[place] + rooms.get(team.ahead(place)).bytes();
    }
    let packed = Spare::bytes(starts[size])?;
    let run =
        |first: usize, blocks: usize| packed.part(starts[first], starts[first + blocks] - starts[first]);
    rooms.get(team.rank()).copy_to(&packed)?;
    for distance in team.doublings() {
        let blocks = distance.min(size - distance);
        team.swap(team.behind(distance), &run(0, blocks), team.ahead(distance), &run(distance, blocks))
            .await?;
    }
    (1..size).try_for_each(|place| run(place, 1).copy_to(&rooms.get(team.ahead(place))))
}

async fn on_boards(team: Team<'_>, rooms: &Blocks) -> Result<()> {
    let posts = team.round().share(&rooms.get(team.rank())).await?;
    rooms.of(team.others()).try_for_each(|(rank, room)| {
        // SAFETY: the post outlives the copy, which only reads it.
        unsafe { Buffer::of_bytes(posts[rank].0.as_slice()) }.copy_to(&room)
    })
}

async fn allgather(team: Team<'_>, data: Option<Buffer>, rooms: Blocks) -> Result<()> {
    let (size, peers) = (team.size(), team.peers());
    if let Some(data) = &data {
        if team.is_inter() {
            let sends = (0..peers.size()).map(|rank| (rank, data.clone()));
            return peers.trade(sends, rooms.of(0..peers.size()))?.finish().await;
        }
        data.copy_to(&rooms.get(team.rank()))?;
    }
    let mut lengths = (0..size).map(|rank| rooms.get(rank).bytes());
    let longest = lengths.clone().max().unwrap_or(0);
    if team.round().fits_boards(longest) {
        on_boards(team, &rooms).await
    } else if longest >= SHOWN_BYTES && showcase::suits(team) {
        let (own, room) = (rooms.get(team.rank()), |rank| (rank != team.rank()).then(|| rooms.get(rank)));
        Box::pin(showcase::circulate(team, Some(&own), room)).await
    } else if size > 3 && lengths.try_fold(size * PACKED_BYTES, usize::checked_sub).is_some() {
        by_doubling(team, &rooms).await
    } else {
        round_a_ring(team, &rooms).await
    }
}

impl Comm {
    /// `room` gets each rank's `data`, in equal blocks.
    pub fn allgather<'a>(&self, data: impl Into<Data<'a>>, room: impl Into<Room<'a>>) -> Result<()> {
        self.iallgather(Blocking, Some(data.into()), room)
    }

    /// With no `data`, this rank's block is in `room` already.
    pub fn iallgather<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        room: impl Into<Room<'a>>,
    ) -> Result<F::Output<()>> {
        self.allgather_into(form, data, Blocks::even(room.into().0, self.peer_count())?)
    }

    /// There is one of `rooms` for each rank's `data`.
    pub fn allgatherv<'a>(
        &self,
        data: impl Into<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<()> {
        self.iallgatherv(Blocking, Some(data.into()), rooms)
    }

    /// With no `data`, this rank's block is in its room already.
    pub fn iallgatherv<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: impl IntoIterator<Item: Into<Room<'a>>>,
    ) -> Result<F::Output<()>> {
        self.allgather_into(form, data, Blocks::of_rooms(rooms, self.peer_count())?)
    }

    fn allgather_into<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        rooms: Blocks,
    ) -> Result<F::Output<()>> {
        self.check_in_place(data.is_none())?;
        let data = data.map(|data| data.0);
        if rooms.are_empty() && self.moves_nothing(data.as_ref().map_or(0, Buffer::bytes)) {
            return self.empty_collective("allgather", form);
        }
        if let Some(partner) = self.partner_for(&form) {
            let (own, theirs) = (rooms.get(self.rank), rooms.get(1 - self.rank));
            let passed = pair::pass("allgather", self, partner, data.as_ref().or(Some(&own)), Some(&theirs));
            return form
                .once(None, Ready(passed.and_then(|_| data.map_or(Ok(()), |data| data.copy_to(&own)))));
        }
        self.collective("allgather", form, Callback::None, async move |team| {
            allgather(team, data, rooms).await
        })
    }
}
