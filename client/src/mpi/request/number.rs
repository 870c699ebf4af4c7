//! Plain requests as numbers, so that a language binding needs no table for them.
//!
//! A request is plain if it is active and all that it holds is in the engine, as for a send, a receive
//! or a collective.

use super::AnyRequest;
use crate::progress::{Guard, enter};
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
