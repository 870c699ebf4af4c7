//! The library in each rank of an Outrigger job: all of MPI's semantics, behind a safe Rust API.
//!
//! ```no_run
//! fn main() -> outrigger::Result<()> {
//!     let world = outrigger::init()?;
//!     let mut sum = 0_usize;
//!     world.allreduce(&world.rank(), &mut sum, &outrigger::Op::SUM)?;
//!     println!("rank {} of {}: the ranks add up to {sum}", world.rank(), world.size());
//!     world.finalize()
//! }
//! ```
//!
//! A call whose name starts with `i` takes a [`Form`], which makes it blocking, nonblocking or
//! persistent. Errors are returned, and no error handler runs unless the program asks for that.

#![warn(missing_docs)]

mod base;
mod collective;
mod mpi;
mod progress;
mod protocol;
mod runtime;
mod transport;

pub use base::attribute::{self, Attributes, Keyval};
pub use base::buffer::{Data, Room};
pub use base::datatype::{self, Datatype, Named, Plain};
pub use base::error::{Class, Error, Result};
pub use base::foreign::ForeignWord;
pub use base::group::{self, Group};
pub use base::info::{self, Info};
pub use base::object::Object;
pub use base::op::{self, Op, Reducer};
pub use base::process::{abort, is_forked, processor_name};
#[doc(hidden)]
pub use base::profile;
pub use base::status::{ANY_TAG, MAX_TAG, Peer, Status};
pub use base::{codes, errhandler, hints};
pub use collective::Role;
pub use mpi::collectives::Root;
pub use mpi::comm::{self, Comm, SendMode};
pub use mpi::file::{self, File};
pub use mpi::request::{
    self, Blocking, Form, Immediate, Owned, Request, Standing, scope, wait_all, wait_any,
};
pub use mpi::session::Session;
pub use mpi::window::{self, Window};
pub use mpi::world::{World, init, job_size, program_number, rank_in, universe_size};
pub use mpi::{checkpoint, dynamic, environment, global, tools, topology};
pub use runtime::lock as sync;
