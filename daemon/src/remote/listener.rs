//! The head's side of a launch: it listens until every node has called, or one of them has failed to.
//!
//! A node calls twice: once for its link, and once for its keep-alive connection. Nothing that a caller says
//! is read before it has proved the job's key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;
use outrigger_proto::Node;

use super::handshake::{self, Challenge};
use super::starter::Starter;
use super::ticket::{Arrival, HostInfo, Ticket};
use crate::error::Context;
use crate::link::Link;
use crate::os::network::{self, Interface};
use crate::os::{self, Machine};

/// The most connections that have not proved themselves, beside one for each missing node. The oldest makes room for the next.
const MAX_UNPROVEN: usize = 4096;

const SIGNALS: Token = Token(0);
const LISTENERS: Token = Token(1);
const FIRST_CALLER: usize = 2;

/// Why a launch has failed.
pub enum LaunchError {
    Failed(Vec<Node>, String),
    /// These have not called in time.
    Late(Vec<Node>),
    Signal(Signal),
    Broken(io::Error),
}

impl From<io::Error> for LaunchError {
    fn from(error: io::Error) -> LaunchError {
        LaunchError::Broken(error)
    }
}

/// A node's two connections, and what it has said of itself.
pub struct RemoteNode {
    pub socket: TcpStream,
    pub keep_alive: TcpStream,
    pub site: HostInfo,
}

pub type Arrived = BTreeMap<Node, RemoteNode>;

/// The nodes that have not come, each with the cause, or with none if it was late.
pub type Absent = Vec<(Node, Option<String>)>;

pub struct LaunchListener {
    pub ticket: Ticket,
    poll: Poll,
    signals: SignalFd,
    listeners: Vec<TcpListener>,
    next_caller: usize,
    unproven: BTreeMap<Token, (TcpStream, Challenge)>,
    /// Callers that hold the key, and have yet to say which node they are.
    proven: BTreeMap<Token, Link>,
    missing: BTreeSet<Node>,
    /// A node is missing until it is both here and in `keep_alives`.
    links: BTreeMap<Node, (TcpStream, HostInfo)>,
    keep_alives: BTreeMap<Node, TcpStream>,
    nodes: BTreeMap<Token, Node>,
    /// Hosts of one kind share their lists of CPUs.
    kinds: HashMap<Machine, Machine>,
    /// Nodes that will not come, with the cause. They are no longer missing.
    failures: Vec<(Vec<Node>, String)>,
}

impl LaunchListener {
    /// Listens on `interface`, or on all if none is chosen or this host, a login node perhaps, is not on it.
    pub fn open(interface: Option<Interface>) -> io::Result<LaunchListener> {
        let chosen = interface.as_ref().and_then(|interface| interface.address().ok());
        LaunchListener::on(&chosen.map_or_else(network::addresses, |address| Ok(vec![address]))?, interface)
    }

    pub fn on(addresses: &[IpAddr], interface: Option<Interface>) -> io::Result<LaunchListener> {
        let poll = Poll::new()?;
        let mut listeners = Vec::new();
        for &address in addresses {
            let listener = match handshake::listen(address) {
                // An IPv6 address can't be used until the network has been asked whether it is free.
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable => continue,
                listener => listener.context(format_args!("can't listen on {address}"))?,
            };
            os::watch(poll.registry(), &listener, LISTENERS, Interest::READABLE)?;
            listeners.push(listener);
        }
        if listeners.is_empty() {
            return Err(io::Error::other("this host has no address at which others could call"));
        }
        let addresses = listeners.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()?;
        Ok(LaunchListener {
            ticket: Ticket {
                key: os::random()?,
                addresses,
                interface,
                environment: Default::default(),
                is_check: false,
            },
            signals: os::catch(os::ending_signals().chain([Signal::SIGCHLD]), poll.registry(), SIGNALS)?,
            poll,
            listeners,
            next_caller: FIRST_CALLER,
            unproven: BTreeMap::new(),
            proven: BTreeMap::new(),
            missing: BTreeSet::new(),
            links: BTreeMap::new(),
            keep_alives: BTreeMap::new(),
            nodes: BTreeMap::new(),
            kinds: HashMap::new(),
            failures: Vec::new(),
        })
    }

    /// Waits for `nodes` to call. Starters that end meanwhile are reaped, and removed from the list.
    pub fn wait(
        mut self,
        nodes: impl Iterator<Item = Node>,
        starters: &mut Vec<Starter>,
        limit: Duration,
    ) -> Result<Arrived, LaunchError> {
        self.missing.extend(nodes);
        self.listen(starters, limit, false)?;
        match self.failures.drain(..).next() {
            Some((nodes, cause)) => return Err(LaunchError::Failed(nodes, cause)),
            None if !self.missing.is_empty() => return Err(LaunchError::Late(Vec::from_iter(self.missing))),
            None => {}
        }
        Ok(self.arrived())
    }

    /// As [`LaunchListener::wait`], but a node that fails or is late does not fail the others.
    pub fn wait_for_each(
        mut self,
        nodes: impl Iterator<Item = Node>,
        starters: &mut Vec<Starter>,
        limit: Duration,
    ) -> Result<(Arrived, Absent), LaunchError> {
        self.missing.extend(nodes);
        self.listen(starters, limit, true)?;
        let mut absent = Vec::from_iter(self.missing.iter().map(|&node| (node, None)));
        for (nodes, cause) in &self.failures {
            absent.extend(nodes.iter().map(|&node| (node, Some(cause.clone()))));
        }
        Ok((self.arrived(), absent))
    }

