//! Plain requests as numbers, so that a language binding needs no table for them.
//!
//! A request is plain if it is active and all that it holds is in the engine, as for a send, a receive
//! or a collective.

use super::{AnyRequest, Quorum};
use crate::progress::{Engine, Guard, enter};
use crate::runtime::ShortStatus;
use crate::{Status, runtime};

/// The bit above the engine's own number. It is set if the request can't be cancelled or freed.
const MUST_COMPLETE: u32 = 1 << 27;

impl AnyRequest {
    /// Turns a request into a number below 2^28. One that is not active, is persistent or has callbacks is
    /// handed back, as is one that the engine has no such number for.
    #[inline(always)]
    pub fn into_number(self) -> Result<u32, AnyRequest> {
        let Some(number) = runtime::number(self.token).filter(|_| self.is_plain()) else { return Err(self) };
        let number = if self.must_complete { number | MUST_COMPLETE } else { number };
        std::mem::forget(self);
        Ok(number)
    }

    /// The request that has this number, or `None` if the number is stale.
    ///
    /// # Safety
    /// The number came from [`AnyRequest::into_number`], and no other request for it exists.
    #[inline]
    pub unsafe fn from_number(number: u32) -> Option<AnyRequest> {
        let token = enter().ops.token_of(number % MUST_COMPLETE)?;
        Some(AnyRequest::new(token, number >= MUST_COMPLETE))
    }
}

/// The fast path of `MPI_Waitall`: completes numbered requests in order, for as long as each succeeds at once
/// or after a short spin. Returns how many it has completed. `report` gets their indices and statuses.
///
/// # Safety
/// As for [`AnyRequest::from_number`]. Neither `numbers` nor `report` may call the library.
#[inline(always)]
pub unsafe fn complete_numbered(
    numbers: impl Iterator<Item = u32>,
    mut report: impl FnMut(usize, Status),
) -> usize {
    let (mut guard, mut count) = (enter(), 0);
    for number in numbers.map(|number| number % MUST_COMPLETE) {
        let ended = guard.take_numbered(number);
        let Some(short) = ended.or_else(|| await_numbered(&mut guard, number)) else { break };
        report(count, short.status());
        count += 1;
    }
    count
}

#[inline(never)]
fn await_numbered(guard: &mut Guard, number: u32) -> Option<ShortStatus> {
    let token = guard.ops.token_of(number)?;
    guard.take_short_soon(token)
}

/// An array of requests that are all numbered or null.
pub trait NumberedRequests {
    /// The length of the array.
    fn count(&self) -> usize;

    /// `None` for a null request.
    fn number(&self, index: usize) -> Option<u32>;

    /// Takes the status of a request that has been completed, which makes it null.
    fn report(&mut self, index: usize, status: Status);
}

/// The fast path of the calls that test, and of those that wait for any or some. It tells whether the quorum has ended, and then
/// has completed that. `None` leaves the call to [`complete`](super::complete): a request has failed, none is active, or it
/// `must_wait` for long.
///
/// # Safety
/// As for [`complete_numbered`], of the methods of `requests`.
#[inline(always)]
pub unsafe fn complete_quorum(
    requests: &mut impl NumberedRequests,
    quorum: Quorum,
    must_wait: bool,
) -> Option<bool> {
    let (mut guard, mut last_counts) = (enter(), None);
    let mut found = Scan::Unmet;
    let mut is_settled = |engine: &mut Engine| {
        let counts = (engine.ops.ended(), engine.ops.alarms());
        if last_counts.replace(counts) != Some(counts) {
            found = scan(engine, requests, quorum);
        }
        found != Scan::Unmet
    };
    if must_wait {
        guard.poll();
        guard.wait_briefly(&mut is_settled);
    } else if !guard.test(&mut is_settled) {
        guard.note_vain_poll(|engine| {
            let numbers = (0..requests.count()).filter_map(|index| requests.number(index));
            quorum.reason(numbers.filter_map(|number| engine.ops.token_of(number % MUST_COMPLETE)).collect())
        });
    }
    let Scan::Met(first) = found else { return (found == Scan::Unmet && !must_wait).then_some(false) };
    for index in first..if quorum == Quorum::Any { first + 1 } else { requests.count() } {
        let Some(number) = requests.number(index).map(|number| number % MUST_COMPLETE) else { continue };
        // Only a request that is in the array twice can have gone.
        if let Some(short) = guard.take_numbered(number) {
            requests.report(index, short.status());
        } else if guard.is_numbered_pending(number).is_none() {
            return None;
        }
    }
    Some(true)
}

#[derive(PartialEq)]
enum Scan {
    /// No request before this index has ended.
    Met(usize),
    Unmet,
    Unusual,
}

#[inline(always)]
fn scan(engine: &Engine, requests: &impl NumberedRequests, quorum: Quorum) -> Scan {
    // A death can stall a receive that stays pending.
    if !engine.deaths().is_empty() {
        return Scan::Unusual;
    }
    let (mut first_ended, mut has_pending) = (None, false);
    for index in 0..requests.count() {
        let Some(number) = requests.number(index) else { continue };
        match engine.is_numbered_pending(number % MUST_COMPLETE) {
            None => return Scan::Unusual,
            Some(true) => has_pending = true,
            Some(false) if quorum == Quorum::Any => return Scan::Met(index),
            Some(false) => first_ended = first_ended.or(Some(index)),
        }
    }
    match first_ended {
        Some(first) if quorum == Quorum::Some || !has_pending => Scan::Met(first),
        _ if has_pending => Scan::Unmet,
        _ => Scan::Unusual,
    }
}
