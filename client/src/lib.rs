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

pub mod attribute;
mod buffer;
mod collective;
pub mod comm;
pub mod datatype;
pub mod dynamic;
mod engine;
pub mod errhandler;
mod error;
pub mod file;
mod foreign;
pub mod group;
pub mod hints;
pub mod info;
mod object;
pub mod op;
mod process;
pub mod request;
mod session;
mod status;
pub mod sync;
pub mod tools;
pub mod topology;
pub mod window;
mod world;

pub use attribute::{Attributes, Keyval};
pub use buffer::{Data, Room};
pub use collective::{Role, Root};
pub use comm::{Comm, SendMode};
pub use datatype::{Datatype, Named, Plain};
pub use error::{Class, Error, Result};
pub use file::File;
pub use foreign::ForeignWord;
pub use group::Group;
pub use info::Info;
pub use object::Object;
pub use op::{Op, Reducer};
pub use process::{abort, is_forked, processor_name};
pub use request::{Blocking, Form, Immediate, Owned, Request, Standing, scope, wait_all, wait_any};
pub use session::Session;
pub use status::{ANY_TAG, MAX_TAG, Peer, Status};
pub use window::Window;
pub use world::{World, init, job_size, program_number, rank_in, universe_size};
