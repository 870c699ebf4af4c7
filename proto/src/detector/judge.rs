//! The head's part of the detector, which alone declares a node dead.
//!
//! A node is dead when its link has closed, or when it has been granted nothing for longer than its
//! lease can last. A suspicion between two nodes kills neither. It ages only while both are in touch
//! with the head, and an old one shows that the fault is in their lanes. One of the two is then evicted.

use std::collections::BTreeMap;

use super::{Grant, Renewal};
use crate::Node;

/// How many leases a daemon gets to start its ranks, before its first renewal.
const STARTING_LEASES: u32 = 6;

/// For how many ticks both ends must outlive a broken lane before it is blamed on neither's death.
const BROKEN_AGE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    /// The node's lease has run out.
    Dead(Node),
    /// `node` and `peer` can't reach each other. `node` is to be stopped, and is granted nothing more.
    Evict { node: Node, peer: Node },
}

#[derive(Debug)]
pub struct Judge {
    lease: u32,
    /// The age at which a suspicion is old.
    patience: u32,
    nodes: Vec<Standing>,
    /// By accuser, then accused. Both are members.
    suspicions: BTreeMap<(Node, Node), Suspicion>,
}

#[derive(Clone, Debug)]
struct Standing {
    state: State,
    /// Ticks until its lease is surely over.
    left: u32,
    /// Since the last tick.
    has_renewed: bool,
    /// Its host answers no probes at this tick.
    is_out_of_reach: bool,
    /// For how many ticks on end that has been so.
    absence: u32,
}

