//! One stream: how its two ends connect their devices, and how they go on by the socket once either has left.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::device::OpenDevice;
use super::packets::{Handover, Packets, RECEIVES, StreamCookie, Tally};
use super::socket::{Socket, SocketNote};
use crate::error::invalid;
use crate::peer::Peer;

/// How long the peer's probe may take to come, and the device to take any of a stream's work.
const PATIENCE: Duration = Duration::from_secs(2);
/// A device that raises no events is polled without a pause for longer than this after any work.
const AWAKE: Duration = Duration::from_millis(1);
/// The most that is taken for the socket, or from it, at once.
const SOCKET_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum LinkStage {
    /// Our setup has been sent.
    SetupSent,
    /// The peer's has come, and our device is connected.
    Connected,
    /// So is the peer's, and we have sent a bare header.
    Probing,
    /// The peer's has come.
    Open,
    Left,
}

pub struct StreamLink {
    pub label: u32,
    pub ours: StreamCookie,
    pub stage: LinkStage,
    pub socket: Socket,
    pub packets: Packets,
    pub has_heard: bool,
    /// It has one more reference for each read and exposure.
    pub uses: Rc<()>,
    /// The device has failed, or the peer has left it.
    pub must_leave: bool,
    /// When to give up on the peer's probe, or on work that the device refuses.
    pub deadline: Option<Instant>,
    last_post: Instant,
    /// How many of the peer's bytes have been taken from the device and the socket, once it has left.
    received: u64,
    /// What the peer has said as it left. Its position follows the socket.
    peer_handover: Option<Handover>,
    /// Those bytes that have yet to be read.
    backlog: VecDeque<u8>,
}

impl StreamLink {
    pub fn new(label: u32, ours: StreamCookie, socket: Socket, device: &mut OpenDevice) -> StreamLink {
        let mut link = StreamLink {
            label,
            ours,
            stage: LinkStage::SetupSent,
            socket,
            packets: Packets::default(),
            has_heard: false,
            uses: Rc::default(),
            must_leave: false,
            deadline: None,
            last_post: Instant::now(),
            received: 0,
            peer_handover: None,
            backlog: VecDeque::new(),
        };
        device.buffers.credited += RECEIVES;
        match device.buffers.cover_credit(&mut *device.nic).and_then(|()| device.nic.prepare(link.peer())) {
            Ok(address) => link.socket.send_note(SocketNote::Setup, &[ours.as_bytes(), &address]),
            Err(_) => link.must_leave = true,
        }
        link
    }

    pub fn peer(&self) -> Peer {
        Peer(self.ours.number.get() as u32)
    }

    /// Whether the device may touch the program's memory for this stream.
    pub fn is_in_use(&self) -> bool {
        Rc::strong_count(&self.uses) > 1
    }

    pub fn is_readable(&self) -> bool {
        self.packets.is_readable()
            || !self.backlog.is_empty()
            || self.stage == LinkStage::Left && self.socket.end.is_some()
    }

    /// Reads and writes the socket. True if anything has moved. The `device` is there until the link has left it.
    pub fn serve_socket(&mut self, mut device: Option<&mut OpenDevice>) -> bool {
        let mut has_moved = self.socket.flush();
        loop {
            while self.peer_handover.is_none()
                && let Some((note, body)) = self.socket.take_note()
            {
                self.must_leave |= self.take_note(note, &body, device.as_deref_mut()).is_err();
            }
            match &mut self.peer_handover {
                Some(_) if self.stage != LinkStage::Left => return true,
                Some(Handover { position, .. }) => {
                    let (unread, start) = (&mut self.socket.unread, position.get());
                    *position += unread.len() as u64;
                    unread.drain(..(self.received.saturating_sub(start) as usize).min(unread.len()));
                    has_moved |= !unread.is_empty();
                    self.backlog.append(unread);
                }
                None => {}
            }
            if self.backlog.len() >= SOCKET_BYTES || !self.socket.fill() {
                self.must_leave |= self.socket.end.is_some();
                return has_moved;
            }
            has_moved = true;
        }
    }

