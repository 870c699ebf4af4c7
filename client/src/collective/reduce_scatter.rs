//! The reduction whose result is scattered among the ranks.

use super::blocks::Blocks;
use super::reduce::to_first;
use super::reduction::{Reduction, check_result};
use super::scatter::scatter;
use super::scratch::Spare;
use super::{Role, Team};
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form};
use crate::{Comm, Data, Op, Result, Room, ensure};

/// From this mean length on, each block goes straight to the rank that reduces it.
const DIRECT_BYTES: usize = 1 << 10;

/// Each rank sends to each other in turn. It takes two ranks or more, and an operation that commutes.
/// `result` is this rank's block of `data`, or apart from all of it.
pub(super) async fn pairwise(
    team: Team<'_>,
    data: &Blocks,
    result: &Buffer,
    reduction: &Reduction,
) -> Result<()> {
    let mut ours = &data.get(team.rank());
    for distance in 1..team.size() {
        let send = team.send(team.ahead(distance), &data.get(team.ahead(distance)))?;
        reduction.absorb(team, team.behind(distance), ours, result).await?;
        send.await?;
        ours = result;
    }
    Ok(())
}

/// `counts` add up to the count of `data`, which may start where `result` does.
async fn reduce_scatter(
    team: Team<'_>,
    data: &Buffer,
    result: &Buffer,
    counts: &[usize],
    reduction: &Reduction,
) -> Result<()> {
    let blocks = |whole: &Buffer| {
        let mut end = 0;
        let block = |&count| {
            end += count;
            whole.part(end - count, count)
        };
        Blocks::Listed(counts.iter().map(block).collect())
    };
    if reduction.commutes && !team.is_inter() && team.size() > 1 && data.bytes() >= team.size() * DIRECT_BYTES
    {
        if data.base() != result.base() {
            return pairwise(team, &blocks(data), result, reduction).await;
        }
        let aside = Spare::like(result)?;
        pairwise(team, &blocks(data), &aside, reduction).await?;
        return aside.copy_to(result);
    }
    let mut total = to_first(team, data, reduction).await?;
    if let Some(ours) = total.take_if(|_| team.is_inter()) {
        team.peers().swap(0, &ours, 0, total.insert(Spare::like(data)?)).await?;
    }
    let role = Role::Within { root: 0, is_root: total.is_some() };
    scatter(team, role, &total.as_deref().map_or_else(Blocks::none, blocks), result).await
}

impl Comm {
    /// Combines all ranks' `data`, and gives each rank of the group one of its equal blocks.
    pub fn reduce_scatter_block<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<()> {
        self.ireduce_scatter_block(Blocking, Some(data.into()), result, op)
    }

    /// With no `data`, the operand is all of `result`, at whose start the block is left.
    pub fn ireduce_scatter_block<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let result = result.into();
        let each = data.as_ref().map_or(&result.0, |data| &data.0).count() / self.size();
        self.ireduce_scatter(form, data, result, &vec![each; self.size()], op)
    }

    /// Combines all ranks' `data`, and gives each rank of the group as many items as `counts` says.
    pub fn reduce_scatter<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        counts: &[usize],
        op: &Op,
    ) -> Result<()> {
        self.ireduce_scatter(Blocking, Some(data.into()), result, counts, op)
    }

    /// With no `data`, the operand is all of `result`, at whose start the block is left.
    pub fn ireduce_scatter<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        counts: &[usize],
        op: &Op,
    ) -> Result<F::Output<()>> {
        self.check_in_place(data.is_none())?;
        let (result, size) = (result.into().0, self.size());
        let count = data.as_ref().map_or(&result, |data| &data.0).count();
        let adds_up =
            counts.len() == size && counts.iter().copied().try_fold(count, usize::checked_sub) == Some(0);
        ensure!(adds_up, Count, "the counts do not share out {count} items among {size} ranks");
        let (data, result) = match data {
            Some(data) => (data.0, result),
            None => (result.clone(), result.part(0, counts[self.rank()])),
        };
        check_result(&data, &result, counts[self.rank()])?;
        let (reduction, counts) = (Reduction::new(op, &data)?, counts.to_vec());
        if self.moves_nothing(data.bytes()) {
            return self.empty_collective("reduce_scatter", form);
        }
        self.collective("reduce_scatter", form, reduction.callback(), async move |team| {
            reduce_scatter(team, &data, &result, &counts, &reduction).await
        })
    }
}
