//! The ids of children, and the rule that none is left an orphan.
//!
//! A rank may make a child that another member never makes, because that one saw a fault first. So
//! when a parent is revoked, loses a member or is freed, each rank *claims* the children that it made.
//! A member that can no longer make one of them revokes it, and counts it as freed. That makes the
//! others claim the orphan's own children, and so on down.

use std::collections::VecDeque;
use std::ops::Range;

use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::{Id, Members, Span};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::Lifecycle;
use crate::Group;
use crate::base::object::{Object, Slot, flag};
use crate::protocol::Runtime;
use crate::protocol::exchange::SequenceCounts;
use crate::protocol::message::Messages;

/// How a child comes about. It is written into the top bits of its id, for the sake of claims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// By a call of all the parent's members, with no communication.
    Collective,
    /// By a call of its own members alone, with no communication.
    Group,
    /// By an exchange of the parent's sequence of splits, whose serial it bears.
    Split,
    /// By a constructor that waits for its members. If it is claimed, then only meanwhile.
    Other,
}

impl Origin {
    /// The `count`th id of a lineage.
    #[inline]
    pub fn id(self, lineage: Id, count: u64) -> Id {
        Id::from_bits(lineage.nth(count).bits() & u128::MAX >> 2 | (self as u128) << 126)
    }

    fn gave(self, id: Id) -> bool {
        id.bits() >> 126 == self as u128
    }
}

/// Children of one parent with the same members, made without communication.
#[derive(Clone, PartialEq, Eq)]
struct Family {
    everyone: Group,
    made: u64,
    claimed: u64,
}

impl Family {
    fn new(everyone: &Group) -> Family {
        Family { everyone: everyone.clone(), made: 0, claimed: 0 }
    }

    /// The serial of the next child, unless the family is full.
    #[inline]
    fn add(&mut self) -> Option<u64> {
        (self.made < 1 << 32).then(|| {
            self.made += 1;
            self.made - 1
        })
    }

    /// The children that have been made since the last call.
    fn claim(&mut self) -> Range<u128> {
        std::mem::replace(&mut self.claimed, self.made).into()..self.made.into()
    }
}

/// Families with consecutive numbers have consecutive tags.
fn family_number(id: Id) -> u128 {
    id.bits() >> 32
}

#[derive(Default)]
pub(super) struct Children {
    /// By their first ids.
    families: FxHashMap<Id, Family>,
    /// Those of [`Origin::Group`], by their numbers. A program that takes a new tag in each step makes one run.
    tagged: RangeMap<u128, Family>,
    /// Children of splits that some member may not have ended.
    unconfirmed: VecDeque<(u64, Id, Group)>,
    /// Children whose constructors are waiting for their members.
    building: Vec<(Id, Group)>,
    /// Others' claims to children that this rank may still make.
    claims: Vec<(Span, Members)>,
}

impl Children {
    pub fn is_empty(&self) -> bool {
        self.families.is_empty()
            && self.tagged.is_empty()
            && self.building.is_empty()
            && self.unconfirmed.is_empty()
            && self.claims.is_empty()
    }
}

impl Children {
    /// Those of `ids` that this rank has not made, if so many `splits` of the parent have ended here.
    fn unmade(&self, ids: Span, splits: u64) -> Option<Span> {
        let first = ids.first();
        if Origin::Split.gave(first) {
            let ahead = first.serial().wrapping_sub(splits as u32);
            return (ahead as i32 >= 0).then_some(ids);
        }
        let family = self.families.get(&first.family()).or_else(|| self.tagged.get(&family_number(first)));
        let made = family.map_or(0, |family| family.made);
        Span::covering(first.bits().max(first.family().bits() + u128::from(made))..ids.bits().end).next()
    }

    /// The notices that claim the children which have not been claimed yet.
    fn claim(&mut self, parent: Id) -> Vec<Notice> {
        let notice = |ids, everyone: &Group| {
            let kind = NoticeKind::Claim { parent };
            (everyone.size() > 1).then(|| Notice { kind, ids, members: everyone.members().clone() })
        };
        let single =
            self.unconfirmed.drain(..).map(|(_, id, everyone)| (id, everyone)).chain(self.building.drain(..));
        let mut notices: Vec<_> =
            single.filter_map(|(id, everyone)| notice(Span::one(id), &everyone)).collect();
        let mut claim_family = |number: u128, serials: &Range<u128>, everyone: &Group| {
            let ids = Span::covering((number << 32) + serials.start..(number << 32) + serials.end);
            notices.extend(ids.filter_map(|ids| notice(ids, everyone)));
        };
        for (&first, family) in &mut self.families {
            claim_family(family_number(first), &family.claim(), &family.everyone);
        }
        for (numbers, mut family) in std::mem::take(&mut self.tagged) {
            let serials = family.claim();
            numbers.clone().for_each(|number| claim_family(number, &serials, &family.everyone));
            self.tagged.insert(numbers, family);
        }
        notices
    }
}

