//! Handles and statuses as Fortran sees them.

use outrigger::{Result, ensure};

#[cfg(not(mpich))]
use super::fortran::is_ignored_status;
pub use super::languages::{from_int, to_int};
#[cfg(mpich)]
use super::mpich::is_ignored_status;
use crate::c::Status;

/// A status has the same layout in C and in both of Fortran's forms.
pub fn copy_status<From, To>(from: *const From, to: *mut To) -> Result<()> {
    ensure!(![from.addr(), to.addr()].into_iter().any(is_ignored_status), Arg, "a status is null or ignored");
    // SAFETY: the program gives two statuses.
    unsafe { to.cast::<Status>().copy_from(from.cast(), 1) };
    Ok(())
}
