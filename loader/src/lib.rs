//! Makes a program load Outrigger in place of the MPI that it was built with.
//!
//! Each process of a rank preloads the *loader*, a small library that `build.rs` makes of this package. Its hooks
//! are in `preload/`. The daemon uses the rest to treat a rank's first program as the loader treats later ones.
//!
//! The loader runs before libc and the sanitizers have started, and between `vfork` and `exec`. So nothing here
//! calls libc or takes a lock.

#![no_std]

extern crate alloc;

mod bytes;
mod elf;
mod names;
mod needs;
mod prefix;
#[cfg_attr(not(preload), allow(dead_code))]
mod preload;
mod preloads;
pub mod program;
pub mod refusal;
mod search;
mod sys;
pub mod task;
pub mod variables;

pub use self::prefix::{Family, Prefix};
pub use self::preloads::Preloads;
