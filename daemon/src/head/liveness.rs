//! The head's failure detector, with its clock and what it has learned about why each node fails.

use std::time::Duration;

use outrigger_proto::Node;
use outrigger_proto::detector::FailureDetector;
use rustc_hash::FxHashMap;

use crate::job::{LaunchTree, Ticker, Timeouts};

/// A job of several nodes has one from when its daemons have been introduced to each other.
pub struct Liveness {
    pub detector: FailureDetector,
    pub ticker: Ticker,
    pub timeouts: Timeouts,
    /// How lanes broke, by the node that said so and its peer.
    pub breaks: FxHashMap<(Node, Node), String>,
    /// Why a daemon is about to exit.
    pub causes: FxHashMap<Node, String>,
}

impl Liveness {
    /// A job `has_keep_alives` if it spans hosts.
    pub fn new(tree: LaunchTree, timeouts: Timeouts, has_keep_alives: bool) -> Liveness {
        let ticker = timeouts.ticker();
        let lease = if has_keep_alives { timeouts.remote_lease(tree) } else { ticker.lease };
        Liveness {
            detector: FailureDetector::new(tree.nodes, lease).with_patience(timeouts.lane_patience()),
            ticker,
            timeouts,
            breaks: FxHashMap::default(),
            causes: FxHashMap::default(),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.ticker.time_left()
    }

    pub fn lane_broke(&mut self, node: Node, peer: Node, cause: String) {
        self.detector.broken(node, peer);
        self.breaks.entry((node, peer)).or_insert(cause);
    }

    pub fn leaving(&mut self, node: Node, cause: String) {
        self.causes.insert(node, cause);
    }

    pub fn lease_lost(&mut self, node: Node) {
        let cause = || format!("heard nothing from mpiexec for {:?}", self.timeouts.lease);
        self.causes.entry(node).or_insert_with(cause);
    }
}
