//! The prefix reductions. In each step a rank doubles the run of ranks, up to itself, that it has combined.

use super::levels::Levels;
use super::reduce::{SEGMENT_BYTES, room_for_total};
use super::reduction::segments;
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
    prefixes(schedule, data, Some(result), None, reduction).await
}

/// The first rank needs no `result`.
pub(crate) async fn exscan<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    prefixes(schedule, data, None, result, reduction).await
}

/// Leaves the prefix that ends with this rank in `inclusive`, or the one before it in `exclusive`.
#[inline(always)]
async fn prefixes<'s>(
    schedule: Schedule<'s>,
    data: &Buffer<'s>,
    inclusive: Option<&Buffer<'s>>,
    exclusive: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let algorithm = table::scan(Call::of(schedule, data.bytes()));
    if algorithm == Scan::Empty {
        return skip(schedule);
    }
    let team = Team::new(schedule)?;
    for (first, count) in segments(data, SEGMENT_BYTES) {
        let [inclusive, exclusive] =
            [inclusive, exclusive].map(|whole| whole.map(|it| it.part(first, count)));
        let (ours, inclusive, exclusive) = (data.part(first, count), inclusive.as_ref(), exclusive.as_ref());
        match algorithm {
            Scan::NodeAware => Box::pin(node_aware(team, &ours, inclusive, exclusive, reduction)).await?,
            _ => recursive_doubling(team, &ours, inclusive, exclusive, reduction).await?,
        }
    }
    Ok(())
}

/// As [`recursive_doubling`], on each node and then among the nodes' totals. The ranks are in the order of their nodes.
async fn node_aware<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    inclusive: Option<&Buffer<'s>>,
    exclusive: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (levels, schedule) = (Levels::of(team, None), team.schedule());
    let (node, last, before) = (levels.node, levels.node.size() - 1, schedule.scratch_like(data)?);
    let mut scratch = None;
    let inclusive = &room_for_total(schedule, inclusive, &mut scratch, 0, data)?;
    recursive_doubling(node, data, Some(inclusive), exclusive, reduction).await?;
    if let Some(leaders) = levels.leaders {
        let total = schedule.scratch_like(data)?;
        if last == 0 {
            inclusive.copy_to(&total)?
        } else {
            node.receive(last, &total).await?
        }
        recursive_doubling(leaders, &total, None, Some(&before), reduction).await?;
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

/// As [`prefixes`], for one segment. It fills either or both.
async fn recursive_doubling<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    inclusive: Option<&Buffer<'s>>,
    exclusive: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, schedule) = (team.rank(), team.schedule());
    let theirs = (rank > 0).then(|| schedule.scratch_like(data)).transpose()?;
    let (mut ours, mut scratch) = (data.clone(), None);
    for distance in team.doublings() {
        let send = (rank + distance < team.size()).then(|| (rank + distance, ours.clone()));
        let receive = rank.checked_sub(distance).zip(theirs.as_deref());
        team.transfer(send, receive.map(|(from, theirs)| (from, theirs.clone()))).await?;
        let Some((_, theirs)) = receive else { continue };
        // It comes first, as `exclusive` may be where `data` is.
        if inclusive.is_some() || rank + 2 * distance < team.size() {
            let total = room_for_total(schedule, inclusive, &mut scratch, 0, data)?;
            reduction.apply(schedule, theirs, &ours, &total);
            ours = total;
        }
        match exclusive {
            Some(exclusive) if distance == 1 => theirs.copy_to(exclusive)?,
            Some(exclusive) => reduction.apply(schedule, theirs, exclusive, exclusive),
            None => {}
        }
    }
    inclusive.filter(|_| rank == 0).map_or(Ok(()), |inclusive| data.copy_to(inclusive))
}
