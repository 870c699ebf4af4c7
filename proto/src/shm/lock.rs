//! The lock on one rank's part of a window. It records its holders, so that it outlives them.
//!
//! Ranks on the node take it themselves, and the daemon takes it for the ranks of other nodes. An
//! attempt never waits, and one that fails holds nothing: a waiting writer keeps no reader out.

use super::Local;
use super::atomic::Ordering::SeqCst;
use super::atomic::{AtomicU64, fence};
use crate::Proc;

/// The exclusive holder's number plus one.
const WRITER: usize = 0;
/// Set by one who found the lock busy and wants to be woken.
const WANTED: usize = 1;
/// A bit for the daemon, and then one for each rank of the node.
const READERS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Writer(Proc),
    Reader(Local),
    /// The daemon, for all readers on other nodes.
    RemoteReaders,
}

impl Holder {
    /// The process behind the holder, on a node whose processes start at `first`.
    pub fn proc(self, first: Proc) -> Option<Proc> {
        match self {
            Holder::Writer(proc) => Some(proc),
            Holder::Reader(local) => Some(Proc(first.0.wrapping_add(local.0 as u32))),
            Holder::RemoteReaders => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Acquired,
    /// Try again when woken.
    Busy,
    /// A process died holding it exclusively, and may have left the window half written.
    Poisoned,
}

#[derive(Clone, Copy)]
pub struct Lock<'a>(pub &'a [AtomicU64]);

impl Lock<'_> {
    /// The size of a lock on a node of so many ranks. Zeroed words are a free lock.
    pub fn words(ranks: usize) -> usize {
        READERS + (ranks + 1).div_ceil(64)
    }

    /// `wake` rings the node's ranks and its daemon.
    pub fn acquire(self, holder: Holder, is_dead: impl Fn(Holder) -> bool, wake: impl FnOnce()) -> Attempt {
        let mut obstacle = self.obstacle(holder, &is_dead);
        if obstacle == Some(Attempt::Busy) {
            self.0[WANTED].store(1, SeqCst);
            fence(SeqCst);
            obstacle = self.obstacle(holder, &is_dead);
        }
        if let Some(obstacle) = obstacle {
            return obstacle;
        }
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
        let Holder::Writer(_) = holder else { return None };
        for (index, word) in self.0[READERS..].iter().enumerate() {
            let mut bits = word.load(SeqCst);
            while bits != 0 {
                let local = (index * 64 + bits.trailing_zeros() as usize).checked_sub(1);
                if !local.is_some_and(|local| is_dead(Holder::Reader(Local(local)))) {
                    return Some(Attempt::Busy);
                }
                bits &= bits - 1;
            }
        }
        None
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::super::Words;
    use super::*;

    const WRITER: Holder = Holder::Writer(Proc(9));
    const READER: Holder = Holder::Reader(Local(70));

    #[test]
    fn readers_share_and_the_last_to_leave_wakes_a_writer() {
        let words = Words::private(Lock::words(100));
        let attempt = |holder| Lock(&words).acquire(holder, |_| false, || ());
        assert_eq!([READER, Holder::RemoteReaders].map(attempt), [Attempt::Acquired; 2]);
        for reader in [READER, Holder::RemoteReaders] {
            assert_eq!(attempt(WRITER), Attempt::Busy);
            let mut woken = false;
            Lock(&words).release(reader, || woken = true);
            assert!(woken);
        }
        assert_eq!([WRITER, READER].map(attempt), [Attempt::Acquired, Attempt::Busy]);
    }

    #[test]
    fn a_dead_reader_is_dropped_and_a_dead_writer_poisons() {
        let words = Words::private(Lock::words(100));
        let attempt = |holder, dead| Lock(&words).acquire(holder, |other| Some(other) == dead, || ());
        assert_eq!(attempt(READER, None), Attempt::Acquired);
        assert_eq!(attempt(WRITER, Some(READER)), Attempt::Acquired);
        assert_eq!(attempt(Holder::RemoteReaders, Some(WRITER)), Attempt::Poisoned);
    }
}
