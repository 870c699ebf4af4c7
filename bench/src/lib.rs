//! What `outrigger-bench` does with [`results`] once they are measured: it saves, shows and compares them.

#![warn(missing_docs)]

pub mod compare;
pub mod plot;
pub mod report;
pub mod results;
pub mod summary;
pub mod text;
pub mod units;
