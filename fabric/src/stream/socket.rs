//! A stream's socket. It carries [`SocketNote`]s until its writer has left the device, and from then on the stream's own bytes.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

const READ_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum SocketNote {
    /// The cookie for packets to the sender, and its device's address.
    Setup,
    /// The sender's device takes packets.
    Connected,
    /// A packet is on its way to a device that raises no events.
    Wake,
    /// A [`Tally`](super::packets::Tally).
    Tally,
    /// The sender has left the device: see [`Handover`](super::packets::Handover).
    Left,
}

pub struct Socket {
    pub file: OwnedFd,
    /// What the kernel has had no room for.
    pub unsent: VecDeque<u8>,
    /// What has come, and has yet to be taken.
    pub unread: VecDeque<u8>,
    /// False from when a read has found nothing until the next event.
    pub is_readable: bool,
    /// How it has ended: by a hang-up, or by an error.
    pub end: Option<Result<(), Errno>>,
}

impl Socket {
    pub fn new(file: OwnedFd) -> Socket {
        Socket { file, unsent: VecDeque::new(), unread: VecDeque::new(), is_readable: true, end: None }
    }

    pub fn send_note(&mut self, note: SocketNote, parts: &[&[u8]]) {
        let body = parts.concat();
        self.unsent.extend([note.as_bytes(), &(body.len() as u16).to_le_bytes(), &body].concat());
        self.flush();
    }

    /// Writes as much as the kernel takes. True if that was anything.
    pub fn flush(&mut self) -> bool {
        let before = self.unsent.len();
        while !self.unsent.is_empty() {
            match send(&self.file, self.unsent.as_slices().0, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Err(error) => {
                    self.unsent.clear();
                    self.end.get_or_insert(Err(error));
                }
            }
        }
        self.unsent.len() < before
    }

    /// Reads once. True if anything has come, or the socket has ended.
    pub fn fill(&mut self) -> bool {
        if !self.is_readable || self.end.is_some() {
            return false;
        }
        let mut room = vec![0; READ_BYTES];
        match recv(&self.file, &mut room[..], RecvFlags::DONTWAIT) {
            Ok((0, _)) => self.end = Some(Ok(())),
            Ok((count, _)) => self.unread.extend(&room[..count]),
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => self.is_readable = false,
            Err(error) => self.end = Some(Err(error)),
        }
        self.is_readable
    }

    /// The next note that has come whole.
    pub fn take_note(&mut self) -> Option<(SocketNote, Vec<u8>)> {
        let (&[kind, low, high], rest) = self.unread.make_contiguous().split_first_chunk()?;
        let body = rest.get(..u16::from_le_bytes([low, high]).into())?.to_vec();
        self.unread.drain(..3 + body.len());
        let note = SocketNote::try_read_from_bytes(&[kind])
            .inspect_err(|_| self.end = Some(Err(Errno::PROTO)))
            .ok()?;
        Some((note, body))
    }
}
