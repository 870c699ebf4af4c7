//! The predefined callbacks. `generate/fortran/exports.rs` gives them their names.

use std::ffi::{CStr, c_int};

use crate::{NULL, Pointer, c};

macro_rules! dup {
    ($($name:ident $integer:ty,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _object: Pointer,
            _keyval: Pointer,
            _state: Pointer,
            value: *const $integer,
            copy: *mut $integer,
            flag: &mut c_int,
            ierror: &mut c_int,
        ) {
            // SAFETY: the program's promise.
            unsafe { *copy = *value };
            (*flag, *ierror) = (1, c::MPI_SUCCESS);
        }
    )*};
}

dup! {
    outrigger_dup isize,
    outrigger_dup_integer c_int,
}

#[unsafe(no_mangle)]
extern "C" fn outrigger_null_copy(
    _object: Pointer,
    _keyval: Pointer,
    _state: Pointer,
    _value: Pointer,
    _copy: Pointer,
    flag: &mut c_int,
    ierror: &mut c_int,
) {
    (*flag, *ierror) = (0, c::MPI_SUCCESS);
}

#[unsafe(no_mangle)]
extern "C" fn outrigger_null_delete(_: Pointer, _: Pointer, _: Pointer, _: Pointer, ierror: &mut c_int) {
    *ierror = c::MPI_SUCCESS;
}

/// `MPI_CONVERSION_FN_NULL`, of which only the address has a meaning.
#[unsafe(no_mangle)]
extern "C" fn outrigger_no_conversion(
    _buffer: Pointer,
    _datatype: Pointer,
    _count: Pointer,
    _stored: Pointer,
    _position: Pointer,
    _state: Pointer,
    ierror: &mut c_int,
) {
    *ierror = c::MPI_ERR_CONVERSION;
}

/// An executable may have an address of its own for each name of that.
const NO_CONVERSION: [&CStr; 6] = [
    c"mpi_conversion_fn_null_",
    c"mpi_conversion_fn_null_c_",
    c"mpi_conversion_fn_null__",
    c"mpi_conversion_fn_null",
    c"MPI_CONVERSION_FN_NULL",
    c"__mpi_f08_callbacks_MOD_mpi_conversion_fn_null",
];

pub fn conversion(function: Pointer) -> Pointer {
    // SAFETY: the names are strings.
    let address = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if NO_CONVERSION.into_iter().any(|name| address(name) == function) { NULL } else { function }
}
