//! The course of a collective read or write, in any form.
//!
//! A member whose runs are long does its own access, and then posts the result in an allgather. If all do so, that is
//! the whole call. A member whose runs are short posts their span instead, and *defers* its access. All then see from
//! the posts whether to use [two-phase I/O](super::two_phase), in which any member may be an aggregator.
//!
//! A rank's later independent calls must see its access, yet must not wait for the other members. So once such a call is
//! waiting, a member that has deferred does its own access after all, and brings nothing to the two phases.

use std::pin::{Pin, pin};

use super::allgather::allgather;
use super::pointer::Queued;
use super::queue::{FileGuard, Turn};
use super::transfer::{Direction, FileTransfer};
use super::two_phase::{self, Offer, TwoPhase};
use super::view::advanced;
use crate::runtime::Needs;
use crate::{Error, Result};

/// A checked access, and its start in the stream unless that is at the shared pointer.
pub(super) type Prepared<'a> = Result<(FileTransfer<'a>, Option<u64>)>;

/// An access and its start in the stream.
type Placed<'a> = Result<(FileTransfer<'a>, u64)>;

/// Gives how many bytes of this rank's buffer have been moved. The future is boxed, as it is large and the caller's
/// stack may be small.
pub(super) fn access_together<'s>(
    guard: FileGuard<'s>,
    direction: Direction,
    prepared: Prepared<'s>,
    queued: Option<Queued>,
) -> Pin<Box<impl Future<Output = Result<usize>>>> {
    Box::pin(async move {
        let mut turn = guard.line_up()?;
        let shared = shared_start(&guard, &mut turn, &prepared, queued).await;
        if direction == Direction::Write {
            guard.record(&shared);
        }
        let shared = shared?;
        let placed = prepared.map(|(transfer, start)| (transfer, start.unwrap_or(shared)));
        Box::pin(transfer_together(guard, turn, direction, placed)).await
    })
}

/// If the access is `queued` for the shared pointer, this moves that past the transfers of all members, and gives the
/// start of this rank's.
async fn shared_start(
    guard: &FileGuard<'_>,
    turn: &mut Turn<'_>,
    prepared: &Prepared<'_>,
    queued: Option<Queued>,
) -> Result<u64> {
    guard.check(Needs::Everyone)?;
    let Some(_queued) = queued else { return Ok(0) };
    turn.wait().await?;
    let (object, pointer) = (guard.schedule.object(), &guard.open.pointer);
    let own = prepared.as_ref().map(|(transfer, _)| [pointer.count(), transfer.bytes as u64]);
    let gathered = allgather(guard.schedule, own.map_err(Error::clone)).await?;
    let first = pointer.position(gathered.max(0));
    let bytes_of = |ranks| gathered.sum(ranks, |[_, bytes]| bytes);
    pointer.set(gathered.max(0), advanced(first, bytes_of(object.size()))?);
    Ok(first + bytes_of(object.rank()))
}

/// This rank's own access, while it is neither done nor given up.
struct OwnAccess<'s> {
    guard: FileGuard<'s>,
    direction: Direction,
    placed: Placed<'s>,
}

impl OwnAccess<'_> {
    async fn run_alone(self) -> Result<usize> {
        let done = match self.placed {
            Ok((transfer, start)) => self.guard.transfer(transfer, start).await,
            Err(error) => Err(error),
        };
        end(self.guard, self.direction, done)
    }
}

/// Lets the rank's later calls go on.
fn end(guard: FileGuard<'_>, direction: Direction, done: Result<usize>) -> Result<usize> {
    if direction == Direction::Write {
        guard.record(&done);
    }
    done
}

async fn transfer_together<'s>(
    guard: FileGuard<'s>,
    mut turn: Turn<'s>,
    direction: Direction,
    placed: Placed<'s>,
) -> Result<usize> {
    let (schedule, open) = (guard.schedule, guard.open.clone());
    let range = placed
        .as_ref()
        .ok()
        .and_then(|(transfer, start)| two_phase::deferred_range(&guard, transfer, *start));
    let offer = Offer::new(&guard, range.as_ref());
    let (mut own, mut done) = (Some(OwnAccess { guard, direction, placed }), Ok(0));
    if let Some(own) = own.take_if(|_| range.is_none()) {
        done = own.run_alone().await;
    }

    let post = done.clone().map(|_| offer.post());
    let mut offers = pin!(async {
        turn.wait().await?;
        allgather(schedule, post).await
    });
    let early = match &own {
        Some(own) => own.guard.until_needed(offers.as_mut()).await,
        None => None,
    };
    if let Some(own) = own.take_if(|_| early.is_none()) {
        done = own.run_alone().await;
    }
    let offers = if let Some(offers) = early { offers } else { offers.await };

    let together = match offers {
        Ok(offers) if !two_phase::is_any_deferred(&offers) => return done,
        Ok(offers) => match TwoPhase::plan(schedule, open, direction, &offers) {
            Some(plan) => {
                let buffer = own.as_ref().and_then(|own| Some(own.placed.as_ref().ok()?.0.buffer.clone()));
                Box::pin(plan.run(buffer.zip(range), done)).await
            }
            None => {
                if let Some(own) = own.take() {
                    done = own.run_alone().await;
                }
                allgather(schedule, done.clone().map(|_| [])).await.and(done)
            }
        },
        Err(error) => Err(error),
    };
    match own {
        Some(own) => end(own.guard, direction, together),
        None => together,
    }
}
