//! One lane to one peer: records packed into numbered packets, which move on credit.
//!
//! The receiver keeps a buffer posted for each credit that it has given. Credit returns in the header of
//! any packet, or in a bare header once half of the window is owed. So at most two bare headers are ever
//! on their way, and they need no credit themselves.

use std::collections::VecDeque;
use std::io;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::buffers::{Buffers, packet_size};
use super::nic::{Nic, WorkId, WorkRequest};
use crate::endpoint::MAX_RECORD;
use crate::error::invalid;
use crate::peer::{Lane, Peer};

/// How many bare headers may come beyond the window.
pub const BARE_HEADERS: usize = 2;

pub const HEADER: usize = size_of::<Header>();
const PREFIX: usize = size_of::<u32>();

/// Proves that a packet is from a peer. The receiver draws it at random, and tells only that peer.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cookie {
    pub secret: U64,
    /// The receiver's number for the sender.
    pub peer: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub cookie: Cookie,
    serial: U16,
    credit: U16,
}

/// Both forms start with room for the header.
enum Packet {
    Registered {
        buffer: u32,
        bytes: usize,
    },
    /// There was no credit or no buffer for it, so it waits in plain memory.
    Staged(Vec<u8>),
}

impl Packet {
    fn bytes(&self) -> usize {
        match self {
            Packet::Registered { bytes, .. } => *bytes,
            Packet::Staged(bytes) => bytes.len(),
        }
    }

    fn body<'a>(&'a self, buffers: &'a mut Buffers) -> &'a [u8] {
        match self {
            Packet::Registered { buffer, bytes } => &buffers.bytes(*buffer)[HEADER..*bytes],
            Packet::Staged(bytes) => &bytes[HEADER..],
        }
    }

    fn buffer(&self) -> Option<u32> {
        if let Packet::Registered { buffer, .. } = self { Some(*buffer) } else { None }
    }
}

pub struct Channel {
    lane: Lane,
    /// The last one takes more records until it is posted.
    outgoing: VecDeque<Packet>,
    credit: usize,
    next_sent: u16,
    /// The credit that we gave at first, and how much of it we have to give back.
    window: u16,
    owed: u16,
    next_read: u16,
    /// Packets that have overtaken others, each with its serial.
    early: Vec<(u16, Packet)>,
    /// The beginning of a record, with its length.
    partial: Vec<u8>,
}

impl Channel {
    pub fn new(lane: Lane, window: u16) -> Channel {
        Channel {
            lane,
            outgoing: VecDeque::new(),
            credit: 0,
            next_sent: 0,
            window,
            owed: 0,
            next_read: 0,
            early: Vec::new(),
            partial: Vec::new(),
        }
    }

    pub fn grant(&mut self, credit: u16) {
        self.credit += usize::from(credit);
    }

    /// An upper bound: it takes all but the last packet for full.
    pub fn backlog(&self) -> usize {
        self.outgoing
            .back()
            .map_or(0, |last| (self.outgoing.len() - 1) * packet_size(self.lane) + last.bytes())
    }

    /// How many packets wait that there is credit for.
    pub fn ready(&self) -> usize {
        self.outgoing.len().min(self.credit)
    }

    pub fn has_work(&self) -> bool {
        self.ready() > 0 || self.owed >= self.window.div_ceil(2)
    }

    fn room(&self) -> usize {
        self.outgoing.back().map_or(0, |last| packet_size(self.lane) - last.bytes())
    }

