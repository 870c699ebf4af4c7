//! How a host and the head prove to each other that they hold the job's key. Toward its children in the launch tree, a
//! daemon takes the head's side.
//!
//! The head sends a nonce; the caller sends a nonce and its proof; the head sends its proof. A proof covers
//! both nonces and the prover's role, so it fits no other connection and can't be reflected.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use outrigger_fabric::Key;

use crate::error::invalid;
use crate::os;

type Nonce = [u8; 16];
const ANSWER: usize = size_of::<Nonce>() + blake3::OUT_LEN;

/// `blake3::Hash` compares in constant time.
fn proof(key: &Key, role: &str, head: &[u8], caller: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(key, &[b"outrigger launch ", role.as_bytes(), head, caller].concat())
}

/// The caller's side. It blocks.
pub fn call(mut socket: &TcpStream, key: &Key) -> io::Result<()> {
    let (mut theirs, ours): (Nonce, Nonce) = (Nonce::default(), os::random()?);
    socket.read_exact(&mut theirs)?;
    socket.write_all(&[&ours[..], proof(key, "caller", &theirs, &ours).as_bytes()].concat())?;
    let mut answer = [0; blake3::OUT_LEN];
    socket.read_exact(&mut answer)?;
    if proof(key, "head", &theirs, &ours) == answer {
        Ok(())
    } else {
        Err(invalid("it is not the job's head"))
    }
}

/// Where callers can come all at once. It does not block.
pub fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((address, 0))?;
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener)
}

/// The head's side. It never blocks: a new socket takes such small messages whole.
pub struct Challenge {
    nonce: Nonce,
    answer: Vec<u8>,
}

impl Challenge {
    pub fn pose(mut socket: &TcpStream) -> io::Result<Challenge> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let nonce: Nonce = os::random()?;
        socket.write_all(&nonce)?;
        Ok(Challenge { nonce, answer: Vec::new() })
    }

    /// Fails with `WouldBlock` until the whole answer has come.
    pub fn hear(&mut self, mut socket: &TcpStream, key: &Key) -> io::Result<()> {
        socket.take((ANSWER - self.answer.len()) as u64).read_to_end(&mut self.answer)?;
        match self.answer.split_first_chunk::<{ size_of::<Nonce>() }>() {
            Some((theirs, claim)) if proof(key, "caller", &self.nonce, theirs) == *claim => {
                socket.write_all(proof(key, "head", &self.nonce, theirs).as_bytes())
            }
            _ => Err(invalid("the caller does not hold the job's key")),
        }
    }
}
