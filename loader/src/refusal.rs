//! How the loader has a job ended whose ranks would each run alone: one message to the socket at which ranks attach.
//! The library sends one too, from `client/src/base/process/launcher.rs`.
//!
//! The daemon hangs up once it has noted that. If the rank is in an MPI program already, the sender is only some
//! serial child of that, and the daemon answers [`GO_ON`].

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::bytes::text;

/// The job's exit status: that of a program that can't be run.
pub const STATUS: u8 = 126;
/// The most bytes in a message.
pub const LIMIT: usize = 2048;
/// The answer that lets the sender run alone.
pub const GO_ON: &[u8] = b"+";

/// The line for the user.
pub fn explain(obstacle: &str) -> String {
    format!("{obstacle}; each rank would run alone, which only --abi none allows")
}

/// A hello starts with a version, which is never 0.
pub(crate) fn encode(proc: &[u8], obstacle: &str) -> Vec<u8> {
    let mut message = [b"\0", proc, b" ", obstacle.as_bytes()].concat();
    message.truncate(LIMIT);
    message
}

/// The sender's number in its job and the obstacle, if the message is a refusal.
pub fn decode(message: &[u8]) -> Option<(u32, String)> {
    let message = text(message.strip_prefix(b"\0")?);
    let (proc, obstacle) = message.split_once(' ')?;
    Some((proc.parse().ok()?, obstacle.into()))
}
