//! Finds the ids that every live member has freed, and retires them.
//!
//! Per family, a node tells each neighbour what its own ranks and all its other sides have freed, and
//! retires what the neighbour's side has freed as well. Whoever is gone has freed everything; that is
//! never sent, as the departures say it. Retired ids leave every set, and an empty family vanishes.

use std::collections::hash_map::Entry;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::Violation;
use super::departures::Departures;
use super::frame::FlushOutput;
use super::repair::Knowledge;
use super::serials::Serials;
use super::tree::{Peer, Tree};
use crate::control::Completion;
use crate::{Id, Members, Node, Proc, Span};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    families: FxHashMap<Id, Family>,
    /// The families whose `touched` is not empty.
    touched: Vec<Id>,
}

#[derive(Debug)]
struct Family {
    members: Members,
    /// What each live member on this node has freed, in the order of the members.
    ranks: Vec<(Proc, Serials)>,
    sides: Vec<SideFrees>,
    /// Where anything changed since the last flush, so that a flush need not visit the backlog.
    touched: Serials,
}

#[derive(Debug)]
struct SideFrees {
    node: Node,
    /// What all live members beyond `node` have freed; `None` if there are none.
    freed: Option<Serials>,
    told: Serials,
}

impl Ledger {
    pub fn record(
        &mut self,
        from: Peer,
        ids: Span,
        members: Members,
        tree: &Tree,
        departures: &Departures,
    ) -> Result<(), Violation> {
        let id = ids.first().family();
        let family = match self.families.entry(id) {
            Entry::Occupied(known) if known.get().members != members => {
                return Err(Violation::MembersDiffer(ids.first()));
            }
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(Family::new(members, tree, departures)),
        };
        let serials = Serials::of(ids);
        if let Some(freed) = family.freed_by(from) {
            freed.add(&serials);
        }
        if family.touched.is_empty() {
            self.touched.push(id);
        }
        family.touched.add(&serials);
        Ok(())
    }

    /// Stops waiting for those who are gone.
    pub fn drop_departed(&mut self, tree: &Tree, departures: &Departures) {
        for (&id, family) in &mut self.families {
            let Family { members, ranks, sides, touched } = family;
            let before = ranks.len();
            ranks.retain(|&(proc, _)| !departures.is_gone(proc));
            let mut changed = ranks.len() < before;
            for side in sides {
                if !tree.edge_to(side.node).is_ok_and(|edge| departures.any_live_beyond(edge, members)) {
                    changed |= side.freed.take().is_some();
                }
            }
            if changed && std::mem::replace(touched, Serials::ALL).is_empty() {
                self.touched.push(id);
            }
        }
    }

    /// Starts again on a new tree, from what this node's live ranks have freed. What some survivor has
    /// retired is retired here, with the news in `owed`. Returns the part that no rank here waited for.
    pub fn restart(
        &mut self,
        known: &Knowledge,
        tree: &Tree,
        departures: &Departures,
        owed: &mut Vec<(Proc, Completion)>,
    ) -> RangeSet<u128> {
        let mut forgotten: RangeSet<_> = known.retired.iter().map(|(ids, _)| ids.clone()).collect();
        let mut families: Vec<_> = std::mem::take(self).families.into_iter().collect();
        families.sort_unstable_by_key(|&(id, _)| id);
        for (id, Family { members, ranks, .. }) in families {
            let mut family = Family::new(members, tree, departures);
            let whole = id.bits()..id.bits() + (1 << u32::BITS);
            let mut retired = Serials::default();
            for (ids, _) in known.retired.overlapping(&whole) {
                let ids = ids.start.max(whole.start)..ids.end.min(whole.end);
                Span::covering(ids).for_each(|ids| retired.add(&Serials::of(ids)));
            }
            for (proc, mut freed) in ranks {
                let Some(kept) = family.freed_by(Peer::Rank(proc)) else { continue };
                for ids in retired.intersection(&freed).spans(id) {
                    forgotten.remove(ids.bits());
                    owed.push((proc, Completion::Retired(ids)));
                }
                freed.subtract(&retired);
                *kept = freed;
            }
            family.touched = Serials::ALL;
            self.families.insert(id, family);
            self.touched.push(id);
        }
        forgotten
    }

