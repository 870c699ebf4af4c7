//! What the Fortran and C++ libraries of MPICH and Intel MPI import from their C library. Packages such as
//! PETSc are linked with them, and would not load without these names.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicI32;

use outrigger::errhandler::Errhandler;
use outrigger::window::Window;
use outrigger::{Class, Comm, Datatype, Error, Op};

use crate::arg::FromC;
use crate::bind::attributes::{self, Proxies};
use crate::bind::proxied::call_through;
use crate::bind::{generalized, handlers};
use crate::c::{Callback, Count};
use crate::handle::Handle;
use crate::object::Request;
use crate::raise::{NoObject, enter};

#[unsafe(export_name = "MPIR_fortran_true")]
static TRUE: AtomicI32 = AtomicI32::new(1);
#[unsafe(export_name = "MPIR_fortran_false")]
static FALSE: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPII_F_TRUE: c_int = 1;
#[unsafe(no_mangle)]
static MPII_F_FALSE: c_int = 0;

/// The kind of attribute that C sets. The others are Fortran's integers, which have been widened already.
const POINTER: c_int = 0;

/// The last argument of each is the kind of value.
macro_rules! attribute_calls {
    ($($kind:ty: $get:ident $get_name:literal, $set:ident $set_name:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $get(
            object: Handle<$kind>,
            keyval: c_int,
            value: *mut *mut c_void,
            flag: *mut c_int,
            _: c_int,
        ) -> c_int {
            // SAFETY: the caller gives room for both results.
            enter($get_name, object, || unsafe {
                attributes::get_integer(object.get()?, keyval, FromC::from_c(value, "value")?, FromC::from_c(flag, "flag")?)
            })
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn $set(object: Handle<$kind>, keyval: c_int, value: *mut c_void, kind: c_int) -> c_int {
            let set = if kind == POINTER { attributes::set_attr } else { attributes::set_integer };
            enter($set_name, object, || set(object.get()?, keyval, value))
        }
    )*};
}

attribute_calls! {
    Comm: MPII_Comm_get_attr c"MPI_Comm_get_attr", MPII_Comm_set_attr c"MPI_Comm_set_attr";
    Datatype: MPII_Type_get_attr c"MPI_Type_get_attr", MPII_Type_set_attr c"MPI_Type_set_attr";
    Window: MPII_Win_get_attr c"MPI_Win_get_attr", MPII_Win_set_attr c"MPI_Win_set_attr";
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Comm_get_attr_fort(
    comm: Handle<Comm>,
    keyval: c_int,
    value: *mut *mut c_void,
    flag: *mut c_int,
    kind: c_int,
) -> c_int {
    // SAFETY: the caller's promise is the same.
    unsafe { MPII_Comm_get_attr(comm, keyval, value, flag, kind) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPII_Keyval_set_proxy(keyval: c_int, copy: Callback, delete: Callback) {
    // SAFETY: the caller gives functions of these types.
    let proxies = unsafe { transmute::<[Callback; 2], Proxies>([copy, delete]) };
    enter(c"MPII_Keyval_set_proxy", NoObject, || attributes::set_proxies(keyval, proxies));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Grequest_set_lang_f77(request: Handle<Request>) {
    generalized::set_fortran(request);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Errhandler_set_cxx(handler: Handle<Errhandler>, proxy: handlers::CxxProxy) {
    enter(c"MPII_Errhandler_set_cxx", NoObject, || handlers::set_proxy(handler.get()?, proxy));
}

/// The proxy gets the operation's function last.
#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Op_set_cxx(
    op: Handle<Op>,
    proxy: unsafe extern "C-unwind" fn(*const u8, *mut u8, c_int, Handle<Datatype>, usize),
) {
    // SAFETY: the proxy is given what the function would be.
    let call = move |function, input, inout, count, datatype| unsafe {
        proxy(input, inout, count as c_int, datatype, function)
    };
    enter(c"MPII_Op_set_cxx", NoObject, || call_through(op, call));
}

/// The operations of Intel's `mpi_f08` take the buffers' addresses by reference too.
#[unsafe(no_mangle)]
extern "C-unwind" fn MPII_Op_set_f08(op: Handle<Op>) {
    type Function =
        unsafe extern "C-unwind" fn(&mut *const u8, &mut *mut u8, &mut Count, &mut Handle<Datatype>);
    // SAFETY: the program gave a function of this type. One that takes an int reads the count's low half.
    let call = |function, mut input, mut inout, count, mut datatype| unsafe {
        transmute::<usize, Function>(function)(&mut input, &mut inout, &mut (count as Count), &mut datatype)
    };
    enter(c"MPII_Op_set_f08", NoObject, || call_through(op, call));
}

/// A code is its class. The arguments that follow make a message.
#[unsafe(no_mangle)]
extern "C" fn MPIR_Err_create_code(
    _cause: c_int,
    _is_fatal: c_int,
    _call: *const c_char,
    _line: c_int,
    class: c_int,
) -> c_int {
    class
}

/// The libraries have no communicator to give, and the call's name is a literal.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn MPIR_Err_return_comm(_comm: usize, call: *const c_char, code: c_int) -> c_int {
    // SAFETY: the caller gives a string that lasts.
    let call = unsafe { CStr::from_ptr(call) };
    enter::<()>(call, NoObject, || Err(Error::new(Class::User(code), "")))
}

/// Intel's Fortran library gets its memory by these names.
macro_rules! allocator {
    ($($name:ident = $function:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) $(-> $result)? {
            // SAFETY: the caller's promise is the same.
            unsafe { libc::$function($($argument),*) }
        }
    )*};
}

allocator! {
    impi_malloc = malloc(size: usize) -> *mut c_void;
    impi_calloc = calloc(count: usize, size: usize) -> *mut c_void;
    impi_realloc = realloc(memory: *mut c_void, size: usize) -> *mut c_void;
    impi_free = free(memory: *mut c_void);
}
