//! The socket at which ranks attach. It yields callers of our own user and version, and refuses the rest.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};

use mio::{Interest, Registry};
use nix::sys::socket::{getsockopt, sockopt};
use outrigger_proto::Proc;
use outrigger_proto::attach::{self, Answer, Files, Hello, VERSION, Welcome};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, geteuid};

use super::source::Source;
use crate::os;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const HELLO_LIMIT: usize = 256;

/// A process that wants to be a rank.
pub struct Caller {
    pub pid: Pid,
    pub proc: Proc,
    pub socket: OwnedFd,
}

impl Caller {
    /// A caller that can't be answered has died, which its pidfd reports.
    pub fn welcome(self, welcome: &Welcome, files: Files<BorrowedFd<'_>>) {
        let _ = attach::send(&self.socket, &Answer::Ok(welcome.clone()), Some(files));
    }

    pub fn refuse(self, reason: String) {
        refuse(&self.socket, reason);
    }
}

fn refuse(socket: &OwnedFd, reason: String) {
    let _ = attach::send(socket, &Answer::Err(reason), None);
}

/// A listening socket, and its abstract name.
pub fn listener() -> io::Result<(OwnedFd, String)> {
    let name = format!("outrigger-{:032x}", u128::from_ne_bytes(os::random()?));
    let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&listener, libc::SOMAXCONN)?;
    Ok((listener, name))
}

#[derive(Default)]
pub struct Door {
    listener: Option<OwnedFd>,
    /// Connections that have not said hello yet.
    waiting: FxHashMap<u32, (OwnedFd, Pid)>,
    arrivals: u32,
}

impl Door {
    /// Starts to listen, and returns the socket's abstract name.
    pub fn listen(&mut self, registry: &Registry) -> io::Result<String> {
        let (listener, name) = listener()?;
        self.listen_on(listener, registry).map(|()| name)
    }

    pub fn listen_on(&mut self, listener: OwnedFd, registry: &Registry) -> io::Result<()> {
        os::watch(registry, &listener, Source::Listener.into(), Interest::READABLE)?;
        self.listener = Some(listener);
        Ok(())
    }

    pub fn accept(&mut self, registry: &Registry) -> io::Result<()> {
        while let Some(listener) = &self.listener {
            match net::accept_with(listener, FLAGS) {
                Ok(socket) => self.let_in(socket, registry)?,
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Waits for a hello on a connected socket.
    pub fn let_in(&mut self, socket: OwnedFd, registry: &Registry) -> io::Result<()> {
        let peer = getsockopt(&socket, sockopt::PeerCredentials)?;
        match Pid::from_raw(peer.pid()) {
            _ if peer.uid() != geteuid().as_raw() => {
                refuse(&socket, "this daemon serves another user".into())
            }
            None => refuse(&socket, "the process lies outside this daemon's PID namespace".into()),
            Some(pid) => {
                self.arrivals = self.arrivals.wrapping_add(1);
                os::watch(registry, &socket, Source::Caller(self.arrivals).into(), Interest::READABLE)?;
                self.waiting.insert(self.arrivals, (socket, pid));
            }
        }
        Ok(())
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Reads the hello of the connection that [`Source::Caller`] names.
    pub fn hear(&mut self, number: u32) -> Option<Caller> {
        let (socket, pid) = self.waiting.remove(&number)?;
        match attach::receive(&socket, HELLO_LIMIT) {
            Ok((Hello { version: VERSION, proc }, _)) => return Some(Caller { pid, proc, socket }),
            Ok((Hello { version, .. }, _)) => refuse(
                &socket,
                format!(
                    "the library speaks version {version} and the daemon version {VERSION}; \
                     use the mpiexec that came with the library"
                ),
            ),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                drop(self.waiting.insert(number, (socket, pid)))
            }
            Err(error) => refuse(&socket, format!("the daemon can't read the library's hello: {error}")),
        }
        None
    }
}
