//! From this rank's free of an object until every member has freed it.
//!
//! Meanwhile the id lies in a grave, so that what still comes for it is dropped. Frees are reported to
//! the daemon late and in spans, unless someone waits. When the daemons retire the id, the grave and
//! all that was kept for the others' sake go.

use std::collections::BTreeMap;

use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::record::Kind;
use outrigger_proto::{Id, Members, Proc, Span};
use rangemap::RangeSet;
use zerocopy::IntoBytes;

use super::context::Past;
use super::{Engine, Needs, Outcome, Slot, State, Token};
use crate::Group;
use crate::base::object::{Object, flag};

/// Frees are reported when they make so many spans, or are so many, or keep so many pasts.
const SPANS: usize = 16;
const FREES: usize = 4096;
const PASTS: usize = 96;

#[derive(Default)]
pub(super) struct Graves {
    unreported: Vec<(Span, Group)>,
    frees: usize,
    /// Pasts that have been kept since the daemon was last woken for them.
    new_pasts: usize,
    reported: RangeSet<u128>,
    /// Those of them that have members in other jobs.
    foreign: RangeSet<u128>,
    pasts: BTreeMap<Id, Box<Past>>,
    /// Ids whose retirement some member waits for.
    hurried: RangeSet<u128>,
    /// This rank's operations that wait for one.
    waiters: BTreeMap<Id, (Token, Group)>,
}

impl Graves {
    pub fn past(&mut self, id: Id) -> Option<&mut Past> {
        self.pasts.get_mut(&id).map(|past| &mut **past)
    }
}

fn ids_of(span: Span) -> std::ops::Range<Id> {
    span.first()..Id::from_bits(span.bits().end)
}

impl Engine {
    pub(super) fn is_buried(&self, id: Id) -> bool {
        self.graves.unreported.iter().any(|(span, _)| span.contains(id))
            || self.graves.reported.contains(&id.bits())
    }

    /// Frees the objects that have lost their last user. True if frees were reported.
    #[inline]
    pub(super) fn free_unused(&mut self) -> bool {
        let mut has_reported = false;
        while let Some(slot) = self.contexts.unused.pop() {
            has_reported |= self.free(slot);
        }
        has_reported
    }

    fn free(&mut self, slot: Slot) -> bool {
        self.close_lineage(slot, true);
        self.clear_queues(slot);
        let (Some(object), past) = self.contexts.remove(self.contexts[slot].object().id, slot) else {
            return false;
        };
        let (id, everyone) = (object.id, object.shape.everyone());
        let graves = &mut self.graves;
        let mut pressing = graves.hurried.contains(&id.bits());
        if pressing {
            // A member that is outside the library may have yet to see that its last operation has ended.
            let neighbours = everyone.members().within(self.process.neighbours.clone());
            let others = neighbours
                .filter(|&proc| proc != self.process.proc)
                .filter_map(|proc| self.process.local(proc));
            others.for_each(|local| self.process.wake(local, true));
        }
        if let Some(past) = past.filter(|past| past.matters()) {
            pressing |= !past.held.is_empty();
            graves.pasts.insert(id, past);
            graves.new_pasts += 1;
        }
        if !graves.unreported.iter_mut().rev().any(|(span, _)| span.extend_to(id)) {
            graves.unreported.push((Span::one(id), everyone.clone()));
        }
        graves.frees += 1;
        // Another job may be waiting to end.
        pressing |=
            graves.new_pasts >= PASTS || !object.is_near && !self.process.job_holds(everyone.members());
        let is_due = pressing || graves.unreported.len() >= SPANS || graves.frees >= FREES;
        if object.has(flag::TROUBLE) {
            self.end_wait(id);
        }
        if is_due {
            self.report_frees(pressing);
            if object.has(flag::REVOKED) {
                self.release_other_jobs_from(id);
            }
        }
        is_due
    }

    pub(super) fn report_frees(&mut self, pressing: bool) {
        for (ids, everyone) in std::mem::take(&mut self.graves.unreported) {
            self.bury(ids, everyone.members().clone());
        }
        self.graves.frees = 0;
        if pressing {
            self.graves.new_pasts = 0;
            self.process.wake_daemon();
        }
    }

    /// Reports ids as freed.
    pub(super) fn bury(&mut self, ids: Span, members: Members) {
        self.graves.reported.insert(ids.bits());
        if !self.process.job_holds(&members) {
            self.graves.foreign.insert(ids.bits());
        }
        self.submit(&Submission::Freed { ids, members }, false);
    }

