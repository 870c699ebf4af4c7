//! What the reductions share: their operation, and combining an operand as it arrives.

use outrigger_proto::FloatMode;
use outrigger_proto::record::FRAGMENT_GRAIN;

use super::Team;
use super::ranks::counts_differ;
use crate::base::buffer::Buffer;
use crate::base::op::Callback;
use crate::progress::Schedule;
use crate::protocol::message::LEAST_EAGER_BYTES;
use crate::{Op, Reducer, Result};

/// An operation on the datatype of all the buffers that it is given.
#[derive(Clone)]
pub(crate) struct Reduction {
    reducer: Reducer,
    pub(super) commutes: bool,
}

impl Reduction {
    #[inline(always)]
    pub fn new(op: &Op, operand: &Buffer<'_>) -> Result<Reduction> {
        Ok(Reduction { reducer: op.bind(operand.datatype())?, commutes: op.is_commutative() })
    }

    #[inline(always)]
    pub fn callback(&self) -> Callback {
        self.reducer.callback()
    }

    /// Whether it is built in, and so commutes, and `operand` is a plain array that fragments do not split.
    pub(super) fn is_of_numbers(&self, operand: &Buffer<'_>) -> bool {
        !self.reducer.is_user() && is_plain_array(operand)
    }

    /// `out = left op right`. All three are alike, and `out` is one of the others or apart from both.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        schedule: Schedule<'_>,
        left: &Buffer<'_>,
        right: &Buffer<'_>,
        out: &Buffer<'_>,
    ) {
        if !self.reducer.is_user() {
            self.apply_builtin(left, right, out);
        } else if out.count() > 0 {
            schedule.call_back(|| self.reducer.apply(left, right, out));
        }
    }

    /// As [`Reduction::apply`], for an operation that runs none of the program's code.
    #[inline(always)]
    pub(super) fn apply_builtin(&self, left: &Buffer<'_>, right: &Buffer<'_>, out: &Buffer<'_>) {
        assert!(!self.reducer.is_user());
        self.reducer.apply(left, right, out);
    }

    /// Combines `ours` with the operand that a rank sends, the lower rank's on the left. The fragments of a
    /// long array are combined where they arrive, which spares a copy.
    pub(super) async fn absorb<'s>(
        &self,
        team: Team<'s>,
        from: usize,
        ours: &Buffer<'s>,
        out: &Buffer<'s>,
    ) -> Result<()> {
        let (schedule, is_left) = (team.schedule(), from < team.rank());
        let scratch = (ours.base() == out.base()).then(|| schedule.scratch_like(out)).transpose()?;
        let theirs = scratch.as_deref().unwrap_or(out);
        if out.bytes() <= LEAST_EAGER_BYTES || !self.is_of_numbers(out) {
            team.receive(from, theirs).exactly().await?;
        } else {
            let mut at_once = 0;
            let receive = team.start_receive(from, theirs, false, |status| at_once = status.bytes)?;
            let (this, ours, out, float_mode) =
                (self.clone(), ours.clone(), out.clone(), FloatMode::current());
            let sink = move |position: usize, fragment: &[u8]| {
                let theirs = Buffer::of_items(fragment, out.datatype());
                let [ours, out] =
                    [&ours, &out].map(|whole| whole.part(position / out.datatype().size(), theirs.count()));
                let (left, right) = if is_left { (&theirs, &ours) } else { (&ours, &theirs) };
                float_mode.run(|| this.apply_builtin(left, right, &out));
            };
            let is_pending = receive.token() != 0;
            schedule.divert(&receive, Box::new(sink));
            match receive.await?.bytes + at_once {
                0 if is_pending => return Ok(()),
                bytes if bytes < theirs.bytes() => return Err(counts_differ()),
                _ => {}
            }
        }
        let (left, right) = if is_left { (theirs, ours) } else { (ours, theirs) };
        self.apply(schedule, left, right, out);
        Ok(())
    }

    /// As [`Reduction::absorb`], and the partner gets `ours` too.
    pub(super) async fn swap_and_combine<'s>(
        &self,
        team: Team<'s>,
        partner: usize,
        ours: &Buffer<'s>,
        out: &Buffer<'s>,
    ) -> Result<()> {
        if ours.base() != out.base() {
            let send = team.send(partner, ours)?;
            self.absorb(team, partner, ours, out).await?;
            return send.await.map(drop);
        }
        // Fragments that were combined as they came would overwrite what is yet to be sent.
        let theirs = team.schedule().scratch_like(out)?;
        team.sendrecv(partner, ours, partner, &theirs).await?;
        let (left, right) = if partner < team.rank() { (&*theirs, ours) } else { (ours, &*theirs) };
        self.apply(team.schedule(), left, right, out);
        Ok(())
    }
}

#[inline]
pub(super) fn is_plain_array(operand: &Buffer<'_>) -> bool {
    let (datatype, size) = (operand.datatype(), operand.datatype().size());
    datatype.as_named().is_some() && datatype.extent() == size as isize && FRAGMENT_GRAIN.is_multiple_of(size)
}

/// Cuts a buffer into runs of about so many bytes, each as its first item and its count.
pub(super) fn segments(buffer: &Buffer<'_>, bytes: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let count = if buffer.bytes() == 0 { 0 } else { buffer.count() };
    let step = bytes.div_ceil(buffer.datatype().size().max(1));
    (0..count).step_by(step).map(move |first| (first, step.min(count - first)))
}
