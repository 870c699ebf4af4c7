//! Each fabric against the one suite, and what is particular to each.

mod choosing;
mod cluster;
#[cfg(any(feature = "ofi", feature = "verbs"))]
mod direct;
mod suite;
mod tcp;
