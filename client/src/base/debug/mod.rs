//! What this process can tell of its own threads: their states, their stacks, and where one has crashed.
//!
//! A stack leaves the process as addresses within files. Nothing here reads symbols or debug information.

mod code;
mod crash;
mod interrupt;
mod tasks;

pub(crate) use self::code::CodeTable;
pub(crate) use self::crash::catch_crashes;
pub(crate) use self::interrupt::stacks_of;
pub(crate) use self::tasks::{KernelThread, ThreadOwner, has_one_caller, promise_one_caller};
