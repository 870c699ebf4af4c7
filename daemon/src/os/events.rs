//! Waiting for descriptors.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::event::{PollFd, PollFlags};

/// Adds any descriptor to a poll.
pub fn watch(registry: &Registry, file: &impl AsFd, token: Token, interest: Interest) -> io::Result<()> {
    registry.register(&mut SourceFd(&file.as_fd().as_raw_fd()), token, interest)
}

pub fn unwatch(registry: &Registry, file: &impl AsFd) -> io::Result<()> {
    registry.deregister(&mut SourceFd(&file.as_fd().as_raw_fd()))
}

/// Polls once. Being stopped and continued just yields no events.
pub fn poll(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
    match poll.poll(events, timeout) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
        outcome => outcome,
    }
}

/// Blocks until `file` is ready, or in error.
pub fn wait_for(file: &impl AsFd, readiness: PollFlags) -> io::Result<()> {
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(file, readiness)], None))?;
    Ok(())
}
