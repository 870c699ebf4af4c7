//! From this rank's free of an object until every member has freed it.
//!
//! Meanwhile the id has a *tombstone*, so that what still comes for it is dropped. Frees are reported to the daemon
//! late and in spans, unless someone waits. When the daemons *retire* the id, the tombstone and all that was retained
//! for the other members' sake go.

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};

use outrigger_proto::control::{Notice, NoticeKind, Submission};
use outrigger_proto::record::Kind;
use outrigger_proto::{Id, Members, Proc, Span};
use rangemap::RangeSet;
use zerocopy::IntoBytes;

use super::{Lifecycle, LifecycleState};
use crate::Group;
use crate::base::object::{Object, Slot, flag};
use crate::protocol::Runtime;
use crate::protocol::message::Messages;
use crate::runtime::{Outcome, Token};

/// Frees are reported when they make so many spans, or are so many, or so many of them have retained something.
const SPANS: usize = 16;
const FREES: usize = 4096;
const RETAINING_FREES: usize = 96;
/// There may be so many placeholders before their senders are asked whether they are stale.
const FEW_PLACEHOLDERS: usize = 1024;

#[derive(Default)]
pub(super) struct Tombstones {
    unreported: Vec<(Span, Group)>,
    frees: usize,
    /// The frees that have retained something since the daemon was last woken for that.
    retaining_frees: usize,
    reported: RangeSet<u128>,
    /// Those of them that have members in other jobs, or replacements. Such members do not finalize with this one.
    foreign: RangeSet<u128>,
    /// With how many of the object's splits had ended.
    retained: BTreeMap<Id, (Box<LifecycleState>, u64)>,
    /// Ids whose retirement some member waits for.
    hurried: RangeSet<u128>,
    /// This rank's operations that wait for one.
    waiters: BTreeMap<Id, (Token, Group)>,
}

impl Tombstones {
    pub fn retained(&self, id: Id) -> Option<(&LifecycleState, u64)> {
        self.retained.get(&id).map(|(state, splits)| (&**state, *splits))
    }

    /// Reports ids as freed.
    pub fn report(&mut self, rt: &mut Runtime, ids: Span, members: Members) {
        self.reported.insert(ids.bits());
        if !rt.process.is_in_world(&members) {
            self.foreign.insert(ids.bits());
        }
        rt.daemon.submit(&Submission::Freed { ids, members }, false);
    }

    fn report_frees(&mut self, rt: &mut Runtime, is_urgent: bool) {
        for (ids, everyone) in std::mem::take(&mut self.unreported) {
            self.report(rt, ids, everyone.members().clone());
        }
        self.frees = 0;
        if is_urgent {
            self.retaining_frees = 0;
            rt.process.wake_daemon();
        }
    }

    /// `ends` is told whether the object is still in use here, and its members.
    fn end_waits(
        &mut self,
        rt: &mut Runtime,
        ids: impl RangeBounds<Id>,
        ends: impl Fn(bool, &Group) -> bool,
    ) {
        if !self.waiters.is_empty() {
            let is_over =
                |&id: &Id, (_, everyone): &mut (Token, Group)| ends(rt.objects.find(id).is_some(), everyone);
            let ended: Vec<_> = self.waiters.extract_if(ids, is_over).collect();
            ended.into_iter().for_each(|(_, (token, _))| rt.complete(token, Outcome::EMPTY));
        }
    }
}

impl Lifecycle {
    pub fn has_tombstone(&self, id: Id) -> bool {
        self.tombstones.unreported.iter().any(|(span, _)| span.contains(id))
            || self.tombstones.reported.contains(&id.bits())
    }

    /// Gives a tombstone to an object that has left its slot. So many of its `splits` had ended, and it may have left
    /// posts on the board. True if frees have been reported.
    pub fn free(&mut self, rt: &mut Runtime, object: &Object, splits: u64, has_left_posts: bool) -> bool {
        let (id, everyone, process) = (object.id, object.shape.everyone(), rt.process);
        let state = self.take_state(object.slot).or_else(|| (splits > 0).then(Box::default));
        let state = state.filter(|state| splits > 0 || !state.children.is_empty() || !state.held.is_empty());
        let tombstones = &mut self.tombstones;
        let mut is_urgent = tombstones.hurried.contains(&id.bits());
        if is_urgent {
            // A member that is outside the library may have yet to see that its last operation has ended.
            let others = process.neighbours.among(everyone.members()).filter(|&proc| proc != process.proc);
            others.filter_map(|proc| process.local(proc)).for_each(|local| process.wake(local, true));
        }
        tombstones.retaining_frees += usize::from(has_left_posts || state.is_some());
        if let Some(state) = state {
            is_urgent |= !state.held.is_empty();
            tombstones.retained.insert(id, (state, splits));
        }
        if !tombstones.unreported.iter_mut().rev().any(|(span, _)| span.extend_to(id)) {
            tombstones.unreported.push((Span::one(id), everyone.clone()));
        }
        tombstones.frees += 1;
        // Another job may be waiting to end.
        is_urgent |= tombstones.retaining_frees >= RETAINING_FREES
            || !object.is_local && !process.is_in_job(everyone.members());
        if object.has(flag::FAULT) {
            tombstones.end_waits(rt, id..=id, |_, _| true);
        }
        let is_due = is_urgent || tombstones.unreported.len() >= SPANS || tombstones.frees >= FREES;
        if is_due {
            tombstones.report_frees(rt, is_urgent);
            if object.has(flag::REVOKED) {
                self.stop_waiting_for_other_jobs(id);
            }
        }
        is_due
    }