impl Lifecycle {
    /// The id of the next child that is made without communication. `lineage` names the parent and the child's members.
    /// Children that differ in `salt` are counted apart.
    #[inline]
    pub fn next_child(
        &mut self,
        parent: Slot,
        (origin, lineage, salt): (Origin, Id, u64),
        everyone: &Group,
    ) -> Id {
        let Children { families, tagged, .. } = &mut self.state(parent).children;
        for epoch in 0.. {
            let first = Id::from_bits(origin.id(lineage, epoch << 32).bits() + (u128::from(salt) << 32));
            let serial = if origin == Origin::Group {
                let number = family_number(first);
                let mut family = tagged.get(&number).cloned().unwrap_or_else(|| Family::new(everyone));
                family.add().inspect(|_| tagged.insert(number..number + 1, family))
            } else {
                families.entry(first).or_insert_with(|| Family::new(everyone)).add()
            };
            if let Some(serial) = serial {
                return Id::from_bits(first.bits() + u128::from(serial));
            }
        }
        unreachable!("no rank makes 2^64 children")
    }

    /// Counts a child of [`Origin::Other`], whose constructor waits for its members until [`Lifecycle::end_building`].
    pub fn start_building(&mut self, parent: Slot, child: Id, everyone: &Group) {
        let Children { building, claims, .. } = &mut self.state(parent).children;
        building.push((child, everyone.clone()));
        claims.retain(|(ids, _)| ids.first() != child);
    }

    pub fn end_building(&mut self, parent: Slot, child: Id) {
        self.state(parent).children.building.retain(|&(id, _)| id != child);
    }

    /// Counts the child of the parent's split with this `serial`.
    pub fn add_split_child(
        &mut self,
        parent: Slot,
        splits: SequenceCounts,
        (serial, child): (u64, Id),
        everyone: &Group,
    ) {
        let unconfirmed = &mut self.state(parent).children.unconfirmed;
        while unconfirmed.pop_front_if(|&mut (serial, ..)| serial < splits.confirmed).is_some() {}
        unconfirmed.push_back((serial, child, everyone.clone()));
    }

    /// Whether an object has children, or claims to them.
    #[inline]
    pub fn has_children(&mut self, slot: Slot) -> bool {
        matches!(self.states.existing(slot), Some(Some(state)) if !state.children.is_empty())
    }

    /// Claims this rank's children of an object that has a fault or `is_freed`, and answers the others' claims to those
    /// that it can no longer make.
    pub fn claim_children(
        &mut self,
        rt: &mut Runtime,
        messages: &mut Messages,
        parent: &Object,
        splits: SequenceCounts,
        is_freed: bool,
    ) {
        let children = &mut self.state(parent.slot).children;
        let notices = children.claim(parent.id);
        for (ids, members) in std::mem::take(&mut children.claims) {
            let Some(unmade) = self.state(parent.slot).children.unmade(ids, splits.ended) else { continue };
            let can_never_make = is_freed
                || parent.has(flag::REVOKED)
                || Origin::Collective.gave(ids.first())
                || Origin::Split.gave(ids.first())
                || members.iter().any(|member| rt.links.is_dead(member));
            if can_never_make {
                self.revoke_orphans(rt, messages, unmade, members);
            } else {
                self.state(parent.slot).children.claims.push((ids, members));
            }
        }
        if !notices.is_empty() {
            // After a plain free no one can be waiting for an orphan, unless a fault follows.
            rt.daemon.submit(&Submission::Notices(notices), parent.has(flag::FAULT) || !parent.is_local);
        }
    }

    /// Takes another member's claim.
    pub fn take_claim(
        &mut self,
        rt: &mut Runtime,
        messages: &mut Messages,
        parent: Id,
        ids: Span,
        members: Members,
    ) {
        // No count tells whether this rank has made such a child. But its claimant keeps it from being retired.
        let id = ids.first();
        if Origin::Other.gave(id) && (rt.objects.find_open(id).is_some() || self.has_tombstone(id)) {
            return;
        }
        if let Some(slot) = rt.objects.find(parent).or_else(|| self.add_placeholder(rt, messages, parent)) {
            self.state(slot).children.claims.push((ids, members));
            if rt.objects.has(slot, flag::FAULT) {
                rt.request_sweep(slot);
            }
            return;
        }
        let retained = self.tombstones.retained(parent);
        if let Some(unmade) = retained.map_or(Some(ids), |(state, splits)| state.children.unmade(ids, splits))
        {
            self.revoke_orphans(rt, messages, unmade, members);
        }
    }

    /// Revokes children that this rank will never make, and those of theirs that have been claimed.
    fn revoke_orphans(&mut self, rt: &mut Runtime, messages: &mut Messages, ids: Span, members: Members) {
        let mut orphans = vec![(ids, members)];
        while let Some((ids, members)) = orphans.pop() {
            for id in ids.ids() {
                if let Some(slot) = rt.objects.find(id) {
                    orphans.append(&mut self.state(slot).children.claims);
                    self.drop_placeholder(rt, messages, id);
                }
            }
            let notice = Notice { kind: NoticeKind::Revoke, ids, members: members.clone() };
            rt.daemon.submit(&Submission::Notices(vec![notice]), false);
            self.tombstones.report(rt, ids, members);
        }
        rt.process.wake_daemon();
    }
}
