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

use super::context::Past;
use super::{Engine, Needs, Sequence, Slot};
use crate::base::object::{Draft, Handle, Object, flag};
use crate::{Group, Result};

/// How a child comes about. It is written into the top bits of its id, for the sake of claims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Birth {
    /// By a call of all the parent's members, with no communication.
    Collective,
    /// By a call of its own members alone, with no communication.
    Group,
    /// By an exchange of the parent's [`Sequence::Split`], whose serial it bears.
    Split,
    /// By a constructor that waits for its members. If it is claimed, then only meanwhile.
    Other,
}

impl Birth {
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
pub(super) struct Offspring {
    /// By their first ids.
    families: FxHashMap<Id, Family>,
    /// Those of [`Birth::Group`], by their numbers. A program that takes a new tag in each step makes one run.
    tagged: RangeMap<u128, Family>,
    /// Children of splits that some member may not have ended.
    unconfirmed: VecDeque<(u64, Id, Group)>,
    /// Children whose constructors are waiting for their members.
    building: Vec<(Id, Group)>,
    /// Others' claims to children that this rank may still make.
    claims: Vec<(Span, Members)>,
}

impl Offspring {
    pub fn is_empty(&self) -> bool {
        self.families.is_empty()
            && self.tagged.is_empty()
            && self.building.is_empty()
            && self.unconfirmed.is_empty()
            && self.claims.is_empty()
    }
}

impl Past {
    /// Those of `ids` that this rank has not made.
    fn unmade(&mut self, ids: Span) -> Option<Span> {
        let first = ids.first();
        if Birth::Split.gave(first) {
            let ahead = first.serial().wrapping_sub(self.sequences.get(Sequence::Split).ended as u32);
            return (ahead as i32 >= 0).then_some(ids);
        }
        let Offspring { families, tagged, .. } = &self.offspring;
        let family = families.get(&first.family()).or_else(|| tagged.get(&family_number(first)));
        let made = family.map_or(0, |family| family.made);
        Span::covering(first.bits().max(first.family().bits() + u128::from(made))..ids.bits().end).next()
    }
}

impl Engine {
    /// Makes a child without communication. Children that differ in `salt` are counted apart.
    pub fn make_child(&mut self, parent: &Object, birth: Birth, salt: u64, draft: Draft) -> Result<Handle> {
        let everyone = draft.shape.everyone();
        if birth == Birth::Collective {
            self.check(parent, Needs::Everyone)?;
        } else {
            self.check_subgroup(parent, everyone)?;
        }
        let lineage = parent.id.mix_id(draft.shape.digest());
        let Offspring { families, tagged, .. } = &mut self.contexts.past(parent.slot).offspring;
        for epoch in 0.. {
            let first = Id::from_bits(birth.id(lineage, epoch << 32).bits() + (u128::from(salt) << 32));
            let serial = if birth == Birth::Group {
                let number = family_number(first);
                let mut family = tagged.get(&number).cloned().unwrap_or_else(|| Family::new(everyone));
                family.add().inspect(|_| tagged.insert(number..number + 1, family))
            } else {
                families.entry(first).or_insert_with(|| Family::new(everyone)).add()
            };
            if let Some(serial) = serial {
                return Ok(self.open_child(parent, Id::from_bits(first.bits() + u128::from(serial)), draft));
            }
        }
        unreachable!("no rank makes 2^64 children")
    }

    fn check_subgroup(&mut self, parent: &Object, everyone: &Group) -> Result<()> {
        self.check(parent, Needs::Object)?;
        let dead = self.dead_among(everyone).next();
        dead.map_or(Ok(()), |dead| self.check(parent, Needs::Peer(dead)))
    }

    /// Makes a child of [`Birth::Other`], whose constructor waits for its members until [`Engine::end_building`].
    pub fn start_building(&mut self, parent: &Object, id: Id, draft: Draft) -> Result<Handle> {
        self.check_subgroup(parent, draft.shape.everyone())?;
        let Offspring { building, claims, .. } = &mut self.contexts.past(parent.slot).offspring;
        building.push((id, draft.shape.everyone().clone()));
        claims.retain(|(ids, _)| ids.first() != id);
        Ok(self.open_child(parent, id, draft))
    }

    pub fn end_building(&mut self, parent: &Object, child: &Object) {
        self.contexts.past(parent.slot).offspring.building.retain(|&(id, _)| id != child.id);
    }

    /// The serial that the object's next exchange in `sequence` will have.
    pub fn next_serial(&mut self, object: &Object, sequence: Sequence) -> u64 {
        self.contexts.past(object.slot).sequences.get(sequence).posted
    }

