//! A stream's bytes on the device: numbered packets, of which a window may be unacknowledged.
//!
//! A packet is acknowledged once it has been read, and is kept until then. So the window bounds the receives that a peer
//! can use up, and all that may not have come can be sent again by the socket.
//!
//! A device may lose packets and say nothing, as libfabric does when it replaces a connection. So each side now and then sends
//! a [`Tally`] by the socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::device::OpenDevice;
use crate::error::invalid;
use crate::rdma::nic::WorkRequest;

const WINDOW: usize = 32;
/// A reader that has nothing to send acknowledges so many packets by a bare header.
const ACKNOWLEDGED_AT_ONCE: u32 = 8;
/// The most of one peer's packets that hold a receive: its window, its bare headers and its probe.
pub const RECEIVES: usize = WINDOW + WINDOW / ACKNOWLEDGED_AT_ONCE as usize + 1;

pub const PACKET: usize = 64 + (8 << 10);
const HEADER: usize = size_of::<PacketHeader>();
const PAYLOAD: usize = PACKET - HEADER;

/// What a receiver wants to find in a stream's packets: its own number for the stream, and a secret.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StreamCookie {
    pub secret: U64,
    pub number: U64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PacketHeader {
    pub cookie: StreamCookie,
    sequence: U32,
    /// How many packets the sender has read.
    acknowledged: U32,
}

/// What a side says as it leaves the device.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handover {
    /// Where in the stream the bytes start that follow on the socket.
    pub position: U64,
    /// How many bytes it has got from the device.
    pub received: U64,
}

/// How many packets a side has sent, and how many it has read.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Tally {
    sent: U32,
    acknowledged: U32,
}

/// A buffer, and the length of the packet in it.
type HeldPacket = (u32, usize);

#[derive(Default)]
pub struct Packets {
    pub theirs: StreamCookie,
    /// Sends and reads that the device has yet to take.
    pub unposted: Vec<WorkRequest>,
    unacknowledged: VecDeque<HeldPacket>,
    /// How many packets and bytes have been acknowledged.
    acknowledged: (u32, u64),
    /// By their numbers, counted round.
    arrived: [Option<HeldPacket>; WINDOW],
    /// How many packets and bytes have been read, and how much of the next packet's payload.
    read: (u32, u64),
    offset: usize,
    /// How many of those packets the peer has been told of.
    told: u32,
    /// Whether anything has been queued since the last tally.
    is_tally_due: bool,
    /// How many packets the peer's tallies have announced: before the last audit, and since.
    announced: [Option<u32>; 2],
}

impl Packets {
    /// How many bytes [`Packets::write`] would take.
    pub fn room(&self) -> usize {
        (WINDOW - self.unacknowledged.len()) * PAYLOAD
    }

    fn sent(&self) -> u32 {
        self.acknowledged.0.wrapping_add(self.unacknowledged.len() as u32)
    }

