//! Each fabric against the one suite, and what is particular to each.

mod cluster;
#[cfg(any(feature = "ofi", feature = "verbs"))]
mod rdma;
mod suite;
mod tcp;
