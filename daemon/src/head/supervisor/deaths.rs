//! Leases and dead nodes. Only the head declares a node dead, and it tells all daemons of the deaths in one
//! order.

use std::io;
use std::ops::Range;

use outrigger_proto::detector::{Decision, Renewal};
use outrigger_proto::{Node, Proc};

use super::Head;
use crate::head::liveness::Liveness;
use crate::job::{Order, Stream};
use crate::os::{Exit, KeepAlive, children};

impl Head {
    pub(super) fn renew(&mut self, node: Node, renewal: &Renewal) {
        if let Some(grant) =
            self.liveness.as_mut().and_then(|liveness| liveness.detector.renew(node, renewal))
        {
            self.order_node(node, &Order::Grant(grant));
        }
    }

    /// A daemon passes on the renewals of its descendants.
    pub(super) fn vouched(&mut self, by: Node, nodes: Vec<Range<u32>>) {
        let (Some(liveness), below) = (&mut self.liveness, self.tree.descendants(by)) else { return };
        let nodes =
            nodes.into_iter().flat_map(|nodes| nodes.start.max(below.start)..nodes.end.min(below.end));
        nodes.for_each(|node| liveness.detector.vouched(Node(node)));
    }

    /// Ticks the failure detector if that is due, and carries out its decisions.
    pub(super) fn check_liveness(&mut self) -> io::Result<()> {
        let Some(Liveness { detector, ticker, .. }) = &mut self.liveness else { return Ok(()) };
        if !ticker.take_tick() {
            return Ok(());
        }
        for (node, daemon) in (0..).map(Node).zip(&self.daemons) {
            let silence =
                daemon.keep_alive.as_ref().filter(|_| detector.is_quiet(node)).and_then(KeepAlive::silence);
            if silence > Some(KeepAlive::LAG) {
                detector.out_of_reach(node);
            }
        }
        let (decisions, tree) = (detector.tick(), self.tree);
        let wanted = detector.wanted().into_iter().filter(|&node| tree.parent(node).is_some());
        wanted.for_each(|node| self.order_node(node, &Order::Renew));
        for decision in decisions {
            let Some(Liveness { timeouts, breaks, causes, .. }) = &mut self.liveness else { break };
            match decision {
                Decision::Dead(node) => {
                    causes.entry(node).or_insert_with(|| format!("was silent for {:?}", timeouts.lease));
                    self.daemons[node.0 as usize].pid.into_iter().for_each(children::kill);
                    self.declare_dead(node)?;
                }
                Decision::Evict { node, peer } => {
                    let how = breaks.get(&(node, peer)).or(breaks.get(&(peer, node)));
                    let how = how.map_or("no answer", String::as_str);
                    causes
                        .insert(node, format!("lost its connection to {} ({how})", self.outcome.place(peer)));
                    self.daemons[node.0 as usize].keep_alive = None;
                    self.order_node(node, &Order::Evict);
                }
            }
        }
        Ok(())
    }

    /// Declares a node dead. Its daemon has closed its link, which it does by exiting, or its lease has run
    /// out.
    pub(super) fn declare_dead(&mut self, node: Node) -> io::Result<()> {
        let daemon = &mut self.daemons[node.0 as usize];
        (daemon.link, daemon.keep_alive) = (None, None);
        let exit = daemon.reap(self.outcome.is_over())?;
        self.daemons_cleaned_up &= exit == Exit::Code(0);
        let cause = self.liveness.as_mut().and_then(|liveness| {
            liveness.detector.closed(node);
            liveness.causes.remove(&node)
        });
        let cause = cause.unwrap_or_else(|| exit.to_string());
        if self.outcome.is_over() {
            return Ok(());
        }
        for proc in self.placement.procs_on(node).map(Proc) {
            self.output.write(proc, Stream::Stdout, Vec::new())?;
            self.output.write(proc, Stream::Stderr, Vec::new())?;
        }
        // A job can't outlive a node that dies before the introductions, since the others wait for its
        // address.
        self.outcome.node_died(node, &cause, self.liveness.is_some());
        if !self.outcome.is_over() {
            self.order_all(&Order::NodeDead(node));
            self.restarts.node_died(node);
            self.stop_awaiting(node);
            self.finalized(node);
            self.list_processes(node, None);
            self.diagnosis.note_dead(node);
        }
        Ok(())
    }
}
