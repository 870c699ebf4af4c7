//! One job's view of an endpoint, in which peers go by their node numbers.

use std::io;
use std::time::Duration;

use mio::event::Event;
use outrigger_proto::Node;

use super::{Address, Fabric, Key, Lane, Peer};

pub struct Lanes {
    fabric: Box<dyn Fabric>,
    /// By node. We have none, nor has a node that is forgotten.
    peers: Vec<Option<Peer>>,
    /// By peer.
    nodes: Vec<Node>,
}

impl Lanes {
    /// Takes every node's address, our own included.
    pub fn new(mut fabric: Box<dyn Fabric>, us: Node, addresses: &[Address], key: &Key) -> io::Result<Lanes> {
        let mut peers = vec![None; addresses.len()];
        let mut nodes = vec![us; addresses.len()];
        for (node, address) in (0..).map(Node).zip(addresses).filter(|(node, _)| *node != us) {
            let peer = fabric.introduce(address, key)?;
            peers[node.0 as usize] = Some(peer);
            nodes[peer.index()] = node;
        }
        Ok(Lanes { fabric, peers, nodes })
    }

    /// Nothing more is heard from `node`, not even that it is lost, and what is sent to it is dropped.
    pub fn forget(&mut self, node: Node) {
        if let Some(peer) = self.peers[node.0 as usize].take() {
            self.fabric.forget(peer);
        }
    }

    pub fn notify(&mut self, event: &Event) {
        self.fabric.notify(event);
    }

    pub fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Node, &[u8])) -> usize {
        self.fabric.receive(lane, &mut |peer, record| deliver(self.nodes[peer.index()], record))
    }

    pub fn send(&mut self, to: Node, lane: Lane, parts: &[&[u8]]) {
        if let Some(peer) = self.peers[to.0 as usize] {
            self.fabric.send(peer, lane, parts);
        }
    }

    pub fn flush(&mut self) -> usize {
        self.fabric.flush()
    }

    pub fn take_lost(&mut self) -> Option<(Node, io::Error)> {
        self.fabric.take_lost().map(|(peer, error)| (self.nodes[peer.index()], error))
    }

    pub fn arm(&mut self) -> Option<Duration> {
        self.fabric.arm()
    }
}
