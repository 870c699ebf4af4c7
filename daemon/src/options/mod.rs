//! The flags of `mpiexec`, in the spellings of Open MPI, Hydra and Intel MPI.
//!
//! The doc comment of an option or of a value is its text in `--help` and in the man pages.

mod checkpoint;
mod diagnosis;
mod launch;
mod mapping;
mod output;
mod place;
mod profile;
mod repair;
mod run;
mod spelling;
pub mod text_file;

pub use self::diagnosis::DiagnosisOptions;
pub use self::launch::{
    Launcher, MAX_RANKS, MAX_RANKS_ON_HOST, PartOptions, ReachOptions, Scheduler, Setting,
};
pub use self::mapping::{BindTo, Core, MapBy, NumberList, RankBy, Unit};
pub use self::output::{Field, FilePattern, OutputOptions, Pattern};
pub use self::place::PlaceOptions;
pub use self::run::{RunOptions, fabric_parser};
