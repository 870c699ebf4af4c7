//! The passive-target epoch on all ranks.
//!
//! Writers that lock several ranks avoid deadlock by taking them in order. So `lock_all` never waits for one rank's
//! lock while it holds that of a later one. It keeps the locks that it holds on other nodes as ranges of ranks, so only
//! the ranks that are accessed there get a [`Target`].

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::rma::Action;
use rangemap::RangeSet;

use super::{Target, Window, epoch};
use crate::base::object::flag;
use crate::base::profile;
use crate::base::threads::lock;
use crate::progress::{Guard, enter};
use crate::runtime::Needs;
use crate::{Result, ensure};

/// So many locks on other nodes are tried or given up at once.
const BATCH: usize = 256;

/// The ranks on other nodes in the epoch of `lock_all`.
#[derive(Default)]
pub(super) struct RemoteEpoch {
    /// Those whose shared locks it holds.
    locked: RangeSet<usize>,
    /// Those that have been accessed. Their targets have the epoch [`epoch::UNCHECKED`].
    opened: Vec<usize>,
}

fn batches(ranks: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    ranks.clone().step_by(BATCH).map(move |first| first..ranks.end.min(first + BATCH))
}

impl Window {
    /// `MPI_Win_lock_all`: opens an epoch on every rank, with shared locks unless it is `unchecked`
    /// (`MPI_MODE_NOCHECK`).
    #[track_caller]
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        let _call = profile::call("Window::lock_all");
        self.begin_lock(true)?;
        let (mut guard, epoch) = (enter(), if unchecked { epoch::UNCHECKED } else { epoch::SHARED });
        guard.poll_if_due();
        self.epoch.store(epoch, Relaxed);
        let checked = guard.check(self, Needs::Object);
        drop(guard);
        checked.and_then(|()| self.lock_in_order(epoch)).inspect_err(|_| drop(self.unlock_all()))
    }

    fn lock_in_order(&self, epoch: u8) -> Result<()> {
        let lock_remote =
            |ranks| if epoch == epoch::SHARED { self.lock_remote_shared(ranks) } else { Ok(()) };
        let mut next = 0;
        for local in self.targets.all_local() {
            lock_remote(next..local.rank)?;
            next = local.rank + 1;
            if !self.is_dead(local.rank) {
                self.ignore_if_dead(local.rank, self.acquire(local, epoch))?;
            }
        }
        lock_remote(next..self.size())
    }

    /// For the first access to a rank on another node.
    pub(super) fn open_under_lock_all(&self, target: &Target) {
        target.epoch.store(epoch::UNCHECKED, Relaxed);
        lock(&self.remote_epoch).opened.push(target.rank);
    }

    /// `lock_all` skips a dead rank. Only an access to it fails.
    fn is_dead(&self, rank: usize) -> bool {
        self.has(flag::HAS_FAILED_MEMBER) && enter().links.is_dead(self.group().proc(rank))
    }

    fn ignore_if_dead(&self, rank: usize, locked: Result<()>) -> Result<()> {
        locked.or_else(|error| if self.is_dead(rank) { Ok(()) } else { Err(error) })
    }

    /// Notes the daemon's answer to a request for a rank's lock.
    fn take_grant(&self, rank: usize, answer: Result<()>) -> Result<()> {
        self.ignore_if_dead(rank, answer.map(|()| lock(&self.remote_epoch).locked.insert(rank..rank + 1)))
    }

    /// Takes the shared locks of ranks on other nodes.
    #[inline]
    fn lock_remote_shared(&self, mut ranks: Range<usize>) -> Result<()> {
        while let Some(batch) = batches(ranks.clone()).next() {
            let Some(busy) = self.try_remote_shared(batch.clone())? else {
                ranks.start = batch.end;
                continue;
            };
            let mut guard = enter();
            // Any fault shows again when these locks are next asked for.
            let _ = self.unlock_remote_shared(&mut guard, busy + 1);
            let token = self.ask_daemon(&mut guard, self.group().proc(busy), Action::LockShared);
            let answer = guard.wait_for(token).into_result();
            drop(guard);
            self.take_grant(busy, answer)?;
            ranks.start = busy + 1;
        }
        Ok(())
    }

    /// Takes those of their locks that are free, all at once. Gives the first rank whose lock is not.
    fn try_remote_shared(&self, ranks: Range<usize>) -> Result<Option<usize>> {
        let ask =
            |rank| (rank, self.ask_daemon(&mut enter(), self.group().proc(rank), Action::TryLockShared));
        let asked: Vec<_> = ranks.filter(|&rank| !self.is_dead(rank)).map(ask).collect();
        let (mut outcome, mut busy) = (Ok(()), None);
        for (rank, token) in asked {
            let answer = enter().wait_for(token);
            if answer.error.is_none() && answer.status.cancelled {
                busy.get_or_insert(rank);
            } else {
                outcome = outcome.and(self.take_grant(rank, answer.into_result()));
            }
        }
        outcome.map(|()| busy)
    }

    /// Gives up the shared locks that it has on other nodes, from the rank `first` on.
    fn unlock_remote_shared(&self, guard: &mut Guard, first: usize) -> Result<()> {
        let (from_first, mut epoch) = (first..usize::MAX, lock(&self.remote_epoch));
        let held: Vec<_> =
            epoch.locked.overlapping(&from_first).map(|run| run.start.max(first)..run.end).collect();
        epoch.locked.remove(from_first);
        drop(epoch);
        let (mut ranks, mut outcome) = (held.into_iter().flatten().peekable(), Ok(()));
        while ranks.peek().is_some() {
            let unlock = |rank| self.ask_daemon(guard, self.group().proc(rank), Action::Unlock);
            let unlocks: Vec<_> = ranks.by_ref().take(BATCH).map(unlock).collect();
            outcome = unlocks
                .into_iter()
                .map(|token| guard.wait_for(token).into_result())
                .fold(outcome, Result::and);
        }
        outcome
    }

    /// `MPI_Win_unlock_all`: completes all accesses, and closes the epoch of [`Window::lock_all`].
    #[track_caller]
    pub fn unlock_all(&self) -> Result<()> {
        let _call = profile::call("Window::unlock_all");
        ensure!(self.epoch.load(Relaxed) >= epoch::UNCHECKED, RmaSync, "lock_all has not been called");
        let (mut guard, mut opened) = (enter(), Vec::new());
        let mut outcome = self.flush_all_targets(&mut guard, false);
        if !self.is_local {
            outcome = outcome.and(self.unlock_remote_shared(&mut guard, 0));
            opened = std::mem::take(&mut lock(&self.remote_epoch).opened);
        }
        let targets = self.targets.all_local().iter().chain(opened.into_iter().map(|rank| self.member(rank)));
        for target in targets.filter(|target| target.epoch.load(Relaxed) != epoch::NONE) {
            outcome = outcome.and(self.release(&mut guard, target));
        }
        self.epoch.store(epoch::NONE, Relaxed);
        self.end_lock();
        outcome
    }
}
