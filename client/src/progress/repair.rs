//! The engine's part in a repair: it asks for one, keeps the verdict, and releases the seats of dead replacements.

use outrigger_proto::control::Submission;
use outrigger_proto::restart::{RepairRequest, Repaired};
use outrigger_proto::shm::LocalRank;
use outrigger_proto::{Id, Proc};

use super::Engine;
use crate::base::object::{Object, ObjectKind, flag};
use crate::transport::Receivers;

#[derive(Default)]
pub(super) struct Repairs {
    /// Each may come before this rank has asked for it.
    verdicts: Vec<(Id, Result<Repaired, String>)>,
    /// The dead replacements on this node whose seats this rank has yet to release.
    unreleased: Vec<(Proc, LocalRank)>,
}

impl Engine {
    pub fn request_repair(&mut self, request: RepairRequest) {
        self.rt.daemon.submit(&Submission::Repair(Box::new(request)), true);
    }

    pub(super) fn keep_verdict(&mut self, repair: Id, outcome: Result<Repaired, String>) {
        let replacements = outcome.iter().flat_map(|repaired| &repaired.replacements);
        replacements.for_each(|it| self.rt.process.placement.note_replacement(it.proc, it.original));
        self.repairs.verdicts.push((repair, outcome));
    }

    pub fn take_verdict(&mut self, repair: Id) -> Option<Result<Repaired, String>> {
        let place = self.repairs.verdicts.iter().position(|(id, _)| *id == repair)?;
        Some(self.repairs.verdicts.swap_remove(place).1)
    }

    /// Notes that a communicator has been repaired.
    pub fn end_repair(&mut self, repaired: &Object) {
        repaired.set(flag::REPAIRED, true);
        self.release_seats();
    }

    /// Stops using a dead neighbour's memory. A replacement is also told of those whose seats have been vacated.
    pub(super) fn leave_seat(&mut self, dead: Proc) {
        let process = self.rt.process;
        let Some(seat) = process.local(dead).filter(|&seat| process.occupant(seat) == Some(dead)) else {
            return;
        };
        process.pools.stop_using(process.me(), seat);
        self.repairs
            .unreleased
            .extend(process.neighbours.original_in(seat).is_none().then_some((dead, seat)));
    }

    #[inline]
    pub(super) fn release_seats(&mut self) {
        if !self.repairs.unreleased.is_empty()
            && let Some(mut receivers) = self.rt.receivers.take()
        {
            self.release_seats_with(&mut receivers);
            self.rt.receivers = Some(receivers);
        }
    }

    #[cold]
    pub(super) fn release_seats_with(&mut self, receivers: &mut Receivers) {
        let process = self.rt.process;
        for (dead, seat) in std::mem::take(&mut self.repairs.unreleased) {
            if self.may_read(dead, seat) || !process.pools.forget(seat) || !receivers.forget(seat) {
                self.repairs.unreleased.push((dead, seat));
                continue;
            }
            process.neighbour_memory.forget(seat);
            self.rt.daemon.submit(&Submission::Release(dead), true);
        }
    }

    /// Whether a call on one of this rank's objects could still read the dead member's board or pool.
    fn may_read(&mut self, dead: Proc, seat: LocalRank) -> bool {
        let Engine { rt, exchanges, .. } = self;
        let pending: Vec<_> = rt.ops.pending().map(|(_, op)| op.slot).collect();
        rt.objects.iter().filter(|object| object.shape.everyone().contains(dead)).any(|object| {
            object.kind != ObjectKind::Communicator
                || !object.has(flag::REPAIRED)
                || pending.contains(&object.slot)
                || object.is_local && exchanges.has_recovery_post(rt.process, object, seat)
        })
    }

    /// Revokes an object that no other member has.
    pub fn revoke_unshared(&mut self, object: &Object) {
        object.set(flag::UNSHARED, true);
        self.faults.mark_revoked(&mut self.rt, &mut self.messages, object.slot);
    }
}
