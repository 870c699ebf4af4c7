//! The library in each rank of an Outrigger job.

mod error;
pub mod sync;

pub use error::{Class, Error, Result};
