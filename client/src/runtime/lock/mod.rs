//! A mutex that costs the thread that first takes it no atomic operation.
//!
//! That thread is the lock's *owner*, and the lock is *biased* to it. The owner enters by setting a flag with a plain
//! store, and then checking that it is still the owner. Any other thread takes a real mutex, suspends the bias, and has
//! the kernel run a fence in the owner's thread (`membarrier`). After that either it sees the owner's flag, and waits
//! for that to clear, or the owner sees that the bias is gone, and takes the mutex too.
//!
//! The library's own threads *visit*: they restore the bias when they unlock. A second thread of the program ends the
//! bias for good, and from then on this is an ordinary mutex. So every program has `MPI_THREAD_MULTIPLE`, and only one
//! that uses it pays.

// client/tests/lock_model.rs checks `biased` under loom, so that file may use nothing of the crate but `system`.
mod biased;
mod system;
#[cfg(test)]
mod tests;

pub use biased::{Biased, BiasedGuard};
