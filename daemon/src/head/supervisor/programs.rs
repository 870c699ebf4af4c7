//! Introduces the daemons to each other: for the job's first MPI program, and for each that its wrappers run
//! after that.

use std::io;
use std::net::SocketAddr;

use outrigger_proto::Node;

use super::Head;
use crate::head::liveness::Liveness;
use crate::job::{Bulletin, Order};
use crate::lanes::NodeAddress;

impl Head {
    /// Sends the latest bulletin to the head's own children.
    pub(super) fn send_bulletin(&mut self) {
        let order = Order::Bulletin(self.bulletin.clone());
        self.tree.children(None).for_each(|child| self.order_node(child, &order));
    }

    /// A daemon can be called by its children, and will bring them the plan.
    pub(super) fn branching(&mut self, parent: Node, address: SocketAddr) {
        for child in self.tree.children(Some(parent)) {
            self.order_node(child, &Order::CallParent(address));
            self.order_node(child, &Order::Expect(Bulletin::PLAN));
        }
    }

    /// A daemon that asks for an older one has got that from its parent after all, as no new one comes before all live
    /// daemons have acted on the last.
    pub(super) fn resend_bulletin(&mut self, node: Node, number: u32) {
        if number == self.bulletin.number {
            self.order_node(node, &Order::Bulletin(self.bulletin.clone()));
        }
    }

    fn introduce(&mut self) {
        self.bulletin = self.programs.peers();
        self.send_bulletin();
        let (tree, expect) = (self.tree, Order::Expect(self.bulletin.number));
        let others = tree.children(None).flat_map(|child| tree.descendants(child));
        others.for_each(|node| self.order_node(Node(node), &expect));
    }

    pub(super) fn listening(&mut self, node: Node, address: NodeAddress) -> io::Result<()> {
        self.programs.addresses[node.0 as usize] = Some(address);
        self.programs.unheard -= 1;
        if self.programs.unheard == 0 {
            self.introduce();
            let has_keep_alives = self.daemons.iter().any(|daemon| daemon.keep_alive.is_some());
            self.liveness = Some(Liveness::new(self.tree, self.timeouts, has_keep_alives));
            self.tell_of_mixed_networks()?;
        }
        Ok(())
    }

    fn tell_of_mixed_networks(&mut self) -> io::Result<()> {
        let networks =
            self.programs.addresses.iter().flatten().map(|address| address.endpoint.network.as_deref());
        let mut nodes = (0..).map(Node).zip(networks);
        let Some(first) = nodes.next() else { return Ok(()) };
        let Some(other) = nodes.find(|(_, network)| *network != first.1) else { return Ok(()) };
        let [first, other] = [first, other].map(|(node, network)| {
            format!("{} has {}", self.outcome.place(node), network.unwrap_or("no RDMA card"))
        });
        self.say(&format!("{first} and {other}, so only TCP can join them; `outrigger check` tells more"))
    }

    pub(super) fn prepare_next_program(&mut self) {
        if self.programs.awaited.is_none() {
            let nodes = (0..).map(Node).zip(&self.daemons).filter(|(_, daemon)| daemon.link.is_some());
            self.programs.awaited = Some(nodes.map(|(node, _)| node).collect());
            self.order_all(&Order::PrepareNext);
        }
    }

    pub(super) fn ready_for_next(&mut self, node: Node, address: Option<NodeAddress>) {
        self.programs.addresses[node.0 as usize] = address;
        self.stop_awaiting(node);
    }

    /// The node is ready for the next program, or dead.
    pub(super) fn stop_awaiting(&mut self, node: Node) {
        if self.programs.awaited.take_if(|awaited| awaited.remove(&node) && awaited.is_empty()).is_some() {
            self.programs.number += 1;
            self.introduce();
        }
    }
}
