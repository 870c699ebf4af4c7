//! `libmpifort_abi.so`: the procedures of `mpif.h`, `use mpi` and `use mpi_f08`, over the C library. With `cfg(openmpi)` the
//! same sources make `libmpi_mpifh.so`, which has all of Open MPI's Fortran ABI.
//!
//! `build.rs` writes a procedure for each call in `../calls/`. The modules here convert what differs from C. Integers,
//! logicals, statuses and arrays of them have the same layout, and are passed on.
//!
//! Every `unsafe` function here counts on the program to pass what MPI asks of it.

mod callbacks;
mod copies;
mod handles;
mod lengths;
mod module_data;
mod removed;
#[cfg_attr(openmpi, allow(dead_code))]
mod section;
mod sentinels;
mod text;

use std::ffi::{c_int, c_void};

/// Fortran passes every argument by its address.
type Pointer = *mut c_void;

const NULL: Pointer = std::ptr::null_mut();

#[allow(dead_code)]
mod c {
    use std::ffi::c_int;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(dead_code)]
mod mpi {
    use std::ffi::c_int;

    use crate::Pointer;
    use crate::handles::Word;

    include!(concat!(env!("OUT_DIR"), "/imports.rs"));
}

#[allow(unused, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]
mod entries {
    use crate::copies::{self, Access, Copies};
    use crate::handles::{self, Word, objects};
    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}

#[inline(always)]
unsafe fn read<T>(variable: Pointer) -> T {
    // SAFETY: the program's promise.
    unsafe { variable.cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn write<T>(variable: Pointer, value: T) {
    // SAFETY: the program's promise.
    unsafe { variable.cast::<T>().write_unaligned(value) }
}

/// `mpi_f08` lets a program leave `ierror` out.
#[inline(always)]
fn report(ierror: Option<&mut c_int>, code: c_int) {
    ierror.into_iter().for_each(|ierror| *ierror = code);
}

/// Turns so many of C's indices into Fortran's.
#[inline]
unsafe fn count_from_one(indices: Pointer, count: c_int) {
    for place in 0..count.max(0) as usize {
        // SAFETY: the call has stored so many.
        let index = unsafe { &mut *indices.cast::<c_int>().add(place) };
        *index += c_int::from(*index != c::MPI_UNDEFINED);
    }
}
