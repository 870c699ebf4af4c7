//! What a revoke or a death means to each protocol.

use outrigger_proto::{Id, Proc};
use smallvec::SmallVec;

use super::Engine;
use crate::base::object::{Object, flag};
use crate::runtime::{Driver, Needs, OpState};

impl Engine {
    /// Starts a revoke.
    pub fn revoke(&mut self, object: &Object) {
        self.faults.revoke(&mut self.rt, &mut self.messages, &[object.slot], true);
    }

    /// Revokes an object whose constructor has failed. The others learn of that no sooner than of the cause.
    pub fn revoke_unbuilt(&mut self, object: &Object) {
        self.faults.revoke(&mut self.rt, &mut self.messages, &[object.slot], false);
    }

    /// Starts a revoke of every object of a session.
    pub fn revoke_session(&mut self, session: u32) {
        self.faults.revoke_session(&mut self.rt, &mut self.messages, session);
    }

    /// Takes another member's revoke.
    pub(super) fn take_revoke(&mut self, id: Id) {
        self.lifecycle.stop_waiting_for_other_jobs(id);
        if let Some(slot) = self.rt.objects.find_open(id) {
            self.faults.mark_revoked(&mut self.rt, &mut self.messages, slot);
        } else if self.lifecycle.has_tombstone(id) {
            self.lifecycle.take_late_revoke(&mut self.rt, id);
        } else {
            self.faults.take_early_revoke(id);
        }
    }

    pub(super) fn take_death(&mut self, dead: Proc) {
        self.leave_seat(dead);
        self.messages.forget_sender(dead);
        let rt = &mut self.rt;
        rt.record_death(dead);
        self.lifecycle.take_death(rt, dead);
        self.recalls.take_death(rt, dead);
        self.faults.take_death(rt, &mut self.messages, dead);
        self.exchanges.poll_after_fault(rt);
    }

    /// The sweep: ends the operations that the faults since the last one have doomed, and sees to orphans.
    pub(super) fn end_doomed_operations(&mut self) {
        let (objects, count) = (&self.rt.objects, self.rt.faulted().len());
        let on_faulted = self
            .rt
            .ops
            .pending()
            .filter(|(_, op)| objects.has(op.slot, flag::FAULT) || objects.has(op.parent, flag::FAULT));
        let affected: SmallVec<[_; 8]> = on_faulted
            .map(|(token, op)| (token, [op.slot, op.parent], op.needs, matches!(op.state, OpState::Task(_))))
            .collect();
        for &(token, slots, needs, _) in affected.iter().filter(|(_, _, needs, _)| *needs != Needs::Nothing) {
            let [object, parent] = slots.map(|slot| self.rt.objects.object(slot).clone());
            if let Err(error) =
                self.rt.check(&object, needs).and_then(|()| self.rt.check(&parent, Needs::Object))
            {
                self.abort(token, error.into());
            }
        }
        self.exchanges.poll_after_fault(&mut self.rt);
        for index in 0..count {
            let slot = self.rt.faulted()[index];
            // The slot may have been freed since, and used again.
            if self.rt.objects.has(slot, flag::FAULT) {
                self.claim_children(slot, false);
            }
        }
        while let Some(session) = self.rt.next_doomed_session() {
            self.revoke_session(session);
        }
        self.rt.end_sweep(count);
        affected.iter().filter(|(.., is_task)| *is_task).for_each(|&(task, ..)| self.rt.wake_task(task));
    }
}
