//! The user's standard input, output and error.
//!
//! Those descriptors are shared with other programs, so they stay blocking. Threads wait on them, and tell the
//! head's loop what has happened through the [`notifier`].

mod files;
pub mod input;
mod lines;
pub mod notifier;
pub mod output;
mod tags;
