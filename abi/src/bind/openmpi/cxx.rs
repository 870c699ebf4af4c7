//! What `libmpi_cxx` of Open MPI 3.1 and 4 imports from their C library. A program keeps its own copy of that.

#![allow(non_upper_case_globals)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outrigger::errhandler::Incident;
use outrigger::{Class, Comm, Datatype, Error, Op};

use crate::arg::FromC;
use crate::bind::attributes::{self, Proxies};
use crate::bind::handlers::new_handler;
use crate::bind::proxied::call_through;
use crate::bind::stand_ins::{stand_in, stored_function};
use crate::c::Callback;
use crate::handle::address::Address;
use crate::handle::{Handle, Handled, objects};
use crate::object::{File, Win};
use crate::raise::{NoObject, enter};

fn create_errhandler<K: Handled>(function: usize) -> Address {
    type Dispatch<K> = unsafe extern "C-unwind" fn(&Handle<K>, &mut c_int, *const c_char, usize);

    let handler = Arc::new(stand_in(0));
    let kept = handler.clone();
    let report = move |object, code: &mut c_int, incident: &Incident<'_>| {
        let dispatch = stored_function(&kept).expect("the C++ library has stored its function");
        // SAFETY: that is the type of the function.
        unsafe { transmute::<usize, Dispatch<K>>(dispatch)(&object, code, incident.call.as_ptr(), function) }
    };
    handler[0].store(new_handler::<K>(0, report).expect("there is a handle left").value(), Relaxed);
    Address::at(Arc::as_ptr(&handler).cast())
}

#[unsafe(no_mangle)]
extern "C" fn ompi_errhandler_create(kind: c_int, function: usize, _language: c_int) -> Address {
    match kind {
        1 => create_errhandler::<Comm>(function),
        2 => create_errhandler::<Win>(function),
        _ => create_errhandler::<File>(function),
    }
}

/// The library raises an error of its own only when it has no memory.
#[unsafe(no_mangle)]
extern "C-unwind" fn ompi_errhandler_invoke(_: usize, _: usize, _kind: c_int, code: c_int) -> c_int {
    enter::<()>(c"a C++ call", NoObject, || Err(Error::new(Class::User(code), "")))
}

/// Gives a callback of the C++ library a communicator whose flags it can read.
fn with_readable(comm: c_int, callback: impl FnOnce(Address) -> c_int) -> c_int {
    let memory = stand_in(comm as usize);
    callback(objects::COMM.get(comm as usize).copied().unwrap_or(Address::at(memory.as_ptr().cast())))
}

unsafe extern "C-unwind" fn copy(
    function: usize,
    comm: c_int,
    keyval: c_int,
    state: usize,
    _kind: c_int,
    value: usize,
    copied: *mut usize,
    flag: *mut c_int,
) -> c_int {
    type CxxCopy =
        unsafe extern "C-unwind" fn(Address, c_int, usize, usize, *mut usize, *mut c_int, Address) -> c_int;
    // SAFETY: that is the type of the function.
    with_readable(comm, |comm| unsafe {
        transmute::<usize, CxxCopy>(function)(comm, keyval, state, value, copied, flag, comm)
    })
}

unsafe extern "C-unwind" fn delete(
    function: usize,
    comm: c_int,
    keyval: c_int,
    _kind: c_int,
    value: usize,
    state: usize,
) -> c_int {
    type CxxDelete = unsafe extern "C-unwind" fn(Address, c_int, usize, usize) -> c_int;
    // SAFETY: that is the type of the function.
    with_readable(comm, |comm| unsafe { transmute::<usize, CxxDelete>(function)(comm, keyval, value, state) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ompi_attr_create_keyval(
    kind: c_int,
    copy_fn: Callback,
    delete_fn: Callback,
    keyval: *mut c_int,
    state: *mut c_void,
) -> c_int {
    enter(c"Create_keyval", NoObject, || {
        // SAFETY: the caller gives room for the key.
        let keyval = unsafe { FromC::from_c(keyval, "keyval") }?;
        match kind {
            1 => attributes::create_keyval::<Comm>(copy_fn, delete_fn, keyval, state)
                .and_then(|()| attributes::set_proxies(keyval.get(), Proxies { copy, delete })),
            2 => attributes::create_keyval::<Datatype>(copy_fn, delete_fn, keyval, state),
            _ => attributes::create_keyval::<Win>(copy_fn, delete_fn, keyval, state),
        }
    })
}

/// The operation has been made with the library's own function, which is to get the program's last.
#[unsafe(no_mangle)]
extern "C-unwind" fn ompi_op_set_cxx_callback(op: Handle<Op>, function: usize) {
    type Intercept = unsafe extern "C-unwind" fn(*const u8, *mut u8, &c_int, &Handle<Datatype>, usize);
    // SAFETY: that is the type of the library's function.
    let call = move |intercept, input, inout, count, datatype| unsafe {
        transmute::<usize, Intercept>(intercept)(input, inout, &(count as c_int), &datatype, function)
    };
    enter(c"MPI::Op::Init", NoObject, || call_through(op, call));
}

/// An empty list of Open MPI's, to which the library appends what it keeps for a data representation. Its third word
/// starts the sentinel, which is its own successor and predecessor.
#[unsafe(no_mangle)]
static mut ompi_registered_datareps: [*const usize; 8] = {
    let (none, sentinel) =
        (std::ptr::null(), (&raw const ompi_registered_datareps).cast::<usize>().wrapping_add(2));
    [none, none, none, none, sentinel, sentinel, none, none]
};

/// An empty table of Open MPI's own error codes.
#[unsafe(no_mangle)]
static mut ompi_errcodes_intern: [usize; 16] = [0; _];
#[unsafe(no_mangle)]
static ompi_errcode_intern_lastused: c_int = 0;
