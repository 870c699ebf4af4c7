//! The flags of `mpiexec`, in Open MPI's and Hydra's spellings.
//!
//! The doc comment of an option or of a value is its text in `--help` and in the man pages.

mod launch;
mod mapping;
mod profile;
mod run;
mod spelling;

pub use self::launch::{MAX_RANKS, MAX_RANKS_ON_HOST, PartOptions, PlaceOptions, ReachOptions, Setting};
pub use self::mapping::{BindTo, Core, Unit};
pub use self::run::{RunOptions, fabric_parser};
