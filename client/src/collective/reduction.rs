//! What the reductions share: their operation, and combining an operand as it arrives.

use std::cell::Cell;

use outrigger_proto::FloatMode;
use outrigger_proto::record::PART_GRAIN;

use super::Team;
use crate::base::buffer::{Buffer, Scratch};
use crate::progress::{Callback, Round};
use crate::{Comm, Data, Op, Reducer, Result, Room, ensure};

/// An operation on the datatype of all the buffers that it is given.
#[derive(Clone)]
pub(super) struct Reduction {
    reducer: Reducer,
    pub commutes: bool,
}

impl Reduction {
    #[inline(always)]
    pub fn new(op: &Op, operand: &Buffer) -> Result<Reduction> {
        Ok(Reduction { reducer: op.bind(operand.datatype())?, commutes: op.is_commutative() })
    }

    #[inline(always)]
    pub fn callback(&self) -> Callback {
        self.reducer.callback()
    }

    /// Whether it is built in, and so commutes, and `operand` is a plain array that parts do not split.
    pub fn is_of_numbers(&self, operand: &Buffer) -> bool {
        let datatype = operand.datatype();
        let is_array = datatype.as_named().is_some() && datatype.extent() == datatype.size() as isize;
        is_array && PART_GRAIN.is_multiple_of(datatype.size()) && !self.reducer.is_user()
    }

    /// `out = left op right`. All three are alike, and `out` is one of the others or apart from both.
    #[inline(always)]
    pub fn apply(&self, round: &Round, left: &Buffer, right: &Buffer, out: &Buffer) {
        assert!(left.count() == out.count() && right.count() == out.count());
        if out.count() > 0 {
            // SAFETY: buffers are valid while they are in use, and these have the reducer's datatype.
            let combine =
                || unsafe { self.reducer.combine(left.base(), right.base(), out.base(), out.count()) };
            if self.reducer.is_user() { round.cx.call_back(combine) } else { combine() }
        }
    }

    /// Combines `ours` with the operand that a rank sends, the lower rank's on the left. The parts of a
    /// long array are combined where they arrive, which spares a copy.
    pub async fn absorb(&self, team: Team<'_>, from: usize, ours: &Buffer, out: &Buffer) -> Result<()> {
        let (datatype, is_left, mut scratch) = (out.datatype(), from < team.rank(), Scratch::default());
        let merge = |theirs: &Buffer, ours: &Buffer, out: &Buffer| {
            let (left, right) = if is_left { (theirs, ours) } else { (ours, theirs) };
            self.apply(team.round(), left, right, out);
        };
        let theirs = if ours.base() == out.base() {
            // SAFETY: the scratch outlives it.
            unsafe { scratch.room(out.count(), datatype) }?
        } else {
            out.clone()
        };
        let (is_merged, float_mode) = (Cell::new(false), FloatMode::current());
        let sink = |position: usize, part: &[u8]| {
            let (first, count) = (position / datatype.size(), part.len() / datatype.size());
            // SAFETY: the part holds so many items, which are only read.
            let theirs = unsafe { Buffer::new(part.as_ptr().cast_mut(), count, datatype) };
            // Whichever thread drives the engine runs this.
            float_mode.run(|| merge(&theirs, &ours.part(first, count), &out.part(first, count)));
            is_merged.set(true);
        };
        let receive = team.post(from, &theirs)?;
        if self.is_of_numbers(out) {
            // SAFETY: the sink outlives the step, and calls neither the engine nor the program.
            unsafe { receive.divert(&sink) };
        }
        receive.await?;
        if !is_merged.get() {
            merge(&theirs, ours, out);
        }
        Ok(())
    }
}

/// Cuts a buffer into runs of about so many bytes, each as its first item and its count.
pub(super) fn segments(buffer: &Buffer, bytes: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let count = if buffer.bytes() == 0 { 0 } else { buffer.count() };
    let step = bytes.div_ceil(buffer.datatype().size().max(1));
    (0..count).step_by(step).map(move |first| (first, step.min(count - first)))
}

/// Refuses a result that is not `count` items of the operand's datatype.
#[inline(always)]
pub(super) fn check_result(operand: &Buffer, result: &Buffer, count: usize) -> Result<()> {
    ensure!(operand.datatype() == result.datatype(), Type, "the operand and the result differ in datatype");
    ensure!(count == result.count(), Count, "the result has room for {} items, not {count}", result.count());
    Ok(())
}

impl Comm {
    /// The operand and the result of a reduction in which each rank has both.
    #[inline(always)]
    pub(super) fn operands(&self, data: Option<Data<'_>>, result: Room<'_>) -> Result<(Buffer, Buffer)> {
        self.check_in_place(data.is_none())?;
        let data = data.map_or_else(|| result.0.clone(), |data| data.0);
        check_result(&data, &result.0, data.count())?;
        Ok((data, result.0))
    }
}
