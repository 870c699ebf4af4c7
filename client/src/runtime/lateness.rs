//! For a profile: tells waiting for a late rank from waiting for data that is on its way.
//!
//! A call that has nothing to do waits for a late rank, unless a *transfer* is pending: an operation whose peer has come,
//! and whose data a neighbour, a daemon or the network is moving.

use super::{RuntimeOf, Token};
use crate::base::profile::{self, WaitingTime};

impl<W> RuntimeOf<W> {
    /// From now until it ends, the operation is a transfer.
    #[inline(always)]
    pub fn note_transfer(&mut self, token: Token) {
        if profile::is_on() {
            self.add_transfer(token);
        }
    }

    #[cold]
    fn add_transfer(&mut self, token: Token) {
        if self.transfers.len() == self.transfers.capacity() {
            self.transfers.retain(|&token| self.ops.is_pending(token));
            self.transfers.reserve(self.transfers.len());
        }
        self.transfers.push(token);
    }

    #[cold]
    fn has_transfer(&mut self) -> bool {
        while self.transfers.pop_if(|token| !self.ops.is_pending(*token)).is_some() {}
        !self.transfers.is_empty()
    }

    /// For a wait that is about to poll: its time is waiting, if that finds nothing to do.
    #[inline(always)]
    pub(super) fn time_waiting(&mut self, time: &mut WaitingTime) {
        if profile::is_on() {
            time.set(!self.has_transfer());
        }
    }

    /// For a test that has failed, and has found nothing to do.
    #[inline(always)]
    pub(super) fn note_vain_test(&mut self) {
        if profile::is_on() && !self.has_transfer() {
            profile::note_vain_call();
        }
    }
}
