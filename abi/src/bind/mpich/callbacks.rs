//! Operations and error handlers whose functions carry a state, as MPICH's other languages make them.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

use outrigger::errhandler::Errhandler;
use outrigger::{Datatype, Op, Result};

use crate::arg::{Out, null};
use crate::bind::handlers::new_handler;
use crate::c::{Callback, Count};
use crate::handle::{Handle, Handled, Shared};

type Reduce = unsafe extern "C-unwind" fn(*const c_void, *mut c_void, Count, Handle<Datatype>, usize);
type Report<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize);
type Destroy = unsafe extern "C" fn(usize);

/// The program's state, which goes to its destructor with the object.
struct State(usize, Option<Destroy>);

impl State {
    fn new(state: *mut c_void, destroy: Callback) -> State {
        // SAFETY: the program gives a function of this type, or a null pointer.
        State(state as usize, unsafe { transmute::<Callback, Option<Destroy>>(destroy) })
    }

    fn get(&self) -> usize {
        self.0
    }
}

impl Drop for State {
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
    let state = State::new(state, destroy);
    new.put(Op::user(commutes, move |input, inout, count, datatype| {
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
    let function =
        unsafe { transmute::<Callback, Option<Report<K>>>(function) }.ok_or_else(|| null("the function"))?;
    let state = State::new(state, destroy);
    // SAFETY: as above.
    new.set(new_handler(move |object, code, _| unsafe { function(object, code, state.get()) })?)
}
