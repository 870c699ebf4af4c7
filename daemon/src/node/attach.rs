//! The socket at which ranks attach. It accepts callers of our own user and version, and refuses the rest.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mio::{Interest, Registry};
use nix::sys::socket::{getsockopt, sockopt};
use outrigger_loader::refusal;
use outrigger_proto::Proc;
use outrigger_proto::attach::{self, Answer, Files, Hello, VERSION, Welcome};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, geteuid};

use super::source::Source;
use crate::error::explain;
use crate::os;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A process that wants to be a rank.
pub struct Caller {
    pub pid: Pid,
    pub proc: Proc,
    /// See [`Hello::abort`].
    pub abort: Option<i32>,
    /// It does not attach, but tells why its MPI can't be served.
    pub obstacle: Option<String>,
    pub socket: OwnedFd,
}

impl Caller {
    pub fn refuse(&self, reason: String) {
        refuse(&self.socket, reason);
    }

    /// Lets it run alone, despite its obstacle. It may have died meanwhile.
    pub fn excuse(&self) {
        let _ = net::send(&self.socket, refusal::GO_ON, SendFlags::NOSIGNAL);
    }

    pub fn refuse_for(&self, error: &io::Error) {
        self.refuse(format!("the daemon can't take a rank: {}", explain(error)));
    }
}

/// Accepts a caller, which gets the file for its `counts` if the job is profiled. If the answer can't be sent the caller has
/// died, which its socket reports.
pub fn welcome(socket: &OwnedFd, welcome: Welcome, files: Files<BorrowedFd<'_>>, counts: Option<OwnedFd>) {
    let _ =
        attach::send(socket, &Answer::Ok(Welcome { is_profiled: counts.is_some(), ..welcome }), Some(files));
    if let Some(counts) = counts {
        // A message must not be empty.
        let _ = attach::send_with(socket, &0_u8, &[counts.as_fd()]);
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
pub struct AttachSocket {
    listener: Option<OwnedFd>,
    /// Connections that have not said hello yet.
    waiting: FxHashMap<u32, (OwnedFd, Pid)>,
    arrivals: u32,
}

impl AttachSocket {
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
                Ok(socket) => self.add_connection(socket, registry)?,
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Waits for a hello on a connected socket.
    pub fn add_connection(&mut self, socket: OwnedFd, registry: &Registry) -> io::Result<()> {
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

    /// Reads the hello of the connection that [`Source::Caller`] names. The caller's socket is no longer watched.
    pub fn read_socket(&mut self, number: u32, registry: &Registry) -> Option<Caller> {
        let (socket, pid) = self.waiting.remove(&number)?;
        let mut room = [0; refusal::LIMIT];
        let hello = match net::recv(&socket, &mut room, RecvFlags::empty()) {
            Err(Errno::AGAIN) => {
                self.waiting.insert(number, (socket, pid));
                return None;
            }
            Err(error) => Err(format!("the daemon can't read the library's hello: {error}")),
            Ok((length, _)) => match refusal::decode(&room[..length]) {
                Some((proc, obstacle)) => Ok((Proc(proc), None, Some(obstacle))),
                None => read_hello(&room[..length]).map(|hello| (hello.proc, hello.abort, None)),
            },
        };
        let (proc, abort, obstacle) = hello.map_err(|reason| refuse(&socket, reason)).ok()?;
        os::unwatch(registry, &socket).ok()?;
        Some(Caller { pid, proc, abort, obstacle, socket })
    }
}

fn read_hello(bytes: &[u8]) -> Result<Hello, String> {
    let unreadable = |error| format!("the daemon can't read the library's hello: {error}");
    match postcard::from_bytes(bytes).map_err(unreadable)? {
        VERSION => postcard::from_bytes(bytes).map_err(unreadable),
        version => Err(format!(
            "the library speaks version {version} and the daemon version {VERSION}; \
             use the mpiexec that came with the library"
        )),
    }
}
