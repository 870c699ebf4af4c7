//! The library in each rank of an Outrigger job.

mod error;

pub use error::{Class, Error, Result};
