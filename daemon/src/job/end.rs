//! How a rank has ended, and whether that counts as a death.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::os::Exit;

/// How far a rank had come with MPI.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Unattached,
    Open,
    Finalized,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub exit: Exit,
    pub stage: Stage,
}

impl End {
    /// Whether the rank failed, whatever the other ranks do.
    pub fn is_death(&self) -> bool {
        !matches!(
            (&self.exit, self.stage),
            (Exit::Code(_), Stage::Finalized) | (Exit::Code(0), Stage::Unattached)
        )
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = match (&self.exit, self.stage) {
            (Exit::Code(_) | Exit::Unknown, Stage::Open) => " without finalizing MPI",
            (Exit::Code(0), Stage::Unattached) => " without initializing MPI, which other ranks did",
            _ => "",
        };
        write!(out, "{}{when}", self.exit)
    }
}

/// The exit status for the code of an `MPI_Abort`, which must not look like success by accident.
pub fn abort_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}
