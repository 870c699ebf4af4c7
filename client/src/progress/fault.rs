//! Revokes and deaths: starting and taking them, and ending the operations that they doom.
//!
//! A fault first only marks its objects. One sweep then serves any number of faults, so a revoke of
//! a whole session costs no more sweeps than that of one object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::record::Kind;
use outrigger_proto::{Id, Proc, Span};
use rangemap::RangeSet;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use zerocopy::IntoBytes;

use super::{Engine, Needs, Slot, State};
use crate::base::object::{Object, flag};
use crate::{Class, Error, Group, Result};

/// A larger batch reaches this node's members through the daemon alone.
const SHOWN: usize = 64;
/// Revokes that follow each other so closely are taken for a burst, which is best passed on as one batch.
const BURST: Duration = Duration::from_micros(20);

#[derive(Default)]
pub(super) struct Faults {
    /// In the order in which this rank learned of them.
    pub deaths: Vec<Proc>,
    /// Revokes of objects that this rank has yet to make.
    ahead: RangeSet<u128>,
    /// Contexts that have had a fault since the last sweep.
    pub troubled: Vec<Slot>,
    /// Sessions that a hint wants revoked at the next sweep.
    doomed_sessions: Vec<u32>,
    revoked: u64,
    /// Other jobs' ranks die whenever their jobs end.
    own_deaths: u64,
    /// Until then, a revoke belongs to the last one's burst.
    burst_ends: Option<Instant>,
}

impl Faults {
    #[inline(always)]
    pub fn is_due(&self) -> bool {
        !self.troubled.is_empty() || !self.doomed_sessions.is_empty()
    }

    /// How many objects have been revoked, and how many ranks of this job have died.
    pub fn counts(&self) -> (u64, u64) {
        (self.revoked, self.own_deaths)
    }

    pub fn forget_revokes(&mut self, ids: Span) {
        self.ahead.remove(ids.bits());
    }
}

impl Engine {
    #[inline(always)]
    pub fn has_deaths(&self) -> bool {
        !self.faults.deaths.is_empty()
    }

    /// Whether an operation on `object` may go on.
    #[inline(always)]
    pub fn check(&mut self, object: &Object, needs: Needs) -> Result<()> {
        if object.has(flag::TROUBLE) { self.check_troubled(object, needs) } else { Ok(()) }
    }

    #[cold]
    fn check_troubled(&mut self, object: &Object, needs: Needs) -> Result<()> {
        let dead = match needs {
            Needs::Nothing => return Ok(()),
            _ if object.has(flag::REVOKED) => return Err(Class::Revoked.into()),
            Needs::Object => None,
            Needs::Peer(proc) => self.links.is_dead(proc).then_some(proc),
            Needs::Everyone => self.dead_among(object.shape.everyone()).next(),
        };
        dead.map_or(Ok(()), |dead| Err(self.blame(object, dead, Class::ProcFailed)))
    }

    /// Whether a receive from any source may go on: all who might have sent are alive, or acknowledged.
    pub fn check_wildcard(&mut self, object: &Object, class: Class) -> Result<()> {
        self.check(object, Needs::Object)?;
        if !object.has(flag::BEREAVED) {
            return Ok(());
        }
        let mut unacknowledged = self.dead_among(object.shape.everyone()).skip(self.acknowledged(object));
        let dead = unacknowledged.find(|&dead| object.shape.peers().contains(dead));
        drop(unacknowledged);
        dead.map_or(Ok(()), |dead| Err(self.blame(object, dead, class)))
    }

    /// The error with which an operation on `object` reports a death.
    #[cold]
    pub fn blame(&mut self, object: &Object, dead: Proc, class: Class) -> Error {
        if object.has(flag::SCOPE_SESSION) {
            self.faults.doomed_sessions.push(object.home.number);
            // The call may end without a sweep, and the program may not call again.
            self.process.progress_doorbell().inner.ring();
        }
        let job = &self.process.placement;
        match job.contains(dead) {
            true => Error::new(class, format!("rank {} of the job", job.rank_of(dead))),
            false => Error::new(class, "a rank of another job"),
        }
    }

