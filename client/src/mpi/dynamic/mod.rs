//! Dynamic processes: spawning a job, and connecting jobs that were started apart.
//!
//! Each of these calls gives an intercommunicator like any other. The roots of the two sides find each other
//! at a [`Port`], exchange their groups and what their daemons know, and then have the daemons connect.
//!
//! ```no_run
//! use outrigger::dynamic::Program;
//!
//! # fn main() -> outrigger::Result<()> {
//! let mut world = outrigger::init()?;
//! let others = match world.take_parent() {
//!     Some(parents) => parents,
//!     None => world.spawn(&[Program::new("./worker", 4)], 0)?,
//! };
//! others.barrier()?;
//! others.disconnect()?;
//! world.finalize()
//! # }
//! ```

mod handshake;
mod names;
mod port;
mod socket;
mod spawn;

pub use self::names::{look_up, publish, unpublish};
pub use self::port::{Port, close_port, open_port};
pub use self::spawn::Program;