    /// Queues a packet whose payload `fill` writes, and returns it.
    fn queue(
        &mut self,
        device: &mut OpenDevice,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> io::Result<HeldPacket> {
        let buffer = device.take_buffer()?;
        let sequence = self.sent().into();
        let (header, payload) = device.buffers.bytes(buffer).split_at_mut(HEADER);
        header.copy_from_slice(
            PacketHeader { cookie: self.theirs, sequence, acknowledged: self.read.0.into() }.as_bytes(),
        );
        let length = HEADER + fill(payload);
        (self.told, self.is_tally_due) = (self.read.0, true);
        self.unposted.push(device.send_request(buffer, length));
        Ok((buffer, length))
    }

    pub fn queue_bare_header(&mut self, device: &mut OpenDevice) -> io::Result<()> {
        self.queue(device, |_| 0).map(drop)
    }

    /// Queues one packet, and moves `parts` past what is in it. Returns how many bytes that is.
    pub fn write(&mut self, device: &mut OpenDevice, parts: &mut &mut [IoSlice<'_>]) -> io::Result<usize> {
        let packet = self.queue(device, |payload| {
            let mut filled = 0;
            for part in parts.iter() {
                let count = part.len().min(payload.len() - filled);
                payload[filled..][..count].copy_from_slice(&part[..count]);
                filled += count;
            }
            filled
        })?;
        device.hold(packet.0);
        self.unacknowledged.push_back(packet);
        IoSlice::advance_slices(parts, packet.1 - HEADER);
        Ok(packet.1 - HEADER)
    }

    fn take_acknowledgement(&mut self, device: &mut OpenDevice, count: U32) {
        // An older count may have been overtaken.
        let news = count.get().wrapping_sub(self.acknowledged.0) as usize;
        for (buffer, length) in
            self.unacknowledged.drain(..if news <= self.unacknowledged.len() { news } else { 0 })
        {
            self.acknowledged =
                (self.acknowledged.0.wrapping_add(1), self.acknowledged.1 + (length - HEADER) as u64);
            device.release(buffer);
        }
    }

    pub fn take_tally(&mut self, device: &mut OpenDevice, tally: &Tally) {
        self.take_acknowledgement(device, tally.acknowledged);
        self.announced[1] = Some(tally.sent.get());
    }

    pub fn needs_audit(&self) -> bool {
        self.is_tally_due || self.announced != [None; 2]
    }

    /// Returns the tally to send, if there is news. It fails if a packet that was announced before the last audit has not come.
    pub fn audit(&mut self) -> io::Result<Option<Tally>> {
        let due = self.announced[0].map_or(0, |sent| sent.wrapping_sub(self.read.0) as usize);
        self.announced = [self.announced[1], None];
        if due <= WINDOW
            && (0..due).any(|ahead| self.arrived[(self.read.0 as usize + ahead) % WINDOW].is_none())
        {
            return Err(invalid("the device has lost a packet"));
        }
        let tally = Tally { sent: self.sent().into(), acknowledged: self.read.0.into() };
        Ok(std::mem::take(&mut self.is_tally_due).then_some(tally))
    }

    /// Takes a packet that has come, and its buffer.
    pub fn take(
        &mut self,
        device: &mut OpenDevice,
        header: &PacketHeader,
        packet: HeldPacket,
    ) -> io::Result<()> {
        self.take_acknowledgement(device, header.acknowledged);
        let (sequence, is_bare) = (header.sequence.get(), packet.1 == HEADER);
        let place = &mut self.arrived[sequence as usize % WINDOW];
        if !is_bare && place.is_none() && (sequence.wrapping_sub(self.read.0) as usize) < WINDOW {
            *place = Some(packet);
            return Ok(());
        }
        device.buffers.receive_again(packet.0);
        if is_bare { Ok(()) } else { Err(invalid("a packet is outside its window")) }
    }

    pub fn is_readable(&self) -> bool {
        self.arrived[self.read.0 as usize % WINDOW].is_some()
    }

    /// Returns how many bytes it has put into `rooms`.
    pub fn read(&mut self, device: &mut OpenDevice, rooms: &mut [IoSliceMut<'_>]) -> usize {
        let before = self.read.1;
        for room in rooms {
            let mut room = &mut room[..];
            while !room.is_empty()
                && let place @ &mut Some((buffer, length)) = &mut self.arrived[self.read.0 as usize % WINDOW]
            {
                let rest = &device.buffers.bytes(buffer)[HEADER + self.offset..length];
                let (filled, left) = room.split_at_mut(rest.len().min(room.len()));
                filled.copy_from_slice(&rest[..filled.len()]);
                (self.offset, self.read.1, room) =
                    (self.offset + filled.len(), self.read.1 + filled.len() as u64, left);
                if HEADER + self.offset == length {
                    (*place, self.offset, self.read.0) = (None, 0, self.read.0.wrapping_add(1));
                    device.buffers.receive_again(buffer);
                }
            }
        }
        (self.read.1 - before) as usize
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.read.0.wrapping_sub(self.told) >= ACKNOWLEDGED_AT_ONCE
    }

    /// Gives back all buffers. Returns what to tell the peer, the bytes that have come in order and have yet to be read, and
    /// those to send again. The peer may have said how many it has `received`.
    pub fn salvage(mut self, device: &mut OpenDevice, received: u64) -> (Handover, Vec<u8>, Vec<u8>) {
        let mut unread = vec![0; self.arrived.iter().flatten().map(|(_, length)| length).sum()];
        let count = self.read(device, &mut [IoSliceMut::new(&mut unread)]);
        unread.truncate(count);
        self.arrived.iter().flatten().for_each(|&(buffer, _)| device.buffers.receive_again(buffer));
        self.unposted.drain(..).for_each(|request| device.end(request.tag, false));
        let mut unsent = Vec::new();
        for (buffer, length) in self.unacknowledged {
            unsent.extend_from_slice(&device.buffers.bytes(buffer)[HEADER..length]);
            device.release(buffer);
        }
        let known =
            unsent.drain(..(received.saturating_sub(self.acknowledged.1) as usize).min(unsent.len())).len();
        (
            Handover { position: (self.acknowledged.1 + known as u64).into(), received: self.read.1.into() },
            unread,
            unsent,
        )
    }
}
