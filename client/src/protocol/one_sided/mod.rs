//! One-sided accesses to memory that the origin can't reach itself.
//!
//! The origin sends an access as records, which the target's daemon serves if the memory is pooled, and else the target
//! rank. Each server answers in order. A long block between two pools may go as one late copy instead, and on
//! a direct lane or a node as a message: that is a *long access*.

mod origin;
mod target;

use std::sync::Arc;

use outrigger_proto::rma::Deferred;

pub(crate) use self::origin::{Elements, PendingAccess, poisoned};
pub(crate) use self::target::Exposed;
use crate::base::object::Slot;
use crate::runtime::PerObject;

#[derive(Default)]
pub(crate) struct OneSided {
    exposed: PerObject<Option<Arc<Exposed>>>,
    /// The long accesses to this rank that it has yet to answer.
    served: Vec<target::Served>,
    /// How many operations had ended when those were last looked at.
    searched_at: u64,
    deferred: Deferred,
    /// Kept for its capacity.
    reply: Vec<u8>,
}

impl OneSided {
    /// Has this rank serve others' accesses to a window, until it is freed.
    pub fn expose(&mut self, slot: Slot, window: Arc<Exposed>) {
        *self.exposed.at(slot) = Some(window);
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.served.is_empty() && self.deferred.is_empty()
    }

    #[inline]
    pub fn free(&mut self, slot: Slot) {
        self.exposed.existing(slot).map(Option::take);
    }
}