impl Standing {
    fn member(left: u32, has_renewed: bool) -> Standing {
        Standing { state: State::Member, left, has_renewed, is_out_of_reach: false, absence: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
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

impl Judge {
    /// `lease` is in ticks.
    pub fn new(nodes: u32, lease: u32) -> Judge {
        let left = lease.saturating_mul(STARTING_LEASES);
        let nodes = vec![Standing::member(left, false); nodes as usize];
        Judge { lease, patience: lease, nodes, suspicions: BTreeMap::new() }
    }

    /// Lets a suspicion age for so many ticks, in place of a lease.
    pub fn with_patience(self, patience: u32) -> Judge {
        Judge { patience, ..self }
    }

    /// Whether the node is a member that has not renewed since the last tick.
    pub fn is_quiet(&self, node: Node) -> bool {
        self.is_member(node) && !self.nodes[node.0 as usize].has_renewed
    }

    /// The node's host answers no probes, so the next tick counts as absence and not as silence. It takes a
    /// lease of either to die: a link stays silent for up to as long again as it has lost packets.
    pub fn out_of_reach(&mut self, node: Node) {
        self.nodes[node.0 as usize].is_out_of_reach = true;
    }

    /// The two ends tick out of step, and their clocks may differ in rate.
    fn longest_lease(&self) -> u32 {
        self.lease.saturating_add(2 + self.lease / 16)
    }

    pub fn renew(&mut self, node: Node, Renewal { tick, suspects }: &Renewal) -> Option<Grant> {
        if !self.is_member(node) {
            return None;
        }
        self.nodes[node.0 as usize] = Standing::member(self.longest_lease(), true);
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

    /// A lane of `node` to `peer` has failed, and what was on it is lost.
    pub fn broken(&mut self, node: Node, peer: Node) {
        if let Some(suspicion) = self.suspect(node, peer).filter(|suspicion| !suspicion.is_broken) {
            *suspicion = Suspicion { age: 0, is_broken: true };
        }
    }

    /// The node's link has closed, so its ranks have ended. False if it was dead already.
    pub fn closed(&mut self, node: Node) -> bool {
        self.demote(node, State::Dead) != State::Dead
    }

    pub fn tick(&mut self) -> Vec<Ruling> {
        for (&(accuser, accused), suspicion) in &mut self.suspicions {
            let in_touch = [accuser, accused].iter().all(|node| self.nodes[node.0 as usize].has_renewed);
            suspicion.age += u32::from(in_touch);
        }
        let (mut rulings, longest) = (Vec::new(), self.longest_lease());
        for node in (0..self.nodes.len() as u32).map(Node) {
            let standing = &mut self.nodes[node.0 as usize];
            if std::mem::take(&mut standing.is_out_of_reach) {
                standing.absence += 1;
            } else {
                (standing.left, standing.absence) = (standing.left.saturating_sub(1), 0);
            }
            standing.has_renewed = false;
            if (standing.left == 0 || standing.absence >= longest) && self.closed(node) {
                rulings.push(Ruling::Dead(node));
            }
        }
        while let Some((node, peer)) = self.culprit() {
            self.demote(node, State::Evicted);
            rulings.push(Ruling::Evict { node, peer });
        }
        rulings
    }

    /// Of the ends of an old suspicion: the one at odds with more peers, or else the later one.
    fn culprit(&self) -> Option<(Node, Node)> {
        let limit = |suspicion: &Suspicion| if suspicion.is_broken { BROKEN_AGE } else { self.patience };
        let (&(a, b), _) = self.suspicions.iter().find(|(_, suspicion)| suspicion.age >= limit(suspicion))?;
        let quarrels = |node| {
            let is_counted = |&&(from, to): &&(Node, Node)| {
                from == node || to == node && !self.suspicions.contains_key(&(to, from))
            };
            (self.suspicions.keys().filter(is_counted).count(), node)
        };
        Some(if quarrels(a) > quarrels(b) { (a, b) } else { (b, a) })
    }

    fn suspect(&mut self, accuser: Node, accused: Node) -> Option<&mut Suspicion> {
        (accuser != accused && self.is_member(accuser) && self.is_member(accused))
            .then(|| self.suspicions.entry((accuser, accused)).or_default())
    }

    fn is_member(&self, node: Node) -> bool {
        self.nodes.get(node.0 as usize).is_some_and(|standing| standing.state == State::Member)
    }

    /// Returns the former state.
    fn demote(&mut self, node: Node, state: State) -> State {
        if self.is_member(node) {
            self.suspicions.retain(|&(accuser, accused), _| accuser != node && accused != node);
        }
        std::mem::replace(&mut self.nodes[node.0 as usize].state, state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::Watch;

    const LEASE: u32 = 20;

    /// For each tick, whether the host answers probes. No renewal comes after the first. Returns the ticks at
    /// which the daemon ends its ranks, and at which the head declares it dead.
    fn ends(reachable: impl Fn(u32) -> bool) -> (Option<u32>, Option<u32>) {
        let (mut judge, mut watch, mut lapse) = (Judge::new(1, LEASE), Watch::default(), None);
        judge.renew(Node(0), &watch.tick(LEASE, &[], |_, _| ()).unwrap());
        let death = (1..10 * LEASE).find(|&tick| {
            if reachable(tick) {
                watch.reached(0)
            } else {
                judge.out_of_reach(Node(0))
            }
            // As in a daemon, which looks at its pulse first.
            lapse = lapse.or(watch.tick(LEASE, &[], |_, _| ()).is_none().then_some(tick));
            !judge.tick().is_empty()
        });
        (lapse, death)
    }

    #[test]
    fn a_link_may_be_silent_for_twice_an_outage_that_is_shorter_than_the_lease() {
        let (lapse, death) = ends(|tick| tick >= LEASE - 1);
        assert!(lapse.is_none() && death > Some(2 * LEASE), "{lapse:?} {death:?}");
    }

    #[test]
    fn a_node_that_is_cut_off_ends_its_ranks_before_it_is_declared_dead() {
        for (healed, cut) in [(0, 0), (0, LEASE), (LEASE / 2, LEASE)] {
            let (lapse, death) = ends(|tick| (healed..cut).contains(&tick));
            assert!(lapse.is_some() && lapse < death, "{lapse:?} {death:?}");
        }
    }
}
