//! Each fabric against the one suite, and what is particular to each.

mod cluster;
mod suite;
mod tcp;
