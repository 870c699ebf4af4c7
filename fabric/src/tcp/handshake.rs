//! How the two ends of a new connection prove to each other that they hold the same key.
//!
//! ```text
//! dialer                                listener
//!   greeting (version, names,
//!             intent, incarnation,
//!             nonce)                 ->
//!                                    <-  challenge (incarnation, nonce, proof)
//!   proof                            ->
//!                                    <-  whether this connection is to be the lane
//! ```
//!
//! A proof covers the greeting, the challenge and the prover's role, so it fits no other connection and
//! can't be reflected. Every message has a fixed size, and not a byte beyond it is read, so any back end
//! can go on to use the socket. A listener holds its challenge back until it knows the dialer.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::peers::Peers;
use crate::error::invalid;
use crate::os;
use crate::peer::{Key, LANES, Lane, Name, Peer, SocketLabel};

/// The last byte is the version of everything that endpoints and their owners send each other.
const MAGIC: [u8; 8] = *b"outrigr\x03";

/// How long a connection to us may take to prove itself.
const TIME_LIMIT: Duration = Duration::from_secs(3);

const SOCKET: u8 = 2;

/// What a connection is to be.
#[derive(Clone, Copy)]
pub enum Intent {
    Lane(Lane),
    /// A socket for the endpoint's owner.
    Socket(SocketLabel),
}

type Nonce = [u8; 16];
type Proof = [u8; blake3::OUT_LEN];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 8],
    from: Name,
    to: Name,
    /// The number of a lane, or [`SOCKET`].
    intent: u8,
    label: SocketLabel,
    dialer: Opening,
}

/// What each end contributes to a handshake.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Opening {
    incarnation: U64,
    nonce: Nonce,
}

#[derive(FromBytes)]
#[repr(C)]
struct Challenge {
    listener: Opening,
    proof: Proof,
}

#[derive(Clone, Copy)]
enum Role {
    Dialer,
    Listener,
}

/// What a handshake needs next. The first three are a dialer's, the rest a listener's.
#[derive(Clone, Copy, PartialEq)]
enum Awaiting {
    Connection,
    Challenge,
    Choice,
    Greeting,
    Introduction,
    Proof,
}

pub enum Progress {
    Pending,
    /// The dialer is genuine, and waits for [`Handshake::choose`].
    Proven(Peer, Intent),
    /// The listener takes this connection for the lane.
    Chosen,
    /// The listener is dialing us for the same lane, and its connection wins.
    Declined,
}

pub struct Handshake {
    pub socket: TcpStream,
    /// When a listener drops the connection, if it is still unproven. A dialer has none.
    pub deadline: Option<Instant>,
    awaiting: Awaiting,
    greeting: Greeting,
    listener: Opening,
    /// Known to a dialer from the start, and to a listener from its challenge on.
    peer: Option<Peer>,
    partial: Vec<u8>,
}

impl Handshake {
    pub fn dial<T>(socket: TcpStream, peers: &Peers<T>, to: Peer, intent: Intent) -> io::Result<Handshake> {
        let (intent, label) = match intent {
            Intent::Lane(lane) => (lane as u8, SocketLabel::default()),
            Intent::Socket(label) => (SOCKET, label),
        };
        let greeting = Greeting {
            magic: MAGIC,
            from: peers.us(),
            to: peers[to].name,
            intent,
            label,
            dialer: Opening { incarnation: peers[to].our_incarnation.into(), nonce: os::random()? },
        };
        Ok(Handshake {
            deadline: None,
            awaiting: Awaiting::Connection,
            greeting,
            peer: Some(to),
            ..Handshake::listen(socket)
        })
    }

    pub fn listen(socket: TcpStream) -> Handshake {
        Handshake {
            socket,
            deadline: Some(Instant::now() + TIME_LIMIT),
            awaiting: Awaiting::Greeting,
            greeting: Greeting::new_zeroed(),
            listener: Opening::new_zeroed(),
            peer: None,
            partial: Vec::new(),
        }
    }

    /// The peer and intent that we dialed for, if it was we who dialed.
    pub fn dialed(&self) -> Option<(Peer, Intent)> {
        self.peer.filter(|_| self.deadline.is_none()).map(|peer| (peer, self.intent()))
    }

