//! The shape of the launch tree, whose root is the head.
//!
//! It is numbered in preorder, so a subtree is a range of nodes, of which the first is its root.

use std::num::NonZeroU32;
use std::ops::Range;

use outrigger_proto::Node;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaunchTree {
    pub nodes: u32,
    /// The most children of the head, and of a daemon.
    pub fan_out: NonZeroU32,
}

impl LaunchTree {
    /// Whether any daemon has children.
    pub fn has_branches(&self) -> bool {
        self.nodes > self.fan_out.get()
    }

    /// The children of a node, or of the head.
    pub fn children(&self, parent: Option<Node>) -> impl Iterator<Item = Node> + use<> {
        let below = parent.map_or(0..self.nodes, |parent| self.descendants(parent));
        subtrees(below, self.fan_out).map(|subtree| Node(subtree.start))
    }

    /// `None` for a child of the head.
    pub fn parent(&self, node: Node) -> Option<Node> {
        self.find(node).0
    }

    pub fn descendants(&self, node: Node) -> Range<u32> {
        self.find(node).1
    }

    fn find(&self, node: Node) -> (Option<Node>, Range<u32>) {
        let (mut parent, mut below) = (None, 0..self.nodes);
        while let Some(subtree) = subtrees(below, self.fan_out).find(|subtree| subtree.contains(&node.0)) {
            below = subtree.start + 1..subtree.end;
            if subtree.start == node.0 {
                return (parent, below);
            }
            parent = Some(Node(subtree.start));
        }
        (None, 0..0)
    }
}

/// Splits `nodes` into at most `fan_out` ranges of about one size.
pub fn subtrees(nodes: Range<u32>, fan_out: NonZeroU32) -> impl Iterator<Item = Range<u32>> {
    let (all, count) = (nodes.len() as u64, nodes.len().min(fan_out.get() as usize) as u64);
    let start = move |number| nodes.start + (all * number / count) as u32;
    (0..count).map(move |number| start(number)..start(number + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_the_child_of_its_parent_alone() {
        for (nodes, fan_out) in [(1, 32), (32, 32), (33, 32), (9, 1), (50, 2), (2_000, 32)] {
            let tree = LaunchTree { nodes, fan_out: NonZeroU32::new(fan_out).unwrap() };
            let mut reached = Vec::new();
            for parent in (0..nodes).map(|node| Some(Node(node))).chain([None]) {
                assert!(tree.children(parent).count() <= fan_out as usize);
                assert!(tree.children(parent).all(|child| tree.parent(child) == parent));
                reached.extend(tree.children(parent).map(|child| child.0));
            }
            reached.sort_unstable();
            assert!(reached.into_iter().eq(0..nodes));
            assert_eq!(tree.has_branches(), (0..nodes).any(|node| tree.parent(Node(node)).is_some()));
        }
    }
}
