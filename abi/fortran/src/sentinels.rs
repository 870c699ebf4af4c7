//! Turns the variables that Fortran has for `MPI_IN_PLACE` and its kin into C's constants.

use crate::{Pointer, c, read, write};

unsafe extern "C" {
    static mut mpi_fortran_bottom_: u8;
    static mut mpi_fortran_in_place_: u8;
    static mut mpi_fortran_buffer_automatic_: u8;
    static mut mpi_fortran_status_ignore_: u8;
    static mut mpi_fortran_statuses_ignore_: u8;
    static mut mpi_fortran_errcodes_ignore_: u8;
    static mut mpi_fortran_unweighted_: u8;
    static mut mpi_fortran_weights_empty_: u8;
    static mut mpi_fortran_argv_null_: u8;
    static mut mpi_fortran_argvs_null_: u8;
}

macro_rules! sentinels {
    ($($function:ident { $($block:ident => $constant:ident,)* })*) => {$(
        #[inline(always)]
        pub fn $function(argument: Pointer) -> Pointer {
            $(if argument == (&raw mut $block).cast() {
                return c::$constant as Pointer;
            })*
            argument
        }
    )*};
}

sentinels! {
    buffer {
        mpi_fortran_bottom_ => MPI_BOTTOM,
        mpi_fortran_in_place_ => MPI_IN_PLACE,
        mpi_fortran_buffer_automatic_ => MPI_BUFFER_AUTOMATIC,
    }
    status {
        mpi_fortran_status_ignore_ => MPI_STATUS_IGNORE,
        mpi_fortran_statuses_ignore_ => MPI_STATUSES_IGNORE,
    }
    errcodes {
        mpi_fortran_errcodes_ignore_ => MPI_ERRCODES_IGNORE,
    }
    weights {
        mpi_fortran_unweighted_ => MPI_UNWEIGHTED,
        mpi_fortran_weights_empty_ => MPI_WEIGHTS_EMPTY,
    }
    arguments {
        mpi_fortran_argv_null_ => MPI_ARGV_NULL,
        mpi_fortran_argvs_null_ => MPI_ARGVS_NULL,
    }
}

/// Has a `C_PTR` that is C's `MPI_BUFFER_AUTOMATIC` point to Fortran's.
pub unsafe fn name_detached(variable: Pointer) {
    // SAFETY: the program's promise.
    unsafe {
        if read::<usize>(variable) == c::MPI_BUFFER_AUTOMATIC {
            write(variable, &raw mut mpi_fortran_buffer_automatic_);
        }
    }
}
