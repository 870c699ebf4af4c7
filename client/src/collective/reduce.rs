//! The reduction whose result the root gets. Operands are combined in the order of their ranks, and
//! grouped in the same way whichever rank is the root.

use super::ranks::go_on;
use super::reduction::segments;
use super::table::{self, Call, Reduce};
use super::{Reduction, Role, Team};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::progress::{Schedule, Temp};
use crate::runtime::Needs;

/// Longer operands go up the tree in segments, so that its levels work at once and within the cache.
const SEGMENT_BYTES: usize = 256 << 10;

/// A rank has a `reduction` if its role has an operand.
pub(crate) async fn reduce<'s>(
    schedule: Schedule<'s>,
    role: Role,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: Option<&Reduction>,
) -> Result<()> {
    let team = match table::reduce(Call::of(schedule, data.bytes())) {
        Reduce::Empty => return schedule.check(Needs::Everyone),
        Reduce::Binomial => Team::new(schedule)?,
    };
    match (role, reduction) {
        (Role::Within { root, is_root }, Some(reduction)) => {
            binomial(team, root, data, is_root.then_some(result), reduction).await
        }
        (Role::Facing { root }, Some(reduction)) => match to_first(team, data, reduction).await? {
            Some(total) => team.peers().send(root, &total)?.await.map(drop),
            None => Ok(()),
        },
        (Role::Serving, _) => team.peers().receive(0, result).await,
        _ => Ok(()),
    }
}

/// Aligned runs of ranks merge in pairs. The root speaks for the run that it is in, and the first rank
/// for any other. The root needs a `result`; in other ranks one serves as scratch.
pub(super) async fn binomial<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, size, mut scratch) = (team.rank(), team.size(), None::<Temp<'s>>);
    let mut outcome = Ok(());
    let speaker = |member: usize, length: usize| {
        if member ^ root < length { root } else { member & !(length - 1) }
    };
    for (first, count) in segments(data, SEGMENT_BYTES) {
        let mut ours = data.part(first, count);
        for length in team.doublings() {
            let other = speaker(rank ^ length, length);
            if speaker(rank, 2 * length) != rank {
                team.send(other, &ours)?.await?;
                break;
            }
            if other < size {
                let out = match (result, &scratch) {
                    (Some(result), _) => result.part(first, count),
                    (None, Some(scratch)) => scratch.part(0, count),
                    (None, None) => scratch.insert(team.schedule().scratch_like(&ours)?).clone(),
                };
                go_on(&mut outcome, reduction.absorb(team, other, &ours, &out).await)?;
                ours = out;
            }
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
    binomial(team, 0, data, result.as_deref(), reduction).await?;
    Ok(result)
}
