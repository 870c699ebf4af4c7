//! The failure detector: a [`HeartbeatMonitor`] in each daemon, and one [`FailureDetector`] in the head.
//!
//! Neither has a clock. Time is counted in ticks, one for each heartbeat interval in which the owner ran.
//! Ticks that a stall has swallowed are not made up for, so no one is blamed for that time.
//! `docs/protocols.md` gives the rules.

mod head;
mod monitor;

use serde::{Deserialize, Serialize};

pub use self::head::{Decision, FailureDetector};
pub use self::monitor::HeartbeatMonitor;
use crate::Node;

/// The shortest lease, in ticks.
pub const MIN_LEASE: u32 = 4;

/// A heartbeat, on the control lane.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// How many of its receiver's records the sender has taken from the data lane.
    received: u64,
}

/// A daemon asks the head to extend its lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    tick: u64,
    /// The peers that are overdue. A suspicion stands for as long as the renewals repeat it.
    suspects: Vec<Node>,
}

impl Renewal {
    /// This renewal with the suspects of `other`: for a daemon that keeps its own lease while a standing
    /// daemon monitors its peers.
    pub fn with_suspects_of(self, other: Renewal) -> Renewal {
        Renewal { suspects: other.suspects, ..self }
    }

    /// What the head would answer.
    pub fn grant(&self) -> Grant {
        Grant { tick: self.tick }
    }

    /// The peers that are overdue.
    pub fn suspects(&self) -> &[Node] {
        &self.suspects
    }
}

/// The head's answer. The lease runs from when the renewal was sent, however late this comes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    tick: u64,
}
