//! How the two ends of a new connection prove to each other that they hold the job's key.
//!
//! ```text
//! dialer                                listener
//!   greeting (version, lane, nonce)  ->
//!                                    <-  challenge (nonce, proof)
//!   proof                            ->
//!                                    <-  whether this connection is to be the lane
//! ```
//!
//! A proof covers the greeting, both nonces and the prover's role, so it fits no other connection and
//! can't be reflected. Every message has a fixed size, and not a byte beyond it is read.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use outrigger_proto::Node;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::fabric::{Identity, Lane};
use crate::{invalid, os};

/// The last byte is the version of everything that daemons send each other.
const MAGIC: [u8; 8] = *b"outrigr\x01";

/// How long a connection to us may take to prove itself.
const TIME_LIMIT: Duration = Duration::from_secs(3);

type Nonce = [u8; 16];
type Proof = [u8; blake3::OUT_LEN];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 8],
    from: U32,
    to: U32,
    lane: u8,
    nonce: Nonce,
}

#[derive(Clone, Copy)]
enum Role {
    Dialer,
    Listener,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaiting {
    Connection,
    Challenge,
    Choice,
    Greeting,
    Proof,
}

pub enum Progress {
    Pending,
    /// The dialer is genuine, and waits for [`Handshake::choose`].
    Proven(Node, Lane),
    /// The listener takes this connection for the lane.
    Chosen,
    /// The listener is dialing us for the same lane, and its connection wins.
    Declined,
}

pub struct Handshake {
    pub socket: TcpStream,
    /// Only a listener has one.
    pub deadline: Option<Instant>,
    awaiting: Awaiting,
    greeting: Greeting,
    listener_nonce: Nonce,
    partial: Vec<u8>,
}

impl Handshake {
    pub fn dial(socket: TcpStream, from: Node, to: Node, lane: Lane) -> io::Result<Handshake> {
        let greeting = Greeting {
            magic: MAGIC,
            from: from.0.into(),
            to: to.0.into(),
            lane: lane as u8,
            nonce: os::random()?,
        };
        Ok(Handshake {
            deadline: None,
            awaiting: Awaiting::Connection,
            greeting,
            ..Handshake::listen(socket)
        })
    }

    pub fn listen(socket: TcpStream) -> Handshake {
        Handshake {
            socket,
            deadline: Some(Instant::now() + TIME_LIMIT),
            awaiting: Awaiting::Greeting,
            greeting: Greeting::new_zeroed(),
            listener_nonce: Nonce::default(),
            partial: Vec::new(),
        }
    }

    /// The peer and lane that we dialed for, if it was we who dialed.
    pub fn dialed(&self) -> Option<(Node, Lane)> {
        self.deadline.is_none().then(|| (Node(self.greeting.to.get()), self.lane()))
    }

    /// Goes as far as the socket allows. The messages are so small that a new socket takes them whole.
    pub fn advance(&mut self, us: &Identity) -> io::Result<Progress> {
        match self.converse(us) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Progress::Pending),
            outcome => outcome,
        }
    }

    pub fn choose(&mut self, chosen: bool) -> io::Result<()> {
        self.socket.write_all(&[chosen.into()])
    }

    fn converse(&mut self, us: &Identity) -> io::Result<Progress> {
        loop {
            self.awaiting = match self.awaiting {
                Awaiting::Connection => {
                    self.socket.write_all(self.greeting.as_bytes())?;
                    Awaiting::Challenge
                }
                Awaiting::Greeting => {
                    self.greeting = self.read()?;
                    let Greeting { magic, from, to, lane, .. } = self.greeting;
                    if magic != MAGIC
                        || to != us.node.0
                        || from == to
                        || from >= us.nodes
                        || lane > Lane::Data as u8
                    {
                        return Err(invalid("the greeting is not for this daemon"));
                    }
                    self.listener_nonce = os::random()?;
                    let proof = self.proof(us, Role::Listener);
                    self.socket.write_all(&[&self.listener_nonce[..], proof.as_bytes()].concat())?;
                    Awaiting::Proof
                }
                Awaiting::Challenge => {
                    let challenge: [u8; size_of::<Nonce>() + size_of::<Proof>()] = self.read()?;
                    let (nonce, proof) = challenge.split_at(size_of::<Nonce>());
                    self.listener_nonce.copy_from_slice(nonce);
                    self.verify(us, Role::Listener, proof)?;
                    self.socket.write_all(self.proof(us, Role::Dialer).as_bytes())?;
                    Awaiting::Choice
                }
                Awaiting::Proof => {
                    let proof: Proof = self.read()?;
                    self.verify(us, Role::Dialer, &proof)?;
                    return Ok(Progress::Proven(Node(self.greeting.from.get()), self.lane()));
                }
                Awaiting::Choice => {
                    return Ok(if self.read::<u8>()? == 0 { Progress::Declined } else { Progress::Chosen });
                }
            };
        }
    }

    fn lane(&self) -> Lane {
        if self.greeting.lane == Lane::Control as u8 { Lane::Control } else { Lane::Data }
    }

    fn proof(&self, us: &Identity, role: Role) -> blake3::Hash {
        blake3::keyed_hash(&us.key, &[&[role as u8], self.greeting.as_bytes(), &self.listener_nonce].concat())
    }

    /// `blake3::Hash` compares in constant time.
    fn verify(&self, us: &Identity, role: Role, proof: &[u8]) -> io::Result<()> {
        (self.proof(us, role) == *proof)
            .then_some(())
            .ok_or_else(|| invalid("the peer does not hold the job's key"))
    }

    fn read<T: FromBytes>(&mut self) -> io::Result<T> {
        let missing = size_of::<T>() - self.partial.len();
        (&self.socket).take(missing as u64).read_to_end(&mut self.partial)?;
        T::read_from_bytes(&std::mem::take(&mut self.partial))
            .map_err(|_| io::Error::new(ErrorKind::UnexpectedEof, "the peer hung up during the handshake"))
    }
}
