//! Keeps the data lane's descriptor in the owner's poll, but not while the lane is busy.
//!
//! A provider's descriptor is itself a poll of polls. Each level adds to the time that every message
//! takes to arrive, and a lane that is read in each duty cycle needs no event.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use mio::unix::SourceFd;
use mio::{Registry, Token};

use crate::os;

/// So many batches of completions with no sleep between them are worth two system calls.
const BUSY: u32 = 8;

pub struct PollEntry {
    registry: Registry,
    token: Token,
    /// Since the last sleep. `None` while the descriptor is out of the poll.
    batches: Option<u32>,
}

impl PollEntry {
    pub fn new(registry: &Registry, token: Token) -> io::Result<PollEntry> {
        Ok(PollEntry { registry: registry.try_clone()?, token, batches: None })
    }

    pub fn note_work(&mut self, file: BorrowedFd<'_>) {
        let Some(batches) = &mut self.batches else { return };
        *batches += 1;
        if *batches == BUSY && self.registry.deregister(&mut SourceFd(&file.as_raw_fd())).is_ok() {
            self.batches = None;
        }
    }

    /// Comes before a sleep. If the descriptor is ready by now, that raises an event too.
    pub fn resume(&mut self, file: BorrowedFd<'_>) -> io::Result<()> {
        if self.batches.is_none() {
            os::watch(&self.registry, &file, self.token)?;
        }
        self.batches = Some(0);
        Ok(())
    }
}
