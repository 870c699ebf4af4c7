//! A daemon's part of the detector: its heartbeats, its suspicions and its lease.
//!
//! Neighbours in the tree beat at every tick. Any other peer beats only to acknowledge data, and is
//! expected to only while some is outstanding, so a job's idle cost does not grow with its size.

use rustc_hash::FxHashMap;

use super::{Grant, Heartbeat, Renewal};
use crate::Node;

/// For how many ticks a peer may be overdue before it is suspected.
const PATIENCE: u32 = 3;

/// Sends a daemon's heartbeats, finds the peers that are overdue, and keeps its lease.
#[derive(Debug, Default)]
pub struct HeartbeatMonitor {
    ticks: u64,
    granted: u64,
    peers: FxHashMap<Node, PeerCounts>,
}

/// The counts are of records on the data lane.
#[derive(Debug, Default)]
struct PeerCounts {
    sent: u64,
    acknowledged: u64,
    received: u64,
    /// `received`, as of our last beat.
    told: u64,
    /// Ticks without a beat, as a neighbour.
    silent: u32,
    /// Ticks with data outstanding and none acknowledged.
    stuck: u32,
}

impl HeartbeatMonitor {
    /// Counts a record that is sent on the data lane.
    #[inline]
    pub fn sent(&mut self, to: Node) {
        self.peers.entry(to).or_default().sent += 1;
    }

    /// Counts a record from the data lane.
    #[inline]
    pub fn received(&mut self, from: Node) {
        self.peers.entry(from).or_default().received += 1;
    }

    /// Takes a peer's heartbeat.
    pub fn heard(&mut self, from: Node, Heartbeat { received }: Heartbeat) {
        let peer = self.peers.entry(from).or_default();
        peer.silent = 0;
        if received > peer.acknowledged {
            (peer.acknowledged, peer.stuck) = (received, 0);
        }
    }

    /// Extends the lease, from when the renewal was sent.
    pub fn granted(&mut self, Grant { tick }: Grant) {
        self.granted = self.granted.max(tick.min(self.ticks));
    }

    /// The head's host has answered a probe so many ticks ago. That extends the lease as a grant would, for
    /// the sake of a head that is stopped; see [`FailureDetector::out_of_reach`](super::FailureDetector::out_of_reach).
    pub fn reached(&mut self, ticks_ago: u64) {
        self.granted = self.granted.max(self.ticks.saturating_sub(ticks_ago));
    }

    /// The node is dead. It must not be named again.
    pub fn forget(&mut self, node: Node) {
        self.peers.remove(&node);
    }

    /// Gives the heartbeats that are due to `beat`, and returns what to ask of the head. `None` means
    /// that the `lease`, in ticks, has run out: the node may soon be declared dead, so its ranks must end.
    pub fn tick(
        &mut self,
        lease: u32,
        neighbours: &[Node],
        mut beat: impl FnMut(Node, Heartbeat),
    ) -> Option<Renewal> {
        self.ticks += 1;
        if self.ticks - self.granted >= lease.into() {
            return None;
        }
        for &node in neighbours {
            self.peers.entry(node).or_default();
        }
        let mut suspects = Vec::new();
        for (&node, peer) in &mut self.peers {
            let is_neighbour = neighbours.contains(&node);
            if is_neighbour || peer.told != peer.received {
                peer.told = peer.received;
                beat(node, Heartbeat { received: peer.received });
            }
            peer.silent = if is_neighbour { peer.silent.saturating_add(1) } else { 0 };
            peer.stuck = if peer.sent > peer.acknowledged { peer.stuck.saturating_add(1) } else { 0 };
            if peer.silent.max(peer.stuck) > PATIENCE {
                suspects.push(node);
            }
        }
        Some(Renewal { tick: self.ticks, suspects })
    }
}
