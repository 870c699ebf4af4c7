//! Operations that another MPI's C++ or Fortran library has called through a proxy of its own.

use std::cell::Cell;

use outrigger::{Datatype, Op, Result, ensure};

use crate::handle::{Handle, Shared};

thread_local! {
    /// The handle and the function of the operation that this thread made last.
    static NEWEST: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub fn note_operation(op: Handle<Op>, function: usize) {
    NEWEST.set((op.value(), function));
}

/// Has an operation that the thread has just made call `proxy`, which gets its function first.
pub fn call_through(
    op: Handle<Op>,
    proxy: impl Fn(usize, *const u8, *mut u8, usize, Handle<Datatype>) + Send + Sync + 'static,
) -> Result<()> {
    let (newest, function) = NEWEST.get();
    ensure!(newest == op.value(), Op, "only a new operation can be given a language");
    let op = op.get_mut().ok_or_else(|| op.invalid())?;
    *op = Op::foreign(op.is_commutative(), move |input, inout, count, datatype| {
        let call = |handle| proxy(function, input, inout, count, handle);
        datatype.lend(call).expect("there is a handle left for the datatype");
    });
    Ok(())
}
