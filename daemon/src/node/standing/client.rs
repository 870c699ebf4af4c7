//! How a job's daemon hands its traffic to the standing daemon.
//!
//! ```text
//! job's daemon                                 standing daemon
//!   version, with the shared memory's files ->
//!                                           <-  consent, or the reason for a refusal
//!   charter                                 ->
//!                                           <-  address, or none if the node must serve itself
//!   every node's address, then requests     ->
//!                                           <-  incidents, or why the job has been dropped
//! ```
//!
//! The first two messages are the same in every version. The rest are frames of a [`Link`].

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use mio::Registry;
use mio::net::UnixStream;
use outrigger_proto::attach;
use outrigger_proto::detector::{Renewal, Watch};
use outrigger_proto::{Node, Placement};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::fabric::{Address, Endpoint, FabricKind, JobId, Key, Lanes};
use crate::link::Link;
use crate::node::carrier::{Carrier, Request};
use crate::node::idle::Strategy;
use crate::node::memory::Memory;
use crate::node::source::Source;
use crate::node::traffic::{Abroad, Incident, Traffic};
use crate::timeouts::Timeouts;
use crate::venue::Venue;
use crate::{complain, explain, os, version};

/// The most bytes in either of the first two messages.
pub const GREETING_LIMIT: usize = 1024;

/// How long a standing daemon has for each answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// The name of the standing daemon's socket within a venue. One may serve only a certain `node` of each job.
pub fn socket_name(node: Option<Node>) -> String {
    node.map_or("daemon".into(), |node| format!("daemon-{}", node.0))
}

pub type Consent = Result<(), String>;

/// `None` if the standing daemon has another node of this job.
pub type Admission = Result<Option<Option<Address>>, String>;

/// All that it takes to carry one node's traffic for a job.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    pub node: Node,
    pub placement: Placement,
    pub key: Key,
    /// What to open, and where.
    pub fabric: (FabricKind, IpAddr),
    pub timeouts: Timeouts,
    pub strategy: Strategy,
}

impl Charter {
    pub fn job(&self) -> JobId {
        JobId::of(&self.key)
    }

    pub fn ranks(&self) -> usize {
        self.placement.procs_on(self.node).len()
    }

    pub fn reserve(&self, endpoint: &Endpoint) -> io::Result<Lanes> {
        Lanes::reserve(endpoint, self.job())
    }

    pub fn carrier(
        &self,
        memory: Rc<Memory>,
        mut lanes: Option<Lanes>,
        addresses: &[Address],
        registry: &Registry,
    ) -> io::Result<Carrier> {
        lanes.iter_mut().try_for_each(|lanes| lanes.introduce(self.node, addresses, &self.key))?;
        let abroad = Abroad::new(&self.key, addresses, self.fabric, self.timeouts, registry)?;
        let traffic = Traffic::new(self.node, self.placement.clone(), memory.clone(), lanes, abroad)?;
        Ok(Carrier::new(traffic, memory, self.strategy))
    }
}

pub struct Client {
    pub link: Link,
    pub pid: u32,
    /// The node's lease is kept here, so that it runs out in time whatever the standing daemon does.
    lease: Watch,
    has_lapsed: bool,
    /// The tick that has yet to be answered. Later ones are not passed on, so a stall counts as one.
    open_tick: Option<Renewal>,
}

impl Client {
    /// The standing daemon, and its address for this job. The user is told of one that is there but of no use.
    pub fn find(
        venue: &Venue,
        charter: &Charter,
        memory: &Memory,
        registry: &Registry,
    ) -> Option<(Client, Option<Address>)> {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};

        [Some(charter.node), None].into_iter().find_map(|node| {
            let socket =
                venue.address(&socket_name(node)).and_then(|address| UnixStream::connect_addr(&address));
            socket.and_then(|socket| Client::apply(socket.into(), charter, memory, registry)).unwrap_or_else(
                |error| {
                    // There is none, or it has just begun to drain.
                    if !matches!(
                        error.kind(),
                        ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof
                    ) {
                        let (host, cause) = (os::host_name(), explain(&error));
                        complain(format_args!("going on without the standing daemon on {host}: {cause}"));
                    }
                    None
                },
            )
        })
    }

    pub fn request(&mut self, request: Request) {
        match request {
            Request::Grant(grant) => self.lease.granted(grant),
            Request::Tick { lease } => match self.lease.tick(lease, &[], |_, _| ()) {
                Some(tick) if self.open_tick.is_none() => self.open_tick = Some(tick),
                renewal => return self.has_lapsed = renewal.is_none(),
            },
            _ => {}
        }
        self.link.send(&request);
    }

    /// An error means that this node can't go on. It is `TimedOut` if the lease has run out too.
    pub fn take_incident(&mut self) -> io::Result<Option<Incident>> {
        let failure = |kind, what: &str| {
            io::Error::new(kind, format!("lost its standing daemon: process {} {what}", self.pid))
        };
        if std::mem::take(&mut self.has_lapsed) {
            let is_to_blame = self.open_tick.is_some();
            return if is_to_blame {
                Err(failure(ErrorKind::TimedOut, "does not answer"))
            } else {
                Ok(Some(Incident::Ticked(None)))
            };
        }
        match self.link.receive::<Result<Incident, String>>() {
            Ok(Some(Ok(Incident::Ticked(Some(renewal))))) => {
                Ok(self.open_tick.take().map(|tick| Incident::Ticked(Some(tick.with_suspects_of(renewal)))))
            }
            Ok(news) => news
                .transpose()
                .map_err(|cause| failure(ErrorKind::Other, &format!("has dropped the job, as {cause}"))),
            Err(error) => Err(failure(error.kind(), "has gone")),
        }
    }

    fn apply(
        socket: OwnedFd,
        charter: &Charter,
        memory: &Memory,
        registry: &Registry,
    ) -> io::Result<Option<(Client, Option<Address>)>> {
        let pid = os::own_peer(&socket)?;
        attach::send_with(&socket, &version(), &memory.files())?;
        await_answer(&socket)?;
        attach::receive_with::<Consent>(&socket, GREETING_LIMIT)?.0.map_err(io::Error::other)?;
        let mut link = Link::over(socket.try_clone()?, registry, Source::Standing.into())?;
        link.send(charter);
        let admission: Admission = loop {
            link.flush(registry)?;
            match link.receive()? {
                Some(admission) => break admission,
                None if link.is_flushed() => await_answer(&socket)?,
                None => await_readiness(&socket, PollFlags::OUT)?,
            }
        };
        let client = Client { link, pid, lease: Watch::default(), has_lapsed: false, open_tick: None };
        Ok(admission.map_err(io::Error::other)?.map(|address| (client, address)))
    }
}

fn await_answer(socket: &OwnedFd) -> io::Result<()> {
    await_readiness(socket, PollFlags::IN)
}

fn await_readiness(socket: &OwnedFd, readiness: PollFlags) -> io::Result<()> {
    let limit = PATIENCE.try_into().ok();
    match rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(socket, readiness)], limit.as_ref())
    })? {
        0 => Err(io::Error::new(ErrorKind::TimedOut, "it does not answer")),
        _ => Ok(()),
    }
}
