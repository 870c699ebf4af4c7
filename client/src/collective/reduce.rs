//! The reduction whose result the root gets. Operands are combined in the order of their ranks, and
//! grouped in the same way whichever rank is the root.

use super::reduction::{Reduction, check_result, segments};
use super::scratch::Spare;
use super::{Role, Root, Team};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form};
use crate::progress::Callback;
use crate::{Comm, Data, Op, Result, Room};

/// Longer operands go up the tree in segments, so that its levels work at once and within the cache.
const SEGMENT_BYTES: usize = 256 << 10;

/// Aligned runs of ranks merge in pairs. The root speaks for the run that it is in, and the first rank
/// for any other. The root needs a `result`; in other ranks one serves as scratch.
pub(super) async fn reduce(
    team: Team<'_>,
    root: usize,
    data: &Buffer,
    result: Option<&Buffer>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, size, mut spare) = (team.rank(), team.size(), None::<Spare>);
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
                let out = match (result, &spare) {
                    (Some(result), _) => result.part(first, count),
                    (None, Some(spare)) => spare.part(0, count),
                    (None, None) => spare.insert(Spare::like(&ours)?).clone(),
                };
                reduction.absorb(team, other, &ours, &out).await?;
                ours = out;
            }
        }
    }
    result.filter(|_| size == 1).map_or(Ok(()), |result| data.copy_to(result))
}

/// Reduces to the team's first rank, which alone gets the result.
pub(super) async fn to_first(team: Team<'_>, data: &Buffer, reduction: &Reduction) -> Result<Option<Spare>> {
    let result = (team.rank() == 0).then(|| Spare::like(data)).transpose()?;
    reduce(team, 0, data, result.as_deref(), reduction).await?;
    Ok(result)
}

impl Comm {
    /// The root's `result` gets the combination of all ranks' `data`.
    pub fn reduce<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.ireduce(Blocking, Some(data.into()), result, op, root)
    }

    /// With no `data`, the root's operand is in `result`.
    pub fn ireduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let (role, result) = (self.role(root.into())?, result.into().0);
        let data = role.block(data.map(|data| data.0), |_| result.clone())?;
        if role.is_root() && role.has_block() {
            check_result(&data, &result, data.count())?;
        }
        let reduction = role.has_block().then(|| Reduction::new(op, &data)).transpose()?;
        if self.moves_nothing(data.bytes()) {
            return self.empty_collective("reduce", form);
        }
        let callback = reduction.as_ref().map_or(Callback::None, Reduction::callback);
        self.collective("reduce", form, callback, async move |team| match (role, &reduction) {
            (Role::Within { root, is_root }, Some(reduction)) => {
                reduce(team, root, &data, is_root.then_some(&result), reduction).await
            }
            (Role::Facing { root }, Some(reduction)) => match to_first(team, &data, reduction).await? {
                Some(total) => team.peers().send(root, &total)?.await.map(drop),
                None => Ok(()),
            },
            (Role::Serving, _) => team.peers().receive(0, &result).await,
            _ => Ok(()),
        })
    }
}
