//! The collectives that combine data.

use super::Root;
use crate::base::buffer::Buffer;
use crate::base::op::Callback;
use crate::base::profile;
use crate::collective::{self, Reduction};
use crate::mpi::request::{Blocking, Form, Ready};
use crate::{Comm, Data, Op, Result, Room, ensure};

/// Refuses a result that is not `count` items of the operand's datatype.
#[inline(always)]
fn check_result(operand: &Buffer<'_>, result: &Buffer<'_>, count: usize) -> Result<()> {
    ensure!(operand.datatype() == result.datatype(), Type, "the operand and the result differ in datatype");
    ensure!(count == result.count(), Count, "the result has room for {} items, not {count}", result.count());
    Ok(())
}

/// Ranks that give the same numbers in different datatypes must pick the same algorithm.
fn as_numbers<'a>(op: &Op, buffer: Buffer<'a>) -> Buffer<'a> {
    op.operator().and_then(|_| buffer.as_basic()).unwrap_or(buffer)
}

impl Comm {
    /// `MPI_Reduce`. The root's `result` gets the combination of all ranks' `data`.
    #[track_caller]
    pub fn reduce<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
        root: impl Into<Root>,
    ) -> Result<()> {
        self.ireduce(Blocking, Some(data.into()), result, op, root)
    }

    /// [`Comm::reduce`] in any form. With no `data`, the root's operand is in `result`.
    #[track_caller]
    pub fn ireduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
        root: impl Into<Root>,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::reduce", "Comm::ireduce");
        let (role, result) = (self.role(root.into())?, result.into().0);
        let data = role.block(data.map(|data| data.0), |_| result.clone())?;
        if role.is_root() && role.has_block() {
            check_result(&data, &result, data.count())?;
        }
        let (data, result) = (as_numbers(op, data), as_numbers(op, result));
        let reduction = role.has_block().then(|| Reduction::new(op, &data)).transpose()?;
        let callback = reduction.as_ref().map_or(Callback::None, Reduction::callback);
        profile::add_bytes(|| data.bytes());
        self.collective("reduce", form, callback, async move |schedule| {
            collective::reduce(*schedule, role, &data, &result, reduction.as_ref()).await
        })
    }

    /// `MPI_Allreduce`. `result` gets the combination of all ranks' `data`.
    ///
    /// ```no_run
    /// use outrigger::{Blocking, Op};
    /// # fn main() -> outrigger::Result<()> {
    /// let world = outrigger::init()?;
    /// let mut sums = [0.0; 2];
    /// world.allreduce(&[1.0, 0.5], &mut sums, &Op::SUM)?;
    /// // In place, as with `MPI_IN_PLACE`.
    /// world.iallreduce(Blocking, None, &mut sums, &Op::MAX)?;
    /// # world.finalize() }
    /// ```
    #[inline]
    #[track_caller]
    pub fn allreduce<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<()> {
        self.iallreduce(Blocking, Some(data.into()), result, op)
    }

    /// [`Comm::allreduce`] in any form. With no `data`, the operand is in `result`.
    #[inline(always)]
    #[track_caller]
    pub fn iallreduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::allreduce", "Comm::iallreduce");
        let (data, result) = self.operands(data, result.into())?;
        profile::add_bytes(|| data.bytes());
        if form.is_blocking()
            && let Some(reduced) = collective::try_blocking_allreduce(self, &data, &result, op)
        {
            return form.once(None, Ready(reduced));
        }
        self.start_allreduce(form, data, result, op)
    }

    #[inline(never)]
    fn start_allreduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Buffer<'a>,
        result: Buffer<'a>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let (data, result) = (as_numbers(op, data), as_numbers(op, result));
        let reduction = Reduction::new(op, &result)?;
        self.collective("allreduce", form, reduction.callback(), async move |schedule| {
            collective::allreduce(*schedule, &data, &result, &reduction).await
        })
    }

    /// `MPI_Reduce_scatter_block`. Combines all ranks' `data`, and gives each rank of the group one of its equal blocks.
    #[track_caller]
    pub fn reduce_scatter_block<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<()> {
        self.ireduce_scatter_block(Blocking, Some(data.into()), result, op)
    }

    /// [`Comm::reduce_scatter_block`] in any form. With no `data`, the operand is all of `result`, at whose start the block is left.
    #[track_caller]
    pub fn ireduce_scatter_block<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::reduce_scatter_block", "Comm::ireduce_scatter_block");
        let result = result.into();
        let each = data.as_ref().map_or(&result.0, |data| &data.0).count() / self.size();
        self.ireduce_scatter(form, data, result, &vec![each; self.size()], op)
    }

    /// `MPI_Reduce_scatter`. Combines all ranks' `data`, and gives each rank of the group as many items as `counts` says.
    #[track_caller]
    pub fn reduce_scatter<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        counts: &[usize],
        op: &Op,
    ) -> Result<()> {
        self.ireduce_scatter(Blocking, Some(data.into()), result, counts, op)
    }

    /// [`Comm::reduce_scatter`] in any form. With no `data`, the operand is all of `result`, at whose start the block is left.
    #[track_caller]
    pub fn ireduce_scatter<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        counts: &[usize],
        op: &Op,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::reduce_scatter", "Comm::ireduce_scatter");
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
        profile::add_bytes(|| data.bytes());
        self.collective("reduce_scatter", form, reduction.callback(), async move |schedule| {
            collective::reduce_scatter(*schedule, &data, &result, &counts, &reduction).await
        })
    }

    /// `MPI_Scan`. `result` gets the combination of the `data` of the ranks up to and including this one.
    #[track_caller]
    pub fn scan<'a>(&self, data: impl Into<Data<'a>>, result: impl Into<Room<'a>>, op: &Op) -> Result<()> {
        self.iscan(Blocking, Some(data.into()), result, op)
    }

    /// [`Comm::scan`] in any form. With no `data`, the operand is in `result`.
    #[track_caller]
    pub fn iscan<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::scan", "Comm::iscan");
        self.check_intra()?;
        let (data, result) = self.operands(data, result.into())?;
        let reduction = Reduction::new(op, &data)?;
        profile::add_bytes(|| data.bytes());
        self.collective("scan", form, reduction.callback(), async move |schedule| {
            collective::scan(*schedule, &data, &result, &reduction).await
        })
    }

    /// `MPI_Exscan`. `result` gets the combination of the `data` of the ranks before this one. Rank 0's is left alone.
    #[track_caller]
    pub fn exscan<'a>(&self, data: impl Into<Data<'a>>, result: impl Into<Room<'a>>, op: &Op) -> Result<()> {
        self.iexscan(Blocking, Some(data.into()), result, op)
    }

    /// [`Comm::exscan`] in any form. With no `data`, the operand is in `result`.
    #[track_caller]
    pub fn iexscan<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        let _call = form.timed("Comm::exscan", "Comm::iexscan");
        self.check_intra()?;
        let (data, result) = match data {
            Some(data) if self.rank() == 0 => (data.0, None),
            data => self.operands(data, result.into()).map(|(data, result)| (data, Some(result)))?,
        };
        let reduction = Reduction::new(op, &data)?;
        profile::add_bytes(|| data.bytes());
        self.collective("exscan", form, reduction.callback(), async move |schedule| {
            collective::exscan(*schedule, &data, result.as_ref(), &reduction).await
        })
    }

    /// The operand and the result of a reduction in which each rank has both.
    #[inline(always)]
    fn operands<'a>(&self, data: Option<Data<'a>>, result: Room<'a>) -> Result<(Buffer<'a>, Buffer<'a>)> {
        self.check_in_place(data.is_none())?;
        let data = data.map_or_else(|| result.0.clone(), |data| data.0);
        check_result(&data, &result.0, data.count())?;
        Ok((data, result.0))
    }
}
