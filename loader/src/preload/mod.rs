//! The loader's hooks in a process: at its start, at `dlopen`, at `exec` and at its end.
//!
//! Only the preloaded library exports them. In the package that the daemon links they are dead code.

mod choice;
mod dlopen;
mod exec;
mod heap;
mod job;
mod loaded;
mod next;
mod runtime;
mod start;
mod strings;
