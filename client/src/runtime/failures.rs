//! What this rank knows of deaths, and whether an operation may go on in spite of them and of revokes.
//!
//! A fault at first only marks its objects. One *sweep* then ends the doomed operations of any number of
//! faults, so a revoke of a whole session costs no more sweeps than that of one object.

use outrigger_proto::Proc;

use super::{Needs, RuntimeOf};
use crate::base::object::{Object, Slot, flag};
use crate::{Class, Error, Group, Result};

#[derive(Default)]
pub(super) struct Failures {
    /// In the order in which this rank learned of them.
    deaths: Vec<Proc>,
    /// Objects that have had a fault since the last sweep.
    faulted: Vec<Slot>,
    /// Sessions that a hint wants revoked at the next sweep.
    doomed_sessions: Vec<u32>,
}

impl<W> RuntimeOf<W> {
    #[inline(always)]
    pub fn deaths(&self) -> &[Proc] {
        &self.failures.deaths
    }

    pub fn record_death(&mut self, dead: Proc) {
        self.failures.deaths.push(dead);
        self.ops.count_alarm();
        self.links.cut(dead);
    }

    pub fn dead_among<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = Proc> + 'a {
        self.failures.deaths.iter().copied().filter(|&dead| group.contains(dead))
    }

    /// Whether an operation on `object` may go on.
    #[inline(always)]
    pub fn check(&mut self, object: &Object, needs: Needs) -> Result<()> {
        if object.has(flag::FAULT) { self.check_faulted(object, needs) } else { Ok(()) }
    }

    #[cold]
    fn check_faulted(&mut self, object: &Object, needs: Needs) -> Result<()> {
        let dead = match needs {
            Needs::Nothing => return Ok(()),
            _ if object.has(flag::REVOKED) => return Err(Class::Revoked.into()),
            Needs::Object => None,
            Needs::Peer(proc) => self.links.is_dead(proc).then_some(proc),
            Needs::Everyone => self.dead_among(object.shape.everyone()).next(),
        };
        dead.map_or(Ok(()), |dead| Err(self.death_error(object, dead, Class::ProcFailed)))
    }

    /// Whether a receive from any source may go on: all who might have sent are alive, or acknowledged.
    pub fn check_wildcard(&mut self, object: &Object, class: Class) -> Result<()> {
        self.check(object, Needs::Object)?;
        if !object.has(flag::HAS_FAILED_MEMBER) {
            return Ok(());
        }
        let acknowledged = self.acknowledged(object);
        let is_peer = |&dead: &Proc| object.shape.peers().contains(dead);
        let dead = self.dead_among(object.shape.everyone()).skip(acknowledged).find(is_peer);
        dead.map_or(Ok(()), |dead| Err(self.death_error(object, dead, class)))
    }

    /// The error with which an operation on `object` reports a death. A hint may make that revoke the session.
    #[cold]
    pub fn death_error(&mut self, object: &Object, dead: Proc, class: Class) -> Error {
        if object.has(flag::SCOPE_SESSION) {
            self.failures.doomed_sessions.push(object.session.number);
            // The call may end without a sweep, and the program may not call again.
            self.process.progress_doorbell().inner.ring();
        }
        let job = &self.process.placement;
        match job.contains(dead) {
            true => Error::new(class, format!("rank {} of the job", job.rank_of(dead))),
            false => Error::new(class, "a rank of another job"),
        }
    }

    /// How many of the object's dead members, in the order of [`RuntimeOf::dead_among`], are acknowledged.
    pub fn acknowledged(&mut self, object: &Object) -> usize {
        self.objects.entry(object.slot).acknowledged as usize
    }

    /// Acknowledges the first `count` deaths of members, as far as they are known. Returns how many are in all.
    pub fn acknowledge(&mut self, object: &Object, count: usize) -> usize {
        let count =
            self.dead_among(object.shape.everyone()).take(count).count().max(self.acknowledged(object));
        self.objects.entry(object.slot).acknowledged = count as u32;
        count
    }

    /// Has the next sweep look at an object that has a fault.
    #[inline]
    pub fn request_sweep(&mut self, slot: Slot) {
        self.failures.faulted.push(slot);
    }

    #[inline(always)]
    pub fn is_sweep_due(&self) -> bool {
        !self.failures.faulted.is_empty() || !self.failures.doomed_sessions.is_empty()
    }

    /// The objects for which a sweep has been requested, in that order. The slots may have been freed since.
    #[inline]
    pub fn faulted(&self) -> &[Slot] {
        &self.failures.faulted
    }

    /// Ends a sweep that has seen to the first `count` of them.
    pub fn end_sweep(&mut self, count: usize) {
        self.failures.faulted.drain(..count);
        self.ready.extend(self.watchers.drain(..));
        self.wake_sleepers();
    }

    /// A session that a hint wants revoked now.
    pub fn next_doomed_session(&mut self) -> Option<u32> {
        let session = self.failures.doomed_sessions.pop()?;
        self.failures.doomed_sessions.retain(|&other| other != session);
        Some(session)
    }
}