    pub fn dead_among<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = Proc> + 'a {
        self.faults.deaths.iter().copied().filter(|&dead| group.contains(dead))
    }

    /// How many of the object's dead members, in the order of [`Engine::dead_among`], are acknowledged.
    pub fn acknowledged(&self, object: &Object) -> usize {
        self.contexts[object.slot].acknowledged as usize
    }

    /// Acknowledges the first `count` deaths of members, as far as they are known.
    pub fn acknowledge(&mut self, object: &Object, count: usize) -> usize {
        let count =
            self.dead_among(object.shape.everyone()).take(count).count().max(self.acknowledged(object));
        self.contexts[object.slot].acknowledged = count as u32;
        count
    }

    /// Marks a new object with the faults that came before it.
    #[inline]
    pub(super) fn inherit_troubles(&mut self, object: &Object) {
        if self.has_deaths() && self.dead_among(object.shape.everyone()).next().is_some() {
            object.set(flag::BEREAVED, true);
            self.faults.troubled.push(object.slot);
            if object.has(flag::RANGE) {
                self.revoke_implicitly(vec![object.slot]);
            }
        }
        if !self.faults.ahead.is_empty() && self.faults.ahead.contains(&object.id.bits()) {
            self.faults.forget_revokes(Span::one(object.id));
            self.mark_revoked(object.slot);
        }
    }

    fn mark_revoked(&mut self, slot: Slot) {
        let context = &self.contexts[slot];
        if !context.object().has(flag::REVOKED) {
            context.object().set(flag::REVOKED, true);
            self.clear_queues(slot);
            self.faults.revoked += 1;
            self.faults.troubled.push(slot);
        }
    }

    /// Starts a revoke.
    pub fn revoke(&mut self, object: &Object) {
        self.revoke_all(&[object.slot], true);
    }

    /// Revokes an object whose constructor has failed. It goes through the daemon alone, so that the
    /// others learn of it no sooner than of the cause.
    pub fn revoke_unbuilt(&mut self, object: &Object) {
        self.revoke_all(&[object.slot], false);
    }

    /// Starts a revoke of every object of a session.
    pub fn revoke_session(&mut self, session: u32) {
        let objects = self.contexts.objects().filter(|object| object.home.number == session);
        self.revoke_all(&objects.map(|object| object.slot).collect::<Vec<_>>(), true);
    }

    /// The others are told first, and this rank's objects are marked while that is on its way.
    fn revoke_all(&mut self, slots: &[Slot], show: bool) {
        let is_news =
            |object: &&Arc<Object>| !object.has(flag::REVOKED) && object.shape.everyone().size() > 1;
        let mut news: SmallVec<[_; 4]> = slots
            .iter()
            .map(|&slot| self.contexts[slot].object())
            .filter(is_news)
            .map(|object| (object.id, object.slot))
            .collect();
        news.sort_unstable_by_key(|&(id, _)| id);
        let (mut notices, mut are_near) = (Vec::<Notice>::new(), true);
        for &(id, slot) in &news {
            if !notices.last_mut().is_some_and(|notice| notice.ids.extend_to(id)) {
                let object = self.contexts[slot].object();
                let members = object.shape.everyone().members().clone();
                notices.push(Notice { kind: NoticeKind::Revoke, ids: Span::one(id), members });
                are_near &= object.is_near;
            }
        }
        if !notices.is_empty() {
            self.submit(&Submission::Notices(notices), !are_near);
            // No neighbour may see a revoke that would be lost if this rank died now.
            let may_show = show && self.outbox.is_flushed() && news.len() <= SHOWN;
            if !(may_show && news.iter().all(|&(_, slot)| self.show_revoke(slot))) {
                self.process.wake_daemon();
            }
            // A daemon that shares this core passes the batch on sooner if it runs now.
            if !are_near && self.process.crowded {
                let mut now = Instant::now();
                if news.len() > SHOWN || self.faults.burst_ends.is_none_or(|end| end < now) {
                    rustix::thread::sched_yield();
                    now = Instant::now();
                }
                self.faults.burst_ends = Some(now + BURST);
            }
        }
        slots.iter().for_each(|&slot| self.mark_revoked(slot));
    }

    /// Tells the object's members on this node. False if a ring was full.
    fn show_revoke(&mut self, slot: Slot) -> bool {
        let (process, object) = (self.process, self.contexts[slot].object());
        let neighbours = object.shape.everyone().members().within(process.neighbours.clone());
        neighbours.filter(|&proc| proc != process.proc).all(|proc| {
            let pushed = self.links.push(proc, Kind::Revoke as u8, size_of::<Id>(), |body| {
                body.copy_from_slice(object.id.as_bytes())
            });
            process.alert(proc);
            pushed
        })
    }

    /// Takes another member's revoke.
    pub(super) fn revoked(&mut self, id: Id) {
        self.release_other_jobs_from(id);
        if let Some(slot) = self.contexts.find(id).filter(|&slot| self.contexts[slot].object.is_some()) {
            self.mark_revoked(slot);
        } else if self.is_buried(id) {
            self.buried_one_revoked(id);
        } else {
            self.faults.ahead.insert(Span::one(id).bits());
        }
    }

    pub(super) fn died(&mut self, dead: Proc) {
        self.faults.deaths.push(dead);
        self.faults.own_deaths += u64::from(self.process.placement.contains(dead));
        self.ops.alarms += 1;
        self.links.cut(dead);
        self.streams.reclaim_from(dead);
        self.end_waits_for(dead);
        self.report_frees(true);

        let mut bereaved_sessions = FxHashSet::default();
        for object in self.contexts.objects().filter(|object| object.shape.everyone().contains(dead)) {
            object.set(flag::BEREAVED, true);
            self.faults.troubled.push(object.slot);
            bereaved_sessions.insert(object.home.number);
        }
        if let Some(local) = self.process.local(dead) {
            self.process.pools.forsake(self.process.me(), local);
        }
        // A job that has disconnected may end as it likes.
        let is_ours = self.process.placement.contains(dead) || !bereaved_sessions.is_empty();
        let is_in_range = |object: &&Arc<Object>| {
            object.has(flag::RANGE_GLOBAL) && is_ours
                || object.has(flag::RANGE_SESSION) && bereaved_sessions.contains(&object.home.number)
                || object.has(flag::RANGE_GROUP) && object.shape.everyone().contains(dead)
        };
        self.revoke_implicitly(
            self.contexts.objects().filter(is_in_range).map(|object| object.slot).collect(),
        );
        self.search_boards_afresh();
    }

    fn revoke_implicitly(&mut self, mut slots: Vec<Slot>) {
        slots.retain(|&slot| !self.contexts[slot].object().has(flag::REVOKED));
        let objects = slots.iter().map(|&slot| self.contexts[slot].object());
        let spreading = objects.filter(|object| object.has(flag::SCOPE_SESSION));
        for session in spreading.map(|object| object.home.number).collect::<FxHashSet<_>>() {
            self.revoke_session(session);
        }
        self.revoke_all(&slots, true);
    }

    /// Ends the operations that faults have doomed, and sees to orphans. False if nothing was due.
    pub(super) fn sweep(&mut self) -> bool {
        if !self.faults.is_due() {
            return false;
        }
        let mut troubled = std::mem::take(&mut self.faults.troubled);
        let is_troubled =
            |slot| self.contexts[slot].object.as_ref().is_some_and(|object| object.has(flag::TROUBLE));
        let tasks = self.ops.pending().filter(|(_, op)| matches!(op.state, State::Task(_)));
        let tasks: Vec<_> = tasks.filter(|(_, op)| is_troubled(op.slot)).map(|(task, _)| task).collect();
        let at_risk = self
            .ops
            .pending()
            .filter(|(_, op)| op.needs != Needs::Nothing && (is_troubled(op.slot) || is_troubled(op.parent)));
        for (token, slots, needs) in
            at_risk.map(|(token, op)| (token, [op.slot, op.parent], op.needs)).collect::<Vec<_>>()
        {
            let [object, parent] = slots.map(|slot| self.contexts[slot].object().clone());
            if let Err(error) = self.check(&object, needs).and_then(|()| self.check(&parent, Needs::Object)) {
                self.abort(token, error.into());
            }
        }
        self.search_boards_afresh();
        for slot in troubled.drain(..) {
            // The slot may have been freed since, and used again.
            if self.contexts[slot].object.as_ref().is_some_and(|object| object.has(flag::TROUBLE)) {
                self.close_lineage(slot, false);
            }
        }
        if self.faults.troubled.is_empty() {
            self.faults.troubled = troubled;
        }
        while let Some(session) = self.faults.doomed_sessions.pop() {
            self.faults.doomed_sessions.retain(|&other| other != session);
            self.revoke_session(session);
        }
        let super::Engine { ready, watchers, .. } = self;
        ready.extend(watchers.drain(..).chain(tasks));
        self.rouse();
        true
    }
}
