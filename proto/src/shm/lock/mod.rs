//! The lock on one rank's part of a window. It records its holders, so that it survives their deaths.
//!
//! Ranks on the node take it themselves, and the daemon takes it for the ranks of other nodes. An attempt
//! never waits, and one that fails holds nothing.
//!
//! No one starves, since the longest waiter notes itself as the next, and others leave a free lock to it. If
//! it is a writer, new readers also stay out, so that those inside drain. They do that only for limited
//! spells, as a reader inside may be waiting for one outside. Neither rule keeps anyone out for good, so
//! neither can cause a deadlock.

use rustix::time::{ClockId, clock_gettime};

use super::LocalRank;
use super::atomic::Ordering::SeqCst;
use super::atomic::{AtomicU64, fence};
use crate::Proc;

/// The exclusive holder's number plus one.
const WRITER: usize = 0;
/// Set by one who found the lock busy and wants to be woken.
const WANTED: usize = 1;
/// The [`Turn`] of the longest waiter, or 0; and the [`Time`] at which it was noted.
const NEXT: usize = 2;
const NOTED: usize = 3;
/// A bit for the daemon, and then one for each rank of the node.
const READERS: usize = 4;

/// A waiter has no precedence for so many milliseconds, as handing a lock over in order is slow.
const GRACE: u32 = 2;
/// For so many milliseconds a writer first keeps readers out, and a free lock is left to a waiter that may be
/// stopped.
const PATIENCE: u32 = 32;

/// Milliseconds on the node's clock, modulo 2³⁰.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub(super) u32);

impl Time {
    const MASK: u32 = (1 << 30) - 1;

    /// Reads the monotonic clock.
    pub fn now() -> Time {
        let now = clock_gettime(ClockId::Monotonic);
        Time((now.tv_sec * 1000 + now.tv_nsec / 1_000_000) as u32)
    }

    /// 0 if `earlier` is later.
    fn since(self, earlier: Time) -> u32 {
        Some(self.0.wrapping_sub(earlier.0) & Time::MASK).filter(|&age| age <= Time::MASK / 2).unwrap_or(0)
    }
}

/// Whether a writer that has been next for so long keeps new readers out now. It does at first, and again
/// each time that its wait has doubled, for a quarter of that wait. So in the end it outlasts readers of any
/// length.
fn is_spell(waited: u32) -> bool {
    waited < PATIENCE || waited >> (waited.ilog2() - 2) == 4
}

/// A waiter, as the lock notes it.
#[derive(Clone, Copy)]
struct Turn {
    proc: Proc,
    is_writer: bool,
    since: Time,
}

impl Turn {
    fn of(word: u64) -> Option<Turn> {
        let (proc, since) = (Proc((word >> 32) as u32), Time(word as u32 >> 2));
        (word & 1 != 0).then_some(Turn { proc, is_writer: word & 2 != 0, since })
    }

    fn word(self) -> u64 {
        u64::from(self.proc.0) << 32 | u64::from(self.since.0 << 2) | u64::from(self.is_writer) << 1 | 1
    }
}

/// One process's request for a lock, kept from one attempt to the next.
pub struct LockRequest {
    proc: Proc,
    holder: Holder,
    waits_since: Option<Time>,
    /// Since when it has been leaving the free lock to the next waiter, and that waiter's word.
    yields_since: Option<(Time, u64)>,
}

impl LockRequest {
    /// A request of `proc`, which would hold the lock as `holder`.
    pub fn new(proc: Proc, holder: Holder) -> LockRequest {
        LockRequest { proc, holder, waits_since: None, yields_since: None }
    }

    /// Counts the request's wait from `time`, for one that is queued before its first attempt.
    pub fn waiting_since(self, time: Time) -> LockRequest {
        LockRequest { waits_since: Some(time), ..self }
    }

    fn is_writer(&self) -> bool {
        matches!(self.holder, Holder::Writer(_))
    }
}

