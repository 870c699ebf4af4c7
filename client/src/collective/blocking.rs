//! The ranks of a collective in a blocking call that has no schedule.
//!
//! Setting up a future takes longer than a small message between neighbours. So the blocking form of a simple algorithm,
//! which runs none of the program's code, takes the same steps in a plain loop, and waits for each in place.

use std::borrow::Borrow;

use super::ranks::Ranks;
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::{Object, flag};
use crate::progress::Guard;
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::Needs;

pub(super) struct BlockingTeam<'s> {
    guard: &'s mut Guard,
    name: &'static str,
    pub ranks: Ranks<'s>,
}

impl<'s> BlockingTeam<'s> {
    /// Starts a collective among the object's local group, as the call of this name.
    #[inline(always)]
    pub fn new(guard: &'s mut Guard, name: &'static str, object: &'s Object) -> Result<BlockingTeam<'s>> {
        guard.poll_if_due();
        guard.check(object, Needs::Everyone)?;
        let ranks = Ranks::new(object, guard.objects.next_tag(object.slot, false));
        Ok(BlockingTeam { guard, name, ranks })
    }

    /// A [`transfer`](BlockingTeam::transfer) of at most one message each way. Small ones mostly need no operation.
    #[inline(always)]
    pub fn sendrecv(
        &mut self,
        send: Option<(usize, &Buffer<'_>)>,
        receive: Option<(usize, &Buffer<'_>)>,
    ) -> Result<usize> {
        let (ranks, engine) = (self.ranks, &mut **self.guard);
        let mut send = send.map(
            #[inline(always)]
            |(to, data)| (ranks.outgoing(to, false), data),
        );
        if !ranks.object.has(flag::FAULT)
            && send.is_none_or(
                #[inline(always)]
                |(outgoing, data)| engine.try_send(ranks.object, &outgoing, data),
            )
        {
            let Some((from, room)) = receive else { return Ok(0) };
            if let Some(received) = engine.try_receive(ranks.object, ranks.wanted(from), room) {
                return Ok(received.bytes);
            }
            send = None;
        }
        let send = send.map(|(outgoing, data)| (outgoing, Needs::Everyone, data.clone()));
        let receive = receive.map(|(from, room)| (ranks.wanted(from), room.clone()));
        sendrecv_with_operations(self.guard, self.name, ranks.object, send, receive)
    }

    /// As [`Team::transfer`](super::Team::transfer), and a wait. It returns how many bytes have come.
    #[inline(always)]
    pub fn transfer<'a>(
        &mut self,
        sends: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'a>>)>,
        receives: impl IntoIterator<Item = (usize, impl Borrow<Buffer<'a>>)>,
    ) -> Result<usize> {
        let ranks = self.ranks;
        let sends = sends.into_iter().map(
            #[inline(always)]
            move |(to, data)| (ranks.outgoing(to, false), Needs::Everyone, data),
        );
        let receives = receives.into_iter().map(
            #[inline(always)]
            move |(from, room)| (ranks.wanted(from), room),
        );
        self.guard.transfer(self.name, ranks.object, sends, receives).map(|received| received.bytes)
    }

    /// A [`transfer`](BlockingTeam::transfer) that copies this rank's own block while its messages are on their way.
    #[inline(always)]
    pub fn transfer_with_own<'a>(
        &mut self,
        sends: impl IntoIterator<Item = (usize, Buffer<'a>)>,
        receives: impl IntoIterator<Item = (usize, Buffer<'a>)>,
        (own, room): (&Buffer<'_>, &Buffer<'_>),
    ) -> Result<()> {
        let mut copied = Ok(());
        // The receives are asked for once all sends have started.
        let copy = std::iter::once_with(|| {
            copied = own.copy_to(room);
            None
        });
        self.transfer(sends, copy.flatten().chain(receives)).and(copied)
    }
}

/// It takes copies, so that the caller's own values can stay in registers.
#[cold]
#[inline(never)]
fn sendrecv_with_operations<'a>(
    guard: &mut Guard,
    name: &'static str,
    object: &Object,
    send: Option<(Outgoing, Needs, Buffer<'a>)>,
    receive: Option<(Wanted, Buffer<'a>)>,
) -> Result<usize> {
    guard.transfer(name, object, send, receive).map(|received| received.bytes)
}
