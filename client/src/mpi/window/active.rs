//! Active-target epochs: fences, and post, start, complete and wait.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use outrigger_proto::Proc;
use outrigger_proto::record::Envelope;

use super::{Window, epoch};
use crate::base::buffer::Buffer;
use crate::base::object::flag;
use crate::base::pattern::Pattern;
use crate::base::profile;
use crate::base::threads::lock;
use crate::mpi::request::AnyRequest;
use crate::progress::{Engine, enter};
use crate::protocol::message::{Outgoing, Wanted};
use crate::runtime::{Needs, Token};
use crate::{Class, Error, Group, Result, collective, ensure};

/// The tags of the messages that open and close an epoch. They are below those of all collectives.
const POSTED: i32 = Pattern::ANY_TAG + 1;
const COMPLETED: i32 = Pattern::ANY_TAG + 2;

#[derive(Default)]
pub(super) struct ActiveEpochs {
    /// The ranks that `start` named.
    access: Option<Vec<usize>>,
    /// After `post`, a receive for each origin that has yet to complete.
    exposure: Option<Vec<AnyRequest>>,
}

impl Window {
    pub(super) fn is_started(&self) -> bool {
        lock(&self.active).access.is_some()
    }

    pub(super) fn is_in_active_epoch(&self) -> bool {
        self.has(flag::HAS_HAD_EPOCHS) && (self.is_started() || lock(&self.active).exposure.is_some())
    }

    /// `MPI_Win_fence`. It is collective. It completes all members' accesses since the last fence, and opens an
    /// epoch on every rank unless it `is_last` (`MPI_MODE_NOSUCCEED`). [`Window`] has an example.
    #[track_caller]
    pub fn fence(&self, is_last: bool) -> Result<()> {
        let _call = profile::call("Window::fence");
        let is_busy = self.has(flag::LOCKED) || self.is_in_active_epoch();
        let mut guard = enter();
        guard.poll_if_due();
        self.check_before_flush(&mut guard, Needs::Object)?;
        ensure!(!is_busy, RmaSync, "another epoch is open");
        let has_unflushed = collective::fence_follows_accesses(self) && self.leave_flushes_to_fence(&guard);
        // The others go on to the barrier, so a refused access must not keep this rank from it.
        let flushed = self.flush_all_targets(&mut guard, true);
        drop(guard);
        let met = collective::fence(self, has_unflushed);
        self.epoch.store(if is_last { epoch::NONE } else { epoch::FENCE }, Relaxed);
        met.and(flushed)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let ranks = group.procs().map(|proc| self.group().rank_of(proc)).collect::<Option<_>>();
        ranks.ok_or_else(|| Error::new(Class::Group, "the group has processes that the window has not"))
    }

    fn signal(&self, engine: &mut Engine, to: Proc, tag: i32) -> Result<()> {
        let envelope = Envelope { id: self.id, source: self.session.process.proc.0, tag };
        let token = engine.send(
            self,
            &Outgoing { to, envelope, synchronous: false, urgent: false },
            &Buffer::empty(),
            Needs::Peer(to),
        )?;
        engine.abandon(token, None);
        Ok(())
    }

    fn expect_signal(&self, engine: &mut Engine, from: Proc, tag: i32) -> Token {
        let started = engine.receive(
            self,
            Wanted::from(from, Pattern { source: from.0, tag }),
            &Buffer::empty(),
            false,
        );
        engine.token_of(self, started)
    }

    /// `MPI_Win_post`: lets `origins` access this rank, until [`Window::wait`].
    #[track_caller]
    pub fn post(&self, origins: &Group) -> Result<()> {
        let _call = profile::call("Window::post");
        self.ranks_of(origins)?;
        ensure!(lock(&self.active).exposure.is_none(), RmaSync, "post has been called already");
        let mut guard = enter();
        guard.poll_if_due();
        let engine = &mut *guard;
        engine.check(self, Needs::Object)?;
        let receives = origins.procs().map(|origin| {
            // A dead origin is for the wait to report.
            let _ = self.signal(engine, origin, POSTED);
            AnyRequest::new(self.expect_signal(engine, origin, COMPLETED), false)
        });
        let receives = receives.collect();
        drop(guard);
        self.set(flag::HAS_HAD_EPOCHS, true);
        lock(&self.active).exposure = Some(receives);
        Ok(())
    }

    /// `MPI_Win_start`: opens an epoch on `targets`, once each has posted. After a death the epoch is open on the
    /// rest.
    #[track_caller]
    pub fn start(&self, targets: &Group) -> Result<()> {
        let _call = profile::call("Window::start");
        let ranks = self.ranks_of(targets)?;
        ensure!(!self.has(flag::LOCKED) && !self.is_started(), RmaSync, "another epoch is open");
        self.epoch.store(epoch::NONE, Relaxed);
        self.set(flag::HAS_HAD_EPOCHS, true);
        lock(&self.active).access = Some(ranks.clone());
        let mut guard = enter();
        let mut outcome = guard.check(self, Needs::Object);
        for target in ranks.into_iter().map(|rank| self.member(rank)) {
            let token = self.expect_signal(&mut guard, target.proc, POSTED);
            outcome = outcome.and(guard.wait_for(token).into_result());
            target.epoch.store(epoch::STARTED, Relaxed);
        }
        outcome
    }

    /// `MPI_Win_complete`: completes the accesses of the epoch that [`Window::start`] opened, and closes it.
    #[track_caller]
    pub fn complete(&self) -> Result<()> {
        let _call = profile::call("Window::complete");
        let ranks = lock(&self.active)
            .access
            .take()
            .ok_or_else(|| Error::new(Class::RmaSync, "start has not been called"))?;
        let (mut guard, targets) = (enter(), ranks.iter().map(|&rank| self.member(rank)));
        let mut outcome = self.flush_targets(&mut guard, targets.clone(), false);
        fence(SeqCst);
        for target in targets {
            target.epoch.store(epoch::NONE, Relaxed);
            outcome = outcome.and(self.signal(&mut guard, target.proc, COMPLETED));
        }
        outcome
    }

    fn take_exposure(&self) -> Result<Vec<AnyRequest>> {
        lock(&self.active)
            .exposure
            .take()
            .ok_or_else(|| Error::new(Class::RmaSync, "post has not been called"))
    }

    /// `MPI_Win_wait`: waits until all the origins that [`Window::post`] named have completed.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        let _call = profile::call("Window::wait");
        self.take_exposure()?
            .into_iter()
            .map(|mut receive| receive.wait().into_result())
            .fold(Ok(()), Result::and)
    }

    /// `MPI_Win_test`: does what [`Window::wait`] does, and gives true, if that would not have to wait.
    #[track_caller]
    pub fn test(&self) -> Result<bool> {
        let _call = profile::call("Window::test");
        let receives = self.take_exposure()?;
        let have_ended = receives.iter().all(|receive| receive.peek().is_some());
        lock(&self.active).exposure = Some(receives);
        if have_ended { self.wait().map(|()| true) } else { Ok(false) }
    }
}
