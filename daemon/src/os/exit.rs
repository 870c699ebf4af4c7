//! How a process has ended, as an exit status and in words.

use std::fmt;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::signals::is_ending;

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(i32),
    /// It ran under a wrapper, which alone could learn more.
    Unknown,
    /// It was no child of ours.
    Gone,
    /// Its daemon killed it for what it wrote to shared memory.
    Corrupt(String),
}

impl Exit {
    /// The signal that the process has died of, if it is one that asks a job to end. A status of 128 plus its
    /// number counts too, since that is how a shell passes it on.
    pub fn ending_signal(&self) -> Option<rustix::process::Signal> {
        let signal = i32::from(self.status().checked_sub(128)?);
        rustix::process::Signal::from_named_raw(signal).filter(|_| is_ending(signal))
    }

    /// As a shell would report it.
    pub fn status(&self) -> u8 {
        match *self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 | signal as u8,
            Exit::Unknown | Exit::Gone => 1,
            Exit::Corrupt(_) => Exit::Signal(libc::SIGKILL).status(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(out, "exited with status {code}"),
            Exit::Signal(number) => match Signal::try_from(*number) {
                Ok(name) => write!(out, "was killed by signal {number} ({name})"),
                Err(_) => write!(out, "was killed by signal {number}"),
            },
            Exit::Unknown => write!(out, "ended under its wrapper"),
            Exit::Gone => write!(out, "has died"),
            Exit::Corrupt(how) => write!(out, "was killed because it corrupted its shared memory ({how})"),
        }
    }
}
