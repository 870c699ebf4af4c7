//! The TCP fabric: one connection for each lane, carrying both directions.
//!
//! Whoever first has something to send dials. If both do, the connection from the lower name wins.
//! No record is written before the listener has chosen the connection, so none is lost or reordered
//! with the loser.

mod handshake;
mod peers;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};

use self::handshake::{Handshake, Intent, Progress};
use self::peers::Peers;
use self::stream::{FramedSocket, Queue};
use crate::endpoint::{Fabric, TOKENS};
use crate::error::invalid;
use crate::peer::{Address, Key, Lane, Peer, SocketLabel};

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// How many unproven connections we keep, beyond one for each lane. The oldest makes way.
const SPARE_HANDSHAKES: usize = 64;

/// A listener hangs up on a dialer that was stalled, or crowded out by strangers, so it gets more tries.
const DIALS: u32 = 8;

/// A queue of this size is written without waiting for the flush, while it is still in the cache.
const BATCH: usize = 512 << 10;

/// So many bytes that are sent at once are written from where they lie. For fewer, a call of their own costs
/// more than a copy to the queue, as it leaves packets part full.
const UNCOPIED: usize = 128 << 10;

/// How soon to accept again after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Dialing(Token),
    /// The peer has declined our connection in favour of its own, which is on its way.
    Expecting,
    Open(FramedSocket),
    Broken,
}

/// One lane to one peer.
#[derive(Default)]
struct Route {
    state: State,
    queue: Queue,
    dials: u32,
}

/// A peer's address, and our lanes to it.
struct TcpPeer {
    place: SocketAddr,
    /// By lane.
    routes: [Route; 2],
}

pub struct Tcp {
    registry: Registry,
    listener: TcpListener,
    /// The listener's token. Those of the routes follow it.
    first_token: Token,
    address: Address,
    /// The listener may have connections to accept.
    may_accept: bool,
    peers: Peers<TcpPeer>,
    /// Their tokens ascend with time, and lie above those of the routes.
    handshakes: BTreeMap<Token, Handshake>,
    last_token: Token,
    /// For each lane, exactly the peers whose stream is readable.
    readable: [Vec<Peer>; 2],
    /// Includes every route whose queue holds something.
    unflushed: Vec<(Peer, Lane)>,
    /// What [`Fabric::take_socket`] has yet to give.
    sockets: VecDeque<(Peer, SocketLabel, io::Result<OwnedFd>)>,
}

/// How many of our tokens are for the listener and the routes.
const ROUTE_TOKENS: usize = TOKENS >> 16;

fn route(peers: &mut Peers<TcpPeer>, peer: Peer, lane: Lane) -> &mut Route {
    &mut peers[peer].state.routes[lane as usize]
}

impl Tcp {
    pub fn open(host: IpAddr, registry: &Registry, first_token: Token) -> io::Result<Tcp> {
        let mut listener = TcpListener::bind((host, 0).into())?;
        registry.register(&mut listener, first_token, Interest::READABLE)?;
        let peers = Peers::new()?;
        Ok(Tcp {
            registry: registry.try_clone()?,
            address: Address {
                name: peers.us(),
                place: listener.local_addr()?.to_string().into_bytes(),
                network: None,
            },
            listener,
            first_token,
            may_accept: false,
            peers,
            last_token: Token(first_token.0 + ROUTE_TOKENS),
            handshakes: BTreeMap::new(),
            readable: Default::default(),
            unflushed: Vec::new(),
            sockets: VecDeque::new(),
        })
    }

    /// Sets up a new socket, and has the poll drive its handshake.
    fn start_handshake(&mut self, mut handshake: Handshake) -> io::Result<Token> {
        self.last_token.0 += 1;
        handshake.socket.set_nodelay(true)?;
        // Where the default is BBR, its pacing only slows a lane down. Any algorithm will do, though.
        let _ = rustix::net::sockopt::set_tcp_congestion(&handshake.socket, "reno");
        self.registry.register(&mut handshake.socket, self.last_token, BOTH_WAYS)?;
        self.handshakes.insert(self.last_token, handshake);
        Ok(self.last_token)
    }

    fn connect(&mut self, peer: Peer, intent: Intent) -> io::Result<Token> {
        let socket = TcpStream::connect(self.peers[peer].state.place)?;
        self.start_handshake(Handshake::dial(socket, &self.peers, peer, intent)?)
    }

    fn dial(&mut self, peer: Peer, lane: Lane) {
        let dialing = self.connect(peer, Intent::Lane(lane));
        let route = route(&mut self.peers, peer, lane);
        route.dials += 1;
        match dialing {
            Ok(token) => route.state = State::Dialing(token),
            Err(error) => self.lose(peer, lane, error),
        }
    }

