//! The head's part of the detector, which alone declares a node dead.
//!
//! A node is dead when its link has closed, or when it has been granted nothing for longer than its
//! lease can last. A suspicion between two nodes kills neither. It ages only while both are in touch
//! with the head, and an old one shows that the fault is in their lanes. One of the two is then evicted.

use std::collections::{BTreeMap, BTreeSet};

use super::{Grant, Renewal};
use crate::Node;

/// How many leases a daemon gets to start its ranks, before its first renewal.
const STARTING_LEASES: u32 = 6;

/// For how many ticks both ends must outlive a broken lane before it is blamed on neither's death.
const BROKEN_AGE: u32 = 2;

/// After so many ticks without a renewal, a node is overdue.
const OVERDUE: u32 = 3;

/// What the head is to do about a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// The node's lease has run out.
    Dead(Node),
    /// `node` and `peer` can't reach each other. `node` is to be stopped, and is granted nothing more.
    Evict {
        /// The end that is to be stopped.
        node: Node,
        /// The end that goes on.
        peer: Node,
    },
}

/// Grants the leases of a job's nodes, and decides which nodes are dead.
#[derive(Debug)]
pub struct FailureDetector {
    lease: u32,
    /// The age at which a suspicion is old.
    patience: u32,
    nodes: Vec<NodeState>,
    /// By accuser, then accused. Both are members.
    suspicions: BTreeMap<(Node, Node), Suspicion>,
}

#[derive(Clone, Debug)]
struct NodeState {
    membership: Membership,
    /// Ticks until its lease is surely over.
    left: u32,
    /// Since the last tick.
    has_renewed: bool,
    /// It has, but only by way of other daemons, which take a tick each. So it may have died since.
    is_hearsay: bool,
    /// Its host answers no probes at this tick.
    is_out_of_reach: bool,
    /// For how many ticks on end that has been so.
    absence: u32,
}