    fn take_note(
        &mut self,
        note: SocketNote,
        body: &[u8],
        device: Option<&mut OpenDevice>,
    ) -> io::Result<()> {
        let malformed = || invalid("the peer did not open its stream by the rules");
        match (note, self.stage, device) {
            (SocketNote::Left, ..) => {
                self.must_leave = true;
                self.peer_handover = Handover::read_from_bytes(body).ok();
                self.socket.end =
                    self.socket.end.or(self.peer_handover.is_none().then_some(Err(Errno::PROTO)));
            }
            (_, LinkStage::Left, _) | (.., None) => {}
            _ if self.must_leave => {}
            (SocketNote::Setup, LinkStage::SetupSent, Some(device)) => {
                let (theirs, address) = StreamCookie::read_from_prefix(body).map_err(|_| malformed())?;
                device.nic.connect(self.peer(), address)?;
                self.socket.send_note(SocketNote::Connected, &[]);
                (self.stage, self.packets.theirs) = (LinkStage::Connected, theirs);
            }
            (SocketNote::Connected, LinkStage::Connected, Some(device)) => {
                self.packets.queue_bare_header(device)?;
                (self.stage, self.deadline) = (LinkStage::Probing, Some(Instant::now() + PATIENCE));
            }
            (SocketNote::Wake, _, Some(device)) => device.nic.notify(crate::Lane::Data),
            (SocketNote::Tally, _, Some(device)) => {
                self.packets.take_tally(device, &Tally::read_from_bytes(body).map_err(|_| malformed())?)
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    /// See [`Packets::audit`].
    pub fn audit(&mut self) {
        match self.packets.audit() {
            Ok(tally) => {
                tally.into_iter().for_each(|it| self.socket.send_note(SocketNote::Tally, &[it.as_bytes()]))
            }
            Err(_) => self.must_leave = true,
        }
    }

    /// Hands the device what waits for it. True if it has taken any.
    pub fn post(&mut self, device: &mut OpenDevice) -> bool {
        if self.packets.unposted.is_empty() || self.must_leave {
            return false;
        }
        if device.nic.device_info().is_polled
            && std::mem::replace(&mut self.last_post, Instant::now()).elapsed() > AWAKE
        {
            self.socket.send_note(SocketNote::Wake, &[]);
        }
        let has_posted = device.post(self.peer(), &mut self.packets.unposted);
        if self.stage == LinkStage::Open {
            let waits = !self.packets.unposted.is_empty();
            self.deadline = waits
                .then(|| self.deadline.filter(|_| !has_posted).unwrap_or_else(|| Instant::now() + PATIENCE));
        }
        has_posted
    }

    /// Does what is due of a link that has a deadline. True if anything was.
    pub fn advance(&mut self, device: &mut OpenDevice) -> bool {
        let has_posted = self.post(device);
        if self.stage == LinkStage::Probing && self.has_heard && self.packets.unposted.is_empty() {
            (self.stage, self.deadline) = (LinkStage::Open, None);
            return true;
        }
        self.must_leave |= self.deadline.is_some_and(|deadline| deadline < Instant::now());
        has_posted
    }

    /// The caller has disconnected the peer.
    pub fn leave(&mut self, device: &mut OpenDevice) {
        let known = self.peer_handover.as_ref().map_or(0, |theirs| theirs.received.get());
        let (handover, unread, unsent) = std::mem::take(&mut self.packets).salvage(device, known);
        device.buffers.credited -= RECEIVES;
        (self.stage, self.deadline) = (LinkStage::Left, None);
        (self.received, self.backlog) = (handover.received.get(), unread.into());
        self.socket.send_note(SocketNote::Left, &[handover.as_bytes()]);
        self.socket.unsent.extend(unsent);
        self.serve_socket(None);
    }

    pub fn room(&self) -> usize {
        match self.stage {
            LinkStage::Open => self.packets.room(),
            LinkStage::Left if self.socket.unsent.is_empty() => usize::MAX,
            _ => 0,
        }
    }

    pub fn write(
        &mut self,
        device: Option<&mut OpenDevice>,
        mut parts: &mut [IoSlice<'_>],
    ) -> Result<usize, Errno> {
        /// A long write is posted in such steps, so that the device works meanwhile.
        const CHAIN: usize = 2;

        let mut count = 0;
        IoSlice::advance_slices(&mut parts, 0);
        match device.filter(|_| self.stage == LinkStage::Open) {
            Some(device) => {
                while !parts.is_empty() && self.packets.room() > 0 && !self.must_leave {
                    count += self
                        .packets
                        .write(device, &mut parts)
                        .inspect_err(|_| self.must_leave = true)
                        .unwrap_or(0);
                    if self.packets.unposted.len() == CHAIN {
                        self.post(device);
                    }
                }
                self.post(device);
            }
            None if self.room() > 0 => {
                self.socket.end.unwrap_or(Ok(()))?;
                parts.iter().for_each(|part| {
                    self.socket
                        .unsent
                        .extend(&part[..part.len().min(SOCKET_BYTES - self.socket.unsent.len())])
                });
                count = self.socket.unsent.len();
                self.socket.flush();
            }
            None => {}
        }
        if count > 0 { Ok(count) } else { Err(Errno::AGAIN) }
    }

    pub fn read(
        &mut self,
        device: Option<&mut OpenDevice>,
        rooms: &mut [IoSliceMut<'_>],
    ) -> Result<usize, Errno> {
        let count = match device.filter(|_| self.stage != LinkStage::Left) {
            Some(device) => {
                let count = self.packets.read(device, rooms);
                // The buffers must be posted again before the peer learns that they are free.
                device.buffers.post_receives(&mut *device.nic);
                if self.packets.owes_acknowledgement() {
                    self.must_leave |= self.packets.queue_bare_header(device).is_err();
                    self.post(device);
                }
                count
            }
            None => {
                self.backlog.make_contiguous();
                let count = rooms.iter_mut().map(|room| self.backlog.read(room).unwrap_or(0)).sum();
                self.serve_socket(None);
                if let (0, true, Some(end)) = (count, self.backlog.is_empty(), self.socket.end) {
                    return end.map(|()| 0);
                }
                count
            }
        };
        if count > 0 { Ok(count) } else { Err(Errno::AGAIN) }
    }
}
