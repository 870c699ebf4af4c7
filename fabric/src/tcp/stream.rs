//! Records on a byte stream, each behind its length.
//!
//! Readiness is edge-triggered. A short read or write has emptied or filled the socket, and whatever
//! changes that raises a new event, so no call is made just to see it fail.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};

use mio::event::Event;
use mio::net::TcpStream;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

use crate::endpoint::MAX_RECORD;
use crate::error::invalid;

const PREFIX: usize = size_of::<u32>();

/// The most that one call reads. It is small enough to stay in the cache until it is delivered.
const READ_SIZE: usize = 256 << 10;

/// Bytes that wait for the socket, or for there to be one.
#[derive(Default)]
pub struct Queue(VecDeque<u8>);

impl Queue {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, parts: &[&[u8]]) {
        self.0.extend(&prefix(parts));
        parts.iter().for_each(|part| self.0.extend(*part));
    }

    /// Writes what is queued and then `records` in one call, and queues what `stream` does not take.
    pub fn write_with(&mut self, records: &[[&[u8]; 3]], stream: &mut FramedSocket) -> io::Result<()> {
        let prefixes: Vec<_> = records.iter().map(|parts| prefix(parts)).collect();
        let parts = prefixes.iter().zip(records).flat_map(|(prefix, &[a, b, c])| [prefix, a, b, c]);
        let (front, back) = self.0.as_slices();
        let mut slices = vec![IoSlice::new(front), IoSlice::new(back)];
        for part in parts.clone() {
            slices.push(IoSlice::new(part));
        }
        let mut written = stream.write_slices(&slices)?;
        written -= self.0.drain(..written.min(self.0.len())).len();
        for part in parts {
            let (gone, rest) = part.split_at(written.min(part.len()));
            self.0.extend(rest);
            written -= gone.len();
        }
        Ok(())
    }

    /// Writes as much as `stream` takes.
    pub fn write(&mut self, stream: &mut FramedSocket) -> io::Result<()> {
        while stream.writable && !self.0.is_empty() {
            let written = stream.write(self.0.as_slices().0)?;
            self.0.drain(..written);
        }
        Ok(())
    }
}

fn prefix(parts: &[&[u8]]) -> [u8; PREFIX] {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    assert!(length <= MAX_RECORD, "a record of {length} bytes is too long for the fabric");
    (length as u32).to_le_bytes()
}

pub struct FramedSocket {
    socket: TcpStream,
    pub readable: bool,
    pub writable: bool,
    /// The peer's end has been signalled, and no further event will tell us to read up to it.
    closing: bool,
    /// `incoming[start..end]` is the beginning of a record.
    incoming: Box<[u8]>,
    start: usize,
    end: usize,
}

impl FramedSocket {
    pub fn new(socket: TcpStream) -> FramedSocket {
        let incoming = vec![0; PREFIX + MAX_RECORD + READ_SIZE].into_boxed_slice();
        FramedSocket { socket, readable: true, writable: true, closing: false, incoming, start: 0, end: 0 }
    }

    pub fn notify(&mut self, event: &Event) {
        self.closing |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.closing;
        self.writable |= event.is_writable();
    }

    /// Reads once, and delivers the records that are then whole.
    pub fn read(&mut self, mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        if self.start == self.end || self.end + READ_SIZE > self.incoming.len() {
            self.incoming.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let read = match unless_blocked(self.socket.read(&mut self.incoming[self.end..][..READ_SIZE]))? {
            Some(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed it")),
            read => read.unwrap_or(0),
        };
        self.readable = read == READ_SIZE || self.closing;
        self.end += read;
        while let Some((prefix, rest)) = self.incoming[self.start..self.end].split_first_chunk() {
            let length = u32::from_le_bytes(*prefix) as usize;
            if length > MAX_RECORD {
                return Err(invalid(format_args!("the peer sent a record of {length} bytes")));
            }
            let Some(record) = rest.get(..length) else { break };
            deliver(record);
            self.start += PREFIX + length;
        }
        Ok(())
    }

    fn write_slices(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let slices = &slices[..slices.len().min(libc::UIO_MAXIOV as usize)];
        // Unlike a plain write to a socket, `writev` would raise SIGPIPE.
        let sent = sendmsg(&self.socket, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL);
        let written = unless_blocked(sent.map_err(Into::into))?.unwrap_or(0);
        self.writable = written == slices.iter().map(|slice| slice.len()).sum::<usize>();
        Ok(written)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = unless_blocked(self.socket.write(bytes))?.unwrap_or(0);
        self.writable = written == bytes.len();
        Ok(written)
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
