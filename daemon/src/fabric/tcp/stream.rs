//! Records on a byte stream, each behind its length.
//!
//! Readiness is edge-triggered. A short read or write has emptied or filled the socket, and whatever
//! changes that raises a new event, so no call is made just to see it fail.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};

use mio::event::Event;
use mio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use smallvec::SmallVec;

use crate::fabric::MAX_RECORD;
use crate::invalid;

const PREFIX: usize = size_of::<u32>();

/// From this size on, a system call of a record's own costs less than copying it into the queue.
const WRITE_THROUGH: usize = 24 << 10;

/// The most that one call reads. It is small enough to stay in the cache until it is delivered.
const READ_SIZE: usize = 256 << 10;

/// Bytes that wait for the socket, or for there to be one.
#[derive(Default)]
pub struct Queue(VecDeque<u8>);

impl Queue {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a record. A large one goes straight to `stream`, as far as that takes it.
    pub fn push(&mut self, parts: &[&[u8]], stream: Option<&mut Stream>) -> io::Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        assert!(length <= MAX_RECORD, "a record of {length} bytes is too long for the fabric");
        let prefix = (length as u32).to_le_bytes();
        let parts = [&prefix[..]].into_iter().chain(parts.iter().copied());
        let mut sent = match stream {
            Some(stream) if length >= WRITE_THROUGH => self.write(stream, parts.clone())?,
            _ => 0,
        };
        for part in parts {
            self.0.extend(&part[sent.min(part.len())..]);
            sent = sent.saturating_sub(part.len());
        }
        Ok(())
    }

    /// Writes the queue and then `more` in one call. Returns how much of `more` was taken.
    pub fn write<'a>(
        &mut self,
        stream: &mut Stream,
        more: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<usize> {
        let (front, back) = self.0.as_slices();
        let mut slices: SmallVec<[_; 8]> =
            [front, back].into_iter().filter(|bytes| !bytes.is_empty()).map(IoSlice::new).collect();
        more.for_each(|part| slices.push(IoSlice::new(part)));
        let written = stream.write(&slices)?;
        drop(slices);
        let queued = written.min(self.0.len());
        self.0.drain(..queued);
        Ok(written - queued)
    }
}

pub struct Stream {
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

impl Stream {
    pub fn new(socket: TcpStream) -> Stream {
        let incoming = vec![0; PREFIX + MAX_RECORD + READ_SIZE].into_boxed_slice();
        Stream { socket, readable: true, writable: true, closing: false, incoming, start: 0, end: 0 }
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
        let read = match self.socket.read(&mut self.incoming[self.end..][..READ_SIZE]) {
            Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the peer closed it")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome?,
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

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let outcome = match slices {
            _ if !self.writable => return Ok(0),
            [only] => rustix::net::send(&self.socket, only, SendFlags::NOSIGNAL),
            _ => rustix::net::sendmsg(
                &self.socket,
                slices,
                &mut SendAncillaryBuffer::default(),
                SendFlags::NOSIGNAL,
            ),
        };
        let written = if outcome == Err(Errno::AGAIN) { 0 } else { outcome? };
        self.writable = written == slices.iter().map(|slice| slice.len()).sum::<usize>();
        Ok(written)
    }
}
