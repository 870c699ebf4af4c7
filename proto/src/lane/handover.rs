//! How a daemon passes a lane's socket to a rank.
//!
//! The rank listens at an abstract name. For each lane the daemon connects, sends the socket and hangs up, all without
//! waiting, and then tells the rank through shared memory. So a standing daemon, which has no other socket to the rank,
//! does the same. Each side checks that the other is of its own user.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

use super::Tag;
use crate::attach::{SHORT_LIMIT, receive_with, send_with};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Where a rank takes sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address([u8; 16]);

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

fn is_of_this_user(connection: &OwnedFd) -> io::Result<bool> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the room is that long. A process in another PID namespace has the id 0 here, which rustix can't hold.
    let status = unsafe {
        libc::getsockopt(
            connection.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    if status == 0 { Ok(peer.uid == geteuid().as_raw()) } else { Err(io::Error::last_os_error()) }
}

impl Address {
    fn name(self) -> io::Result<SocketAddrUnix> {
        let name = format!("outrigger-lanes-{:032x}", u128::from_ne_bytes(self.0));
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }

    /// Passes a duplicate of a lane's socket to the rank.
    pub fn give(self, tag: Tag, lane: BorrowedFd<'_>) -> io::Result<()> {
        let connection = socket()?;
        net::connect(&connection, &self.name()?)?;
        if !is_of_this_user(&connection)? {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        send_with(connection, &tag, &[lane])
    }
}

/// The rank's end.
pub struct Listener {
    socket: OwnedFd,
    address: Address,
}

impl Listener {
    /// Listens at a new address.
    pub fn open() -> io::Result<Listener> {
        let (socket, mut address) = (socket()?, Address([0; 16]));
        getrandom(&mut address.0, GetRandomFlags::empty())?;
        net::bind(&socket, &address.name()?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Listener { socket, address })
    }

    /// What to tell the daemon.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The socket that the daemon has given for this lane. Any that it gave earlier are dropped.
    pub fn take(&self, tag: Tag) -> io::Result<OwnedFd> {
        loop {
            let connection = net::accept_with(&self.socket, FLAGS)?;
            if is_of_this_user(&connection)?
                && let Ok((given, mut files)) = receive_with::<Tag>(&connection, SHORT_LIMIT)
                && given == tag
            {
                return files.pop().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE));
            }
        }
    }
}
