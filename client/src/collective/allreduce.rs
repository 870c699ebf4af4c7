//! The reduction whose result all ranks get. Operands are always combined in the order of their ranks,
//! so every rank gets the same bits, and operations need not commute.

use outrigger_proto::control::Value;

use super::Team;
use super::scratch::Scratch;
use crate::buffer::Buffer;
use crate::engine::{Needs, Round, Sequence};
use crate::request::{Blocking, Form, Task};
use crate::{Comm, Data, Op, Reducer, Result, Room, ensure};

/// So much fits a board's slot.
const BOARD_BYTES: usize = 32;

impl Reducer {
    /// `out = left op right`. All three are alike, and `out` is one of the others or apart from both.
    #[inline(always)]
    pub(super) fn apply(&self, left: &Buffer, right: &Buffer, out: &Buffer) {
        assert!(left.count() == out.count() && right.count() == out.count());
        // SAFETY: buffers are valid while they are in use, and these have the reducer's datatype.
        unsafe { self.combine(left.base(), right.base(), out.base(), out.count()) }
    }
}

/// Each rank reads all operands from the boards, and combines them itself.
async fn on_boards(round: &Round, data: &Buffer, result: &Buffer, reducer: &Reducer) -> Result<()> {
    let mut value = Value::from_elem(0, data.bytes());
    data.pack(0, &mut value);
    let posts = round.exchange(Sequence::Collective, &value, Needs::Everyone).await?;
    ensure!(posts.iter().all(|(other, _)| other.len() == value.len()), Truncate, "the ranks' counts differ");
    let mut scratch = Scratch::default();
    // SAFETY: the scratch outlives it.
    let operand = unsafe { scratch.room(result.count(), result.datatype()) }?;
    result.unpack(0, &posts[0].0);
    for (value, _) in &posts[1..] {
        operand.unpack(0, value);
        reducer.apply(result, &operand, result);
    }
    Ok(())
}

/// Recursive doubling. Where the size is no power of two, the first ranks pair up before and after.
#[inline(always)]
async fn by_doubling(team: Team<'_>, data: &Buffer, result: &Buffer, reducer: &Reducer) -> Result<()> {
    let (rank, size) = (team.rank(), team.size());
    if size == 1 {
        return data.copy_to(result);
    }
    let pairs = size - (1 << size.ilog2());
    let is_paired = rank < 2 * pairs;
    if is_paired && rank % 2 == 0 {
        team.send(rank + 1, data)?.await?;
        return team.receive(rank + 1, result).await;
    }
    let mut scratch = Scratch::default();
    // SAFETY: the scratch outlives it.
    let theirs = unsafe { scratch.room(result.count(), result.datatype()) }?;
    let mut ours = data;
    if is_paired {
        team.receive(rank - 1, &theirs).await?;
        reducer.apply(&theirs, data, result);
        ours = result;
    }
    let place = if is_paired { rank / 2 } else { rank - pairs };
    for level in 0..size.ilog2() {
        let other = place ^ 1 << level;
        let partner = if other < pairs { 2 * other + 1 } else { other + pairs };
        team.swap(partner, ours, partner, &theirs).await?;
        let (left, right) = if other < place { (&theirs, ours) } else { (ours, &theirs) };
        reducer.apply(left, right, result);
        ours = result;
    }
    if is_paired {
        team.send(rank - 1, result)?.await?;
    }
    Ok(())
}

#[inline(always)]
async fn allreduce(round: Round, data: Buffer, result: Buffer, reducer: Reducer) -> Result<()> {
    if data.bytes() <= BOARD_BYTES && round.suits_boards() {
        return on_boards(&round, &data, &result, &reducer).await;
    }
    by_doubling(round.team()?, &data, &result, &reducer).await
}

impl Comm {
    #[inline]
    pub fn allreduce<'a>(
        &self,
        data: impl Into<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<()> {
        self.iallreduce(Blocking, Some(data.into()), result, op)
    }

    /// With no `data`, the operand is in `result`.
    #[inline(always)]
    pub fn iallreduce<'a, F: Form<'a>>(
        &self,
        form: F,
        data: Option<Data<'a>>,
        result: impl Into<Room<'a>>,
        op: &Op,
    ) -> Result<F::Output<()>> {
        self.check_intra()?;
        let result = result.into().0;
        let data = data.map_or_else(|| result.clone(), |data| data.0);
        ensure!(data.datatype() == result.datatype(), Type, "the operand and the result differ in datatype");
        ensure!(data.count() == result.count(), Count, "the operand and the result differ in length");
        let reducer = op.bind(result.datatype())?;
        let runs_program_code = reducer.is_user();
        let task = Task::new(move |round| allreduce(round, data, result, reducer));
        form.start(&self.handle, task.running_program_code(runs_program_code))
    }
}
