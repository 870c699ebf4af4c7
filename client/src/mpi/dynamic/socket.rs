//! Waiting on sockets, in a call that must still notice a revoke or a death.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::progress::enter;
use crate::runtime::Needs;
use crate::{Comm, Error};

/// How often a wait checks its communicator for faults.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What ends a wait early.
#[derive(Clone, Copy)]
pub(super) struct WaitLimits<'a> {
    /// A revoke of it, or the death of a member.
    pub comm: Option<&'a Comm>,
    /// The time that each wait may take. Time for which the process is stopped does not count.
    pub limit: Option<Duration>,
}

/// Why a wait on a socket has failed.
pub(super) enum WaitError {
    /// The whole call has failed.
    Fault(Error),
    /// Only this socket has failed, so an accept can go on to the next caller.
    Socket(io::Error),
}

impl From<Errno> for WaitError {
    fn from(error: Errno) -> WaitError {
        WaitError::Socket(error.into())
    }
}

impl WaitLimits<'_> {
    pub fn at_most(self, time: Duration) -> Self {
        WaitLimits { limit: Some(time), ..self }
    }

    /// Returns once any of the sockets is ready.
    pub fn wait(self, sockets: &mut [PollFd<'_>]) -> Result<(), WaitError> {
        let mut waited = Duration::ZERO;
        loop {
            let mut guard = enter();
            guard.test(|_| false);
            let checked = self.comm.map(|comm| guard.check(comm, Needs::Everyone));
            drop(guard);
            checked.transpose().map_err(WaitError::Fault)?;
            match poll(sockets, POLL_INTERVAL.try_into().ok().as_ref()) {
                Ok(1..) => return Ok(()),
                _ if self.limit.is_some_and(|limit| waited >= limit) => {
                    return Err(WaitError::Socket(ErrorKind::TimedOut.into()));
                }
                Ok(0) => waited += POLL_INTERVAL,
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Fills `room`. It reads nothing beyond that, so the socket may be the program's own.
    pub fn read(self, socket: BorrowedFd<'_>, mut room: &mut [u8]) -> Result<(), WaitError> {
        while !room.is_empty() {
            self.wait(&mut [PollFd::new(&socket, PollFlags::IN)])?;
            room = match recv(socket, &mut *room, RecvFlags::DONTWAIT)? {
                (0, _) => return Err(WaitError::Socket(io::Error::other("the other end has hung up"))),
                (bytes, _) => &mut room[bytes..],
            };
        }
        Ok(())
    }

    pub fn write(self, socket: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), WaitError> {
        while !bytes.is_empty() {
            self.wait(&mut [PollFd::new(&socket, PollFlags::OUT)])?;
            bytes = &bytes[send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?..];
        }
        Ok(())
    }
}
