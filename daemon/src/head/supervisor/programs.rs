//! Introduces the daemons to each other: for the job's first MPI program, and for each that its wrappers run
//! after that.

use std::io;

use outrigger_proto::Node;

use super::Head;
use crate::head::liveness::Liveness;
use crate::job::Order;
use crate::lanes::NodeAddress;

impl Head {
    pub(super) fn listening(&mut self, node: Node, address: NodeAddress) -> io::Result<()> {
        self.programs.addresses[node.0 as usize] = Some(address);
        self.programs.unheard -= 1;
        if self.programs.unheard == 0 {
            self.order_all(&self.programs.peers());
            let has_keep_alives = self.daemons.iter().any(|daemon| daemon.keep_alive.is_some());
            self.liveness = Some(Liveness::new(self.placement.nodes(), self.timeouts, has_keep_alives));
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
            self.order_all(&self.programs.peers());
        }
    }
}
