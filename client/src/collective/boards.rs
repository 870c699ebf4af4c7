//! Small collectives on one node, as one exchange: each rank posts its data, and reads everyone's.

use outrigger_proto::control::Value;

use super::ranks::counts_differ;
use super::{Blocks, Reduction};
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::base::op::ArrayOp;
use crate::progress::{PendingPosts, Schedule, enter};
use crate::protocol::exchange::{Sequence, new_value};
use crate::runtime::Needs;

#[inline(always)]
fn packed(data: &Buffer<'_>) -> Value {
    new_value(data.bytes(), |room| data.pack(0, room))
}

#[inline(always)]
pub(super) fn post<'s>(schedule: Schedule<'s>, data: &Buffer<'_>) -> PendingPosts<'s> {
    schedule.exchange_value(Sequence::Collective, packed(data), Needs::Everyone)
}

#[inline(never)]
pub(super) fn blocking_barrier(name: &'static str, object: &Object) -> Result<()> {
    enter().exchange_on_boards(name, object, Value::new(), |_, _| ())
}

/// This rank's block is in its room.
pub(super) async fn allgather(schedule: Schedule<'_>, rooms: &Blocks<'_>) -> Result<()> {
    let own = schedule.object().rank;
    let posts = post(schedule, &rooms.get(own)).await?;
    let mut others = posts.iter().enumerate().filter(|&(rank, _)| rank != own);
    others.try_for_each(|(rank, (block, _))| Buffer::of_bytes(block).copy_to(&rooms.get(rank)))
}

/// As [`allgather`], within a blocking call.
pub(super) fn blocking_allgather(object: &Object, rooms: &Blocks<'_>) -> Result<()> {
    let mut outcome = Ok(());
    enter().exchange_on_boards("allgather", object, packed(&rooms.get(object.rank)), |rank, block| {
        if rank != object.rank && outcome.is_ok() {
            outcome = Buffer::of_bytes(block).copy_to(&rooms.get(rank));
        }
    })?;
    outcome
}

/// Each rank combines all operands itself.
pub(super) async fn allreduce(
    schedule: Schedule<'_>,
    data: &Buffer<'_>,
    result: &Buffer<'_>,
    reduction: &Reduction,
) -> Result<()> {
    let posts = post(schedule, data).await?;
    if posts.iter().any(|(other, _)| other.len() != data.bytes()) {
        return Err(counts_differ());
    }
    let operand = schedule.scratch_like(result)?;
    result.unpack(0, &posts[0].0);
    for (value, _) in &posts[1..] {
        operand.unpack(0, value);
        reduction.apply(schedule, result, &operand, result);
    }
    Ok(())
}

/// As [`allreduce`], for a built-in operation. `operand` is room for one.
#[inline(never)]
pub(super) fn blocking_allreduce(
    object: &Object,
    data: &Buffer<'_>,
    result: &Buffer<'_>,
    operand: &Buffer<'_>,
    op: ArrayOp,
) -> Result<()> {
    let mut are_alike = true;
    enter().exchange_on_boards("allreduce", object, packed(data), |rank, value| match rank {
        _ if value.len() != data.bytes() => are_alike = false,
        0 => result.unpack(0, value),
        _ => {
            operand.unpack(0, value);
            op.apply(result, operand, result);
        }
    })?;
    if are_alike { Ok(()) } else { Err(counts_differ()) }
}
