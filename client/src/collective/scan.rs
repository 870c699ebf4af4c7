//! The prefix reductions. In each step a rank doubles the run of ranks, up to itself, that it has combined.

use super::table::{self, Call, Scan};
use super::{Reduction, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;
use crate::runtime::Needs;

pub(crate) async fn scan<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    match table::scan(Call::of(schedule, data.bytes())) {
        Scan::Empty => schedule.check(Needs::Everyone),
        Scan::RecursiveDoubling => {
            recursive_doubling(Team::new(schedule)?, data, result, None, reduction).await
        }
    }
}

/// The first rank needs no `result`.
pub(crate) async fn exscan<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    match table::scan(Call::of(schedule, data.bytes())) {
        Scan::Empty => schedule.check(Needs::Everyone),
        Scan::RecursiveDoubling => {
            let (team, inclusive) = (Team::new(schedule)?, schedule.scratch_like(data)?);
            recursive_doubling(team, data, &inclusive, result, reduction).await
        }
    }
}

/// Leaves the prefix that ends with this rank in `inclusive`, and the one before it in `exclusive`.
async fn recursive_doubling<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    inclusive: &Buffer<'s>,
    exclusive: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, theirs) = (team.rank(), team.schedule().scratch_like(data)?);
    data.copy_to(inclusive)?;
    for distance in team.doublings() {
        let send = (rank + distance < team.size()).then(|| (rank + distance, inclusive.clone()));
        let receive = rank.checked_sub(distance).map(|from| (from, theirs.clone()));
        team.transfer(send, receive).await?;
        if distance <= rank {
            reduction.apply(team.schedule(), &theirs, inclusive, inclusive);
            match exclusive {
                Some(exclusive) if distance == 1 => theirs.copy_to(exclusive)?,
                Some(exclusive) => reduction.apply(team.schedule(), &theirs, exclusive, exclusive),
                None => {}
            }
        }
    }
    Ok(())
}
