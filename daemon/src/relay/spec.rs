//! The settings of a relay, which a job's daemon also sends to a standing one.

use std::io;
use std::net::IpAddr;

use outrigger_fabric::{FabricKind, Key};
use outrigger_proto::attach::LanePolicy;
use outrigger_proto::shm::Seating;
use outrigger_proto::{Node, Placement};
use serde::{Deserialize, Serialize};

use super::idle::Strategy;
use crate::job::Timeouts;
use crate::lanes::{JobId, Lanes, SharedEndpoint};

/// All that it takes to relay for one node of a job.
#[derive(Serialize, Deserialize)]
pub struct RelaySpec {
    pub node: Node,
    pub placement: Placement,
    pub key: Key,
    /// Which fabric to open, and the address on which it listens.
    pub fabric: (FabricKind, IpAddr),
    pub timeouts: Timeouts,
    pub strategy: Strategy,
    pub lanes: LanePolicy,
    /// The most bytes of checkpoints on this node.
    pub checkpoint_memory: u64,
}

impl RelaySpec {
    /// The limit that the user has `set`, or else half of the node's memory. Call it in the job's own daemon, which is in
    /// the job's cgroup.
    pub fn checkpoint_limit(set: Option<u64>) -> u64 {
        set.unwrap_or_else(|| {
            outrigger_proto::node_memory::limit().map_or(u64::MAX, |bytes| bytes as u64 / 2)
        })
    }

    pub fn job(&self) -> JobId {
        JobId::of(&self.key)
    }

    pub fn seating(&self) -> Seating {
        Seating::of(&self.placement, self.node)
    }

    pub fn reserve(&self, endpoint: &SharedEndpoint) -> io::Result<Lanes> {
        Lanes::reserve(endpoint, self.job())
    }
}
