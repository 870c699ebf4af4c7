//! `libmpi_abi.so`: the MPI 5.0 standard ABI over the `outrigger` crate. With `cfg(mpich)` or `cfg(openmpi)` the same
//! sources make a `libmpi.so` with that MPI's ABI.
//!
//! `build.rs` writes an entry point for each call in `calls/`. It converts the arguments (`arg`,
//! `handle`), runs the call's binding (`bind`), and turns an error into a code (`raise`, `codes`).
//!
//! MPI's rules and state are the client's. What is kept here is how a language names things: handles, constants,
//! callbacks and the numbers of errors.

mod arg;
mod bind;
mod c;
mod codes;
mod handle;
mod object;
mod raise;

// A call that is always refused ignores its arguments.
#[allow(unused_variables, unused_unsafe, clippy::too_many_arguments, clippy::redundant_closure)]
mod entries {
    use std::ffi::{c_char, c_int, c_void};

    use outrigger::profile;

    use crate::arg::{Form, FromC};
    use crate::handle::Handle;
    use crate::raise::{Given, NoObject, enter};
    use crate::{bind, c, object};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
