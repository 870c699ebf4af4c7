//! What keeps the accumulates on one rank's memory atomic for each element.
//!
//! A short accumulate uses the processor's atomics, and any number run at once. A long one uses vector instructions, so it
//! must be alone: it holds the target's lock. To see each other, a short one raises a *claim* and then reads the lock, and a
//! long one takes the lock and then reads the claims. A claim lies on a line of its own process, so short accumulates share
//! nothing but their elements. A bit beside the lock tells whose claims are worth reading.
//!
//! The lock names its holder, so the daemon frees that of a dead rank. No call waits for more than some microseconds.

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Relaxed, Release, SeqCst};
use super::{LocalRank, Words};

/// Each rank has a row of words, and after them the daemon. It starts with the holder's row plus one, or 0.
const HOLDER: usize = 0;
/// Set while the rank waits for its own lock.
const WANTED: usize = 1;
/// A bit for each row. The claims follow on their own lines: one count for each target.
const CLAIMANTS: usize = 2;
const LINE_PAIR: usize = 16;
/// About as long as a holder needs.
const SPINS: u32 = if cfg!(loom) { 1 } else { 1 << 9 };

/// One process's view of the locks of a node's ranks.
pub struct UpdateLocks {
    words: Words,
    ranks: usize,
    /// This process's row.
    own: usize,
    claims: usize,
    row: usize,
    /// Has a rank poll, whatever its program is doing.
    wake: Box<dyn Fn(LocalRank) + Send + Sync>,
}

/// Leave to update elements of one rank's memory.
pub struct Update<'a> {
    locks: &'a UpdateLocks,
    target: usize,
    holds_lock: bool,
    is_alone: bool,
}

impl UpdateLocks {
    const fn layout(ranks: usize) -> (usize, usize) {
        let claims = (CLAIMANTS + (ranks + 1).div_ceil(64)).next_multiple_of(LINE_PAIR);
        (claims, claims + ranks.next_multiple_of(LINE_PAIR))
    }

    pub(super) const fn words(ranks: usize) -> usize {
        (ranks + 1) * UpdateLocks::layout(ranks).1
    }

    /// For a rank, or else for the daemon.
    pub(super) fn new(
        words: Words,
        ranks: usize,
        own: Option<LocalRank>,
        wake: impl Fn(LocalRank) + Send + Sync + 'static,
    ) -> UpdateLocks {
        let (claims, row) = UpdateLocks::layout(ranks);
        UpdateLocks { words, ranks, own: own.map_or(ranks, |rank| rank.0), claims, row, wake: Box::new(wake) }
    }

    /// The lock of rank 0 alone, for memory that only this process's threads update.
    pub fn private() -> UpdateLocks {
        UpdateLocks::new(Words::private(UpdateLocks::words(1)), 1, Some(LocalRank(0)), |_| ())
    }

    #[inline(always)]
    fn word(&self, row: usize, index: usize) -> &AtomicU64 {
        &self.words[row * self.row + index]
    }

