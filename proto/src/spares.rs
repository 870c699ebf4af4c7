//! The numbers and the shared memory that a fault-tolerant job keeps for replacements.
//!
//! The processes that a job starts with are its *originals*. A replacement is a new process with a *spare* number, which
//! no other process ever has. The spare numbers follow the originals, in a block of equal size for each node.
//!
//! A *seat* is a process's part of its node's shared memory, and a [`LocalRank`] is its index. An original keeps its
//! seat for good. A node's spare numbers go round its spare seats, so each of those serves several *generations*.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};

use crate::id::LocalRank;
use crate::{Members, Proc};

/// The most spare seats of a node.
const MAX_SEATS: u32 = 1024;
/// Up to so many, a node has a seat for each restart, so that a program need not free what has dead members.
const AMPLE_SEATS: u32 = 128;

/// What a job keeps for replacements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spares {
    /// So many nodes, which come last, have no original.
    pub nodes: u32,
    /// Of each node.
    pub seats: u32,
    /// Of each seat.
    pub generations: u32,
}

impl Spares {
    /// For nodes of up to `widest` ranks, each of which may be restarted so many times, if every node has `room` for so
    /// many numbers. A node can take another's ranks beside its own, while the seats of the dead are still in use.
    pub fn fitting(nodes: u32, widest: u32, restarts: u32, room: u32) -> Spares {
        let seats = (2 * widest + 16).max(widest.saturating_mul(restarts).min(AMPLE_SEATS));
        let seats = if restarts == 0 { 0 } else { seats.min(MAX_SEATS).min(room) };
        let wanted = (2 * widest).saturating_mul(restarts).div_ceil(seats.max(1)).saturating_add(1);
        Spares { nodes, seats, generations: wanted.min(room / seats.max(1)) }
    }

    /// How many spare numbers each node has.
    pub fn per_node(&self) -> u32 {
        self.seats.saturating_mul(self.generations)
    }
}

/// For each replacement that is known of, the original whose rank it has, both by their distance from the job's first
/// process. Clones share it, and it has no bearing on whether two placements are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Roster(Arc<RwLock<BTreeMap<u32, u32>>>);

impl Roster {
    pub fn original_of(&self, replacement: u32) -> Option<u32> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&replacement).copied()
    }

    pub fn insert(&self, replacement: u32, original: u32) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(replacement, original);
    }
}

impl PartialEq for Roster {
    fn eq(&self, _: &Roster) -> bool {
        true
    }
}

impl Eq for Roster {}

/// All numbers that one node's processes can have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeProcs {
    /// Those that the node starts with.
    pub originals: Range<u32>,
    /// Those of its replacements, whether or not they have been given out.
    pub spares: Range<u32>,
    /// How many seats the spare numbers share.
    pub spare_seats: u32,
}

impl NodeProcs {
    /// A node that can take no replacement.
    pub fn of(originals: Range<u32>) -> NodeProcs {
        NodeProcs { originals, ..NodeProcs::default() }
    }

    /// Both ranges, in order.
    pub fn ranges(&self) -> [Range<u32>; 2] {
        [self.originals.clone(), self.spares.clone()]
    }

    /// Whether the number is one of the node's.
    #[inline(always)]
    pub fn contains(&self, proc: Proc) -> bool {
        self.originals.contains(&proc.0) || self.spares.contains(&proc.0)
    }

    /// Whether all `members` are on the node.
    #[inline]
    pub fn includes(&self, members: &Members) -> bool {
        let hull = members.hull();
        let is_here = |members: &Members| Members::from_runs(self.ranges()).includes(members);
        self.originals.start <= hull.start && hull.end <= self.originals.end
            || hull.end > self.spares.start && !self.spares.is_empty() && is_here(members)
    }

    /// Those `members` that are on the node, in order.
    pub fn among<'a>(&self, members: &'a Members) -> impl Iterator<Item = Proc> + use<'a> {
        let spares = (!self.spares.is_empty()).then(|| members.within(self.spares.clone()));
        members.within(self.originals.clone()).chain(spares.into_iter().flatten())
    }

    /// How many seats the node has.
    #[inline]
    pub fn seats(&self) -> usize {
        self.originals.len() + self.spare_seats as usize
    }

    /// The seat that a process of this node has, or has had.
    #[inline(always)]
    pub fn seat(&self, proc: Proc) -> Option<LocalRank> {
        if self.originals.contains(&proc.0) {
            return Some(LocalRank((proc.0 - self.originals.start) as usize));
        }
        self.spares.contains(&proc.0).then(|| self.spare_seat(proc))
    }

    #[inline(never)]
    fn spare_seat(&self, proc: Proc) -> LocalRank {
        LocalRank(self.originals.len() + ((proc.0 - self.spares.start) % self.spare_seats) as usize)
    }

    /// The original in a seat, unless that is a spare one.
    #[inline(always)]
    pub fn original_in(&self, seat: LocalRank) -> Option<Proc> {
        (seat.0 < self.originals.len()).then(|| Proc(self.originals.start + seat.0 as u32))
    }

    /// The first process of a spare seat, if there is such a seat.
    pub fn first_in(&self, seat: LocalRank) -> Option<Proc> {
        let spare = seat.0.checked_sub(self.originals.len())? as u32;
        (spare < self.spare_seats && !self.spares.is_empty()).then(|| Proc(self.spares.start + spare))
    }

    /// The next process of a replacement's seat, unless its numbers have run out.
    pub fn successor(&self, proc: Proc) -> Option<Proc> {
        let next = proc.0 + self.spare_seats;
        (self.spares.contains(&proc.0) && self.spares.contains(&next)).then_some(Proc(next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Node, Placement};

    #[test]
    fn every_number_has_one_node_and_a_seat_there() {
        let placement = Placement::even(7, 3).starting_at(Proc(100)).with_spares(2, 4);
        let nodes: Vec<_> = (0..5).map(|node| placement.numbers_on(Node(node))).collect();
        assert!(placement.is_sound() && placement.nodes() == 5 && nodes[4].originals.is_empty());
        for proc in placement.range().map(Proc) {
            let holders: Vec<_> = (0..5).filter(|&node| nodes[node as usize].contains(proc)).collect();
            assert_eq!(holders, [placement.node_of(proc).0]);
            let node = &nodes[holders[0] as usize];
            let seat = node.seat(proc).unwrap();
            let first = node.original_in(seat).or(node.first_in(seat));
            assert!(std::iter::successors(first, |&proc| node.successor(proc)).any(|other| other == proc));
        }
    }

    #[test]
    fn the_largest_job_has_spares_within_its_numbers() {
        let placement = Placement::even(1 << 22, 1 << 14).with_spares(8, u32::MAX);
        assert!(placement.is_sound() && placement.numbers_on(Node(0)).spare_seats >= 512);
    }

    #[test]
    fn a_replacement_has_the_rank_of_its_original_in_every_clone() {
        let placement = Placement::even(4, 2).starting_at(Proc(100)).with_spares(0, 1);
        let (clone, spare) = (placement.clone(), Proc(placement.numbers_on(Node(0)).spares.start));
        placement.note_replacement(spare, Proc(103));
        assert_eq!((clone.rank_of(spare), clone.node_of(spare)), (3, Node(0)));
    }
}
