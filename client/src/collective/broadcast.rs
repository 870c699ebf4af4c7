//! The broadcast.

use smallvec::SmallVec;

use super::Team;
use crate::Result;
use crate::buffer::Buffer;

/// Down a binomial tree.
pub(crate) async fn broadcast(team: Team<'_>, root: usize, buffer: &Buffer) -> Result<()> {
    let size = team.size();
    let place = (team.rank() + size - root) % size;
    let reach = if place == 0 { size.next_power_of_two() } else { 1 << place.trailing_zeros() };
    if place != 0 {
        team.receive((place - reach + root) % size, buffer).await?;
    }
    let children =
        (0..reach.trailing_zeros()).rev().map(|level| place + (1 << level)).filter(|&child| child < size);
    for send in children
        .map(|child| team.send((child + root) % size, buffer))
        .collect::<Result<SmallVec<[_; 8]>>>()?
    {
        send.await?;
    }
    Ok(())
}