    /// Gives up the world model's objects that have a member in another job, whether or not the program has freed it.
    pub fn let_go_of_other_jobs(&mut self) {
        let objects =
            self.contexts.objects().filter(|object| object.home.number == 0 && !object.has(flag::REVOKED));
        let objects = objects.map(|object| (object.id, object.shape.everyone().members()));
        let foreign = objects.filter(|(_, members)| !self.process.job_holds(members));
        for (id, members) in foreign.map(|(id, members)| (id, members.clone())).collect::<Vec<_>>() {
            self.bury(Span::one(id), members);
        }
        self.report_frees(true);
    }

    /// No one can use a revoked object, and some may never have made it.
    pub(super) fn release_other_jobs_from(&mut self, id: Id) {
        if !self.graves.foreign.is_empty() {
            self.graves.foreign.remove(Span::one(id).bits());
        }
    }

    /// Whether a rank of another job may still use an object that this one has given up. To that rank,
    /// the end of this job would be a death.
    pub fn is_needed_by_other_jobs(&self) -> bool {
        !self.graves.foreign.is_empty()
    }

    /// An operation that ends once this rank's last user has let go of `object` and every live member
    /// has freed it. A revoke or a death spares it the second wait.
    pub fn await_retirement(&mut self, object: &Object) -> Token {
        let (ids, everyone) = (Span::one(object.id), object.shape.everyone());
        self.dismiss_standing(object);
        let token = self.begin(Slot::NONE, Needs::Nothing, State::Manual);
        self.graves.waiters.insert(object.id, (token, everyone.clone()));
        if everyone.size() > 1 && !self.graves.hurried.contains(&object.id.bits()) {
            let notice = Notice { kind: NoticeKind::Hurry, ids, members: everyone.members().clone() };
            self.submit(&Submission::Notices(vec![notice]), false);
        }
        self.graves.hurried.insert(ids.bits());
        token
    }

    /// Keeps an allocation until every member has freed the object, as others may still touch it.
    pub fn hold_until_retired(&mut self, object: &Object, offset: u64) {
        self.contexts.past(object.slot).held.push(offset);
    }

    /// Frees those allocations now, as no member will touch them again.
    pub fn release_held(&mut self, object: &Object) {
        self.contexts.past(object.slot).held.drain(..).for_each(|offset| self.heap.free(offset));
    }

    pub(super) fn hurried(&mut self, ids: Span) {
        self.graves.hurried.insert(ids.bits());
        self.report_frees(true);
    }

    pub(super) fn retired(&mut self, ids: Span) {
        let graves = &mut self.graves;
        graves.reported.remove(ids.bits());
        graves.foreign.remove(ids.bits());
        graves.hurried.remove(ids.bits());
        self.faults.forget_revokes(ids);
        let pasts: Vec<_> = graves.pasts.extract_if(ids_of(ids), |_, _| true).collect();
        pasts.into_iter().for_each(|(_, past)| self.forget(past));
        self.end_waits(ids_of(ids), |_, _| true);
    }

    fn forget(&mut self, mut past: Box<Past>) {
        self.unpin_all(&mut past.sequences);
        past.held.drain(..).for_each(|offset| self.heap.free(offset));
        self.contexts.recycle(past);
        self.report_releases();
    }

    /// A fault has hit objects that this rank has freed: claims that it made then have become pressing.
    pub(super) fn buried_one_revoked(&mut self, id: Id) {
        self.end_wait(id);
        if self.graves.pasts.get(&id).is_some_and(|past| past.has_children()) {
            self.process.wake_daemon();
        }
    }

    pub(super) fn end_waits_for(&mut self, dead: Proc) {
        self.end_waits(.., |is_in_use, everyone| !is_in_use && everyone.contains(dead));
    }

    fn end_wait(&mut self, id: Id) {
        if !self.graves.waiters.is_empty() {
            self.end_waits(id..=id, |_, _| true);
        }
    }

    /// `ends` is told whether the object is still in use here, and its members.
    fn end_waits(&mut self, ids: impl std::ops::RangeBounds<Id>, ends: impl Fn(bool, &Group) -> bool) {
        let is_over =
            |&id: &Id, (_, everyone): &mut (Token, Group)| ends(self.contexts.find(id).is_some(), everyone);
        let ended: Vec<_> = self.graves.waiters.extract_if(ids, is_over).collect();
        ended.into_iter().for_each(|(_, (token, _))| self.complete(token, Outcome::EMPTY));
    }

    /// Tells `asker` if an id that this rank once made has been retired.
    pub(super) fn checked(&mut self, asker: Proc, id: Id) {
        if self.contexts.find(id).is_none() && !self.is_buried(id) {
            self.links.send(asker, Kind::Retired as u8, &[id.as_bytes()]);
        }
    }

    pub(super) fn drop_placeholder(&mut self, id: Id) {
        if let Some(slot) = self.contexts.find(id).filter(|&slot| self.contexts[slot].object.is_none()) {
            self.clear_queues(slot);
            self.contexts.remove(id, slot);
        }
    }
}
