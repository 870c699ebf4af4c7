//! Our side of both lanes to one peer, and how the two sides find each other.
//!
//! They talk over TCP, where the peer has proved the key. Each sends a [`Greeting`] when it first has
//! something to send or gets the other's, connects its device, and then says so with an empty record.
//! The connection stays open: when a daemon dies its kernel ends it, which no RDMA device would report.

use std::collections::VecDeque;
use std::io;
use std::rc::Weak;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::LANES;
use super::buffers::Buffers;
use super::channel::{BARE_HEADERS, Channel, Stamp};
use super::nic::{Nic, Work};
use crate::fabric::{Fabric, Lane, Peer, Region};
use crate::{invalid, os};

/// Followed by the device's card.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    stamp: Stamp,
    window: U16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Greeted,
    Connected,
    Open,
    /// What has come is still delivered.
    Lost,
}

pub struct Link {
    pub stage: Stage,
    pub channels: [Channel; 2],
    /// On the packets that come, and on those that go.
    pub ours: Stamp,
    pub theirs: Stamp,
    our_window: u16,
    their_window: u16,
    /// Those that the device has not taken yet.
    pub transfers: VecDeque<Work>,
    /// On a software device, the memory that this peer can reach.
    pub regions: Vec<Weak<Region>>,
    /// It is among those to flush.
    pub is_listed: bool,
}

impl Link {
    /// The more `peers` there are, the fewer buffers each gets.
    pub fn new(peer: Peer, peers: usize, buffers: &mut [Buffers; 2]) -> Link {
        let window = (256 / peers).clamp(4, 16) as u16;
        buffers.iter_mut().for_each(|buffers| buffers.promised += usize::from(window) + BARE_HEADERS);
        Link {
            stage: Stage::Greeted,
            channels: LANES.map(|lane| Channel::new(lane, window)),
            ours: Stamp { peer: peer.0.into(), ..Stamp::default() },
            theirs: Stamp::default(),
            our_window: window,
            their_window: 0,
            transfers: VecDeque::new(),
            regions: Vec::new(),
            is_listed: false,
        }
    }

    fn peer(&self) -> Peer {
        Peer(self.ours.peer.get())
    }

    pub fn greet(
        &mut self,
        tcp: &mut dyn Fabric,
        nic: &mut dyn Nic,
        buffers: &mut [Buffers; 2],
    ) -> io::Result<()> {
        self.ours.secret = u64::from_ne_bytes(os::random()?).into();
        buffers.iter_mut().try_for_each(|buffers| buffers.keep_promises(nic))?;
        let greeting = Greeting { stamp: self.ours, window: self.our_window.into() };
        tcp.send(self.peer(), Lane::Control, &[greeting.as_bytes(), &nic.prepare(self.peer())?]);
        Ok(())
    }

    /// Takes a record that the peer has sent over TCP.
    pub fn hear(&mut self, record: &[u8], tcp: &mut dyn Fabric, nic: &mut dyn Nic) -> io::Result<()> {
        match (self.stage, Greeting::read_from_prefix(record)) {
            (Stage::Greeted, Ok((Greeting { stamp, window }, card))) => {
                nic.connect(self.peer(), card)?;
                tcp.send(self.peer(), Lane::Control, &[]);
                (self.stage, self.theirs, self.their_window) = (Stage::Connected, stamp, window.get());
            }
            (Stage::Connected, _) if record.is_empty() => {
                self.channels.iter_mut().for_each(|channel| channel.grant(self.their_window));
                self.stage = Stage::Open;
            }
            (Stage::Lost, _) => {}
            _ => return Err(invalid("the peer did not open its lanes by the rules")),
        }
        Ok(())
    }

    pub fn has_work(&self) -> bool {
        self.stage == Stage::Open
            && (self.channels.iter().any(Channel::has_work) || !self.transfers.is_empty())
    }

    /// Its receive buffers stay posted, for the next link.
    pub fn close(self, buffers: &mut [Buffers; 2]) {
        for (channel, buffers) in self.channels.into_iter().zip(buffers) {
            buffers.promised -= usize::from(self.our_window) + BARE_HEADERS;
            channel.close(buffers);
        }
    }
}
