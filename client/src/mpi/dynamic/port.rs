//! Ports, and the two calls that meet at one.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outrigger_proto::spawn::{CONNECT, PortName};
use rustix::event::{PollFd, PollFlags};

use super::handshake::{RemoteSide, describe_node, handshake, random};
use super::socket::{WaitError, WaitLimits};
use crate::base::profile;
use crate::base::threads::lock;
use crate::{Class, Comm, Error, Result};

/// How long a caller has to give the port's secret.
const SECRET_TIMEOUT: Duration = Duration::from_secs(3);

/// Where a job waits for another. Dropping it is `MPI_Close_port`.
pub struct Port {
    listener: TcpListener,
    pub(super) name: PortName,
}

impl Port {
    /// `MPI_Open_port`. It listens where this node's daemon does.
    pub fn open() -> Result<Port> {
        let listen = |host| {
            let listener = TcpListener::bind((host, 0))?;
            listener.set_nonblocking(true)?;
            Ok(Port { name: PortName { address: listener.local_addr()?, secret: random() }, listener })
        };
        let refusal = |cause: std::io::Error| Error::new(Class::Port, format!("can't listen: {cause}"));
        listen(describe_node()?.0).map_err(refusal)
    }

    /// What to give [`Comm::connect`]. It holds a secret: whoever knows it can join the job.
    pub fn name(&self) -> String {
        self.name.to_string()
    }

    /// The next caller that knows the secret, and its purpose. `None` once `lifeline` has been hung up.
    pub(super) fn next_caller(
        &self,
        limits: WaitLimits<'_>,
        lifeline: Option<&TcpStream>,
    ) -> Result<Option<(TcpStream, u8)>, WaitError> {
        loop {
            let sockets = [self.listener.as_fd()].into_iter().chain(lifeline.map(AsFd::as_fd));
            let mut sockets: Vec<_> = sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            limits.wait(&mut sockets)?;
            if sockets[0].revents().is_empty() {
                return Ok(None);
            }
            let caller = match self.listener.accept() {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                accepted => accepted.map_err(WaitError::Socket)?.0,
            };
            let mut proof = [0; 17];
            match (limits.at_most(SECRET_TIMEOUT).read(caller.as_fd(), &mut proof), proof) {
                (Err(WaitError::Fault(error)), _) => return Err(WaitError::Fault(error)),
                (Ok(()), [secret @ .., purpose]) if u128::from_le_bytes(secret) == self.name.secret => {
                    return Ok(Some((caller, purpose)));
                }
                _ => {}
            }
        }
    }

    fn accept(&self, comm: &Comm, limits: WaitLimits<'_>) -> Result<RemoteSide, WaitError> {
        loop {
            let Some((caller, CONNECT)) = self.next_caller(limits, None)? else { continue };
            match handshake(comm, caller.as_fd(), limits) {
                // The caller has given up while it was in the listen queue.
                Err(WaitError::Socket(_)) => {}
                outcome => return outcome,
            }
        }
    }
}

/// The ports that [`open_port`] has opened, by their names.
static OPEN_PORTS: Mutex<BTreeMap<String, Arc<Port>>> = Mutex::new(BTreeMap::new());

/// `MPI_Open_port` as C has it: the process keeps the [`Port`] until [`close_port`], and this returns its name.
pub fn open_port() -> Result<String> {
    let port = Port::open()?;
    let name = port.name();
    lock(&OPEN_PORTS).insert(name.clone(), Arc::new(port));
    Ok(name)
}

/// `MPI_Close_port`, for a name from [`open_port`]. An accept that is waiting at the port goes on.
pub fn close_port(name: &str) -> Result<()> {
    let port = lock(&OPEN_PORTS).remove(name);
    port.map(drop).ok_or_else(|| Error::new(Class::Port, "this process has no such port open"))
}

impl Comm {
    /// As [`Comm::accept`], for a name from [`open_port`]. Only the root needs it.
    pub fn accept_named(&self, port: &str, root: usize) -> Result<Comm> {
        let port = lock(&OPEN_PORTS).get(port).cloned();
        self.accept(port.as_deref(), root)
    }

    /// `MPI_Comm_accept`: waits until a group connects to the port, and gives an intercommunicator to it. It is
    /// collective, and only the root needs the port.
    #[track_caller]
    pub fn accept(&self, port: Option<&Port>, root: usize) -> Result<Comm> {
        let _call = profile::call("Comm::accept");
        self.connect_at_root("comm_accept", root, |limits| {
            let port = port.ok_or_else(|| Error::new(Class::Port, "the root has no such port open"))?;
            port.accept(self, limits).map_err(|cause| cause.into_error(Class::Port, "can't accept"))
        })
    }

    /// `MPI_Comm_connect`. It waits for as long as the port is open. Only the root needs its name.
    #[track_caller]
    pub fn connect(&self, port: &str, root: usize) -> Result<Comm> {
        let _call = profile::call("Comm::connect");
        self.connect_at_root("comm_connect", root, |limits| {
            let unknown = |()| Error::new(Class::Port, format!("{port:?} is not the name of a port"));
            let name: PortName = port.parse().map_err(unknown)?;
            let socket = name.call(CONNECT).map_err(WaitError::Socket);
            let doing = format!("can't connect to the port at {}", name.address);
            let connected = socket.and_then(|socket| handshake(self, socket.as_fd(), limits));
            connected.map_err(|cause| cause.into_error(Class::Port, &doing))
        })
    }
}
