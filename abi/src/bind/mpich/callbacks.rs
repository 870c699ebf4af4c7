//! Operations and error handlers as MPICH's other languages make them: their functions carry a state, or
//! are called through a proxy.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, transmute};

use outrigger::errhandler::Errhandler;
use outrigger::{Datatype, Op, Result};

use crate::arg::{Out, null};
use crate::bind::handlers::new_handler;
use crate::c::{Callback, Count, MPI_SUCCESS};
use crate::handle::{Handle, Handled, Shared};

type Reduce = unsafe extern "C-unwind" fn(*const c_void, *mut c_void, Count, Handle<Datatype>, usize);
type HandlerFn<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize);
type Destroy = unsafe extern "C" fn(usize);

/// The program's state, which goes to its destructor with the object.
struct ExtraState(usize, Option<Destroy>);

impl ExtraState {
    fn new(state: *mut c_void, destroy: Callback) -> ExtraState {
        // SAFETY: the program gives a function of this type, or a null pointer.
        ExtraState(state as usize, unsafe { transmute::<Callback, Option<Destroy>>(destroy) })
    }

    fn get(&self) -> usize {
        self.0
    }
}

impl Drop for ExtraState {
    fn drop(&mut self) {
        if let Some(destroy) = self.1 {
            // SAFETY: it is the state that came with the function, and nothing uses it any more.
            unsafe { destroy(self.0) }
        }
    }
}

pub fn op_create_x(
    function: Callback,
    destroy: Callback,
    commutes: bool,
    state: *mut c_void,
    new: Out<Handle<Op>>,
) -> Result<()> {
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function =
        unsafe { transmute::<Callback, Option<Reduce>>(function) }.ok_or_else(|| null("user_fn"))?;
    let state = ExtraState::new(state, destroy);
    new.put(Op::foreign(commutes, move |input, inout, count, datatype| {
        // SAFETY: the function is the program's, and the client passes it `count` items in each buffer.
        let call =
            |handle| unsafe { function(input.cast(), inout.cast(), count as Count, handle, state.get()) };
        datatype.lend(call).expect("there is a handle left for the datatype");
    }))
}

pub fn create_errhandler_x<K: Handled>(
    function: Callback,
    destroy: Callback,
    state: *mut c_void,
    new: Out<Handle<Errhandler>>,
) -> Result<()> {
    // SAFETY: the program gives a function of this type, or a null pointer.
    let function = unsafe { transmute::<Callback, Option<HandlerFn<K>>>(function) }
        .ok_or_else(|| null("the function"))?;
    let state = ExtraState::new(state, destroy);
    let is_cxx = is_in_cxx_library(function as Callback);
    new.set(new_handler(0, move |object, code, _| {
        // SAFETY: as above.
        unsafe { function(object, *code, state.get()) };
        if is_cxx {
            // For any other code, the C++ interface would run the handler again.
            *code = MPI_SUCCESS;
        }
    })?)
}

/// MPICH 5 makes the handlers of Fortran and of C++ by one call. Fortran is to get the error's code.
fn is_in_cxx_library(function: Callback) -> bool {
    let mut found = MaybeUninit::uninit();
    // SAFETY: a call that succeeds fills the structure, with the library's path as a string.
    unsafe {
        libc::dladdr(function, found.as_mut_ptr()) != 0
            && CStr::from_ptr(found.assume_init().dli_fname).to_string_lossy().contains("cxx.so")
    }
}
