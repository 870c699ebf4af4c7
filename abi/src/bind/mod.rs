//! The bindings: one module for each chapter of `calls/`, and one function for each line.

// Their parameters are MPI's.
#![allow(clippy::too_many_arguments)]

pub mod attributes;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod groups;
pub mod info;
pub mod languages;
pub mod operations;
pub mod packing;
pub mod statuses;
pub mod topologies;