    /// Starts an update, which wants to be alone if it `is_long`. `None` if another has held the lock for a while.
    #[inline]
    pub fn try_begin(&self, LocalRank(target): LocalRank, is_long: bool) -> Option<Update<'_>> {
        for _ in 0..SPINS {
            if self.word(target, HOLDER).load(SeqCst) == 0
                && let update @ Some(_) = if is_long { self.lock(target) } else { self.claim(target) }
            {
                return update;
            }
            std::hint::spin_loop();
        }
        None
    }

    /// As [`UpdateLocks::try_begin`] on this rank's own memory. If it fails, the rank is woken when the lock is free.
    pub fn begin_or_await(&self, is_long: bool) -> Option<Update<'_>> {
        let (own, wanted) = (LocalRank(self.own), self.word(self.own, WANTED));
        let update = self.try_begin(own, is_long).or_else(|| {
            wanted.store(1, SeqCst);
            self.try_begin(own, is_long)
        })?;
        if wanted.load(Relaxed) != 0 {
            wanted.store(0, Relaxed);
        }
        Some(update)
    }

    #[inline]
    fn claim(&self, target: usize) -> Option<Update<'_>> {
        self.word(self.own, self.claims + target).fetch_add(1, SeqCst);
        let update = Update { locks: self, target, holds_lock: false, is_alone: false };
        let (claimants, bit) = (self.word(target, CLAIMANTS + self.own / 64), 1 << (self.own % 64));
        store_load_fence();
        if claimants.load(SeqCst) & bit == 0 {
            claimants.fetch_or(bit, SeqCst);
            store_load_fence();
        }
        (self.word(target, HOLDER).load(SeqCst) == 0).then_some(update)
    }

    /// A claim that stays, as that of a stopped rank does, leaves this update to use atomics too.
    fn lock(&self, target: usize) -> Option<Update<'_>> {
        self.word(target, HOLDER).compare_exchange(0, self.own as u64 + 1, SeqCst, Relaxed).ok()?;
        let mut is_alone = true;
        store_load_fence();
        for index in 0..(self.ranks + 1).div_ceil(64) {
            let claimants = self.word(target, CLAIMANTS + index);
            let mut bits = if claimants.load(SeqCst) == 0 { 0 } else { claimants.swap(0, SeqCst) };
            store_load_fence();
            while bits != 0 {
                let row = (64 * index + bits.trailing_zeros() as usize).min(self.ranks);
                let claim = self.word(row, self.claims + target);
                if !(0..SPINS).any(|spins| is_zero(claim, spins > 0)) {
                    claimants.fetch_or(bits, SeqCst);
                    is_alone = false;
                    break;
                }
                bits &= bits - 1;
            }
        }
        Some(Update { locks: self, target, holds_lock: true, is_alone })
    }

    fn unlock(&self, target: usize) {
        self.word(target, HOLDER).swap(0, SeqCst);
        self.wake_if_wanted(target);
    }

    fn wake_if_wanted(&self, target: usize) {
        if self.word(target, WANTED).load(SeqCst) != 0 {
            (self.wake)(LocalRank(target));
        }
    }

    /// For the daemon: gives up all that a dead rank has held.
    pub fn release_dead(&self, LocalRank(dead): LocalRank) {
        for target in 0..self.ranks {
            let claim = self.word(dead, self.claims + target);
            if claim.load(SeqCst) != 0 {
                claim.store(0, SeqCst);
            }
            if self.word(target, HOLDER).load(SeqCst) == dead as u64 + 1 {
                // It may have taken the bits of claims that it had yet to read.
                (0..=self.ranks).for_each(|row| {
                    _ = self.word(target, CLAIMANTS + row / 64).fetch_or(1 << (row % 64), SeqCst)
                });
                self.word(target, HOLDER).store(0, SeqCst);
            }
            // It may also have died between freeing the lock and this.
            self.wake_if_wanted(target);
        }
    }
}

fn is_zero(word: &AtomicU64, after_a_pause: bool) -> bool {
    if after_a_pause {
        std::hint::spin_loop();
    }
    word.load(SeqCst) == 0
}

/// Sequentially consistent accesses need none, but `loom` models them as weaker than they are.
#[inline(always)]
fn store_load_fence() {
    #[cfg(loom)]
    super::atomic::fence(SeqCst);
}

impl Update<'_> {
    /// Whether no other update of the target runs meanwhile.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.is_alone
    }
}

impl Drop for Update<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.holds_lock {
            true => self.locks.unlock(self.target),
            false => {
                _ = self.locks.word(self.locks.own, self.locks.claims + self.target).fetch_sub(1, Release)
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::Arc;

    use super::*;

    const TARGET: LocalRank = LocalRank(0);

    /// Those of 70 ranks and the daemon, and a count of the target's wake-ups.
    fn node() -> (Vec<UpdateLocks>, Arc<AtomicU64>) {
        let (words, wakes) = (Words::private(UpdateLocks::words(70)), Arc::new(AtomicU64::new(0)));
        let open = |own| {
            let wakes = wakes.clone();
            UpdateLocks::new(words.clone(), 70, own, move |rank| {
                _ = wakes.fetch_add((rank == TARGET).into(), SeqCst)
            })
        };
        ((0..70).map(LocalRank).map(Some).chain([None]).map(open).collect(), wakes)
    }

    #[test]
    fn a_long_update_is_alone_unless_a_short_one_lasts() {
        let (locks, _) = node();
        let short = [1, 69, 70].map(|row| locks[row].try_begin(TARGET, false).unwrap());
        for ending in short {
            assert!(!locks[2].try_begin(TARGET, true).unwrap().is_alone());
            assert!(locks[2].try_begin(LocalRank(1), true).unwrap().is_alone());
            drop(ending);
        }
        let long = locks[2].try_begin(TARGET, true).unwrap();
        assert!(long.is_alone());
        assert!([false, true].iter().all(|&is_long| locks[3].try_begin(TARGET, is_long).is_none()));
    }

    #[test]
    fn a_dead_rank_holds_nothing_and_a_rank_that_waits_for_its_lock_is_woken() {
        let (locks, wakes) = node();
        let long = locks[1].try_begin(TARGET, true);
        assert!(locks[0].begin_or_await(false).is_none());
        drop(long);
        assert_eq!(wakes.load(SeqCst), 1);

        for is_long in [false, true] {
            std::mem::forget(locks[65].try_begin(TARGET, is_long));
            locks[70].release_dead(LocalRank(65));
            assert!(locks[0].begin_or_await(true).unwrap().is_alone());
        }
    }
}