/// Whether others may hold a window's lock at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Others may hold it in this mode too, as with `MPI_LOCK_SHARED`.
    Shared,
    /// No one else may hold it, as with `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
}

/// Who holds a lock, as the lock records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A process of any node, exclusively.
    Writer(Proc),
    /// A rank of this node, shared.
    Reader(LocalRank),
    /// The daemon, for all readers on other nodes.
    RemoteReaders,
}

impl Holder {
    /// The process behind the holder, given that in each seat.
    pub fn proc(self, occupant: impl FnOnce(LocalRank) -> Option<Proc>) -> Option<Proc> {
        match self {
            Holder::Writer(proc) => Some(proc),
            Holder::Reader(local) => occupant(local),
            Holder::RemoteReaders => None,
        }
    }
}

/// The result of [`Lock::acquire`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// The caller holds the lock.
    Acquired,
    /// Try again when woken.
    Busy,
    /// It is another's turn. Try again when woken, or within a [`NAP`](super::NAP).
    Deferred,
    /// A process died holding it exclusively, and may have left the window half written.
    Poisoned,
}

/// A window's lock, in [`Lock::words`] words of shared memory.
#[derive(Clone, Copy)]
pub struct Lock<'a>(pub &'a [AtomicU64]);

impl Lock<'_> {
    /// The size of a lock on a node of so many ranks. Zeroed words are a free lock.
    pub fn words(ranks: usize) -> usize {
        READERS + (ranks + 1).div_ceil(64)
    }

    /// Tries once to take the lock. `wake` rings the node's ranks and its daemon. The clock is read only if
    /// someone waits.
    pub fn acquire(
        self,
        request: &mut LockRequest,
        now: impl Fn() -> Time,
        is_dead: impl Fn(Holder) -> bool,
        wake: impl FnOnce(),
    ) -> Attempt {
        let holder = request.holder;
        // The daemon has one bit for all its readers, so it may be inside already.
        let is_inside = holder == Holder::RemoteReaders && self.0[READERS].load(SeqCst) & 1 != 0;
        let look = |request: &mut LockRequest| {
            let obstacle = self.obstacle(holder, &is_dead).filter(|_| !is_inside);
            obstacle.or_else(|| self.must_yield(request, &now, &is_dead).then_some(Attempt::Deferred))
        };
        let mut obstacle = look(request);
        if matches!(obstacle, Some(Attempt::Busy | Attempt::Deferred)) {
            self.queue(request, now(), &is_dead);
            self.0[WANTED].store(1, SeqCst);
            fence(SeqCst);
            obstacle = look(request);
        }
        let attempt = match obstacle {
            None if is_inside => Attempt::Acquired,
            None => self.enter(holder, is_dead, wake),
            Some(obstacle) => obstacle,
        };
        if matches!(attempt, Attempt::Acquired | Attempt::Poisoned) {
            self.withdraw(request);
        }
        attempt
    }

    /// Gives up a request, so that others no longer leave the lock to it.
    pub fn withdraw(self, request: &LockRequest) {
        let word = self.0[NEXT].load(SeqCst);
        if Turn::of(word).is_some_and(|next| next.proc == request.proc) {
            let _ = self.0[NEXT].compare_exchange(word, 0, SeqCst, SeqCst);
        }
    }

    /// Notes the request as the next, unless another has waited as long.
    fn queue(self, request: &mut LockRequest, now: Time, is_dead: impl Fn(Holder) -> bool) {
        let since = *request.waits_since.get_or_insert(now);
        let word = self.0[NEXT].load(SeqCst);
        if Turn::of(word).is_none_or(|next| next.since.since(since) > 0 || is_dead(Holder::Writer(next.proc)))
        {
            let turn = Turn { proc: request.proc, is_writer: request.is_writer(), since };
            self.0[NOTED].store(now.0.into(), SeqCst);
            let _ = self.0[NEXT].compare_exchange(word, turn.word(), SeqCst, SeqCst);
        }
    }

    /// Whether a request that no holder keeps out must let another go first.
    fn must_yield(
        self,
        request: &mut LockRequest,
        now: impl Fn() -> Time,
        is_dead: impl Fn(Holder) -> bool,
    ) -> bool {
        let word = self.0[NEXT].load(SeqCst);
        let is_rival = |next: &Turn| {
            next.proc != request.proc
                && (next.is_writer || request.is_writer())
                && !is_dead(Holder::Writer(next.proc))
        };
        if Turn::of(word).filter(is_rival).is_none() {
            return false;
        }
        let (noted, now) = (Time(self.0[NOTED].load(SeqCst) as u32), now());
        if now.since(noted) < GRACE {
            return false;
        }
        if self.has_readers(is_dead) {
            request.yields_since = None;
            return is_spell(now.since(noted));
        }
        request.yields_since.take_if(|(_, other)| *other != word);
        let is_stopped = now.since(request.yields_since.get_or_insert((now, word)).0) >= PATIENCE;
        if is_stopped {
            // It notes itself again at its next attempt.
            let _ = self.0[NEXT].compare_exchange(word, 0, SeqCst, SeqCst);
        }
        !is_stopped
    }

    fn enter(self, holder: Holder, is_dead: impl Fn(Holder) -> bool, wake: impl FnOnce()) -> Attempt {
        // Declare, then look again: of two who do so at once, at least one sees the other.
        let declared = match holder {
            Holder::Writer(proc) => {
                self.0[WRITER].compare_exchange(0, u64::from(proc.0) + 1, SeqCst, SeqCst).is_ok()
            }
            reader => {
                let (word, bit) = self.bit(reader);
                word.fetch_or(bit, SeqCst);
                true
            }
        };
        fence(SeqCst);
        if declared && self.obstacle(holder, &is_dead).is_none() {
            return Attempt::Acquired;
        }
        // Both may have stepped back, so wake all, the caller too, to try again.
        if declared {
            self.release(holder, || ());
        }
        wake();
        Attempt::Busy
    }

    /// Releases what `holder` has acquired, and calls `wake` if anyone has found the lock busy.
    pub fn release(self, holder: Holder, wake: impl FnOnce()) {
        match holder {
            Holder::Writer(_) => self.0[WRITER].swap(0, SeqCst),
            reader => {
                let (word, bit) = self.bit(reader);
                word.fetch_and(!bit, SeqCst)
            }
        };
        fence(SeqCst);
        if self.0[WANTED].load(SeqCst) != 0 && self.0[WANTED].swap(0, SeqCst) != 0 {
            wake();
        }
    }

    fn bit(&self, reader: Holder) -> (&AtomicU64, u64) {
        let index = if let Holder::Reader(local) = reader { local.0 + 1 } else { 0 };
        (&self.0[READERS + index / 64], 1 << (index % 64))
    }

    /// What keeps `holder` out, apart from its own declaration.
    fn obstacle(self, holder: Holder, is_dead: impl Fn(Holder) -> bool) -> Option<Attempt> {
        let writer = self.0[WRITER].load(SeqCst).checked_sub(1).map(|proc| Holder::Writer(Proc(proc as u32)));
        if let Some(writer) = writer.filter(|&writer| writer != holder) {
            return Some(if is_dead(writer) { Attempt::Poisoned } else { Attempt::Busy });
        }
        (matches!(holder, Holder::Writer(_)) && self.has_readers(is_dead)).then_some(Attempt::Busy)
    }

    fn has_readers(self, is_dead: impl Fn(Holder) -> bool) -> bool {
        for (index, word) in self.0[READERS..].iter().enumerate() {
            let mut bits = word.load(SeqCst);
            while bits != 0 {
                let local = (index * 64 + bits.trailing_zeros() as usize).checked_sub(1);
                if !local.is_some_and(|local| is_dead(Holder::Reader(LocalRank(local)))) {
                    return true;
                }
                bits &= bits - 1;
            }
        }
        false
    }
}

#[cfg(all(test, not(loom)))]
mod tests;