    /// The peer at the other end, once that is known. The handshake must be dropped when it is forgotten.
    pub fn peer(&self) -> Option<Peer> {
        self.peer
    }

    /// Whether it can advance, with no event, now that `name` has been introduced.
    pub fn waits_for(&self, name: &Name) -> bool {
        self.awaiting == Awaiting::Introduction && self.greeting.from == *name
    }

    /// Goes as far as the socket allows. The messages are so small that a new socket takes them whole.
    pub fn advance<T>(&mut self, peers: &mut Peers<T>) -> io::Result<Progress> {
        match self.run(peers) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Progress::Pending),
            outcome => outcome,
        }
    }

    /// Tells a proven dialer whether its connection is to be the lane.
    pub fn choose(&mut self, chosen: bool) -> io::Result<()> {
        self.socket.write_all(&[chosen.into()])
    }

    fn run<T>(&mut self, peers: &mut Peers<T>) -> io::Result<Progress> {
        loop {
            self.awaiting = match self.awaiting {
                Awaiting::Connection => {
                    self.socket.write_all(self.greeting.as_bytes())?;
                    Awaiting::Challenge
                }
                Awaiting::Greeting => {
                    self.greeting = self.read()?;
                    let Greeting { magic, to, intent, .. } = self.greeting;
                    if magic != MAGIC || to != peers.us() || intent > SOCKET {
                        return Err(invalid("the greeting is not for this daemon"));
                    }
                    Awaiting::Introduction
                }
                Awaiting::Introduction => {
                    self.peer = peers.find(&self.greeting.from);
                    let Some(peer) = self.peer else { return Ok(Progress::Pending) };
                    self.listener =
                        Opening { incarnation: peers[peer].our_incarnation.into(), nonce: os::random()? };
                    let proof = self.proof(&peers[peer].key, Role::Listener);
                    self.socket.write_all(&[self.listener.as_bytes(), proof.as_bytes()].concat())?;
                    Awaiting::Proof
                }
                Awaiting::Challenge => {
                    let Challenge { listener, proof } = self.read()?;
                    self.listener = listener;
                    let peer = self.verify(peers, Role::Listener, &proof)?;
                    self.socket.write_all(self.proof(&peers[peer].key, Role::Dialer).as_bytes())?;
                    Awaiting::Choice
                }
                Awaiting::Proof => {
                    let proof = self.read()?;
                    let peer = self.verify(peers, Role::Dialer, &proof)?;
                    peers.check_incarnation(peer, self.greeting.dialer.incarnation.get())?;
                    return Ok(Progress::Proven(peer, self.intent()));
                }
                Awaiting::Choice => {
                    let (true, Some(peer)) = (self.read::<u8>()? != 0, self.peer) else {
                        return Ok(Progress::Declined);
                    };
                    // Checked last, because our dial may have ended the listener's incarnation. It then hangs
                    // up, and we dial again.
                    peers.check_incarnation(peer, self.listener.incarnation.get())?;
                    return Ok(Progress::Chosen);
                }
            };
        }
    }

    fn intent(&self) -> Intent {
        let lane = LANES.get(usize::from(self.greeting.intent));
        lane.map_or(Intent::Socket(self.greeting.label), |&lane| Intent::Lane(lane))
    }

    fn proof(&self, key: &Key, role: Role) -> blake3::Hash {
        blake3::keyed_hash(key, &[&[role as u8], self.greeting.as_bytes(), self.listener.as_bytes()].concat())
    }

    /// `blake3::Hash` compares in constant time.
    fn verify<T>(&self, peers: &Peers<T>, role: Role, proof: &Proof) -> io::Result<Peer> {
        self.peer
            .filter(|&peer| self.proof(&peers[peer].key, role) == *proof)
            .ok_or_else(|| invalid("the peer does not hold the job's key"))
    }

    fn read<T: FromBytes>(&mut self) -> io::Result<T> {
        let missing = size_of::<T>() - self.partial.len();
        (&self.socket).take(missing as u64).read_to_end(&mut self.partial)?;
        T::read_from_bytes(&std::mem::take(&mut self.partial))
            .map_err(|_| io::Error::new(ErrorKind::UnexpectedEof, "the peer hung up during the handshake"))
    }
}
