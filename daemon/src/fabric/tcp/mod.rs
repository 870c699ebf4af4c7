//! The TCP fabric: one connection for each lane, carrying both directions.
//!
//! Whoever first has something to send dials. If both do, the connection from the lower node wins.
//! No record is written before the listener has chosen the connection, so none is lost or reordered
//! with the loser.

mod handshake;
mod stream;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use outrigger_proto::Node;

use self::handshake::{Handshake, Progress};
use self::stream::{Queue, Stream};
use super::{Address, FIRST_TOKEN, Fabric, Identity, Lane};
use crate::invalid;

const LISTENER: Token = FIRST_TOKEN;
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// How many unproven connections we keep, beyond one for each lane. The oldest makes way.
const SPARE_HANDSHAKES: usize = 64;

/// A listener hangs up on a dialer that was stalled, or crowded out by strangers, so it gets more tries.
const DIALS: u32 = 8;

/// A queue of this size is written without waiting for the flush, while it is still in the cache.
const BATCH: usize = 512 << 10;

/// How soon to accept again after running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
enum State {
    #[default]
    Unused,
    Dialing(Token),
    /// The peer has declined our connection in favour of its own, which is on its way.
    Expecting,
    Open(Stream),
    Broken,
}

/// One lane to one peer.
#[derive(Default)]
struct Route {
    state: State,
    queue: Queue,
    dials: u32,
}

pub struct Tcp {
    us: Identity,
    registry: Registry,
    listener: TcpListener,
    address: Address,
    /// Connections may be waiting at the listener.
    knocking: bool,
    peers: Vec<SocketAddr>,
    /// By [`route_index`].
    routes: Vec<Route>,
    /// Their tokens ascend with time, and lie above those of the routes.
    handshakes: BTreeMap<Token, Handshake>,
    last_token: Token,
    /// For each lane, exactly the peers whose stream is readable.
    readable: [Vec<Node>; 2],
    /// Includes every route whose queue holds something.
    unflushed: Vec<(Node, Lane)>,
    lost: Vec<(Node, io::Error)>,
}

fn route_index(peer: Node, lane: Lane) -> usize {
    peer.0 as usize * 2 + lane as usize
}

fn route_token(index: usize) -> Token {
    Token(LISTENER.0 + 1 + index)
}

impl Tcp {
    pub fn open(us: Identity, registry: &Registry) -> io::Result<Tcp> {
        let mut listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        registry.register(&mut listener, LISTENER, Interest::READABLE)?;
        let routes: Vec<_> = (0..us.nodes * 2).map(|_| Route::default()).collect();
        Ok(Tcp {
            us,
            registry: registry.try_clone()?,
            address: Address(listener.local_addr()?.to_string().into_bytes()),
            listener,
            knocking: false,
            peers: Vec::new(),
            last_token: route_token(routes.len()),
            routes,
            handshakes: BTreeMap::new(),
            readable: Default::default(),
            unflushed: Vec::new(),
            lost: Vec::new(),
        })
    }

    fn begin(&mut self, mut handshake: Handshake) -> io::Result<Token> {
        self.last_token.0 += 1;
        handshake.socket.set_nodelay(true)?;
        // Where the default is BBR, its pacing only slows a lane down. Any algorithm will do, though.
        let _ = rustix::net::sockopt::set_tcp_congestion(&handshake.socket, "reno");
        self.registry.register(&mut handshake.socket, self.last_token, BOTH_WAYS)?;
        self.handshakes.insert(self.last_token, handshake);
        Ok(self.last_token)
    }

