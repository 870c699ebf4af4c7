//! The ranks of a collective in a blocking call that has no schedule.
//!
//! Setting up a future takes longer than a small message between neighbours. So where an algorithm needs no scratch memory
//! and runs none of the program's code, its blocking form takes the same steps in a plain loop, and waits for each in place.

use std::borrow::Borrow;

use super::ranks::Ranks;
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::object::Object;
use crate::progress::{Guard, enter};
use crate::runtime::Needs;

pub(super) struct BlockingTeam<'s> {
    guard: Guard,
    name: &'static str,
    pub ranks: Ranks<'s>,
}

impl<'s> BlockingTeam<'s> {
    /// Starts a collective among the object's local group, as the call of this name.
    #[inline(always)]
    pub fn new(name: &'static str, object: &'s Object) -> Result<BlockingTeam<'s>> {
        let mut guard = enter();
        guard.poll_if_due();
        guard.check(object, Needs::Everyone)?;
        let ranks = Ranks::new(object, guard.objects.next_tag(object.slot, false));
        Ok(BlockingTeam { guard, name, ranks })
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
}
