//! The reduction whose result the root gets. Operands are combined in the order of their ranks, unless the operation
//! commutes.

use super::levels::Levels;
use super::ranks::go_on;
use super::reduction::segments;
use super::table::{self, Call, Reduce};
use super::team::skip;
use super::{Reduction, Role, Team, shared_reduce, shared_ring};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::{Schedule, Temp};

/// Longer operands of a reduce or a scan go in segments, so that the steps work at once and within the cache.
pub(super) const SEGMENT_BYTES: usize = 256 << 10;

/// A rank has a `reduction` if its role has an operand.
pub(crate) async fn reduce<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: Option<&Reduction>,
) -> Result<()> {
    if Call::of(schedule, if role == Role::Serving { result.bytes() } else { data.bytes() }).is_empty() {
        return skip(schedule);
    }
    let team = Team::new(schedule)?;
    match (role, reduction) {
        (Role::Within { root, is_root }, Some(reduction)) => {
            among(team, root, data, is_root.then_some(result), reduction).await
        }
        (Role::Facing { root }, Some(reduction)) => match to_first(team, data, reduction).await? {
            Some(total) => team.peers().send(root, &total)?.await.map(drop),
            None => Ok(()),
        },
        (Role::Serving, _) => team.peers().receive(0, result).await,
        _ => Ok(()),
    }
}

/// The root needs a `result`, and no other rank may have one.
async fn among<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    match table::reduce(team.phase(data.bytes()), reduction.commutes, || reduction.is_of_numbers(data)) {
        Reduce::SharedRing => Box::pin(shared_ring::reduce(team, data, result, reduction)).await,
        Reduce::SharedTree => Box::pin(shared_reduce::to_root(team, root, data, result, reduction)).await,
        Reduce::NodeAware => Box::pin(node_aware(team, root, data, result, reduction)).await,
        Reduce::Tree => tree(team, root, data, result, reduction).await,
    }
}

/// Where the total of the segment `ours` goes, which starts at the item `first`: in the result, or else in scratch.
pub(super) fn room_for_total<'s>(
    schedule: Schedule<'s>,
    result: Option<&Buffer<'s>>,
    scratch: &mut Option<Temp<'s>>,
    first: usize,
    ours: &Buffer<'s>,
) -> Result<Buffer<'s>> {
    Ok(match (result, &scratch) {
        (Some(result), _) => result.part(first, ours.count()),
        (None, Some(scratch)) => scratch.part(0, ours.count()),
        (None, None) => scratch.insert(schedule.scratch_like(ours)?).clone(),
    })
}

async fn node_aware<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (levels, mut scratch, mut outcome) = (Levels::of(team, Some(root)), None, Ok(()));
    let Some(leaders) = levels.leaders else {
        for (first, count) in segments(data, SEGMENT_BYTES) {
            go_on(
                &mut outcome,
                tree(levels.node, levels.leader, &data.part(first, count), None, reduction).await,
            )?;
        }
        return outcome;
    };
    for (first, count) in segments(data, SEGMENT_BYTES) {
        let ours = data.part(first, count);
        let total = room_for_total(team.schedule(), result, &mut scratch, first, &ours)?;
        go_on(&mut outcome, tree(levels.node, levels.leader, &ours, Some(&total), reduction).await)?;
        go_on(&mut outcome, tree(leaders, levels.root_node, &total, Some(&total), reduction).await)?;
    }
    outcome
}

/// Aligned runs of ranks merge, as many at a time as the radix. The root speaks for the run that it is in, and the first
/// rank for any other. The root needs a `result`; in other ranks one serves as scratch.
pub(super) async fn tree<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, size, radix) = (team.rank(), team.size(), team.radix(data.bytes()));
    let (mut scratch, mut outcome) = (None, Ok(()));
    for (first, count) in segments(data, SEGMENT_BYTES) {
        let (mut ours, mut length) = (data.part(first, count), 1);
        while length < size {
            let (merged, own) = (length * radix, rank & !(length - 1));
            let start = rank & !(merged - 1);
            let speaker = if rank ^ root < merged { root } else { start };
            if speaker != rank {
                team.send(speaker, &ours)?.await?;
                break;
            }
            // Outwards from this rank's run, so that each operand adjoins what has been combined.
            let (lower, higher) =
                ((start..own).step_by(length), (own + length..size.min(start + merged)).step_by(length));
            for other in lower.rev().chain(higher) {
                let out = room_for_total(team.schedule(), result, &mut scratch, first, &ours)?;
                go_on(&mut outcome, reduction.absorb(team, other, &ours, &out).await)?;
                ours = out;
            }
            length = merged;
        }
    }
    result.filter(|_| size == 1).map_or(outcome, |result| data.copy_to(result))
}

/// Reduces to the team's first rank, which alone gets the result.
pub(super) async fn to_first<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<Option<Temp<'s>>> {
    let result = (team.rank() == 0).then(|| team.schedule().scratch_like(data)).transpose()?;
    among(team, 0, data, result.as_deref(), reduction).await?;
    Ok(result)
}
