//! The live nodes of a job, as a tree for the log and as a ring for the copies.

use crate::{Members, Node, Proc};

#[derive(Debug)]
pub(super) struct LiveNodes {
    pub me: Node,
    pub nodes: u32,
    degree: u32,
    /// Numbers of nodes. It only grows.
    pub dead: Members,
}

impl LiveNodes {
    pub fn new(me: Node, nodes: u32, degree: u32) -> LiveNodes {
        LiveNodes { me, nodes, degree, dead: Members::default() }
    }

    pub fn is_dead(&self, node: Node) -> bool {
        self.dead.contains(Proc(node.0))
    }

    /// The first live node from `node` on, around the ring.
    pub fn first_live(&self, node: Node) -> Node {
        let ring = (node.0..self.nodes).chain(0..node.0).map(Node);
        ring.into_iter().find(|&node| !self.is_dead(node)).unwrap_or(self.me)
    }

    /// The node that keeps this one's second copies.
    pub fn successor(&self) -> Option<Node> {
        Some(self.first_live(Node(self.me.0 + 1))).filter(|&next| next != self.me)
    }

    /// `None` for the root.
    pub fn parent(&self) -> Option<Node> {
        self.live_at(self.place().checked_sub(1)? / self.degree)
    }

    pub fn children(&self) -> Vec<Node> {
        let first = self.place() * self.degree + 1;
        (first..first + self.degree).map_while(|place| self.live_at(place)).collect()
    }

    /// How many live nodes come before this one.
    fn place(&self) -> u32 {
        self.me.0 - self.dead.within(0..self.me.0).count() as u32
    }

    fn live_at(&self, place: u32) -> Option<Node> {
        let skip =
            |node, dead: std::ops::Range<u32>| node + if dead.start <= node { dead.len() as u32 } else { 0 };
        Some(Node(self.dead.runs().fold(place, skip))).filter(|node| node.0 < self.nodes)
    }
}
