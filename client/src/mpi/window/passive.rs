//! Passive-target epochs: locks and flushes. Neither needs the target to call the library.
//!
//! A rank takes a lock on its own node itself, and asks the daemon for one on another.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use outrigger_proto::rma::Action;
use outrigger_proto::shm::{Attempt, Holder, Lock, LockMode, LockRequest, NAP, Time};

use super::{Server, Target, Window, epoch};
use crate::base::object::flag;
use crate::base::process::corrupt;
use crate::base::profile;
use crate::base::threads::lock;
use crate::progress::{Guard, enter};
use crate::protocol::one_sided::poisoned;
use crate::runtime::{Needs, Reason, ticks_are_wanted};
use crate::{Peer, Result, ensure};

impl Window {
    /// The target's lock and this rank as its holder, if it is on this node.
    fn local_lock(&self, target: &Target, epoch: u8) -> Option<(Lock<'static>, Holder)> {
        let process = self.session.process;
        let words = process.pools.words(
            process.local(target.proc)?,
            target.lock,
            Lock::words(process.neighbours.seats()),
        );
        let holder = if epoch == epoch::EXCLUSIVE {
            Holder::Writer(process.proc)
        } else {
            Holder::Reader(process.me())
        };
        Some((Lock(words.unwrap_or_else(|how| corrupt(how))), holder))
    }

    pub(super) fn acquire(&self, target: &Target, epoch: u8) -> Result<()> {
        match self.local_lock(target, epoch) {
            None if self.epoch.load(Relaxed) >= epoch::UNCHECKED => {
                self.open_under_lock_all(target);
                return Ok(());
            }
            _ if epoch == epoch::UNCHECKED => {
                let mut guard = enter();
                guard.poll_if_due();
                guard.check(self, Needs::Peer(target.proc))?
            }
            None => {
                let mut guard = enter();
                guard.poll_if_due();
                let action = if epoch == epoch::SHARED { Action::LockShared } else { Action::LockExclusive };
                let token = self.ask_daemon(&mut guard, target.proc, action);
                guard.wait_for(token).into_result()?
            }
            Some((lock, holder)) => {
                let mut request = LockRequest::new(self.session.process.proc, holder);
                self.take_local(target, lock, &mut request).inspect_err(|_| lock.withdraw(&request))?
            }
        }
        target.epoch.store(epoch, Relaxed);
        Ok(())
    }

    fn take_local(&self, target: &Target, lock: Lock<'_>, request: &mut LockRequest) -> Result<()> {
        /// Most holders release the lock within this time.
        const SPIN: Duration = Duration::from_micros(100);

        let (process, mut deferred_at) = (self.session.process, None);
        let mut ticket = None;
        loop {
            let mut guard = enter();
            guard.poll_if_due();
            let attempt = guard.wait(
                || Reason::Lock(self.slot, target.proc),
                |engine| {
                    if let Err(error) = engine.check(self, Needs::Peer(target.proc)) {
                        return Some(Err(error));
                    }
                    let is_dead = |holder: Holder| {
                        holder
                            .proc(|seat| process.occupant(seat))
                            .is_some_and(|proc| engine.links.is_dead(proc))
                    };
                    match lock.acquire(request, Time::now, is_dead, || process.wake_all()) {
                        Attempt::Busy => None,
                        Attempt::Poisoned => Some(Err(poisoned())),
                        attempt => Some(Ok(attempt)),
                    }
                },
            )?;
            if attempt == Attempt::Acquired {
                return Ok(());
            }
            // The lock has deferred to another waiter. That can end by a timeout, for which no doorbell rings.
            guard.test(|_| false);
            drop(guard);
            if deferred_at.get_or_insert_with(Instant::now).elapsed() > SPIN {
                ticket.into_iter().for_each(|ticket| process.doorbell().sleep(ticket, Some(NAP)));
                ticket = Some(process.doorbell().arm());
            }
        }
    }

    /// Completes the accesses to a target and closes its epoch, even after a fault.
    pub(super) fn release(&self, guard: &mut Guard, target: &Target) -> Result<()> {
        let epoch = target.epoch.swap(epoch::NONE, Relaxed);
        let local = self.local_lock(target, epoch);
        let asks_daemon = epoch > epoch::UNCHECKED && local.is_none();
        // The daemon's answer to the unlock covers what it was sent before, but not what the rank was.
        let needs_flush = !asks_daemon
            || target.has_long_accesses.load(Relaxed)
            || target.last[Server::Rank as usize].load(Relaxed) != 0;
        let mut outcome = self.flush_targets(guard, needs_flush.then_some(target).into_iter(), false);
        if asks_daemon {
            let token = self.ask_daemon(guard, target.proc, Action::Unlock);
            target.last[Server::Daemon as usize].store(0, Relaxed);
            outcome = outcome.and(guard.wait_for(token).into_result());
            outcome = outcome.and(self.flush_targets(guard, [target].into_iter(), false));
        } else if let Some((lock, holder)) = local.filter(|_| epoch > epoch::UNCHECKED) {
            lock.release(holder, || self.session.process.wake_all());
        }
        fence(SeqCst);
        outcome.and_then(|()| guard.check(self, Needs::Peer(target.proc)))
    }

    /// Counts a lock that is about to be taken, or `lock_all`.
    pub(super) fn begin_lock(&self, is_all: bool) -> Result<()> {
        let is_started = self.is_started();
        let mut locks = lock(&self.locks);
        ensure!(!self.has(flag::NO_LOCKS), RmaSync, "the hint no_locks is in effect");
        let conflicts = is_started || self.epoch.load(Relaxed) >= epoch::UNCHECKED || is_all && *locks > 0;
        ensure!(!conflicts, RmaSync, "another epoch is open");
        // A fence opens an epoch only if accesses follow it.
        self.epoch.store(epoch::NONE, Relaxed);
        *locks += 1;
        self.set(flag::LOCKED, true);
        Ok(())
    }

