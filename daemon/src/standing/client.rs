//! A job's own daemon as the client of a standing one.
//!
//! Until it has sent the nodes' addresses, any failure just leaves the job to relay for itself. From then on,
//! losing the standing daemon is the death of the node.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use mio::net::UnixStream;
use mio::{Registry, Token};
use outrigger_proto::attach;
use outrigger_proto::detector::{HeartbeatMonitor, Renewal};
use rustix::event::{PollFd, PollFlags};

use super::protocol::{Admission, GREETING_LIMIT, GreetingReply, listener_name};
use crate::error::explain;
use crate::lanes::NodeAddress;
use crate::link::{Link, version};
use crate::log::complain;
use crate::os;
use crate::os::socket_names::SocketNames;
use crate::relay::{Memory, RelayEvent, RelayRequest, RelaySpec};

/// How long a standing daemon has for each answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    pub link: Link,
    pub pid: u32,
    /// The node's lease is kept here, so that it runs out in time whatever the standing daemon does.
    lease: HeartbeatMonitor,
    has_lapsed: bool,
    /// The tick that has yet to be answered. Later ones are not passed on, so a stall counts as one.
    open_tick: Option<Renewal>,
}

impl Client {
    /// Applies to a standing daemon, and returns it with its address for this job. If one is there but can't
    /// be used, the user is told why.
    pub fn find(
        socket_names: &SocketNames,
        spec: &RelaySpec,
        memory: &Memory,
        registry: &Registry,
        token: Token,
    ) -> Option<(Client, Option<NodeAddress>)> {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};

        [Some(spec.node), None].into_iter().find_map(|node| {
            let socket = socket_names
                .address(&listener_name(node))
                .and_then(|address| UnixStream::connect_addr(&address));
            socket
                .and_then(|socket| Client::apply(socket.into(), spec, memory, registry, token))
                .unwrap_or_else(|error| {
                    // There is none, or it has just begun to drain.
                    if !matches!(
                        error.kind(),
                        ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof
                    ) {
                        let (host, cause) = (os::host_name(), explain(&error));
                        complain(format_args!("going on without the standing daemon on {host}: {cause}"));
                    }
                    None
                })
        })
    }

    pub fn request(&mut self, request: RelayRequest) {
        match request {
            RelayRequest::Grant(grant) => self.lease.granted(grant),
            RelayRequest::Tick { lease } => match self.lease.tick(lease, &[], |_, _| ()) {
                Some(tick) if self.open_tick.is_none() => self.open_tick = Some(tick),
                renewal => return self.has_lapsed = renewal.is_none(),
            },
            _ => {}
        }
        self.link.send(&request);
    }

    /// An error means that this node can't go on. It is `TimedOut` if the lease has run out too.
    pub fn take_event(&mut self) -> io::Result<Option<RelayEvent>> {
        let failure = |kind, what: &str| {
            io::Error::new(kind, format!("lost its standing daemon: process {} {what}", self.pid))
        };
        if std::mem::take(&mut self.has_lapsed) {
            let is_to_blame = self.open_tick.is_some();
            return if is_to_blame {
                Err(failure(ErrorKind::TimedOut, "does not answer"))
            } else {
                Ok(Some(RelayEvent::Ticked(None)))
            };
        }
        match self.link.receive::<Result<RelayEvent, String>>() {
            Ok(Some(Ok(RelayEvent::Ticked(Some(renewal))))) => {
                Ok(self.open_tick.take().map(|tick| RelayEvent::Ticked(Some(tick.with_suspects_of(renewal)))))
            }
            Ok(news) => news
                .transpose()
                .map_err(|cause| failure(ErrorKind::Other, &format!("has dropped the job, as {cause}"))),
            Err(error) => Err(failure(error.kind(), "has gone")),
        }
    }

    fn apply(
        socket: OwnedFd,
        spec: &RelaySpec,
        memory: &Memory,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Option<(Client, Option<NodeAddress>)>> {
        let pid = os::own_peer(&socket)?;
        attach::send_with(&socket, &version(), &memory.files())?;
        await_answer(&socket)?;
        attach::receive_with::<GreetingReply>(&socket, GREETING_LIMIT)?.0.map_err(io::Error::other)?;
        let mut link = Link::over(socket.try_clone()?, registry, token)?;
        link.send(spec);
        let admission: Admission = loop {
            link.flush(registry)?;
            match link.receive()? {
                Some(admission) => break admission,
                None if link.is_flushed() => await_answer(&socket)?,
                None => await_readiness(&socket, PollFlags::OUT)?,
            }
        };
        let client =
            Client { link, pid, lease: HeartbeatMonitor::default(), has_lapsed: false, open_tick: None };
        Ok(admission.map_err(io::Error::other)?.map(|address| (client, address)))
    }
}

fn await_answer(socket: &OwnedFd) -> io::Result<()> {
    await_readiness(socket, PollFlags::IN)
}

fn await_readiness(socket: &OwnedFd, readiness: PollFlags) -> io::Result<()> {
    let limit = ANSWER_TIMEOUT.try_into().ok();
    match rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(socket, readiness)], limit.as_ref())
    })? {
        0 => Err(io::Error::new(ErrorKind::TimedOut, "it does not answer")),
        _ => Ok(()),
    }
}
