//! What befalls the nodes, the head and the wires, and what the detector owes in return.
//!
//! A *mild* fault is over well within a lease, and must kill no one. Any other may kill the nodes that
//! it touches, and no others.

use std::collections::BTreeSet;

use fastrand::Rng;
use outrigger_proto::Node;
use outrigger_proto::detector::MIN_LEASE;

use crate::network::{Network, PERIOD};
use crate::wires::{Event, HEAD, Lane, NEVER, Time, Wire};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The daemon is killed, and perhaps another soon after, amid the repair.
    Kill { node: Node, next: Option<Node> },
    /// The host goes silent for good.
    PowerCut(Node),
    /// Of a daemon or the head.
    Stall(Node, Time),
    /// Of one direction of one lane or link.
    Cut(Wire, Time),
    /// Nothing gets out of the node, or else nothing gets in.
    Isolate { node: Node, outward: bool, with_head: bool },
    /// Both ends see the lane fail.
    Break(Wire),
}

pub struct Faults {
    /// In heartbeats.
    pub lease: u32,
    pub planned: Vec<Fault>,
    may_die: BTreeSet<Node>,
}

impl Faults {
    pub fn plan(rng: &mut Rng, nodes: u32, jobs: usize) -> Faults {
        let mut faults =
            Faults { lease: MIN_LEASE + rng.u32(..3), planned: vec![], may_die: BTreeSet::new() };
        let node = |rng: &mut Rng| Node(rng.u32(..nodes));
        let end = |rng: &mut Rng, odds| if rng.u8(..odds) == 0 { HEAD } else { node(rng) };
        let wire = |rng: &mut Rng| {
            let (from, to) = (end(rng, 5), end(rng, 5));
            let is_link = from == HEAD || to == HEAD;
            Wire { from, to, lane: if is_link || rng.bool() { Lane::Control } else { Lane::Data } }
        };
        let lease = Time::from(faults.lease) * PERIOD;
        let mild = rng.u64(..=lease - 3 * PERIOD);
        faults.planned.push(if rng.bool() {
            Fault::Stall(end(rng, 4), mild)
        } else {
            Fault::Cut(wire(rng), mild)
        });
        for _ in 0..[0, 1, 1, 2, 2, 3, 4, 6][rng.usize(..8)] {
            let length = if rng.bool() { NEVER } else { rng.u64(..3 * lease) };
            let (fault, touched) = match (rng.u8(..12), node(rng), node(rng), wire(rng), end(rng, 20)) {
                (0..4, node, ..) => (Fault::Kill { node, next: None }, [node; 2]),
                (4..6, node, next, ..) => (Fault::Kill { node, next: Some(next) }, [node, next]),
                (6, node, ..) => (Fault::PowerCut(node), [node; 2]),
                (7, .., end) => (Fault::Stall(end, length.min(3 * lease)), [end; 2]),
                (8, node, ..) => {
                    (Fault::Isolate { node, outward: rng.bool(), with_head: rng.bool() }, [node; 2])
                }
                (9, a, b, ..) if a != b => (Fault::Break(Wire { from: a, to: b, ..wire(rng) }), [a, b]),
                (.., wire, _) => (Fault::Cut(wire, length), [wire.from, wire.to]),
            };
            faults.may_die.extend(touched.into_iter().filter(|&node| node != HEAD));
            // The head can't always tell which end of a lane is at fault, and all depend on the head.
            // A job that has lost a node may be severed.
            if jobs > 1 || matches!(fault, Fault::Stall(HEAD, _) | Fault::Isolate { with_head: false, .. }) {
                faults.may_die.extend((0..nodes).map(Node));
            }
            faults.planned.push(fault);
        }
        faults
    }

    /// Whether so long has passed in peace that the detector can have nothing more to say.
    pub fn is_calm(&self, network: &Network) -> bool {
        let ticks = if self.may_die.is_empty() { 2 } else { 2 * self.lease + 8 };
        network.wires.now > network.busy_until + Time::from(ticks) * PERIOD
            && network.hosts.iter().all(|host| host.is_down == host.is_declared_dead)
    }

    pub fn check_loss(&self, node: Node) {
        assert!(self.may_die.contains(&node), "{node:?} has died of no fault of its own");
    }

    pub fn check_end(&self, network: &Network) {
        for (&(from, to), &missing) in &network.payloads {
            let is_excused = [from, to].iter().any(|node| network.hosts[node.0 as usize].is_declared_dead);
            assert!(missing == 0 || is_excused, "data from {from:?} to {to:?} is lost, and no one is told");
        }
    }
}

impl Fault {
    pub fn strike(self, network: &mut Network) {
        let now = network.wires.now;
        network.stir(0);
        match self {
            Fault::Kill { node, next } => {
                network.take_down(node, true);
                let delay = network.rng.u64(..PERIOD) >> network.rng.u32(..4);
                next.into_iter().for_each(|next| network.wires.schedule(now + delay, Event::Crash(next)));
            }
            Fault::PowerCut(node) => network.take_down(node, false),
            Fault::Stall(node, length) => {
                network.stir(length);
                let until = match node {
                    HEAD => &mut network.head_stalled_until,
                    node => &mut network.host(node).stalled_until,
                };
                *until = (now + length).max(*until);
            }
            Fault::Cut(wire, length) => {
                network.stir(if length == NEVER { 0 } else { length });
                network.wires.cut(wire, now.saturating_add(length));
            }
            Fault::Isolate { node, outward, with_head } => {
                for other in (0..network.placement.nodes()).map(Node).chain(with_head.then_some(HEAD)) {
                    let (from, to) = if outward { (node, other) } else { (other, node) };
                    for lane in [Lane::Control, Lane::Data] {
                        network.wires.cut(Wire { from, to, lane }, NEVER);
                    }
                }
            }
            Fault::Break(wire) => {
                for wire in [wire, Wire { from: wire.to, to: wire.from, ..wire }] {
                    network.wires.sever(wire, |count| network.rng.usize(..=count), true);
                }
            }
        }
    }
}
