//! The variables by whose addresses Fortran says `MPI_IN_PLACE`, `MPI_STATUS_IGNORE` and the like, and the
//! pointers to them with which the Fortran libraries compare.
//!
//! Intel's Fortran library expects all this of its C library, and Debian's a part. Where the program or a
//! library defines a name too, the loader picks one definition for all, the code here included.

#![allow(non_upper_case_globals)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use crate::c;

const STATUS: usize = c::MPI_F_STATUS_SIZE as usize;

macro_rules! exported {
    ($($($name:ident)+: $ty:ty = $value:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        static mut $name: $ty = $value;
    )+)*};
}

exported! {
    // The common blocks of `mpif.h`.
    mpifcmb5_ mpifcmb9_ mpifcmba_: c_int = 0;
    mpipriv1_: [c_int; 2 + STATUS] = [0; _];
    mpipriv2_: [c_int; STATUS + 1] = [0; _];
    mpiprivc_: [u8; 2] = [0; _];
    // Their twins in the module `mpi_f08`.
    MPIR_F08_MPI_BOTTOM MPIR_F08_MPI_IN_PLACE: c_int = 0;
    MPIR_F08_MPI_STATUS_IGNORE_OBJ MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [c_int; STATUS] = [0; _];
    // Whether a Fortran library has yet to call `mpirinitf_`.
    MPIR_F_NeedInit: c_int = 1;
}

macro_rules! pointers {
    ($($name:ident = $target:expr,)*) => {
        exported!($($name)*: *mut c_void = null_mut(););

        extern "C" fn set_pointers() {
            // SAFETY: the loader runs this before any reader.
            unsafe { $($name = $target as *mut c_void;)* }
        }
    };
}

pointers! {
    MPIR_F_MPI_UNWEIGHTED = &raw mut mpifcmb5_,
    MPIR_F_MPI_WEIGHTS_EMPTY = &raw mut mpifcmb9_,
    MPIR_F_MPI_BUFFER_AUTOMATIC = &raw mut mpifcmba_,
    MPIR_F_MPI_BOTTOM = &raw mut mpipriv1_[0],
    MPIR_F_MPI_IN_PLACE = &raw mut mpipriv1_[1],
    MPI_F_STATUS_IGNORE = &raw mut mpipriv1_[2],
    MPI_F_STATUSES_IGNORE = &raw mut mpipriv2_[0],
    MPI_F_ERRCODES_IGNORE = &raw mut mpipriv2_[STATUS],
    MPI_F_ARGVS_NULL = &raw mut mpiprivc_[0],
    MPI_F_ARGV_NULL = &raw mut mpiprivc_[1],
    MPI_F08_STATUS_IGNORE = &raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ,
    MPI_F08_STATUSES_IGNORE = &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ,
    // What `mpi_f08` passes on in their place.
    MPIR_C_MPI_UNWEIGHTED = c::MPI_UNWEIGHTED,
    MPIR_C_MPI_WEIGHTS_EMPTY = c::MPI_WEIGHTS_EMPTY,
    MPIR_C_MPI_STATUS_IGNORE = c::MPI_STATUS_IGNORE,
    MPIR_C_MPI_STATUSES_IGNORE = c::MPI_STATUSES_IGNORE,
    MPIR_C_MPI_ERRCODES_IGNORE = c::MPI_ERRCODES_IGNORE,
    MPIR_C_MPI_ARGV_NULL = c::MPI_ARGV_NULL,
    MPIR_C_MPI_ARGVS_NULL = c::MPI_ARGVS_NULL,
}

/// Intel's library calls `mpirinitf_` only if it is Fortran that initializes MPI.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = set_pointers;

/// It must not call `set_pointers`: the compiler would merge the two, and the loader would then run Debian's
/// `mpirinitf_` in place of that.
#[unsafe(no_mangle)]
extern "C" fn mpirinitf_() {}

/// Whether an address stands for no status, in any language.
pub fn is_ignored_status(address: usize) -> bool {
    // SAFETY: the pointers have been set for good.
    let fortran = unsafe {
        [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE]
    };
    address <= c::MPI_STATUS_IGNORE || fortran.iter().any(|ignored| ignored.addr() == address)
}
