//! A link between two of Outrigger's processes, such as the head and a daemon: length-prefixed postcard
//! frames on a byte stream.
//!
//! Sending only queues, and never blocks. The protocol on the link must bound the queue, as the job's does by
//! credit.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::event::PollFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::invalid;
use crate::os;

const PREFIX: usize = size_of::<u32>();
const MAX_FRAME: usize = 64 << 20;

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
    reader: File,
    writer: File,
    token: Token,
    incoming: Vec<u8>,
    outgoing: VecDeque<u8>,
    /// The socket is full. Only then is it polled for writing, or each read by the peer would wake us.
    stalled: bool,
}

impl Link {
    fn new(reader: OwnedFd, writer: OwnedFd, registry: &Registry, token: Token) -> io::Result<Link> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        os::watch(registry, &reader, token, Interest::READABLE)?;
        let (reader, writer) = (reader.into(), writer.into());
        Ok(Link { reader, writer, token, incoming: Vec::new(), outgoing: VecDeque::new(), stalled: false })
    }

    /// An event for `token` means that [`Link::receive`] or [`Link::flush`] may get further.
    pub fn over(socket: impl Into<OwnedFd>, registry: &Registry, token: Token) -> io::Result<Link> {
        let socket = socket.into();
        Link::new(socket.try_clone()?, socket, registry, token)
    }

    pub fn send(&mut self, message: &impl Serialize) {
        write_frame(&mut self.outgoing, message).expect("our messages can be serialized");
    }

    /// Writes what fits. What is meant for a peer that has gone is dropped: `receive` reports that.
    pub fn flush(&mut self, registry: &Registry) -> io::Result<()> {
        while !self.outgoing.is_empty() {
            match self.writer.write(self.outgoing.as_slices().0) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.outgoing.clear(),
            }
        }
        match (std::mem::replace(&mut self.stalled, !self.outgoing.is_empty()), self.stalled) {
            (false, true) => os::watch(registry, &self.writer, self.token, Interest::WRITABLE),
            (true, false) => registry.deregister(&mut SourceFd(&self.writer.as_raw_fd())),
            _ => Ok(()),
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// The next message, if a whole one has come. `UnexpectedEof` means that the peer has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            let length = self.incoming.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix) as usize);
            if length > MAX_FRAME {
                return Err(invalid(format_args!("a frame of {length} bytes is too long")));
            }
            let missing = PREFIX + length - self.incoming.len();
            if missing == 0 {
                let message = postcard::from_bytes(&self.incoming[PREFIX..]).map_err(invalid);
                self.incoming.clear();
                return message.map(Some);
            }
            self.incoming.reserve(missing);
            match (&self.reader).take(missing as u64).read_to_end(&mut self.incoming) {
                Ok(read) if read == missing => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            }
        }
    }

    pub fn receive_blocking<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            match self.receive()? {
                Some(message) => return Ok(message),
                None => os::wait_for(&self.reader, PollFlags::IN)?,
            }
        }
    }

    pub fn flush_blocking(&mut self, registry: &Registry) -> io::Result<()> {
        self.flush(registry)?;
        while self.stalled {
            os::wait_for(&self.writer, PollFlags::OUT)?;
            self.flush(registry)?;
        }
        Ok(())
    }
}
