//! Reduction operations.

use std::ffi::{c_int, c_void};

use outrigger::{Datatype, Op, Result};

use crate::arg::{Buffer, Out, null};
use crate::handle::{Handle, Shared};
use crate::object::UserFunction;

pub fn op_create<N: From<c_int> + 'static>(
    function: UserFunction<N>,
    commutes: bool,
    new: Out<Handle<Op>>,
) -> Result<()> {
    let function = function.ok_or_else(|| null("user_fn"))?;
    new.put(Op::foreign(commutes, move |input, inout, count, datatype| {
        // SAFETY: the function is the program's, and the client passes it `count` items in each buffer.
        let call = |mut handle| unsafe { function(input, inout, &mut N::from(count as c_int), &mut handle) };
        datatype.lend(call).expect("there is a handle left for the datatype");
    }))?;
    #[cfg(any(mpich, openmpi))]
    super::proxied::note_operation(new.get(), function as usize);
    Ok(())
}

pub fn op_free(op: Out<Handle<Op>>) -> Result<()> {
    op.take().map(drop)
}

pub fn op_commutative(op: &Op, commutes: Out<c_int>) -> Result<()> {
    commutes.set(op.is_commutative())
}

pub fn reduce_local(
    input: *const c_void,
    inout: *mut c_void,
    count: usize,
    datatype: Handle<Datatype>,
    op: &Op,
) -> Result<()> {
    let (input, ..) = Buffer::new(input, count, datatype).parts()?;
    let (inout, count, datatype) = Buffer::new(inout, count, datatype).parts()?;
    // SAFETY: the program vouches for both buffers.
    unsafe { op.bind(datatype)?.combine(input, inout, inout, count) };
    Ok(())
}