impl NodeState {
    fn member(left: u32, has_renewed: bool) -> NodeState {
        NodeState {
            membership: Membership::Member,
            left,
            has_renewed,
            is_hearsay: false,
            is_out_of_reach: false,
            absence: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Membership {
    Member,
    Evicted,
    Dead,
}

#[derive(Debug, Default)]
struct Suspicion {
    age: u32,
    /// A lane has failed for good, so this can't be withdrawn.
    is_broken: bool,
}

impl FailureDetector {
    /// Starts with all nodes alive. `lease` is in ticks.
    pub fn new(nodes: u32, lease: u32) -> FailureDetector {
        let left = lease.saturating_mul(STARTING_LEASES);
        let nodes = vec![NodeState::member(left, false); nodes as usize];
        FailureDetector { lease, patience: lease, nodes, suspicions: BTreeMap::new() }
    }

    /// Sets for how many ticks two live nodes may not hear each other. The default is a lease.
    pub fn with_patience(self, patience: u32) -> FailureDetector {
        FailureDetector { patience, ..self }
    }

    /// Whether the node is a member that has not renewed since the last tick.
    pub fn is_quiet(&self, node: Node) -> bool {
        self.is_member(node) && !self.nodes[node.0 as usize].has_renewed
    }

    /// Notes that the node's host answers no keep-alive probes, so the next tick counts as absence and not as
    /// silence. A node dies of a whole lease of either, but they are not added up: after an outage, TCP may
    /// stay silent for as long again.
    pub fn out_of_reach(&mut self, node: Node) {
        self.nodes[node.0 as usize].is_out_of_reach = true;
    }

    /// The longest that a daemon may take its lease to last. The two ends tick out of step, and their clocks
    /// may differ in rate.
    fn longest_lease(&self) -> u32 {
        self.lease.saturating_add(2 + self.lease / 16)
    }

    /// Takes a node's renewal and its suspicions. `None` if the node is dead or evicted.
    pub fn renew(&mut self, node: Node, Renewal { tick, suspects }: &Renewal) -> Option<Grant> {
        if !self.is_member(node) {
            return None;
        }
        self.nodes[node.0 as usize] = NodeState::member(self.longest_lease(), true);
        self.suspicions
            .extract_if((node, Node(0))..=(node, Node(u32::MAX)), |(_, accused), suspicion| {
                !suspicion.is_broken && !suspects.contains(accused)
            })
            .for_each(drop);
        for &accused in suspects {
            self.suspect(node, accused);
        }
        Some(Grant { tick: *tick })
    }

    /// Another daemon has heard the node's renewal. That may be older than one which has come directly, so it withdraws no
    /// suspicion.
    pub fn vouched(&mut self, node: Node) {
        if self.is_member(node) {
            let is_hearsay = self.is_quiet(node) || self.nodes[node.0 as usize].is_hearsay;
            self.nodes[node.0 as usize] =
                NodeState { is_hearsay, ..NodeState::member(self.longest_lease(), true) };
        }
    }

    /// The members whose next renewals are needed at first hand: those whose renewals have stopped coming, while there is still
    /// time, and the ends of broken lanes.
    pub fn wanted(&self) -> BTreeSet<Node> {
        let is_overdue = |&node: &Node| {
            self.is_member(node) && self.nodes[node.0 as usize].left + OVERDUE <= self.longest_lease()
        };
        let broken = self.suspicions.iter().filter(|(_, suspicion)| suspicion.is_broken);
        let overdue = (0..self.nodes.len() as u32).map(Node).filter(is_overdue);
        overdue.chain(broken.flat_map(|(&(accuser, accused), _)| [accuser, accused])).collect()
    }

    /// A lane of `node` to `peer` has failed, and what was on it is lost.
    pub fn broken(&mut self, node: Node, peer: Node) {
        if let Some(suspicion) = self.suspect(node, peer).filter(|suspicion| !suspicion.is_broken) {
            *suspicion = Suspicion { age: 0, is_broken: true };
        }
    }

    /// The node's link has closed, so its ranks have ended. False if it was dead already.
    pub fn closed(&mut self, node: Node) -> bool {
        self.demote(node, Membership::Dead) != Membership::Dead
    }

    /// Counts a tick, and returns the decisions that are due.
    pub fn tick(&mut self) -> Vec<Decision> {
        for (&(accuser, accused), suspicion) in &mut self.suspicions {
            let ends = [accuser, accused].map(|node| &self.nodes[node.0 as usize]);
            let in_touch = ends.iter().all(|end| end.has_renewed && !(suspicion.is_broken && end.is_hearsay));
            suspicion.age += u32::from(in_touch);
        }
        let (mut decisions, longest) = (Vec::new(), self.longest_lease());
        for node in (0..self.nodes.len() as u32).map(Node) {
            let state = &mut self.nodes[node.0 as usize];
            if std::mem::take(&mut state.is_out_of_reach) {
                state.absence += 1;
            } else {
                (state.left, state.absence) = (state.left.saturating_sub(1), 0);
            }
            state.has_renewed = false;
            if (state.left == 0 || state.absence >= longest) && self.closed(node) {
                decisions.push(Decision::Dead(node));
            }
        }
        while let Some((node, peer)) = self.culprit() {
            self.demote(node, Membership::Evicted);
            decisions.push(Decision::Evict { node, peer });
        }
        decisions
    }

    /// The node to evict for an old suspicion, and its peer. It is the end that has trouble with more peers,
    /// or else the one with the higher number.
    fn culprit(&self) -> Option<(Node, Node)> {
        let limit = |suspicion: &Suspicion| if suspicion.is_broken { BROKEN_AGE } else { self.patience };
        let (&(a, b), _) = self.suspicions.iter().find(|(_, suspicion)| suspicion.age >= limit(suspicion))?;
        let troubles = |node| {
            let is_counted = |&&(from, to): &&(Node, Node)| {
                from == node || to == node && !self.suspicions.contains_key(&(to, from))
            };
            (self.suspicions.keys().filter(is_counted).count(), node)
        };
        Some(if troubles(a) > troubles(b) { (a, b) } else { (b, a) })
    }

    fn suspect(&mut self, accuser: Node, accused: Node) -> Option<&mut Suspicion> {
        (accuser != accused && self.is_member(accuser) && self.is_member(accused))
            .then(|| self.suspicions.entry((accuser, accused)).or_default())
    }

    fn is_member(&self, node: Node) -> bool {
        self.nodes.get(node.0 as usize).is_some_and(|state| state.membership == Membership::Member)
    }

    /// Returns the former state.
    fn demote(&mut self, node: Node, membership: Membership) -> Membership {
        if self.is_member(node) {
            self.suspicions.retain(|&(accuser, accused), _| accuser != node && accused != node);
        }
        std::mem::replace(&mut self.nodes[node.0 as usize].membership, membership)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::HeartbeatMonitor;

    const LEASE: u32 = 20;

    /// For each tick, whether the host answers probes. No renewal comes after the first. Returns the ticks at
    /// which the daemon ends its ranks, and at which the head declares it dead.
    fn ends(reachable: impl Fn(u32) -> bool) -> (Option<u32>, Option<u32>) {
        let (mut detector, mut monitor, mut lapse) =
            (FailureDetector::new(1, LEASE), HeartbeatMonitor::default(), None);
        detector.renew(Node(0), &monitor.tick(LEASE, &[], |_, _| ()).unwrap());
        let death = (1..10 * LEASE).find(|&tick| {
            if reachable(tick) {
                monitor.reached(0)
            } else {
                detector.out_of_reach(Node(0))
            }
            // As in a daemon, which looks at its keep-alive connection first.
            lapse = lapse.or(monitor.tick(LEASE, &[], |_, _| ()).is_none().then_some(tick));
            !detector.tick().is_empty()
        });
        (lapse, death)
    }

    #[test]
    fn a_link_may_be_silent_for_twice_an_outage_that_is_shorter_than_the_lease() {
        let (lapse, death) = ends(|tick| tick >= LEASE - 1);
        assert!(lapse.is_none() && death > Some(2 * LEASE), "{lapse:?} {death:?}");
    }

    #[test]
    fn a_node_that_is_no_longer_vouched_for_is_overdue_in_time_to_be_asked() {
        let mut detector = FailureDetector::new(1, crate::detector::MIN_LEASE);
        for _ in 0..10 * LEASE {
            detector.vouched(Node(0));
            assert!(detector.tick().is_empty() && detector.wanted().is_empty());
        }
        let mut ticks = std::iter::repeat_with(|| (detector.tick(), detector.wanted().contains(&Node(0))));
        let overdue = ticks.by_ref().take_while(|(dead, _)| dead.is_empty()).filter(|&(_, overdue)| overdue);
        assert_eq!(overdue.count(), 3);
    }

    #[test]
    fn a_broken_lane_evicts_no_one_until_both_ends_have_renewed_at_first_hand() {
        let (mut detector, ends) = (FailureDetector::new(3, LEASE), [Node(1), Node(2)]);
        detector.broken(Node(2), Node(1));
        for _ in 0..2 * BROKEN_AGE {
            ends.into_iter().for_each(|node| detector.vouched(node));
            assert!(detector.tick().is_empty() && detector.wanted() == ends.into());
        }
        let renewal = HeartbeatMonitor::default().tick(LEASE, &[], |_, _| ()).unwrap();
        let decisions = (0..BROKEN_AGE).flat_map(|_| {
            for node in ends {
                detector.renew(node, &renewal);
                detector.vouched(node);
            }
            detector.tick()
        });
        assert!(decisions.eq([Decision::Evict { node: Node(2), peer: Node(1) }]));
    }

    #[test]
    fn a_node_that_is_cut_off_ends_its_ranks_before_it_is_declared_dead() {
        for (healed, cut) in [(0, 0), (0, LEASE), (LEASE / 2, LEASE)] {
            let (lapse, death) = ends(|tick| (healed..cut).contains(&tick));
            assert!(lapse.is_some() && lapse < death, "{lapse:?} {death:?}");
        }
    }
}