    pub fn push(&mut self, parts: &[&[u8]], buffers: &mut Buffers, nic: &mut dyn Nic) -> io::Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        assert!(length <= MAX_RECORD, "a record of {length} bytes is too long for the fabric");
        // A record that is not split can be read where it lands.
        if (self.room() + 1..=packet_size(self.lane) - HEADER).contains(&(PREFIX + length)) {
            self.start_packet(buffers, nic)?;
        }
        let prefix = (length as u32).to_le_bytes();
        for mut part in std::iter::once(&prefix[..]).chain(parts.iter().copied()) {
            while !part.is_empty() {
                if self.room() == 0 {
                    self.start_packet(buffers, nic)?;
                }
                let piece;
                (piece, part) = part.split_at(part.len().min(self.room()));
                match self.outgoing.back_mut().expect("there is room in it") {
                    Packet::Registered { buffer, bytes } => {
                        buffers.bytes(*buffer)[*bytes..][..piece.len()].copy_from_slice(piece);
                        *bytes += piece.len();
                    }
                    Packet::Staged(bytes) => bytes.extend_from_slice(piece),
                }
            }
        }
        Ok(())
    }

    fn start_packet(&mut self, buffers: &mut Buffers, nic: &mut dyn Nic) -> io::Result<()> {
        let buffer = if self.outgoing.len() < self.credit { buffers.take_to_fill(nic)? } else { None };
        self.outgoing.push_back(match buffer {
            Some(buffer) => Packet::Registered { buffer, bytes: HEADER },
            None => Packet::Staged(vec![0; HEADER]),
        });
        Ok(())
    }

    /// Posts, in one batch, all that there are credit and buffers for. Returns how many packets the device took.
    pub fn transmit(
        &mut self,
        (peer, cookie): (Peer, Cookie),
        buffers: &mut Buffers,
        nic: &mut dyn Nic,
        batch: &mut Vec<WorkRequest>,
    ) -> io::Result<usize> {
        let (ready, inline_limit) = (self.ready(), nic.device_info().inline_limit);
        batch.clear();
        let bare = if ready == 0 { buffers.take_to_post(nic)? } else { None };
        let mut add = |buffers: &mut Buffers, buffer: u32, bytes: usize| {
            let serial = self.next_sent.wrapping_add(batch.len() as u16).into();
            let credit = if batch.is_empty() { self.owed } else { 0 }.into();
            buffers.bytes(buffer)[..HEADER].copy_from_slice(Header { cookie, serial, credit }.as_bytes());
            let tag = if bytes <= inline_limit { WorkId::Inline } else { WorkId::Buffer(buffer) };
            batch.push(WorkRequest { tag, span: buffers.span(buffer, bytes), access: None });
        };
        bare.into_iter().for_each(|buffer| add(buffers, buffer, HEADER));
        for packet in self.outgoing.range_mut(..ready) {
            let (buffer, bytes) = match packet {
                Packet::Registered { buffer, bytes } => (*buffer, *bytes),
                Packet::Staged(content) => {
                    let Some(buffer) = buffers.take_to_post(nic)? else { break };
                    buffers.bytes(buffer)[..content.len()].copy_from_slice(content);
                    (buffer, content.len())
                }
            };
            *packet = Packet::Registered { buffer, bytes };
            add(buffers, buffer, bytes);
        }
        // SAFETY: a buffer that is not sent inline leaves the channel here, and its completion frees it.
        let posted = unsafe { nic.post(peer, self.lane, batch) };
        if posted > 0 {
            self.owed = 0;
        }
        if let Some(buffer) = bare {
            if posted == 0 || batch[0].tag == WorkId::Inline {
                buffers.give_back(buffer);
            }
            return Ok(posted);
        }
        for (packet, work) in self.outgoing.drain(..posted).zip(batch.iter()) {
            if let (Packet::Registered { buffer, .. }, WorkId::Inline) = (packet, work.tag) {
                buffers.give_back(buffer);
            }
        }
        self.credit -= posted;
        self.next_sent = self.next_sent.wrapping_add(posted as u16);
        Ok(posted)
    }

    /// Takes a packet of the peer's, with its buffer, and delivers the records that are then due.
    pub fn take(
        &mut self,
        header: Header,
        (buffer, bytes): (u32, usize),
        buffers: &mut Buffers,
        mut deliver: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.grant(header.credit.get());
        let lead = header.serial.get().wrapping_sub(self.next_read);
        if bytes == HEADER || lead >= self.window || self.early.len() >= usize::from(self.window) {
            buffers.receive_again(buffer);
            return (bytes == HEADER).then_some(()).ok_or_else(|| invalid("the peer sent beyond its credit"));
        }
        let mut packet = Packet::Registered { buffer, bytes };
        if lead > 0 {
            // The packet that it has overtaken may be waiting for this very buffer.
            if buffers.is_overcommitted() {
                packet = Packet::Staged(buffers.bytes(buffer)[..bytes].to_vec());
                buffers.receive_again(buffer);
            }
            self.early.push((header.serial.get(), packet));
            return Ok(());
        }
        loop {
            let unpacked = unpack(packet.body(buffers), &mut self.partial, &mut deliver);
            packet.buffer().into_iter().for_each(|buffer| buffers.receive_again(buffer));
            unpacked?;
            self.next_read = self.next_read.wrapping_add(1);
            self.owed += 1;
            let Some(next) = self.early.iter().position(|early| early.0 == self.next_read) else {
                return Ok(());
            };
            (_, packet) = self.early.swap_remove(next);
        }
    }

    /// Hands over the records that are queued, for a channel that has never posted any.
    pub fn divert(&mut self, buffers: &mut Buffers, mut take: impl FnMut(&[u8])) {
        let mut partial = Vec::new();
        for packet in &self.outgoing {
            unpack(packet.body(buffers), &mut partial, &mut take).expect("we have packed them");
        }
        self.stop_sending(buffers);
    }

    /// Drops what has not been sent.
    pub fn stop_sending(&mut self, buffers: &mut Buffers) {
        let unsent = std::mem::take(&mut self.outgoing);
        unsent.iter().filter_map(Packet::buffer).for_each(|buffer| buffers.give_back(buffer));
    }

    pub fn close(mut self, buffers: &mut Buffers) {
        self.stop_sending(buffers);
        self.early
            .iter()
            .filter_map(|(_, packet)| packet.buffer())
            .for_each(|buffer| buffers.receive_again(buffer));
    }
}

