//! The prefix reductions. In each step a rank doubles the run of ranks, up to itself, that it has combined.

use super::Team;
use super::reduction::Reduction;
use super::scratch::Spare;
use crate::base::buffer::Buffer;
use crate::mpi::request::{Blocking, Form};
use crate::{Comm, Data, Op, Result, Room};

/// Leaves the prefix that ends with this rank in `inclusive`, and the one before it in `exclusive`.
async fn scan(
    team: Team<'_>,
    data: &Buffer,
    inclusive: &Buffer,
    exclusive: Option<&Buffer>,
    reduction: &Reduction,
) -> Result<()> {
    let (rank, theirs) = (team.rank(), Spare::like(data)?);
    data.copy_to(inclusive)?;
    for distance in team.doublings() {
        let send = (rank + distance < team.size()).then(|| (rank + distance, inclusive.clone()));
        let receive = rank.checked_sub(distance).map(|from| (from, theirs.clone()));
        team.trade(send, receive)?.finish().await?;
        if distance <= rank {
            reduction.apply(team.round(), &theirs, inclusive, inclusive);
            match exclusive {
                Some(exclusive) if distance == 1 => theirs.copy_to(exclusive)?,
                Some(exclusive) => reduction.apply(team.round(), &theirs, exclusive, exclusive),
                None => {}
            }
        }
    }
    Ok(())
}

impl Comm {
    /// `result` gets the combination of the `data` of the ranks up to and including this one.
    pub fn scan<'a>(&self, data: impl Into<Data<'a>>, result: impl Into<Room<'a>>, op: &Op) -> Result<()> {
        self.iscan(Blocking, Some(data.into()), result, op)
    }

    /// With no `data`, the operand is in `result`.
    pub fn iscan<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        self.check_intra()?;
        let (data, result) = self.operands(data, result.into())?;
        let reduction = Reduction::new(op, &data)?;
        if self.moves_nothing(data.bytes()) {
            return self.empty_collective("scan", form);
        }
        self.collective("scan", form, reduction.callback(), async move |team| {
            scan(team, &data, &result, None, &reduction).await
        })
    }

    /// `result` gets the combination of the `data` of the ranks before this one. Rank 0's is left alone.
    pub fn exscan<'a>(&self, data: impl Into<Data<'a>>, result: impl Into<Room<'a>>, op: &Op) -> Result<()> {
        self.iexscan(Blocking, Some(data.into()), result, op)
    }

    /// With no `data`, the operand is in `result`.
    pub fn iexscan<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        self.check_intra()?;
        let (data, result) = match data {
            Some(data) if self.rank() == 0 => (data.0, None),
            data => self.operands(data, result.into()).map(|(data, result)| (data, Some(result)))?,
        };
        let reduction = Reduction::new(op, &data)?;
        if self.moves_nothing(data.bytes()) {
            return self.empty_collective("exscan", form);
        }
        self.collective("exscan", form, reduction.callback(), async move |team| {
            scan(team, &data, &*Spare::like(&data)?, result.as_ref(), &reduction).await
        })
    }
}