    /// Takes a bounded number of new connections, and returns it.
    fn accept(&mut self) -> usize {
        for accepted in 0..SPARE_HANDSHAKES / 4 {
            let socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) => {
                    self.may_accept = error.kind() != ErrorKind::WouldBlock;
                    return accepted;
                }
            };
            if self.handshakes.len() >= 2 * self.peers.count() + SPARE_HANDSHAKES {
                self.handshakes.extract_if(.., |_, handshake| handshake.dialed().is_none()).next();
            }
            // If this fails the connection is dropped, and a genuine dialer tries again.
            let _ = self.start_handshake(Handshake::listen(socket));
        }
        SPARE_HANDSHAKES / 4
    }

    fn advance_handshake(&mut self, token: Token) {
        let Some(mut handshake) = self.handshakes.remove(&token) else { return };
        match (handshake.advance(&mut self.peers), handshake.dialed()) {
            (Ok(Progress::Pending), _) => drop(self.handshakes.insert(token, handshake)),
            (Ok(Progress::Proven(peer, Intent::Socket(label))), _) => {
                let outcome = handshake.choose(true).and_then(|()| self.release(handshake.socket));
                self.sockets.push_back((peer, label, outcome));
            }
            (outcome, Some((peer, Intent::Socket(label)))) => {
                let outcome = outcome.and_then(|_| self.release(handshake.socket));
                self.sockets.push_back((peer, label, outcome));
            }
            (Ok(Progress::Proven(peer, Intent::Lane(lane))), _) => {
                let has_priority = self.peers[peer].name < self.peers.us();
                let chosen = match route(&mut self.peers, peer, lane).state {
                    State::Unused | State::Expecting => true,
                    State::Dialing(_) => has_priority,
                    State::Open(_) | State::Broken => false,
                };
                if handshake.choose(chosen).is_ok() && chosen {
                    self.establish(peer, lane, handshake.socket);
                }
            }
            (Ok(Progress::Chosen), Some((peer, Intent::Lane(lane)))) => {
                self.establish(peer, lane, handshake.socket)
            }
            (Ok(Progress::Declined), Some((peer, Intent::Lane(lane)))) => {
                route(&mut self.peers, peer, lane).state = State::Expecting;
            }
            (Err(error), Some((peer, Intent::Lane(lane)))) => {
                let hung_up = !matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData);
                if hung_up && route(&mut self.peers, peer, lane).dials < DIALS {
                    self.dial(peer, lane);
                } else {
                    self.lose(peer, lane, error);
                }
            }
            // A stranger, or a dialer that has taken our connection in place of its own.
            (_, None) => {}
        }
    }

    fn release(&self, mut socket: TcpStream) -> io::Result<OwnedFd> {
        self.registry.deregister(&mut socket).map(|()| socket.into())
    }

    fn establish(&mut self, peer: Peer, lane: Lane, mut socket: TcpStream) {
        let token = Token(self.first_token.0 + 1 + peer.index() * 2 + lane as usize);
        // Registering anew raises an event for whatever has come already.
        if let Err(error) = self.registry.reregister(&mut socket, token, BOTH_WAYS) {
            return self.lose(peer, lane, error);
        }
        if let State::Dialing(ours) = std::mem::replace(
            &mut route(&mut self.peers, peer, lane).state,
            State::Open(FramedSocket::new(socket)),
        ) {
            self.handshakes.remove(&ours);
        }
        self.readable[lane as usize].push(peer);
    }

    /// Marks a lane broken. The peer's other lane stays open, so that what has arrived on it is still
    /// delivered.
    fn lose(&mut self, peer: Peer, lane: Lane, error: io::Error) {
        self.peers.lose(peer, error);
        *route(&mut self.peers, peer, lane) = Route { state: State::Broken, ..Route::default() };
        self.readable[lane as usize].retain(|other| *other != peer);
    }
}

impl Fabric for Tcp {
    fn address(&self) -> Address {
        self.address.clone()
    }