    pub(super) fn end_lock(&self) {
        let mut locks = lock(&self.locks);
        *locks -= 1;
        self.set(flag::LOCKED, *locks > 0);
    }

    /// `MPI_Win_lock`: waits for a rank's lock, and opens an epoch on it. The rank need not call the library. A
    /// `mode` of `None` is `MPI_MODE_NOCHECK`: no lock is taken.
    ///
    /// ```no_run
    /// # fn double(window: &outrigger::Window) -> outrigger::Result<()> {
    /// let mut value = 0.0;
    /// window.lock(1, outrigger::window::LockMode::Exclusive)?;
    /// window.get(&mut value, (1, 0))?;
    /// window.put(&(2.0 * value), (1, 0))?;
    /// window.unlock(1)
    /// # }
    /// ```
    #[track_caller]
    pub fn lock(&self, rank: impl Into<Peer>, mode: impl Into<Option<LockMode>>) -> Result<()> {
        let _call = profile::call("Window::lock");
        let Some(target) = self.target(rank.into())? else { return Ok(()) };
        ensure!(target.epoch.load(Relaxed) == epoch::NONE, RmaSync, "an epoch is open on the target already");
        let epoch = match mode.into() {
            None => epoch::UNCHECKED,
            Some(LockMode::Shared) => epoch::SHARED,
            Some(LockMode::Exclusive) => epoch::EXCLUSIVE,
        };
        self.begin_lock(false)?;
        self.acquire(target, epoch).inspect_err(|_| self.end_lock())
    }

    /// `MPI_Win_unlock`: completes the accesses to a rank, and releases its lock. It releases the lock after a
    /// fault too.
    #[track_caller]
    pub fn unlock(&self, rank: impl Into<Peer>) -> Result<()> {
        let _call = profile::call("Window::unlock");
        let Some(target) = self.target(rank.into())? else { return Ok(()) };
        let is_locked =
            target.epoch.load(Relaxed) >= epoch::UNCHECKED && self.epoch.load(Relaxed) == epoch::NONE;
        ensure!(is_locked, RmaSync, "the target is not locked");
        let mut released = self.release(&mut enter(), target);
        if self.has_unlocked_accesses.load(Relaxed) {
            released = released.and(self.flush_all_targets(&mut enter(), false));
        }
        self.end_lock();
        self.tick();
        released
    }

    /// Makes progress now and then, for the sake of a loop that only accesses memory directly. It may be
    /// waiting for a sender that this rank has paused.
    #[inline(always)]
    fn tick(&self) {
        let ticks = self.ticks.load(Relaxed).wrapping_add(1);
        self.ticks.store(ticks, Relaxed);
        if ticks == 0 || ticks_are_wanted() {
            self.sync();
        }
    }

    /// `MPI_Win_sync`: orders this process's loads and stores of the window with others' accesses.
    #[inline(never)]
    pub fn sync(&self) {
        enter().test(|_| false);
        fence(SeqCst);
    }

    /// `MPI_Win_flush`: waits until all accesses to a rank are done there. It needs a lock, which stays held.
    #[inline(always)]
    #[track_caller]
    pub fn flush(&self, rank: impl Into<Peer>) -> Result<()> {
        let _call = profile::call("Window::flush");
        let Some(target) = self.target(rank.into())? else { return Ok(()) };
        if target.is_flushed() && target.epoch.load(Relaxed) >= epoch::UNCHECKED && !self.has(flag::FAULT) {
            fence(SeqCst);
            self.tick();
            return Ok(());
        }
        self.flush_one(target, false)
    }

    /// `MPI_Win_flush_local`: waits only until the buffers of the accesses to a rank may be used again.
    #[track_caller]
    pub fn flush_local(&self, rank: impl Into<Peer>) -> Result<()> {
        let _call = profile::call("Window::flush_local");
        self.target(rank.into())?.map_or(Ok(()), |target| self.flush_one(target, true))
    }

    #[inline(never)]
    fn flush_one(&self, target: &Target, reads_only: bool) -> Result<()> {
        self.flush_some(Some(target), reads_only)
    }

    /// `MPI_Win_flush_all`: [`Window::flush`] for every rank.
    #[track_caller]
    pub fn flush_all(&self) -> Result<()> {
        let _call = profile::call("Window::flush_all");
        self.flush_some(None, false)
    }

    /// `MPI_Win_flush_local_all`: [`Window::flush_local`] for every rank.
    #[track_caller]
    pub fn flush_local_all(&self) -> Result<()> {
        let _call = profile::call("Window::flush_local_all");
        self.flush_some(None, true)
    }

    /// Flushes one target, or all.
    fn flush_some(&self, only: Option<&Target>, reads_only: bool) -> Result<()> {
        self.tick();
        let mut guard = enter();
        self.check_before_flush(&mut guard, only.map_or(Needs::Object, |target| Needs::Peer(target.proc)))?;
        ensure!(self.has(flag::LOCKED), RmaSync, "a flush needs a lock");
        fence(SeqCst);
        let targets =
            only.map_or_else(|| self.unflushed_targets(&guard), |target| smallvec::smallvec![target]);
        self.flush_targets(
            &mut guard,
            targets.iter().copied().filter(|target| {
                !reads_only || target.has_reads.load(Relaxed) || target.has_long_accesses.load(Relaxed)
            }),
            false,
        )
    }
}
