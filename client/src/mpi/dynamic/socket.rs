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

/// How long a wait goes without a look at its communicator.
const GLANCE: Duration = Duration::from_millis(20);

/// What ends a wait early.
#[derive(Clone, Copy)]
pub(super) struct Patience<'a> {
    /// A revoke of it, or the death of a member.
    pub comm: Option<&'a Comm>,
    /// The time that each wait may take. Time for which the process is stopped does not count.
    pub limit: Option<Duration>,
}

pub(super) enum Halt {
    /// This call is at an end.
    Fault(Error),
    /// This socket is.
    Socket(io::Error),
}

impl From<Errno> for Halt {
    fn from(error: Errno) -> Halt {
        Halt::Socket(error.into())
    }
}

impl Patience<'_> {
    pub fn at_most(self, time: Duration) -> Self {
        Patience { limit: Some(time), ..self }
    }

    /// Returns once any of the sockets is ready.
    pub fn wait(self, sockets: &mut [PollFd<'_>]) -> Result<(), Halt> {
        let mut waited = Duration::ZERO;
        loop {
            let mut guard = enter();
            guard.test(|_| false);
            let checked = self.comm.map(|comm| guard.check(comm, Needs::Everyone));
            drop(guard);
            checked.transpose().map_err(Halt::Fault)?;
            match poll(sockets, GLANCE.try_into().ok().as_ref()) {
                Ok(1..) => return Ok(()),
                _ if self.limit.is_some_and(|limit| waited >= limit) => {
                    return Err(Halt::Socket(ErrorKind::TimedOut.into()));
                }
                Ok(0) => waited += GLANCE,
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Reads no byte more, so the socket may be the program's own.
    pub fn read(self, socket: BorrowedFd<'_>, mut room: &mut [u8]) -> Result<(), Halt> {
        while !room.is_empty() {
            self.wait(&mut [PollFd::new(&socket, PollFlags::IN)])?;
            room = match recv(socket, &mut *room, RecvFlags::DONTWAIT)? {
                (0, _) => return Err(Halt::Socket(io::Error::other("the other end has hung up"))),
                (bytes, _) => &mut room[bytes..],
            };
        }
        Ok(())
    }

    pub fn write(self, socket: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Halt> {
        while !bytes.is_empty() {
            self.wait(&mut [PollFd::new(&socket, PollFlags::OUT)])?;
            bytes = &bytes[send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?..];
        }
        Ok(())
    }
}
