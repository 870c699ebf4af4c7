//! The common blocks by whose addresses Fortran says `MPI_IN_PLACE`, `MPI_STATUS_IGNORE` and the like.
//!
//! Where the program defines one too, the loader picks one definition for all, the code here included.

#![allow(non_upper_case_globals)]

use std::ffi::c_void;

use crate::c::{self, Fint};

macro_rules! blocks {
    ($($($name:ident)+: $ty:ty;)*) => {$($(
        #[unsafe(no_mangle)]
        // SAFETY: zeros are valid integers.
        static mut $name: $ty = unsafe { std::mem::zeroed() };
    )+)*};
}

blocks! {
    mpi_fortran_bottom_ mpi_fortran_in_place_ mpi_fortran_buffer_automatic_: Fint;
    mpi_fortran_errcodes_ignore_ mpi_fortran_unweighted_ mpi_fortran_weights_empty_: Fint;
    mpi_fortran_argv_null_ mpi_fortran_argvs_null_: u8;
    mpi_fortran_status_ignore_ mpi_fortran_statuses_ignore_: c::Status;
}

macro_rules! pointers {
    ($($($name:ident)+ = $block:ident;)*) => {$($(
        #[unsafe(no_mangle)]
        static mut $name: *mut c_void = (&raw mut $block).cast();
    )+)*};
}

pointers! {
    MPI_F_STATUS_IGNORE MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_;
    MPI_F_STATUSES_IGNORE MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
}

/// Whether an address stands for no status, in any language.
pub fn is_ignored_status(address: usize) -> bool {
    let blocks = [&raw const mpi_fortran_status_ignore_, &raw const mpi_fortran_statuses_ignore_];
    address == c::MPI_STATUS_IGNORE || blocks.iter().any(|block| block.addr() == address)
}
