//! The prefix reductions. In each step a rank doubles the run of ranks, up to itself, that it has combined.

use super::levels::Levels;
use super::table::{self, Call, Scan};
use super::team::skip;
use super::{Reduction, Team, broadcast_among};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::Schedule;

pub(crate) async fn scan<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    match table::scan(Call::of(schedule, data.bytes())) {
        Scan::Empty => skip(schedule),
        Scan::NodeAware => Box::pin(node_aware(Team::new(schedule)?, data, result, None, reduction)).await,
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
        Scan::Empty => skip(schedule),
        Scan::NodeAware => {
            let (team, inclusive) = (Team::new(schedule)?, schedule.scratch_like(data)?);
            Box::pin(node_aware(team, data, &inclusive, result, reduction)).await
        }
        Scan::RecursiveDoubling => {
            let (team, inclusive) = (Team::new(schedule)?, schedule.scratch_like(data)?);
            recursive_doubling(team, data, &inclusive, result, reduction).await
        }
    }
}

/// As [`recursive_doubling`], on each node and then among the nodes' totals. The ranks are in the order of their nodes.
async fn node_aware<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    inclusive: &Buffer<'s>,
    exclusive: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (levels, schedule) = (Levels::of(team, None), team.schedule());
    let (node, last, before) = (levels.node, levels.node.size() - 1, schedule.scratch_like(data)?);
    recursive_doubling(node, data, inclusive, exclusive, reduction).await?;
    if let Some(leaders) = levels.leaders {
        let total = schedule.scratch_like(data)?;
        if last == 0 {
            inclusive.copy_to(&total)?
        } else {
            node.receive(last, &total).await?
        }
        recursive_doubling(leaders, &total, &total, Some(&before), reduction).await?;
    } else if node.rank() == last {
        node.send(0, inclusive)?.await?;
    }
    if levels.own_node() == 0 {
        return Ok(());
    }
    broadcast_among(node, 0, &before).await?;
    match exclusive {
        Some(exclusive) if node.rank() == 0 => before.copy_to(exclusive)?,
        Some(exclusive) => reduction.apply(schedule, &before, exclusive, exclusive),
        None => reduction.apply(schedule, &before, inclusive, inclusive),
    }
    Ok(())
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
