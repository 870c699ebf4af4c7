//! Atomic mode.
//!
//! Each access locks the bytes that it spans, which costs little and outlives any member. But a file
//! system may have no locks, or keep them to a node and not say so, as Lustre with `localflock` and NFS
//! with `nolock` do. So the members try a lock first. Unless all of them see it, their accesses run
//! one at a time, under a ticket lock of the library's.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::allgather::allgather;
use super::counter::Counter;
use super::queue::FileGuard;
use super::transfer::FileTransfer;
use super::{File, Mode};
use crate::Result;
use crate::mpi::request::Blocking;

/// A rank with a ticket sleeps so long for each that is ahead of it before it looks again, up to a limit.
const PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Collective: whether all members see a lock that rank 0 takes.
async fn probe_locks(guard: &FileGuard<'_>) -> Result<bool> {
    let (schedule, object) = (guard.schedule, guard.schedule.object());
    let (salt, is_holder) = (object.id.bits() as u32 ^ (object.id.bits() >> 64) as u32, object.rank() == 0);
    let holds = is_holder && guard.on_disk(move |file| file.lock_spare_byte(salt)).await.unwrap_or(false);
    let tried = async {
        allgather(schedule, Ok([])).await?;
        let sees = holds
            || !is_holder
                && guard.on_disk(move |file| file.is_spare_byte_locked(salt)).await.unwrap_or(false);
        Ok(allgather(schedule, Ok([sees.into()])).await?.min(0) == 1)
    };
    let reaches_all = tried.await;
    if holds {
        // No access needs that byte, and closing the file unlocks it too.
        let _ = guard.on_disk(move |file| file.unlock_spare_byte(salt)).await;
    }
    reaches_all
}

async fn take_ticket_lock(guard: &FileGuard<'_>) -> Result<()> {
    let (schedule, counters) = (guard.schedule, guard.open.counters);
    let ticket = counters.add(schedule, Counter::Tickets, 1).await?;
    loop {
        let ahead = ticket - counters.add(schedule, Counter::Served, 0).await?;
        if ahead == 0 {
            return Ok(());
        }
        let pause = LONGEST_PAUSE.min(PAUSE * ahead as u32);
        let sleep = move || {
            std::thread::sleep(pause);
            Ok(())
        };
        // The ticket must be served even if no thread can be had to sleep.
        let _ = schedule.offload(sleep).await;
    }
}

impl<'s> FileGuard<'s> {
    /// Runs a transfer from `start` in the stream, and gives how many bytes of its buffer were moved.
    pub async fn transfer(&self, mut transfer: FileTransfer<'s>, start: u64) -> Result<usize> {
        let lacks_locks = transfer.is_atomic && self.open.has_locks.get() == Some(&false);
        transfer.is_atomic &= !lacks_locks;
        let needs_ticket = lacks_locks && transfer.bytes > 0 && !self.open.mode.has(Mode::RDONLY);
        if needs_ticket {
            take_ticket_lock(self).await?;
        }
        let done = self.on_disk(move |file| transfer.run(file, start)).await;
        if needs_ticket {
            // Only a fault makes this fail, and that ends the others' waits too.
            let _ = self.open.counters.add(self.schedule, Counter::Served, 1).await;
        }
        done
    }
}

impl File {
    /// `MPI_File_get_atomicity`: whether the file is in atomic mode. It starts out of it.
    pub fn is_atomic(&self) -> bool {
        self.open.is_atomic.load(Relaxed)
    }

    /// `MPI_File_set_atomicity`. It is collective, with the same argument in all members. In atomic mode, accesses
    /// that overlap take effect one after another.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.enqueue(Blocking, async move |guard, _| {
            allgather(guard.schedule, Ok([is_atomic.into()])).await?.same(0, "the atomicity")?;
            if is_atomic && guard.open.has_locks.get().is_none() {
                let has_locks = probe_locks(&guard).await?;
                guard.open.has_locks.get_or_init(|| has_locks);
            }
            guard.open.is_atomic.store(is_atomic, Relaxed);
            Ok(())
        })
    }
}