    fn introduce(&mut self, address: &Address, key: &Key) -> io::Result<Peer> {
        let place = str::from_utf8(&address.place).ok().and_then(|place| place.parse().ok());
        let place = place.ok_or_else(|| invalid("not every node has a TCP address"))?;
        let peer = self.peers.introduce(address.name, key, TcpPeer { place, routes: Default::default() })?;
        let early = self.handshakes.iter().filter(|(_, handshake)| handshake.waits_for(&address.name));
        early
            .map(|(token, _)| *token)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|token| self.advance_handshake(token));
        Ok(peer)
    }

    fn forget(&mut self, peer: Peer) {
        self.peers.forget(peer);
        self.handshakes.retain(|_, handshake| handshake.peer() != Some(peer));
        self.readable.iter_mut().for_each(|peers| peers.retain(|other| *other != peer));
        self.unflushed.retain(|(other, _)| *other != peer);
        self.sockets.retain(|(other, ..)| *other != peer);
    }

    fn is_on_tcp(&self, _: Peer) -> bool {
        true
    }

    fn dial_socket(&mut self, to: Peer, label: SocketLabel) {
        if let Err(error) = self.connect(to, Intent::Socket(label)) {
            self.sockets.push_back((to, label, Err(error)));
        }
    }

    fn take_socket(&mut self) -> Option<(Peer, SocketLabel, io::Result<OwnedFd>)> {
        self.sockets.pop_front()
    }

    fn notify(&mut self, event: &Event) {
        match event.token().0 - self.first_token.0 {
            0 => self.may_accept = true,
            ROUTE_TOKENS.. => self.advance_handshake(event.token()),
            number => {
                let (peer, lane) = (Peer((number as u32 - 1) / 2), (number - 1) % 2);
                if let Some(known) = self.peers.get_mut(peer)
                    && let State::Open(stream) = &mut known.state.routes[lane].state
                {
                    let was_readable = stream.readable;
                    stream.notify(event);
                    if stream.readable && !was_readable {
                        self.readable[lane].push(peer);
                    }
                }
            }
        }
    }

    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize {
        let reads = self.readable[lane as usize].len();
        let mut broken = Vec::new();
        self.readable[lane as usize].retain(|&peer| {
            let State::Open(stream) = &mut route(&mut self.peers, peer, lane).state else { return false };
            broken.extend(stream.read(|record| deliver(peer, record)).err().map(|error| (peer, error)));
            stream.readable
        });
        broken.into_iter().for_each(|(peer, error)| self.lose(peer, lane, error));
        reads
    }

    fn send(&mut self, to: Peer, lane: Lane, parts: &[&[u8]]) {
        let Route { state, queue, .. } = route(&mut self.peers, to, lane);
        if matches!(state, State::Broken) {
            return;
        }
        if queue.len() == 0 && !self.unflushed.contains(&(to, lane)) {
            self.unflushed.push((to, lane));
        }
        queue.push(parts);
        match state {
            State::Unused => self.dial(to, lane),
            State::Open(stream) if queue.len() >= BATCH => {
                queue.write(stream).unwrap_or_else(|error| self.lose(to, lane, error));
            }
            _ => {}
        }
    }

    fn send_all(&mut self, to: Peer, lane: Lane, records: &[[&[u8]; 3]]) {
        let bytes: usize = records.iter().flatten().map(|part| part.len()).sum();
        match route(&mut self.peers, to, lane) {
            Route { state: State::Open(stream), queue, .. } if stream.writable && bytes >= UNCOPIED => {
                if !self.unflushed.contains(&(to, lane)) {
                    self.unflushed.push((to, lane));
                }
                queue.write_with(records, stream).unwrap_or_else(|error| self.lose(to, lane, error));
            }
            _ => records.iter().for_each(|parts| self.send(to, lane, parts)),
        }
    }

    fn backlog(&self, to: Peer, lane: Lane) -> usize {
        self.peers[to].state.routes[lane as usize].queue.len()
    }

    fn flush(&mut self) -> usize {
        let mut work = 0;
        let mut broken = Vec::new();
        self.unflushed.retain(|&(peer, lane)| {
            let Route { state, queue, .. } = route(&mut self.peers, peer, lane);
            if let State::Open(stream) = state
                && stream.writable
                && queue.len() > 0
            {
                work += 1;
                broken.extend(queue.write(stream).err().map(|error| (peer, lane, error)));
            }
            queue.len() > 0
        });
        broken.into_iter().for_each(|(peer, lane, error)| self.lose(peer, lane, error));
        if self.may_accept {
            work += self.accept();
        }
        self.handshakes
            .retain(|_, handshake| handshake.deadline.is_none_or(|deadline| Instant::now() < deadline));
        work
    }

    fn take_lost(&mut self) -> Option<(Peer, io::Error)> {
        self.peers.take_lost()
    }

    fn arm(&mut self) -> Option<Duration> {
        let can_write =
            |&(peer, lane): &(Peer, Lane)| match &self.peers[peer].state.routes[lane as usize].state {
                State::Open(stream) => stream.writable,
                _ => false,
            };
        if self.readable.iter().any(|peers| !peers.is_empty())
            || self.unflushed.iter().any(can_write)
            || self.peers.has_lost()
            || !self.sockets.is_empty()
        {
            return Some(Duration::ZERO);
        }
        let expiry = self.handshakes.values().find_map(|handshake| handshake.deadline);
        let timeout = expiry.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.may_accept.then_some(ACCEPT_PAUSE).or(timeout)
    }
}