/// How many bytes the record at the start of `bytes` has with its prefix, as far as they tell.
fn extent(bytes: &[u8]) -> io::Result<usize> {
    let length = bytes.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix) as usize);
    (length <= MAX_RECORD)
        .then_some(PREFIX + length)
        .ok_or_else(|| invalid(format_args!("the peer sent a record of {length} bytes")))
}

fn unpack(mut bytes: &[u8], partial: &mut Vec<u8>, deliver: &mut impl FnMut(&[u8])) -> io::Result<()> {
    while !bytes.is_empty() {
        if partial.is_empty()
            && let Some(record) = bytes.split_off(..extent(bytes)?)
        {
            deliver(&record[PREFIX..]);
            continue;
        }
        let piece;
        (piece, bytes) = bytes.split_at(bytes.len().min(extent(partial)? - partial.len()));
        partial.extend_from_slice(piece);
        if partial.len() == extent(partial)? {
            deliver(&partial[PREFIX..]);
            partial.clear();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_found_wherever_the_packets_end() {
        let records: [&[u8]; 5] = [b"", b"one", b"", b"a longer record", b""];
        let stream: Vec<u8> = records
            .iter()
            .flat_map(|record| [&(record.len() as u32).to_le_bytes(), *record].concat())
            .collect();
        for size in 1..=stream.len() {
            let (mut partial, mut found) = (Vec::new(), Vec::new());
            for packet in stream.chunks(size) {
                unpack(packet, &mut partial, &mut |record| found.push(record.to_vec())).unwrap();
            }
            assert!(found == records && partial.is_empty(), "packets of {size}");
        }
    }

    #[test]
    fn an_overlong_record_is_refused_before_it_is_kept() {
        let prefix = (MAX_RECORD as u32 + 1).to_le_bytes();
        assert!(unpack(&prefix, &mut Vec::new(), &mut |_| panic!("nothing is whole")).is_err());
    }
}
