//! Places for statuses, which the program may decline with `MPI_STATUS_IGNORE`.

use std::ffi::c_int;
use std::ptr::NonNull;

use outrigger::{Peer, Result, Status, ensure};

use super::{convert, present};
use crate::c::{self, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_PROC_NULL, MPI_STATUS_IGNORE};

/// One status or an array of them.
#[derive(Clone, Copy)]
pub struct Statuses {
    first: *mut c::Status,
    length: usize,
}

convert! {
    (first: *mut c::Status, name) -> Statuses { Statuses::from_c((first, 1), name) }
    ((first, length): (*mut c::Status, usize), _) -> Statuses {
        let is_ignored = first.is_null() || first.addr() == MPI_STATUS_IGNORE;
        Ok(if is_ignored { Statuses::IGNORED } else { Statuses { first, length } })
    }
    (status: *const c::Status, name) -> &c::Status { Ok(real(status.cast_mut(), name)?.as_ref()) }
    (status: *mut c::Status, name) -> &mut c::Status { Ok(real(status, name)?.as_mut()) }
}

#[inline(always)]
fn real(status: *mut c::Status, name: &'static str) -> Result<NonNull<c::Status>> {
    ensure!(status.addr() != MPI_STATUS_IGNORE, Arg, "{name} cannot be MPI_STATUS_IGNORE");
    present(status, name)
}

#[inline(always)]
pub fn rank_of(peer: impl Into<Peer>) -> c_int {
    match peer.into() {
        Peer::Rank(rank) => rank as c_int,
        Peer::Any => MPI_ANY_SOURCE,
        Peer::Null => MPI_PROC_NULL,
    }
}

impl Statuses {
    pub const IGNORED: Statuses = Statuses { first: std::ptr::null_mut(), length: 0 };

    #[inline(always)]
    pub fn are_ignored(self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    fn change(self, index: usize, change: impl FnOnce(&mut c::Status)) {
        if index < self.length {
            // SAFETY: the conversion's promise.
            change(unsafe { &mut *self.first.add(index) });
        }
    }

    /// Stores all but the error, which MPI has most calls leave alone.
    #[inline(always)]
    pub fn set_at(self, index: usize, status: Status) {
        self.change(index, |place| place.set(status));
    }

    #[inline(always)]
    pub fn set_error(self, index: usize, code: c_int) {
        self.change(index, |place| place.error = code);
    }

    /// Stores the status of an operation, even of one that failed.
    #[inline(always)]
    pub fn report(self, result: Result<Status>) -> Result<()> {
        result.map(|status| self.set_at(0, status)).inspect_err(|error| self.set_at(0, error.status()))
    }
}

impl c::Status {
    #[inline(always)]
    pub fn set(&mut self, status: Status) {
        (self.source, self.tag) = (rank_of(status.source), status.tag.unwrap_or(MPI_ANY_TAG));
        self.set_outcome(status.bytes, status.cancelled);
    }

    /// What the program has stored, whatever its numbers.
    pub fn get(&self) -> Status {
        let source = Peer::Rank(self.source as usize);
        Status { source, tag: Some(self.tag), bytes: self.bytes(), cancelled: self.is_cancelled() }
    }
}
