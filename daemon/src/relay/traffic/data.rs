//! Data traffic: records between the ranks' data rings and the data lane, and the accesses to windows
//! that the daemon answers itself. A lane is always drained, whatever the receiving rank is doing.

use outrigger_fabric::Lane;
use outrigger_proto::rma::Access;
use outrigger_proto::route::{RECORD_LIMIT, Route, SERVED, URGENT};
use outrigger_proto::shm::{Corrupt, Record};
use outrigger_proto::{Node, Proc};
use zerocopy::FromBytes;

use super::{Budget, EVERYTHING, Traffic};
use crate::relay::bundle::{Bundler, Label, RDMA, REFUND};
use crate::relay::messages::RelayEvent;
use crate::relay::port::{self, Port, Wake};
use crate::relay::quota;
use crate::relay::replies::Replies;

const BODY_LIMIT: usize = RECORD_LIMIT - size_of::<Route>();

impl Traffic {
    /// Moves about `budget` bytes from a rank's outbound ring to the fabric. Returns how many records.
    pub(super) fn send_data(&mut self, local: usize, budget: usize) -> Result<usize, Corrupt> {
        let port = &mut self.ports[local];
        port.is_held &= budget == 0;
        let Some(fabric) = self.fabric.as_mut().filter(|_| !port.outbound.is_empty()) else { return Ok(0) };
        let is_behind = port.is_behind();
        let Port {
            proc,
            is_leaving,
            ref mut outbound,
            ref mut quotas,
            ref mut is_held,
            ref mut awaits_answer,
            ..
        } = *port;
        let (mut batch, mut records, mut bytes) = (outbound.batch(), 0, 0);
        let mut bundler = Bundler::new(fabric, &mut self.bundles);
        let mut forward = |kind: u8, record| {
            let (Route { peer, .. }, body) =
                Route::read_from_prefix(record).map_err(|_| Corrupt("a record has no route"))?;
            let universe = self.protocol.universe();
            let own = self.placement.contains(peer).then(|| self.placement.node_of(peer));
            let Some(node) = own.or_else(|| universe.node_of(peer)).filter(|_| !self.procs.contains(peer))
            else {
                let stray = Corrupt("a record is for no rank of another node");
                return universe.is_severed(peer).then_some(true).ok_or(stray);
            };
            if body.len() > BODY_LIMIT {
                return Err(Corrupt("a record is too long"));
            }
            if kind == RDMA {
                return Err(Corrupt("a record is of a kind that only daemons send"));
            }
            self.head.clear();
            let answer = if kind & SERVED == 0 { 0 } else { Access::copy_head(body, &mut self.head)? };
            let cost = quota::cost(body.len() + answer);
            if is_behind && answer > 0 || !quotas.charge(peer, cost) {
                if self.dead.contains(peer) {
                    return Ok(true);
                }
                if !is_leaving {
                    *is_held = true;
                    return Ok(false);
                }
            }
            let label = Label::new(proc, peer, kind, cost, body.len());
            bundler.add(node, label, &self.head, &body[self.head.len()..]);
            Ok(true)
        };
        batch.take_while(|Record { kind, body }| {
            let is_taken = bytes < budget && forward(kind, body)?;
            (records, bytes) = if is_taken { (records + 1, bytes + body.len()) } else { (records, bytes) };
            Ok(is_taken)
        })?;
        *awaits_answer |= records > 0;
        self.unfinished |= records > 0 && bytes >= budget;
        Ok(records)
    }

    /// A rank may have exposed a window, and then told another by a way that does not pass here. So before an access is served,
    /// all that its target has submitted is read.
    pub(super) fn receive_data(&mut self) -> usize {
        let Some(mut fabric) = self.fabric.take() else { return 0 };
        let mut postponed = Vec::new();
        let work = fabric.receive(Lane::Data, &mut |node, mut bundle| {
            if self.take_checkpoint_bytes(node, bundle) {
                return;
            }
            if postponed.is_empty() {
                self.take_bundle(node, &mut bundle, true);
            }
            postponed.extend((!bundle.is_empty()).then(|| (node, bundle.to_vec())));
        });
        self.fabric = Some(fabric);
        if !postponed.is_empty() {
            self.serve_each(Budget { bytes: 0, ..EVERYTHING });
            postponed.into_iter().for_each(|(node, bundle)| self.take_bundle(node, &mut &bundle[..], false));
        }
        work
    }

    /// If it `may_stop`, it leaves the bundle at an access to a rank whose submissions have not been read.
    fn take_bundle(&mut self, node: Node, bundle: &mut &[u8], may_stop: bool) {
        let senders = self.protocol.universe().procs_on(node);
        let mut take = |bundle: &mut &[u8]| {
            let (whole, (label, body)) =
                (*bundle, Label::split_off(bundle).ok_or(Corrupt("a record that is cut short"))?);
            let (from, to, kind) = (Proc(label.from.get()), Proc(label.to.get()), label.kind);
            if !senders.contains(from) || !self.procs.contains(to) || body.len() > BODY_LIMIT {
                return Err(Corrupt("a malformed record"));
            }
            if kind == RDMA {
                self.placement.contains(from).then_some(()).ok_or(Corrupt("a transfer from another job"))?;
                return self.transfers.receive(from, to, body).map(|()| true);
            }
            // Its sender has yet to learn that the replacement is dead.
            let Some(local) = port::find(&self.procs, &self.ports, to) else { return Ok(true) };
            let (port, cost) = (&mut self.ports[local], label.cost.get());
            if may_stop && kind & SERVED != 0 && !port.submissions.is_empty() {
                *bundle = whole;
                return Ok(false);
            } else if kind == REFUND {
                port.quotas.take_refund(from, cost);
            } else if kind & SERVED == 0 {
                port.deliver(kind, from, cost, body);
            } else if !self.dead.contains(from) {
                // The news of a death can overtake a request for a lock, which no one would release.
                port.quotas.settle(from, cost);
                self.replies.urgency = kind & URGENT;
                self.server.serve(&self.memory.pools, from, to, body, &mut self.replies)?;
                self.replies.urgency = 0;
            }
            Ok(true)
        };
        while !bundle.is_empty() {
            match take(bundle) {
                Ok(true) => {}
                Ok(false) => return,
                Err(how) => {
                    *bundle = &[];
                    return self
                        .events
                        .push_back(RelayEvent::Unreachable { node, cause: format!("it sent {how}") });
                }
            }
        }
    }

    pub(super) fn send_replies(&mut self) {
        let Replies { bodies, labels, wake, .. } = &mut self.replies;
        if let Some(fabric) = &mut self.fabric {
            for Port { proc, quotas, .. } in &mut self.ports {
                labels.extend(
                    quotas.due.drain(..).map(|(to, cost)| (Label::new(*proc, to, REFUND, cost, 0), 0..0)),
                );
            }
            let mut bundler = Bundler::new(fabric, &mut self.bundles);
            for (label, body) in labels.drain(..) {
                if let Some(node) = self.protocol.universe().node_of(Proc(label.to.get())) {
                    bundler.add(node, label, &[], &bodies[body]);
                }
            }
        }
        bodies.clear();
        if std::mem::take(wake) {
            self.ports.iter_mut().for_each(|port| port.wake(Wake::Waiters));
            self.unfinished = true;
        }
    }
}
