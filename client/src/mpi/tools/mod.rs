//! What a profiler or tuner can read and set in this process: the tool interface, `MPI_T`.
//!
//! A [`Setting`] is a control variable, a [`Gauge`] a performance variable, and a [`Topic`] a category. They can be
//! used directly at any time. `MPI_T`'s handles exist between [`init`] and [`finalize`]. With them, each tool starts,
//! stops and resets its own view of a counter.
//!
//! ```
//! use outrigger::tools::{self, GAUGES, GaugeSession};
//!
//! tools::FILE_THREADS.set(2)?;
//! tools::init();
//! let session = GaugeSession::new()?;
//! let handles: Vec<_> = GAUGES.iter().map(|gauge| session.insert(gauge)).collect::<Result<_, _>>()?;
//! session.start(None)?;
//! for (gauge, handle) in GAUGES.iter().zip(handles) {
//!     println!("{} = {}: {}", gauge.name, session.read(handle)?, gauge.meaning);
//! }
//! tools::finalize()?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! A gauge is worked out from the engine's own state when it is read, so none costs a message anything.

mod gauges;
mod handles;

pub use self::gauges::{GAUGES, Gauge};
pub use self::handles::{
    GaugeHandle, GaugeSession, SettingHandle, ToolError, finalize, init, is_initialized,
};
pub use crate::base::settings::{
    BACKTRACE, EAGER_LIMIT, FILE_THREADS, SETTINGS, SINGLE_COPY, SPLICE, Setting, Topic, UNEXPECTED_LIMIT,
    YIELD_MICROSECONDS,
};
