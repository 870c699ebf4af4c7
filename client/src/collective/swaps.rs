//! Swapping a block with each of many ranks, with a bound on how many swaps are in flight.
//!
//! Ranks meet in rounds: in round `t`, those whose numbers add up to `t`. Both start their swap before they wait for any
//! of a later round, so the earliest that is pending can always end, whatever bound each rank has.

use std::collections::VecDeque;

use super::Team;
use super::ranks::go_on;
use crate::Result;
use crate::base::buffer::Buffer;
use crate::base::settings::collectives::ALLTOALL_PEERS;

/// The partner of number `own` among so many, for each round. In one of them it is `own` itself.
pub(super) fn partners(own: usize, size: usize) -> impl Iterator<Item = usize> {
    (size - own..size).chain(0..size - own)
}

/// Takes each partner's rank, data and room, in the order of the rounds. Empty blocks need no message.
pub(super) async fn swap_all<'s>(
    team: Team<'s>,
    swaps: impl Iterator<Item = (usize, Buffer<'s>, Buffer<'s>)>,
) -> Result<()> {
    let (bound, mut pending, mut outcome) = (ALLTOALL_PEERS.get(), VecDeque::new(), Ok(()));
    for (partner, data, room) in swaps.filter(|(_, data, room)| data.bytes() + room.bytes() > 0) {
        if partner == team.rank() {
            go_on(&mut outcome, data.copy_to(&room))?;
            continue;
        }
        if pending.len() == bound
            && let Some(oldest) = pending.pop_front()
        {
            go_on(&mut outcome, oldest.await)?;
        }
        let [send, receive] = [data, room].map(|block| (block.bytes() > 0).then_some((partner, block)));
        pending.push_back(team.transfer(send, receive));
    }
    for swap in pending {
        go_on(&mut outcome, swap.await)?;
    }
    outcome
}
