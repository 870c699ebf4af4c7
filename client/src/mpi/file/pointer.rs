//! The shared file pointer. It counts bytes of the stream, since the members' etypes may differ.
//!
//! Independent accesses add to a [counter](super::counter), and the pointer is that count plus a shift
//! which all members know. A collective call sets the pointer by changing the shift: the count is then
//! the largest that any member has seen, which they find by an allgather.
//!
//! An access takes its place as it is called, so that accesses which a message or a barrier has put in
//! order lie in that order. It waits in the file's queue only behind a pending call that uses the pointer.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex};

use super::counter::{Counter, Counters};
use super::{FILE_ACCESS, File, OpenFile};
use crate::Result;
use crate::base::threads::lock;
use crate::mpi::request::{Plan, Task};
use crate::progress::Schedule;

pub(super) struct SharedPointer {
    counters: Counters,
    known: Mutex<Known>,
    /// How many [`Queued`] there are. It grows only under `entry`.
    queued: AtomicUsize,
    /// Held while a call moves the pointer ahead of the queue. It is never locked inside the engine.
    entry: Mutex<()>,
}

struct Known {
    /// The last count that this rank has seen.
    count: u64,
    shift: u64,
}

/// Held by a call that will use the pointer once it has the file's guard.
pub(super) struct Queued(Arc<OpenFile>);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.pointer.queued.fetch_sub(1, AcqRel);
    }
}

/// Where in the stream an independent access starts.
pub(super) enum StartPosition {
    /// A fault is reported when the access is completed.
    Known(Result<u64>),
    /// At the shared pointer, once the access has the file's guard.
    Queued(Queued),
}

impl StartPosition {
    /// For an access of so many bytes that has the file's guard.
    pub async fn resolve(self, schedule: Schedule<'_>, bytes: usize) -> Result<u64> {
        match self {
            StartPosition::Known(start) => start,
            StartPosition::Queued(queued) => queued.0.pointer.advance(schedule, bytes).await,
        }
    }
}

impl SharedPointer {
    pub fn new(counters: Counters, position: u64) -> SharedPointer {
        let known = Mutex::new(Known { count: 0, shift: position });
        SharedPointer { counters, known, queued: AtomicUsize::new(0), entry: Mutex::new(()) }
    }

    /// What this rank posts in an allgather that sets the pointer.
    pub fn count(&self) -> u64 {
        lock(&self.known).count
    }

    /// Where the pointer is at a count.
    pub fn position(&self, count: u64) -> u64 {
        count.wrapping_add(lock(&self.known).shift)
    }

    /// All members do this after the same allgather, in which `count` was the largest.
    pub fn set(&self, count: u64, position: u64) {
        *lock(&self.known) = Known { count, shift: position.wrapping_sub(count) };
    }

    /// Moves it on, and gives its former position.
    async fn advance(&self, schedule: Schedule<'_>, bytes: usize) -> Result<u64> {
        let former = self.counters.add(schedule, Counter::Pointer, bytes as u64).await?;
        lock(&self.known).count = former + bytes as u64;
        Ok(self.position(former))
    }
}

impl File {
    /// For a collective call that sets the shared pointer.
    pub(super) fn queue_for_pointer(&self) -> Queued {
        let _entry = lock(&self.open.pointer.entry);
        self.open.pointer.queued.fetch_add(1, AcqRel);
        Queued(self.open.clone())
    }

    /// For an independent access of so many bytes at the shared pointer. It may wait for a daemon.
    pub(super) fn start_at_pointer(&self, bytes: usize) -> StartPosition {
        let entry = lock(&self.open.pointer.entry);
        if self.open.pointer.queued.load(Acquire) > 0 {
            drop(entry);
            return StartPosition::Queued(self.queue_for_pointer());
        }
        let open = self.open.clone();
        let advance =
            Task::new(FILE_ACCESS, async move |schedule| open.pointer.advance(*schedule, bytes).await);
        StartPosition::Known(advance.run(Some(self)))
    }
}
