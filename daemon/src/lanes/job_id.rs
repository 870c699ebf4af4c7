//! The id of a job, which is derived from its key.

use std::fmt;

use outrigger_fabric::Key;
use serde::{Deserialize, Serialize};

/// Tells a job from all others, in its records and to the user. It gives nothing of the key away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub(super) [u8; 8]);

impl JobId {
    pub fn of(key: &Key) -> JobId {
        let hash = blake3::derive_key("outrigger job id", key);
        JobId(std::array::from_fn(|place| hash[place]))
    }

    /// Where the job starts to number its processes.
    pub fn first_proc(self) -> outrigger_proto::Proc {
        outrigger_proto::universe::first_from(u64::from_be_bytes(self.0) as u32)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", u64::from_be_bytes(self.0))
    }
}
