//! A link between two of Outrigger's processes, such as the head and a daemon: length-prefixed postcard
//! frames on a byte stream.
//!
//! Sending only queues, and never blocks. The protocol on the link must bound the queue, as the job's does by
//! credit.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::event::PollFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;
use crate::lanes::Counts;
use crate::os;

const PREFIX: usize = size_of::<u32>();
const MAX_FRAME: usize = 64 << 20;
const READ_AHEAD: usize = 4 << 10;
/// The room that an empty queue keeps. The head has one for each node.
const KEPT: usize = 256;

/// Processes that are installed and started apart compare this before they read each other's frames.
pub fn version() -> String {
    format!("{} (protocol {})", env!("CARGO_PKG_VERSION"), outrigger_proto::attach::VERSION)
}

pub fn write_frame(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let frame = postcard::to_stdvec(message).map_err(invalid)?;
    stream.write_all(&(frame.len() as u32).to_le_bytes())?;
    stream.write_all(&frame)
}

pub struct Link {
    socket: File,
    token: Token,
    incoming: Vec<u8>,
    /// How much of `incoming` has been handed out.
    taken: usize,
    outgoing: VecDeque<u8>,
    /// The socket is full. Only then is it polled for writing, or each read by the peer would wake us.
    stalled: bool,
    /// Its frames, both ways together.
    pub traffic: Counts,
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Link {
    /// An event for `token` means that [`Link::receive`] or [`Link::flush`] may get further.
    pub fn over(socket: impl Into<OwnedFd>, registry: &Registry, token: Token) -> io::Result<Link> {
        let socket = File::from(socket.into());
        rustix::io::ioctl_fionbio(&socket, true)?;
        os::watch(registry, &socket, token, Interest::READABLE)?;
        let (incoming, outgoing, traffic) = Default::default();
        Ok(Link { socket, token, incoming, taken: 0, outgoing, stalled: false, traffic })
    }

    /// The socket stays in the poll.
    pub fn into_socket<T: From<OwnedFd>>(self) -> T {
        OwnedFd::from(self.socket).into()
    }

    pub fn send(&mut self, message: &impl Serialize) {
        let before = self.outgoing.len();
        write_frame(&mut self.outgoing, message).expect("our messages can be serialized");
        self.traffic.add(self.outgoing.len() - before);
    }

    /// Writes what fits. What is meant for a peer that has gone is dropped: `receive` reports that.
    pub fn flush(&mut self, registry: &Registry) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            match self.socket.write(self.outgoing.as_slices().0) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.outgoing.clear(),
            }
        }
        if self.outgoing.is_empty() {
            self.outgoing.shrink_to(KEPT);
        }
        let interest = match (std::mem::replace(&mut self.stalled, !self.outgoing.is_empty()), self.stalled) {
            (false, true) => Interest::READABLE | Interest::WRITABLE,
            (true, false) => Interest::READABLE,
            _ => return Ok(()),
        };
        registry.reregister(&mut SourceFd(&self.socket.as_raw_fd()), self.token, interest)
    }

    pub fn is_flushed(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// The next message, if a whole one has come. `UnexpectedEof` means that the peer has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.receive_reading(0)
    }

    /// The same, with fewer system calls, for a caller that goes on until it gets `None`: no event comes for a message
    /// that has been read ahead.
    pub fn receive_ahead<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.receive_reading(READ_AHEAD)
    }

    fn receive_reading<T: DeserializeOwned>(&mut self, at_least: usize) -> io::Result<Option<T>> {
        loop {
            let unread = &self.incoming[self.taken..];
            let length = unread.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix) as usize);
            if length > MAX_FRAME {
                return Err(invalid(format_args!("a frame of {length} bytes is too long")));
            }
            if let Some(frame) = unread.get(PREFIX..PREFIX + length) {
                self.taken += PREFIX + length;
                self.traffic.add(PREFIX + length);
                return postcard::from_bytes(frame).map_err(invalid).map(Some);
            }
            let (had, wanted) = (unread.len(), at_least.max(PREFIX + length - unread.len()));
            self.incoming.drain(..std::mem::take(&mut self.taken));
            self.incoming.reserve(wanted);
            match (&self.socket).take(wanted as u64).read_to_end(&mut self.incoming) {
                _ if self.incoming.len() > had => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.incoming.shrink_to(if had == 0 { 0 } else { had + wanted });
                    return Ok(None);
                }
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            }
        }
    }

    pub fn receive_blocking<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            match self.receive()? {
                Some(message) => return Ok(message),
                None => os::wait_for(&self.socket, PollFlags::IN)?,
            }
        }
    }

    pub fn flush_blocking(&mut self, registry: &Registry) -> io::Result<()> {
        self.flush(registry)?;
        while self.stalled {
            os::wait_for(&self.socket, PollFlags::OUT)?;
            self.flush(registry)?;
        }
        Ok(())
    }
}