    /// Makes the child of a split whose exchange, of this `serial`, has ended well.
    pub fn make_split_child(&mut self, parent: &Object, serial: u64, draft: Draft) -> Handle {
        let id = Birth::Split.id(parent.id.mix_id(draft.shape.digest()), serial);
        let past = self.contexts.past(parent.slot);
        let (confirmed, unconfirmed) =
            (past.sequences.get(Sequence::Split).confirmed, &mut past.offspring.unconfirmed);
        while unconfirmed.pop_front_if(|&mut (serial, ..)| serial < confirmed).is_some() {}
        unconfirmed.push_back((serial, id, draft.shape.everyone().clone()));
        self.open_child(parent, id, draft)
    }

    /// The child of a parent that is in trouble already is claimed at the next sweep.
    #[inline]
    fn open_child(&mut self, parent: &Object, id: Id, draft: Draft) -> Handle {
        if parent.has(flag::TROUBLE) {
            self.faults.troubled.push(parent.slot);
        }
        self.open(id, draft)
    }

    /// Claims this rank's children of an object that is in trouble or `is_freed`, and answers the
    /// others' claims to those that it can no longer make.
    pub(super) fn close_lineage(&mut self, slot: Slot, is_freed: bool) {
        let context = &mut self.contexts[slot];
        let (Some(parent), Some(past)) = (&context.object, &mut context.past) else { return };
        if past.offspring.is_empty() {
            return;
        }
        let parent = parent.clone();
        let kind = NoticeKind::Claim { parent: parent.id };
        let claim = |ids, everyone: &Group| {
            (everyone.size() > 1).then(|| Notice { kind, ids, members: everyone.members().clone() })
        };
        let Offspring { families, tagged, unconfirmed, building, claims } = &mut past.offspring;
        let single = unconfirmed.drain(..).map(|(_, id, everyone)| (id, everyone)).chain(building.drain(..));
        let mut notices: Vec<_> =
            single.filter_map(|(id, everyone)| claim(Span::one(id), &everyone)).collect();
        let mut claim_family = |number: u128, serials: &Range<u128>, everyone: &Group| {
            let ids = Span::covering((number << 32) + serials.start..(number << 32) + serials.end);
            notices.extend(ids.filter_map(|ids| claim(ids, everyone)));
        };
        for (&first, family) in families {
            claim_family(family_number(first), &family.claim(), &family.everyone);
        }
        for (numbers, mut family) in std::mem::take(tagged) {
            let serials = family.claim();
            numbers.clone().for_each(|number| claim_family(number, &serials, &family.everyone));
            tagged.insert(numbers, family);
        }
        for (ids, members) in std::mem::take(claims) {
            self.answer_claim(&parent, is_freed, ids, members);
        }
        if !notices.is_empty() {
            // After a plain free no one can be waiting for an orphan, unless a fault follows.
            self.submit(&Submission::Notices(notices), parent.has(flag::TROUBLE) || !parent.is_near);
        }
    }

    /// Takes another member's claim.
    pub(super) fn claimed(&mut self, parent: Id, ids: Span, members: Members) {
        // No count tells whether this rank has made such a child. But its claimant keeps it from being retired.
        let id = ids.first();
        let is_open = self.contexts.find(id).is_some_and(|slot| self.contexts[slot].object.is_some());
        if Birth::Other.gave(id) && (is_open || self.is_buried(id)) {
            return;
        }
        if let Some(slot) = self.contexts.find(parent).or_else(|| self.placeholder(parent)) {
            self.contexts.past(slot).offspring.claims.push((ids, members));
            if self.contexts[slot].object.as_ref().is_some_and(|parent| parent.has(flag::TROUBLE)) {
                self.faults.troubled.push(slot);
            }
        } else if let Some(unmade) = self.graves.past(parent).map_or(Some(ids), |past| past.unmade(ids)) {
            self.disown(unmade, members);
        }
    }

    fn answer_claim(&mut self, parent: &Object, is_freed: bool, ids: Span, members: Members) {
        let Some(unmade) = self.contexts.past(parent.slot).unmade(ids) else { return };
        let is_frozen = is_freed
            || parent.has(flag::REVOKED)
            || Birth::Collective.gave(ids.first())
            || Birth::Split.gave(ids.first())
            || members.iter().any(|member| self.links.is_dead(member));
        if is_frozen {
            self.disown(unmade, members);
        } else {
            self.contexts.past(parent.slot).offspring.claims.push((ids, members));
        }
    }

    /// Revokes children that this rank will never make, and those of theirs that have been claimed.
    fn disown(&mut self, ids: Span, members: Members) {
        let mut orphans = vec![(ids, members)];
        while let Some((ids, members)) = orphans.pop() {
            for id in ids.ids() {
                if let Some(slot) = self.contexts.find(id) {
                    orphans.append(&mut self.contexts.past(slot).offspring.claims);
                    self.drop_placeholder(id);
                }
            }
            self.submit(
                &Submission::Notices(vec![Notice {
                    kind: NoticeKind::Revoke,
                    ids,
                    members: members.clone(),
                }]),
                false,
            );
            self.bury(ids, members);
        }
        self.process.wake_daemon();
    }
}