    fn dial(&mut self, peer: Node, lane: Lane) {
        let dialing = TcpStream::connect(self.peers[peer.0 as usize])
            .and_then(|socket| Handshake::dial(socket, self.us.node, peer, lane))
            .and_then(|handshake| self.begin(handshake));
        let route = &mut self.routes[route_index(peer, lane)];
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
                    self.knocking = error.kind() != ErrorKind::WouldBlock;
                    return accepted;
                }
            };
            if self.handshakes.len() >= self.routes.len() + SPARE_HANDSHAKES {
                self.handshakes.extract_if(.., |_, handshake| handshake.dialed().is_none()).next();
            }
            // If this fails the connection is dropped, and a genuine dialer tries again.
            let _ = self.begin(Handshake::listen(socket));
        }
        SPARE_HANDSHAKES / 4
    }

    fn shake(&mut self, token: Token) {
        let Some(mut handshake) = self.handshakes.remove(&token) else { return };
        match (handshake.advance(&self.us), handshake.dialed()) {
            (Ok(Progress::Pending), _) => drop(self.handshakes.insert(token, handshake)),
            (Ok(Progress::Proven(peer, lane)), _) => {
                let chosen = match self.routes[route_index(peer, lane)].state {
                    State::Unused | State::Expecting => true,
                    State::Dialing(_) => peer < self.us.node,
                    State::Open(_) | State::Broken => false,
                };
                if handshake.choose(chosen).is_ok() && chosen {
                    self.establish(peer, lane, handshake.socket);
                }
            }
            (Ok(Progress::Chosen), Some((peer, lane))) => self.establish(peer, lane, handshake.socket),
            (Ok(Progress::Declined), Some((peer, lane))) => {
                self.routes[route_index(peer, lane)].state = State::Expecting;
            }
            (Err(error), Some((peer, lane))) => {
                let hung_up = !matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData);
                if hung_up && self.routes[route_index(peer, lane)].dials < DIALS {
                    self.dial(peer, lane);
                } else {
                    self.lose(peer, lane, error);
                }
            }
            // A stranger, or a dialer that has taken our connection in place of its own.
            (_, None) => {}
        }
    }

    fn establish(&mut self, peer: Node, lane: Lane, mut socket: TcpStream) {
        let index = route_index(peer, lane);
        // Registering anew raises an event for whatever has come already.
        if let Err(error) = self.registry.reregister(&mut socket, route_token(index), BOTH_WAYS) {
            return self.lose(peer, lane, error);
        }
        if let State::Dialing(ours) =
            std::mem::replace(&mut self.routes[index].state, State::Open(Stream::new(socket)))
        {
            self.handshakes.remove(&ours);
        }
        self.readable[lane as usize].push(peer);
    }

    /// The other lane stays, so that what has come on it is still delivered.
    fn lose(&mut self, peer: Node, lane: Lane, error: io::Error) {
        let is_broken = |lane| matches!(self.routes[route_index(peer, lane)].state, State::Broken);
        if !is_broken(Lane::Control) && !is_broken(Lane::Data) {
            self.lost.push((peer, error));
        }
        self.routes[route_index(peer, lane)] = Route { state: State::Broken, ..Route::default() };
        self.readable[lane as usize].retain(|other| *other != peer);
    }
}

impl Fabric for Tcp {
    fn address(&self) -> Address {
        self.address.clone()
    }

    fn introduce(&mut self, addresses: &[Address]) -> io::Result<()> {
        self.peers =
            addresses.iter().filter_map(|address| str::from_utf8(&address.0).ok()?.parse().ok()).collect();
        let complete = self.peers.len() == addresses.len() && addresses.len() == self.us.nodes as usize;
        complete.then_some(()).ok_or_else(|| invalid("not every node has a TCP address"))
    }

    fn notify(&mut self, event: &Event) {
        let Some(index) = event.token().0.checked_sub(route_token(0).0) else {
            self.knocking = true;
            return;
        };
        match self.routes.get_mut(index) {
            Some(Route { state: State::Open(stream), .. }) => {
                let was_readable = stream.readable;
                stream.notify(event);
                if stream.readable && !was_readable {
                    self.readable[index % 2].push(Node((index / 2) as u32));
                }
            }
            Some(_) => {}
            None => self.shake(event.token()),
        }
    }

    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Node, &[u8])) -> usize {
        let reads = self.readable[lane as usize].len();
        let mut broken = Vec::new();
        self.readable[lane as usize].retain(|&peer| {
            let State::Open(stream) = &mut self.routes[route_index(peer, lane)].state else { return false };
            broken.extend(stream.read(|record| deliver(peer, record)).err().map(|error| (peer, error)));
            stream.readable
        });
        broken.into_iter().for_each(|(peer, error)| self.lose(peer, lane, error));
        reads
    }

    fn send(&mut self, to: Node, lane: Lane, parts: &[&[u8]]) {
        let Route { state, queue, .. } = &mut self.routes[route_index(to, lane)];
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

    fn flush(&mut self) -> usize {
        let mut work = 0;
        let mut broken = Vec::new();
        self.unflushed.retain(|&(peer, lane)| {
            let Route { state, queue, .. } = &mut self.routes[route_index(peer, lane)];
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
        if self.knocking {
            work += self.accept();
        }
        self.handshakes
            .retain(|_, handshake| handshake.deadline.is_none_or(|deadline| Instant::now() < deadline));
        work
    }

    fn take_lost(&mut self) -> Option<(Node, io::Error)> {
        self.lost.pop()
    }

    fn arm(&mut self) -> Option<Duration> {
        let can_write = |&(peer, lane): &(Node, Lane)| match &self.routes[route_index(peer, lane)].state {
            State::Open(stream) => stream.writable,
            _ => false,
        };
        if self.readable.iter().any(|peers| !peers.is_empty())
            || self.unflushed.iter().any(can_write)
            || !self.lost.is_empty()
        {
            return Some(Duration::ZERO);
        }
        let expiry = self.handshakes.values().find_map(|handshake| handshake.deadline);
        let timeout = expiry.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.knocking.then_some(ACCEPT_PAUSE).or(timeout)
    }
}
