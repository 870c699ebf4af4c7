//! The bindings: one module for each chapter of `calls/`, and one function for each line.

// Their parameters are MPI's.
#![allow(clippy::too_many_arguments)]

pub mod attributes;
pub mod buffers;
pub mod checkpoints;
pub mod collectives;
pub mod communicators;
pub mod conversions;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod faults;
pub mod files;
#[cfg(not(mpich))]
pub mod fortran;
pub mod generalized;
pub mod groups;
pub mod handlers;
pub mod info;
pub mod languages;
#[cfg(mpich)]
pub mod mpich;
pub mod one_sided;
#[cfg(openmpi)]
pub mod openmpi;
pub mod operations;
pub mod packing;
pub mod partitioned;
pub mod point_to_point;
pub mod processes;
#[cfg(any(mpich, openmpi))]
mod proxied;
#[cfg(any(mpich, openmpi))]
pub mod removed;
pub mod representations;
pub mod requests;
pub mod sessions;
#[cfg(openmpi)]
mod stand_ins;
pub mod statuses;
pub mod tools;
pub mod topologies;
pub mod windows;
pub mod world;
