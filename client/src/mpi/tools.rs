//! What a profiler or tuner can read and set in this process. It is what `MPI_T` offers.
//!
//! ```
//! for gauge in outrigger::tools::GAUGES {
//!     println!("{} = {}: {}", gauge.name, gauge.read(), gauge.meaning);
//! }
//! outrigger::tools::FILE_THREADS.set(2).unwrap();
//! ```
//!
//! A gauge is worked out from the engine's own state when it is read, so none costs a message anything.

pub use super::gauges::{GAUGES, Gauge};
pub use crate::base::settings::{
    FILE_THREADS, SETTINGS, Setting, Topic, UNEXPECTED_LIMIT, YIELD_MICROSECONDS,
};