    /// Returns when no node is missing or the time is up, and unless `is_patient`, at the first failure.
    fn listen(
        &mut self,
        starters: &mut Vec<Starter>,
        limit: Duration,
        is_patient: bool,
    ) -> Result<(), LaunchError> {
        let (deadline, mut events) = (Instant::now() + limit, Events::with_capacity(256));
        while !self.missing.is_empty()
            && (is_patient || self.failures.is_empty())
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            os::poll(&mut self.poll, &mut events, Some(left))?;
            // Ctrl-C reaches the remote shells too, and their ends are then no news.
            let mut has_child_ended = false;
            while let Some(caught) = self.signals.read_signal().map_err(io::Error::from)? {
                match Signal::try_from(caught.ssi_signo as i32).map_err(io::Error::from)? {
                    Signal::SIGCHLD => has_child_ended = true,
                    signal => return Err(LaunchError::Signal(signal)),
                }
            }
            for event in &events {
                match event.token() {
                    SIGNALS => {}
                    LISTENERS => self.accept()?,
                    caller => self.hear(caller)?,
                }
            }
            if has_child_ended {
                self.check(starters)?;
            }
        }
        Ok(())
    }

    fn arrived(mut self) -> Arrived {
        let complete = |(node, (socket, site))| {
            Some((node, RemoteNode { socket, keep_alive: self.keep_alives.remove(&node)?, site }))
        };
        self.links.into_iter().filter_map(complete).collect()
    }

    fn fail(&mut self, nodes: Vec<Node>, cause: String) {
        for node in &nodes {
            self.missing.remove(node);
            self.links.remove(node);
            self.keep_alives.remove(node);
        }
        self.nodes.retain(|_, node| self.links.contains_key(node));
        self.failures.push((nodes, cause));
    }

    fn accept(&mut self) -> io::Result<()> {
        for listener in &self.listeners {
            loop {
                let socket = match listener.accept() {
                    Ok((socket, _)) => socket,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                    Err(_) if self.unproven.pop_first().is_some() => continue,
                    Err(error) => return Err(error).context("can't accept a host's call"),
                };
                let Ok(challenge) = Challenge::pose(&socket) else { continue };
                let token = Token(self.next_caller);
                self.next_caller += 1;
                os::watch(self.poll.registry(), &socket, token, Interest::READABLE)?;
                if self.unproven.len() >= MAX_UNPROVEN + self.missing.len() {
                    self.unproven.pop_first();
                }
                self.unproven.insert(token, (socket, challenge));
            }
        }
        Ok(())
    }

    fn hear(&mut self, token: Token) -> io::Result<()> {
        if let Some((socket, mut challenge)) = self.unproven.remove(&token) {
            match challenge.hear(&socket, &self.ticket.key) {
                Ok(()) => {
                    os::unwatch(self.poll.registry(), &socket)?;
                    self.proven.insert(token, Link::over(socket, self.poll.registry(), token)?);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.unproven.insert(token, (socket, challenge));
                }
                Err(_) => {}
            }
        }
        if let Some(mut link) = self.proven.remove(&token) {
            match link.receive() {
                Ok(None) => drop(self.proven.insert(token, link)),
                Ok(Some(Arrival::Here { node, mut site })) if self.missing.contains(&node) => {
                    let kind = self.kinds.entry(site.machine.kind()).or_insert_with_key(Machine::clone);
                    site.machine = Machine { boot: site.machine.boot, ..kind.clone() };
                    self.links.insert(node, (link.into_socket(), site));
                    self.nodes.insert(token, node);
                    self.note_arrival(node);
                }
                Ok(Some(Arrival::KeepAlive { node })) if self.missing.contains(&node) => {
                    self.keep_alives.insert(node, link.into_socket());
                    self.note_arrival(node);
                }
                Ok(Some(Arrival::Failed { node, cause })) if self.missing.contains(&node) => {
                    self.fail(vec![node], cause);
                }
                // A host calls at several addresses at once, and hangs up on all but one.
                _ => {}
            }
        }
        if let Some(&node) = self.nodes.get(&token)
            && self.links[&node].0.peek(&mut [0]).map_or_else(is_final, |read| read == 0)
        {
            self.fail(vec![node], "it has ended at once".into());
        }
        Ok(())
    }

    /// Counts a node as arrived once both of its connections are there.
    fn note_arrival(&mut self, node: Node) {
        if self.links.contains_key(&node) && self.keep_alives.contains_key(&node) {
            self.missing.remove(&node);
        }
    }

    /// Reaps the starters that have ended. Their nodes fail if they have not called.
    fn check(&mut self, starters: &mut Vec<Starter>) -> io::Result<()> {
        while let Some(ended) = starters.iter().position(Starter::has_ended) {
            let starter = starters.swap_remove(ended);
            // Since the last poll, a host may have said why it ends.
            Vec::from_iter(self.proven.keys().copied()).into_iter().try_for_each(|token| self.hear(token))?;
            let lost: Vec<_> =
                starter.nodes.iter().copied().filter(|node| self.missing.contains(node)).collect();
            let (_, cause) = starter.reap()?;
            if !lost.is_empty() {
                self.fail(lost, cause);
            }
        }
        Ok(())
    }
}

fn is_final(error: io::Error) -> bool {
    error.kind() != ErrorKind::WouldBlock
}
