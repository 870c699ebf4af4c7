//! Plain requests as numbers, so that a language binding needs no table for them.
//!
//! A request is plain if it is active and all that it holds is in the engine, as for a send or a receive.

use super::AnyRequest;
use crate::Status;
use crate::engine::{Brief, Inside, enter};

impl AnyRequest {
    /// The request that has this number, if any has.
    ///
    /// # Safety
    /// The number came from [`AnyRequest::into_number`], and no other request for it exists.
    #[inline]
    pub unsafe fn from_number(number: u32) -> Option<AnyRequest> {
        let token = enter().cx().engine().ops.token_of(number)?;
        Some(AnyRequest::new(token, false))
    }
}

/// Completes plain requests in order, for as long as each ends well at once or within a moment. Returns
/// how many it has completed. `report` gets their indices and statuses.
///
/// # Safety
/// As for [`AnyRequest::from_number`]. Neither `numbers` nor `report` may call the library.
#[inline(always)]
pub unsafe fn complete_numbered(
    numbers: impl Iterator<Item = u32>,
    mut report: impl FnMut(usize, Status),
) -> usize {
    let (mut inside, mut count) = (enter(), 0);
    for number in numbers {
        let ended = inside.cx().engine().take_numbered(number);
        let Some(brief) = ended.or_else(|| await_numbered(&mut inside, number)) else { break };
        report(count, brief.status());
        count += 1;
    }
    count
}

#[inline(never)]
fn await_numbered(inside: &mut Inside, number: u32) -> Option<Brief> {
    let token = inside.cx().engine().ops.token_of(number)?;
    inside.brief_soon(token)
}