    pub fn advance(&mut self, out: &mut FlushOutput, mut on_retired: impl FnMut(Span, &Members)) {
        for id in self.touched.drain(..) {
            let Entry::Occupied(mut entry) = self.families.entry(id) else { continue };
            let family = entry.get_mut();
            let has_no_member = !family.has_live_member(None);
            if !has_no_member {
                family.advance(id, out).spans(id).for_each(|ids| on_retired(ids, &family.members));
            }
            if has_no_member || family.is_empty() {
                entry.remove();
            }
        }
    }

    /// Whether `node` has reported `id` freed, and it is not yet retired.
    pub fn has_heard(&self, node: Node, id: Id) -> bool {
        self.side(node, id)
            .and_then(|side| side.freed.as_ref())
            .is_some_and(|freed| freed.contains(id.serial()))
    }

    /// Whether `id` has been reported freed to `node`, and is not yet retired.
    pub fn has_told(&self, node: Node, id: Id) -> bool {
        self.side(node, id).is_some_and(|side| side.told.contains(id.serial()))
    }

    fn side(&self, node: Node, id: Id) -> Option<&SideFrees> {
        self.families.get(&id.family())?.sides.iter().find(|side| side.node == node)
    }

    pub fn is_empty(&self) -> bool {
        self.families.is_empty()
    }
}

impl Family {
    fn new(members: Members, tree: &Tree, departures: &Departures) -> Family {
        let ranks = departures.live_here(tree, &members).map(|proc| (proc, Serials::default())).collect();
        let sides = tree.edges_toward(&members).map(|edge| SideFrees {
            node: edge.node,
            freed: departures.any_live_beyond(edge, &members).then(Serials::default),
            told: Serials::default(),
        });
        Family { ranks, sides: sides.collect(), members, touched: Serials::default() }
    }

    fn freed_by(&mut self, peer: Peer) -> Option<&mut Serials> {
        match peer {
            Peer::Rank(proc) => {
                let place = self.ranks.binary_search_by_key(&proc, |&(proc, _)| proc).ok()?;
                Some(&mut self.ranks[place].1)
            }
            Peer::Node(node) => self.sides.iter_mut().find(|side| side.node == node)?.freed.as_mut(),
            Peer::Job => None,
        }
    }

    /// What each side with a live member has freed.
    fn freed_beyond(&self, except: Option<Node>) -> impl Iterator<Item = &Serials> {
        self.sides.iter().filter(move |side| Some(side.node) != except).filter_map(|side| side.freed.as_ref())
    }

    fn has_live_member(&self, except: Option<Node>) -> bool {
        !self.ranks.is_empty() || self.freed_beyond(except).next().is_some()
    }

    /// Tells the neighbours and ranks what has changed, and returns what is now retired.
    fn advance(&mut self, id: Id, out: &mut FlushOutput) -> Serials {
        let touched = std::mem::take(&mut self.touched);
        let freed_here = common(touched, self.ranks.iter().map(|(_, freed)| freed));
        if freed_here.is_empty() {
            return freed_here;
        }
        // Sides with no live member are told too, so that their nodes drop what they hold.
        for place in 0..self.sides.len() {
            let node = self.sides[place].node;
            if self.has_live_member(Some(node)) {
                let mut news = common(freed_here.clone(), self.freed_beyond(Some(node)));
                let told = &mut self.sides[place].told;
                news.subtract(&news.intersection(told));
                told.add(&news);
                news.spans(id).for_each(|ids| out.frame(node).freed.push((ids, self.members.clone())));
            }
        }
        let retired = common(freed_here, self.freed_beyond(None));
        for completion in retired.spans(id).map(Completion::Retired) {
            self.ranks.iter().for_each(|&(proc, _)| out.complete(proc, &completion));
        }
        self.ranks.iter_mut().for_each(|(_, freed)| freed.subtract(&retired));
        for SideFrees { freed, told, .. } in &mut self.sides {
            freed.iter_mut().chain([told]).for_each(|serials| serials.subtract(&retired));
        }
        retired
    }

    fn is_empty(&self) -> bool {
        self.ranks.iter().all(|(_, freed)| freed.is_empty())
            && self.freed_beyond(None).all(Serials::is_empty)
            && self.sides.iter().all(|side| side.told.is_empty())
    }
}

/// The part of `serials` that is in all of `sets`.
fn common<'a>(serials: Serials, mut sets: impl Iterator<Item = &'a Serials>) -> Serials {
    let narrow = |serials: Serials, set| Some(serials.intersection(set)).filter(|left| !left.is_empty());
    sets.try_fold(serials, narrow).unwrap_or_default()
}
