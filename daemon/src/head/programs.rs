//! Introduces the daemons to each other: for the job's first MPI program, and for each that its wrappers run
//! after that.

use std::collections::BTreeSet;

use outrigger_proto::Node;

use super::Head;
use super::deaths::Court;
use crate::fabric::Address;
use crate::job::Order;

pub struct Programs {
    /// How many have run before the present one.
    pub number: u32,
    /// By node. That of a dead one stays, as a placeholder.
    addresses: Vec<Option<Address>>,
    /// The nodes that have yet to be ready for the next program, while one is being prepared.
    awaited: Option<BTreeSet<Node>>,
    /// How many have yet to be ready for the first.
    unheard: u32,
}

impl Programs {
    pub fn new(nodes: u32) -> Programs {
        Programs { number: 0, addresses: vec![None; nodes as usize], awaited: None, unheard: nodes }
    }

    pub fn has_begun(&self) -> bool {
        self.unheard == 0
    }

    fn peers(&self) -> Order {
        Order::Peers(self.addresses.iter().flatten().cloned().collect())
    }
}

impl Head {
    pub(super) fn listening(&mut self, node: Node, address: Address) {
        self.programs.addresses[node.0 as usize] = Some(address);
        self.programs.unheard -= 1;
        if self.programs.unheard == 0 {
            self.order_all(&self.programs.peers());
            let has_pulses = self.daemons.iter().any(|daemon| daemon.pulse.is_some());
            self.court = Some(Court::new(self.placement.nodes(), self.timeouts, has_pulses));
        }
    }

    pub(super) fn prepare_next_program(&mut self) {
        if self.programs.awaited.is_none() {
            let nodes = (0..).map(Node).zip(&self.daemons).filter(|(_, daemon)| daemon.link.is_some());
            self.programs.awaited = Some(nodes.map(|(node, _)| node).collect());
            self.order_all(&Order::Vacate);
        }
    }

    pub(super) fn vacant(&mut self, node: Node, address: Option<Address>) {
        self.programs.addresses[node.0 as usize] = address;
        self.stop_awaiting(node);
    }

    /// The node is ready for the next program, or dead.
    pub(super) fn stop_awaiting(&mut self, node: Node) {
        if self.programs.awaited.take_if(|awaited| awaited.remove(&node) && awaited.is_empty()).is_some() {
            self.programs.number += 1;
            self.order_all(&self.programs.peers());
        }
    }
}
