//! Revokes: starting them, taking others', and those that hints make of a death.
//!
//! A revoke goes to the daemons, which spread it along their tree. Members on this node are also told directly, which
//! is quicker. Here an object is only marked and its messages dropped; the next sweep ends its operations.

use std::sync::Arc;

use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::record::Kind;
use outrigger_proto::{Id, Proc, Span};
use rangemap::RangeSet;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

use super::Runtime;
use super::message::Messages;
use crate::base::object::{Object, Slot, flag};

/// A larger batch reaches this node's members through the daemon alone.
const DIRECT_BATCH: usize = 64;

#[derive(Default)]
pub(crate) struct Faults {
    /// Revokes of objects that this rank has yet to make.
    early_revokes: RangeSet<u128>,
    revoked: u64,
    /// Other jobs' ranks die whenever their jobs end, and are not counted.
    own_deaths: u64,
}

impl Faults {
    /// How many objects have been revoked, and how many ranks of this job have died.
    pub fn counts(&self) -> (u64, u64) {
        (self.revoked, self.own_deaths)
    }

    /// Takes a revoke of an id that this rank has neither made nor freed.
    pub fn take_early_revoke(&mut self, id: Id) {
        self.early_revokes.insert(Span::one(id).bits());
    }

    pub fn retire(&mut self, ids: Span) {
        self.early_revokes.remove(ids.bits());
    }

    /// Marks a new object with the faults that came before it.
    #[inline]
    pub fn mark_new(&mut self, rt: &mut Runtime, messages: &mut Messages, object: &Object) {
        if rt.dead_among(object.shape.everyone()).next().is_some() {
            object.set(flag::HAS_FAILED_MEMBER, true);
            rt.request_sweep(object.slot);
            if object.has(flag::RANGE) {
                self.revoke_by_hint(rt, messages, vec![object.slot]);
            }
        }
        if !self.early_revokes.is_empty() && self.early_revokes.contains(&object.id.bits()) {
            self.retire(Span::one(object.id));
            self.mark_revoked(rt, messages, object.slot);
        }
    }

    pub fn mark_revoked(&mut self, rt: &mut Runtime, messages: &mut Messages, slot: Slot) {
        let object = rt.objects.object(slot);
        if !object.has(flag::REVOKED) {
            object.set(flag::REVOKED, true);
            messages.clear(rt, slot);
            self.revoked += 1;
            rt.request_sweep(slot);
        }
    }

    /// Starts a revoke of every object of a session.
    pub fn revoke_session(&mut self, rt: &mut Runtime, messages: &mut Messages, session: u32) {
        let objects = rt.objects.iter().filter(|object| object.session.number == session);
        let slots: Vec<_> = objects.map(|object| object.slot).collect();
        self.revoke(rt, messages, &slots, true);
    }

    /// Starts a revoke of these objects. Unless it `may_go_directly`, it goes through the daemon alone, and so stays
    /// behind the news that the daemon has passed on.
    pub fn revoke(
        &mut self,
        rt: &mut Runtime,
        messages: &mut Messages,
        slots: &[Slot],
        may_go_directly: bool,
    ) {
        let is_news =
            |object: &&Arc<Object>| !object.has(flag::REVOKED) && object.shape.everyone().size() > 1;
        let news = slots.iter().map(|&slot| rt.objects.object(slot)).filter(is_news);
        let mut news: SmallVec<[_; 4]> = news.map(|object| (object.id, object.slot)).collect();
        news.sort_unstable_by_key(|&(id, _)| id);
        let (mut notices, mut are_local) = (Vec::<Notice>::new(), true);
        for &(id, slot) in &news {
            if !notices.last_mut().is_some_and(|notice| notice.ids.extend_to(id)) {
                let object = rt.objects.object(slot);
                let members = object.shape.everyone().members().clone();
                notices.push(Notice { kind: NoticeKind::Revoke, ids: Span::one(id), members });
                are_local &= object.is_local;
            }
        }
        // The others are told first, and this rank's objects are marked while that is on its way.
        if !notices.is_empty() {
            rt.daemon.submit(&Submission::Notices(notices), !are_local);
            // No neighbour may see a revoke that would be lost if this rank died now.
            let goes_directly = may_go_directly && rt.daemon.is_flushed() && news.len() <= DIRECT_BATCH;
            if !(goes_directly && news.iter().all(|&(_, slot)| tell_neighbours(rt, slot))) {
                rt.process.wake_daemon();
            }
        }
        slots.iter().for_each(|&slot| self.mark_revoked(rt, messages, slot));
    }

    /// Marks the objects of a dead process, and revokes those whose hints ask for that.
    pub fn take_death(&mut self, rt: &mut Runtime, messages: &mut Messages, dead: Proc) {
        let is_own = rt.process.placement.contains(dead);
        self.own_deaths += u64::from(is_own);
        let has_member = |object: &&Arc<Object>| object.shape.everyone().contains(dead);
        let mut sessions = FxHashSet::default();
        for object in rt.objects.iter().filter(has_member).cloned().collect::<Vec<_>>() {
            object.set(flag::HAS_FAILED_MEMBER, true);
            rt.request_sweep(object.slot);
            sessions.insert(object.session.number);
        }
        // A job that has disconnected may end as it likes.
        let matters_globally = is_own || !sessions.is_empty();
        let is_in_range = |object: &&Arc<Object>| {
            object.has(flag::RANGE_GLOBAL) && matters_globally
                || object.has(flag::RANGE_SESSION) && sessions.contains(&object.session.number)
                || object.has(flag::RANGE_GROUP) && has_member(object)
        };
        let slots = rt.objects.iter().filter(is_in_range).map(|object| object.slot).collect();
        self.revoke_by_hint(rt, messages, slots);
    }

    fn revoke_by_hint(&mut self, rt: &mut Runtime, messages: &mut Messages, mut slots: Vec<Slot>) {
        slots.retain(|&slot| !rt.objects.has(slot, flag::REVOKED));
        let objects = slots.iter().map(|&slot| rt.objects.object(slot));
        let spreading = objects.filter(|object| object.has(flag::SCOPE_SESSION));
        for session in spreading.map(|object| object.session.number).collect::<FxHashSet<_>>() {
            self.revoke_session(rt, messages, session);
        }
        self.revoke(rt, messages, &slots, true);
    }
}

/// Sends a revoke to the object's members on this node. False if a ring was full.
fn tell_neighbours(rt: &mut Runtime, slot: Slot) -> bool {
    let (process, object) = (rt.process, rt.objects.object(slot));
    let neighbours = process.neighbours.among(object.shape.everyone().members());
    neighbours.filter(|&proc| proc != process.proc).all(|proc| {
        let is_sent = rt.links.try_send(proc, Kind::Revoke as u8, object.id.as_bytes());
        process.alert(proc);
        is_sent
    })
}
