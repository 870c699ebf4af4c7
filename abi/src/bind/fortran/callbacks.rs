//! Operations, error handlers, generalized requests and data representations from Fortran. Their procedures take every
//! argument by reference, and handles as integers.

use std::borrow::Cow;
use std::ffi::c_void;
use std::mem::transmute;

use outrigger::errhandler::Errhandler;
use outrigger::file::Conversion;
use outrigger::{Op, Result};

use crate::arg::New;
use crate::bind::languages::to_int;
use crate::bind::{generalized, handlers, representations};
use crate::c::{Aint, Callback, Count, Fint, Offset};
use crate::handle::{Handled, Shared};
use crate::object::{Request, UserFunction};

/// A procedure whose count is a default integer reads the low half of this one.
type FortranReduce = unsafe extern "C-unwind" fn(*const u8, *mut u8, &mut Count, &mut Fint);
type FortranHandler = unsafe extern "C-unwind" fn(&mut Fint, &mut Fint);
type FortranConvert<N> = unsafe extern "C" fn(*mut u8, &Fint, &N, *mut u8, &Offset, &usize, &mut Fint);
type FortranExtent = unsafe extern "C-unwind" fn(&Fint, &mut Aint, &usize, &mut Fint);

pub fn op_create<N>(function: UserFunction<N>, commutes: bool, new: New<Op>) -> Result<()> {
    // SAFETY: the program gives a procedure of this type.
    let function = unsafe { transmute::<UserFunction<N>, FortranReduce>(function) };
    new.put(Op::foreign(commutes, move |input, inout, count, datatype| {
        // SAFETY: the client passes it `count` items in each buffer.
        let call = |handle| unsafe { function(input, inout, &mut (count as Count), &mut to_int(handle)) };
        datatype.lend(call).expect("there is a handle left for the datatype");
    }))
}

pub fn create_errhandler<K: Handled>(function: Callback, new: New<Errhandler>) -> Result<()> {
    // SAFETY: the program gives a procedure of this type.
    let function = unsafe { transmute::<Callback, FortranHandler>(function) };
    // SAFETY: as above.
    new.set(handlers::new_handler::<K>(0, move |object, code, _| unsafe {
        function(&mut to_int(object), code)
    })?)
}

/// The procedures get the program's own variable for the state, as in other MPIs.
pub fn grequest_start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: *mut c_void,
    new: New<Request>,
) -> Result<()> {
    generalized::grequest_start(query, free, cancel, state, new)?;
    generalized::set_fortran(new.get());
    Ok(())
}

fn conversion<N: TryFrom<usize> + 'static>(function: Callback, state: usize) -> Option<Conversion> {
    // SAFETY: the program gives a procedure of this type, and the Fortran library a null pointer for `MPI_CONVERSION_FN_NULL`.
    let function = unsafe { transmute::<Callback, Option<FortranConvert<N>>>(function) }?;
    Some(representations::conversion::<N>(Box::new(move |base, handle, count, stored, position| {
        let mut code = 0;
        // SAFETY: it is given what MPI says.
        unsafe { function(base, &to_int(handle), &count, stored, &position, &state, &mut code) };
        code
    })))
}

pub fn register_datarep(
    name: Cow<str>,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: *mut c_void,
    large: bool,
) -> Result<()> {
    // SAFETY: the program gives an integer as wide as an address, and a procedure of this type.
    let (state, extent) =
        unsafe { (state.cast::<usize>().read(), transmute::<Callback, FortranExtent>(extent)) };
    let conversion = if large { conversion::<Count> } else { conversion::<Fint> };
    representations::register(
        &name,
        [read, write].map(|function| conversion(function, state)),
        move |handle, size| {
            let mut code = 0;
            // SAFETY: it is given what MPI says.
            unsafe { extent(&to_int(handle), size, &state, &mut code) };
            code
        },
    )
}
