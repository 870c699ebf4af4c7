//! Blocking collectives that are one message or one swap between two ranks of a node.
//!
//! That takes less time than setting up a future does, so it is done without one. The messages
//! are those that a [`Team`](super::Team) would send.

use std::mem::MaybeUninit;

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;

use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::mpi::request::Form;
use crate::progress::{Inside, Letter, Needs, Pattern, Reason, Token, enter};
use crate::{Comm, Op, Result, Status, ensure};

impl Comm {
    /// The other rank, if a collective in this `form` can do without a future.
    #[inline(always)]
    pub(super) fn partner_for<'a>(&self, form: &impl Form<'a>) -> Option<Proc> {
        self.partner.filter(|_| form.is_blocking())
    }
}

/// Sends `data` and receives into `room`, as far as they are given. Returns the length received.
#[inline(always)]
pub(super) fn pass(
    name: &'static str,
    object: &Object,
    partner: Proc,
    data: Option<&Buffer>,
    room: Option<&Buffer>,
) -> Result<usize> {
    let mut inside = enter();
    inside.cx().heed();
    let mut engine = inside.cx().engine();
    let tag = engine.draw_tag(object.slot, false);
    let envelope = Envelope { id: object.id, source: engine.process.proc.0, tag };
    let letter = Letter { to: partner, envelope, synchronous: false, urgent: false };
    let send = match data {
        Some(data) => engine.send(object, &letter, data, Needs::Everyone)?,
        None => engine.check(object, Needs::Everyone).map(|()| 0)?,
    };
    drop(engine);
    let pattern = Pattern { source: partner.0, tag };
    let direct = match room {
        _ if send != 0 => None,
        Some(room) => inside.cx().receive_directly(object, partner, pattern, room).map(|brief| brief.bytes),
        None => Some(0),
    };
    match direct {
        Some(bytes) => Ok(bytes),
        None => Ok(wait_for_both(name, &mut inside, object, send, pattern, room.cloned())?.bytes),
    }
}

#[inline(always)]
pub(super) fn swap(
    name: &'static str,
    object: &Object,
    partner: Proc,
    data: &Buffer,
    room: &Buffer,
) -> Result<()> {
    let bytes = pass(name, object, partner, Some(data), Some(room))?;
    ensure!(bytes == room.bytes(), Truncate, "the ranks' counts differ");
    Ok(())
}

#[inline(never)]
fn wait_for_both(
    name: &'static str,
    inside: &mut Inside,
    object: &Object,
    send: Token,
    pattern: Pattern,
    room: Option<Buffer>,
) -> Result<Status> {
    let receive =
        room.map_or(Ok(0), |room| inside.cx().engine().receive(object, pattern, &room, Needs::Everyone));
    let reason = || Reason::Steps(name, object.slot);
    let received = receive.and_then(|receive| inside.wait_because(reason, receive).into_result());
    let sent = inside.wait_because(reason, send).into_result::<()>();
    received.and_then(|status| sent.map(|()| status))
}

/// An allreduce, if it is of a few predefined items by a built-in operation.
#[inline(always)]
pub(super) fn allreduce(
    object: &Object,
    partner: Proc,
    data: &Buffer,
    result: &Buffer,
    op: &Op,
) -> Option<Result<()>> {
    let mut theirs = MaybeUninit::<[u128; 128]>::uninit();
    let (datatype, count) = (result.datatype(), result.count());
    let kernel =
        op.array_kernel(datatype).filter(|_| count * datatype.extent() as usize <= size_of_val(&theirs))?;
    // SAFETY: the items of a predefined datatype start at its address, and these fit.
    let theirs = unsafe { Buffer::new(theirs.as_mut_ptr().cast(), count, datatype) };
    Some(swap("allreduce", object, partner, data, &theirs).map(|()| {
        let (left, right) = if object.rank == 0 { (data, &theirs) } else { (&theirs, data) };
        // SAFETY: all three hold so many items, and the result is the data or apart from it.
        unsafe { kernel(left.base(), right.base(), result.base(), count) }
    }))
}