    /// Gives up the world model's objects that have such a member, whether or not the program has freed them.
    pub fn disconnect_other_jobs(&mut self, rt: &mut Runtime) {
        let objects =
            rt.objects.iter().filter(|object| object.session.number == 0 && !object.has(flag::REVOKED));
        let objects = objects.map(|object| (object.id, object.shape.everyone().members()));
        let foreign = objects.filter(|(_, members)| !rt.process.is_in_world(members));
        for (id, members) in foreign.map(|(id, members)| (id, members.clone())).collect::<Vec<_>>() {
            self.tombstones.report(rt, Span::one(id), members);
        }
        self.tombstones.report_frees(rt, true);
    }

    /// For a revoked id. No one can use such an object, and some may never have made it.
    pub fn stop_waiting_for_other_jobs(&mut self, id: Id) {
        if !self.tombstones.foreign.is_empty() {
            self.tombstones.foreign.remove(Span::one(id).bits());
        }
    }

    /// Whether a rank of another job may still use an object that this one has given up. To that rank,
    /// the end of this job would be a death.
    pub fn is_needed_by_other_jobs(&self) -> bool {
        !self.tombstones.foreign.is_empty()
    }

    /// An operation that ends once this rank's last user has let go of `object` and every live member
    /// has freed it. A revoke or a death spares it the second wait.
    pub fn await_retirement(&mut self, rt: &mut Runtime, object: &Object) -> Token {
        let (ids, everyone, tombstones) =
            (Span::one(object.id), object.shape.everyone(), &mut self.tombstones);
        rt.objects.void_persistent_users(object);
        let token = rt.begin_manual();
        tombstones.waiters.insert(object.id, (token, everyone.clone()));
        if everyone.size() > 1 && !tombstones.hurried.contains(&object.id.bits()) {
            let notice = Notice { kind: NoticeKind::Hurry, ids, members: everyone.members().clone() };
            rt.daemon.submit(&Submission::Notices(vec![notice]), false);
        }
        tombstones.hurried.insert(ids.bits());
        token
    }

    /// Keeps an allocation until every member has freed the object, as others may still touch it.
    pub fn hold_until_retired(&mut self, slot: Slot, offset: u64) {
        self.state(slot).held.push(offset);
    }

    /// Frees those allocations now, as no member will touch them again.
    pub fn release_held(&mut self, rt: &mut Runtime, slot: Slot) {
        self.state(slot).held.drain(..).for_each(|offset| rt.heap.free(offset));
    }

    /// Takes the news that a member waits for the retirement of these ids.
    pub fn take_hurry(&mut self, rt: &mut Runtime, ids: Span) {
        self.tombstones.hurried.insert(ids.bits());
        self.tombstones.report_frees(rt, true);
    }

    pub fn retire(&mut self, rt: &mut Runtime, ids: Range<Id>) {
        let (tombstones, bits) = (&mut self.tombstones, ids.start.bits()..ids.end.bits());
        for set in [&mut tombstones.reported, &mut tombstones.foreign, &mut tombstones.hurried] {
            set.remove(bits.clone());
        }
        for (_, (state, _)) in tombstones.retained.extract_if(ids.clone(), |_, _| true) {
            state.held.iter().for_each(|&offset| rt.heap.free(offset));
        }
        rt.daemon.deregister_freed(&mut rt.heap);
        tombstones.end_waits(rt, ids, |_, _| true);
    }

    /// Takes a revoke of an id with a tombstone. The claims that this rank made as it freed it are now urgent.
    pub fn take_late_revoke(&mut self, rt: &mut Runtime, id: Id) {
        self.tombstones.end_waits(rt, id..=id, |_, _| true);
        if self
            .tombstones
            .retained(id)
            .is_some_and(|(state, splits)| splits > 0 || !state.children.is_empty())
        {
            rt.process.wake_daemon();
        }
    }

    pub fn take_death(&mut self, rt: &mut Runtime, dead: Proc) {
        self.tombstones.end_waits(rt, .., |is_in_use, everyone| !is_in_use && everyone.contains(dead));
        self.tombstones.report_frees(rt, true);
    }

    /// A slot for an id that has none, unless it has a tombstone.
    ///
    /// A message from another node may come after its object has been retired, when it looks like one for an object
    /// that is yet to be made. Only its sender can tell which it is, and is asked when placeholders pile up.
    pub fn add_placeholder(&mut self, rt: &mut Runtime, messages: &mut Messages, id: Id) -> Option<Slot> {
        if self.has_tombstone(id) {
            return None;
        }
        let count = rt.objects.placeholder_count();
        self.checked_placeholders = self.checked_placeholders.min(count);
        if count >= FEW_PLACEHOLDERS + 2 * self.checked_placeholders {
            self.checked_placeholders = count;
            for (id, slot) in rt.objects.placeholders() {
                if let Some(sender) =
                    messages.any_sender(slot).filter(|&sender| rt.process.local(sender).is_none())
                {
                    rt.links.send(sender, Kind::Check as u8, &[id.as_bytes()]);
                }
            }
        }
        Some(rt.objects.find_or_add(id))
    }

    /// Tells `asker` if an id that this rank once made has been retired.
    pub fn take_check(&mut self, rt: &mut Runtime, asker: Proc, id: Id) {
        if rt.objects.find(id).is_none() && !self.has_tombstone(id) {
            rt.links.send(asker, Kind::Retired as u8, &[id.as_bytes()]);
        }
    }

    pub fn drop_placeholder(&mut self, rt: &mut Runtime, messages: &mut Messages, id: Id) {
        if let Some(slot) = rt.objects.find(id).filter(|&slot| rt.objects.get(slot).is_none()) {
            messages.clear(rt, slot);
            self.take_state(slot);
            rt.objects.remove(id, slot);
        }
    }
}
