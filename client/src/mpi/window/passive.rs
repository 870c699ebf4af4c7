//! Passive-target epochs: locks and flushes. Neither needs the target to call the library.
//!
//! A rank takes a lock on its own node itself, and asks the daemon for one on another.
//!
//! Writers that lock several ranks avoid deadlock by taking them in order. So `lock_all` never waits for one rank's
//! lock while it holds that of a later one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use outrigger_proto::rma::Action;
use outrigger_proto::shm::{Attempt, Holder, LocalRank, Lock, LockMode, LockRequest, NAP, Time};

use super::{Server, Target, Window, epoch};
use crate::base::object::flag;
use crate::base::process::corrupt;
use crate::base::threads::lock;
use crate::progress::{Guard, enter};
use crate::protocol::one_sided::poisoned;
use crate::runtime::{Needs, Reason, ticks_are_wanted};
use crate::{Peer, Result, ensure};

/// `lock_all` tries so many locks on other nodes at once.
const BATCH: usize = 256;

impl Window {
    /// The target's lock and this rank as its holder, if it is on this node.
    fn local_lock(&self, target: &Target, epoch: u8) -> Option<(Lock<'static>, Holder)> {
        let process = self.session.process;
        let words = process.pools.words(
            process.local(target.proc)?,
            target.lock,
            Lock::words(process.neighbours.len()),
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
            _ if epoch == epoch::UNCHECKED => {
                let mut guard = enter();
                guard.poll_if_due();
                guard.check(self, Needs::Peer(target.proc))?
            }
            None => {
                let mut guard = enter();
                guard.poll_if_due();
                let action = if epoch == epoch::SHARED { Action::LockShared } else { Action::LockExclusive };
                let token = self.ask_daemon(&mut guard, target, action);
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
                            .proc(process.proc_of(LocalRank(0)))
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
    fn release(&self, guard: &mut Guard, target: &Target) -> Result<()> {
        let epoch = target.epoch.swap(epoch::NONE, Relaxed);
        let local = self.local_lock(target, epoch);
        let asks_daemon = epoch > epoch::UNCHECKED && local.is_none();
        // The daemon's answer to the unlock covers what it was sent before, but not what the rank was.
        let needs_flush = !asks_daemon
            || target.has_long_accesses.load(Relaxed)
            || target.last[Server::Rank as usize].load(Relaxed) != 0;
        let mut outcome = self.flush_targets(guard, needs_flush.then_some(target).into_iter(), false);
        if asks_daemon {
            let token = self.ask_daemon(guard, target, Action::Unlock);
            outcome = outcome.and(guard.wait_for(token).into_result());
            outcome = outcome.and(self.flush_targets(guard, [target].into_iter(), false));
        } else if let Some((lock, holder)) = local.filter(|_| epoch > epoch::UNCHECKED) {
            lock.release(holder, || self.session.process.wake_all());
        }
        fence(SeqCst);
        outcome.and_then(|()| guard.check(self, Needs::Peer(target.proc)))
    }

    /// Counts a lock that is about to be taken, or `lock_all`.
    fn begin_lock(&self, is_all: bool) -> Result<()> {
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

    fn end_lock(&self) {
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
    pub fn lock(&self, rank: impl Into<Peer>, mode: impl Into<Option<LockMode>>) -> Result<()> {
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
    pub fn unlock(&self, rank: impl Into<Peer>) -> Result<()> {
        let Some(target) = self.target(rank.into())? else { return Ok(()) };
        let is_locked =
            target.epoch.load(Relaxed) >= epoch::UNCHECKED && self.epoch.load(Relaxed) == epoch::NONE;
        ensure!(is_locked, RmaSync, "the target is not locked");
        let mut released = self.release(&mut enter(), target);
        if self.has_unlocked_accesses.load(Relaxed) {
            released = released.and(self.flush_targets(&mut enter(), self.targets.iter(), false));
        }
        self.end_lock();
        self.tick();
        released
    }

    /// `MPI_Win_lock_all`: opens an epoch on every rank, with shared locks unless it is `unchecked`
    /// (`MPI_MODE_NOCHECK`).
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.begin_lock(true)?;
        let (mut guard, epoch) = (enter(), if unchecked { epoch::UNCHECKED } else { epoch::SHARED });
        guard.poll_if_due();
        self.epoch.store(epoch, Relaxed);
        let checked = guard.check(self, Needs::Object);
        drop(guard);
        let outcome = checked.and_then(|()| {
            self.targets.chunk_by(|one, next| self.is_remote(one) && self.is_remote(next)).try_for_each(
                |run| match run {
                    [one] if self.is_dead(one) => Ok(()),
                    [local] if !self.is_remote(local) => {
                        self.ignore_if_dead(local, self.acquire(local, epoch))
                    }
                    _ if unchecked => Ok(()),
                    remote => self.lock_remote_shared(remote),
                },
            )
        });
        outcome.inspect_err(|_| drop(self.unlock_all()))
    }

    fn is_remote(&self, target: &Target) -> bool {
        self.session.process.local(target.proc).is_none()
    }

    /// `lock_all` skips a dead rank. Only an access to it fails.
    fn is_dead(&self, target: &Target) -> bool {
        self.has(flag::HAS_FAILED_MEMBER) && enter().links.is_dead(target.proc)
    }

    fn ignore_if_dead(&self, target: &Target, locked: Result<()>) -> Result<()> {
        locked.or_else(|error| if self.is_dead(target) { Ok(()) } else { Err(error) })
    }

    /// Takes the shared locks of ranks on other nodes.
    fn lock_remote_shared(&self, mut targets: &[Target]) -> Result<()> {
        while !targets.is_empty() {
            let batch = &targets[..targets.len().min(BATCH)];
            let Some(busy) = self.try_remote_shared(batch)? else {
                targets = &targets[batch.len()..];
                continue;
            };
            // Any fault shows again when these locks are next asked for.
            let _ = self.unlock_remote_shared(&mut enter(), &batch[busy + 1..]);
            self.ignore_if_dead(&batch[busy], self.acquire(&batch[busy], epoch::SHARED))?;
            targets = &targets[busy + 1..];
        }
        Ok(())
    }

    /// Takes those of their locks that are free, all at once. Gives the index of the first that is not.
    fn try_remote_shared(&self, targets: &[Target]) -> Result<Option<usize>> {
        let ask = |target| self.ask_daemon(&mut enter(), target, Action::TryLockShared);
        let live = targets.iter().enumerate().filter(|(_, target)| !self.is_dead(target));
        let asked: Vec<_> = live.map(|(index, target)| (index, target, ask(target))).collect();
        let (mut outcome, mut busy) = (Ok(()), None);
        for (index, target, token) in asked {
            let answer = enter().wait_for(token);
            if answer.error.is_none() && answer.status.cancelled {
                busy.get_or_insert(index);
            } else {
                let locked = answer.into_result().map(|()| target.epoch.store(epoch::SHARED, Relaxed));
                outcome = outcome.and(self.ignore_if_dead(target, locked));
            }
        }
        outcome.map(|()| busy)
    }

    /// Gives up the shared locks that it has of those on other nodes, all at once.
    fn unlock_remote_shared(&self, guard: &mut Guard, targets: &[Target]) -> Result<()> {
        let mut unlocks = Vec::new();
        for target in targets {
            if target.epoch.load(Relaxed) == epoch::SHARED && self.is_remote(target) {
                target.epoch.store(epoch::NONE, Relaxed);
                unlocks.push(self.ask_daemon(guard, target, Action::Unlock));
            }
        }
        unlocks.into_iter().map(|token| guard.wait_for(token).into_result()).fold(Ok(()), Result::and)
    }

    /// `MPI_Win_unlock_all`: completes all accesses, and closes the epoch of [`Window::lock_all`].
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(self.epoch.load(Relaxed) >= epoch::UNCHECKED, RmaSync, "lock_all has not been called");
        let mut guard = enter();
        let mut outcome = self.flush_targets(&mut guard, self.targets.iter(), false);
        if !self.is_local {
            outcome = outcome.and(self.unlock_remote_shared(&mut guard, &self.targets));
        }
        for target in self.targets.iter().filter(|target| target.epoch.load(Relaxed) != epoch::NONE) {
            outcome = outcome.and(self.release(&mut guard, target));
        }
        self.epoch.store(epoch::NONE, Relaxed);
        self.end_lock();
        outcome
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
    pub fn flush(&self, rank: impl Into<Peer>) -> Result<()> {
        let Some(target) = self.target(rank.into())? else { return Ok(()) };
        if target.is_flushed() && target.epoch.load(Relaxed) >= epoch::UNCHECKED && !self.has(flag::FAULT) {
            fence(SeqCst);
            self.tick();
            return Ok(());
        }
        self.flush_one(target, false)
    }

    /// `MPI_Win_flush_local`: waits only until the buffers of the accesses to a rank may be used again.
    pub fn flush_local(&self, rank: impl Into<Peer>) -> Result<()> {
        self.target(rank.into())?.map_or(Ok(()), |target| self.flush_one(target, true))
    }

    #[inline(never)]
    fn flush_one(&self, target: &Target, reads_only: bool) -> Result<()> {
        self.flush_some(std::slice::from_ref(target), reads_only, Needs::Peer(target.proc))
    }

    /// `MPI_Win_flush_all`: [`Window::flush`] for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_some(&self.targets, false, Needs::Object)
    }

    /// `MPI_Win_flush_local_all`: [`Window::flush_local`] for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_some(&self.targets, true, Needs::Object)
    }

    fn flush_some(&self, targets: &[Target], reads_only: bool, needs: Needs) -> Result<()> {
        self.tick();
        let mut guard = enter();
        self.check_before_flush(&mut guard, needs)?;
        ensure!(self.has(flag::LOCKED), RmaSync, "a flush needs a lock");
        fence(SeqCst);
        self.flush_targets(
            &mut guard,
            targets.iter().filter(|target| {
                !reads_only || target.has_reads.load(Relaxed) || target.has_long_accesses.load(Relaxed)
            }),
            false,
        )
    }
}
