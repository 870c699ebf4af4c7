//! What a daemon tells `outrigger status` about its node, either directly or through the head.

use std::time::SystemTime;

use outrigger_proto::snapshot::Snapshot;
use outrigger_proto::{Node, Placement, Proc};
use serde::{Deserialize, Serialize};

use super::end::End;
use crate::lanes::{Counts, JobId};
use crate::os;

/// One node's part of a job, at one moment.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeSnapshot {
    pub job: JobId,
    pub node: Node,
    pub placement: Placement,
    /// The placement lacks the order of the ranks: see [`NodeSnapshot::abridged`].
    pub is_abridged: bool,
    pub program: String,
    pub fault_tolerant: bool,
    pub host: String,
    /// The daemon that has started the ranks.
    pub pid: u32,
    /// The standing daemon, if one relays for the job.
    pub standing: Option<u32>,
    pub started: SystemTime,
    pub taken: SystemTime,
    pub shared_bytes: u64,
    pub local_bytes: u64,
    pub sent: Counts,
    pub received: Counts,
    pub checkpoints: CheckpointUsage,
    pub ranks: Vec<RankSnapshot>,
}

/// What a node holds of a job's checkpoints.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CheckpointUsage {
    pub bytes: u64,
    pub limit: u64,
    /// Its ranks' own, and copies of others.
    pub parts: u64,
}

impl From<[u64; 3]> for CheckpointUsage {
    fn from([bytes, limit, parts]: [u64; 3]) -> CheckpointUsage {
        CheckpointUsage { bytes, limit, parts }
    }
}

impl NodeSnapshot {
    /// The snapshot of a job that starts now, with no ranks or counts yet.
    pub fn new(
        job: JobId,
        node: Node,
        placement: Placement,
        fault_tolerant: bool,
        program: String,
    ) -> NodeSnapshot {
        let now = SystemTime::now();
        NodeSnapshot {
            job,
            node,
            placement,
            is_abridged: false,
            program,
            fault_tolerant,
            host: os::host_name(),
            pid: std::process::id(),
            standing: None,
            started: now,
            taken: now,
            shared_bytes: 0,
            local_bytes: 0,
            sent: Counts::default(),
            received: Counts::default(),
            checkpoints: CheckpointUsage::default(),
            ranks: Vec::new(),
        }
    }

    /// Only a job's first few nodes tell the order of its ranks, if that takes a long table.
    pub fn abridged(self) -> NodeSnapshot {
        match self.placement.without_table_over(1 << 12).filter(|_| self.node.0 >= 4) {
            Some(placement) => NodeSnapshot { placement, is_abridged: true, ..self },
            None => self,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankSnapshot {
    pub proc: Proc,
    pub pid: Option<u32>,
    pub condition: Condition,
    /// The peers to which it has direct lanes.
    pub lanes: Vec<Proc>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Condition {
    Unattached,
    Answered(Box<Snapshot>),
    /// It is stopped by a signal or a debugger.
    Stopped,
    /// It has not answered in time.
    Silent,
    /// It has no session open, and so no thread that would answer.
    Finalized,
    Ended(End),
}
