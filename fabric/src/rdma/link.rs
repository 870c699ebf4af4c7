//! Our side of both lanes to one peer, and how the two sides connect their devices.
//!
//! They do that over TCP, where the peer has proved the key. Each sends a [`LinkSetup`] when it first has
//! something to send or gets the other's, connects its device, and then says so with an empty record. The TCP
//! connection stays open: when a process dies its kernel closes it, which no RDMA device would report.

use std::collections::VecDeque;
use std::io;
use std::rc::Weak;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::buffers::Buffers;
use super::channel::{BARE_HEADERS, Channel, Cookie};
use super::nic::{Nic, WorkRequest};
use crate::endpoint::Fabric;
use crate::error::invalid;
use crate::os;
use crate::peer::{LANES, Lane, Peer};
use crate::transfer::Region;

/// The first record over TCP. The device's address follows it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkSetup {
    cookie: Cookie,
    window: U16,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Our setup has been sent.
    SetupSent,
    /// The peer's has arrived, and our device is connected.
    Connected,
    /// So is the peer's device, and packets may go.
    Open,
    /// Nothing more is sent. What has arrived is still delivered.
    Lost,
}

pub struct Link {
    pub stage: Stage,
    pub channels: [Channel; 2],
    /// The cookie that incoming packets must bear, and the one for outgoing packets.
    pub ours: Cookie,
    pub theirs: Cookie,
    our_window: u16,
    their_window: u16,
    /// Those that the device has not taken yet.
    pub transfers: VecDeque<WorkRequest>,
    /// On a software device, the memory that this peer can reach.
    pub regions: Vec<Weak<Region>>,
    /// It is in the endpoint's list of links to flush.
    pub is_listed: bool,
}

impl Link {
    /// The more `peers` there are, the fewer buffers each gets.
    pub fn new(peer: Peer, peers: usize, buffers: &mut [Buffers; 2]) -> Link {
        let window = (256 / peers).clamp(4, 16) as u16;
        buffers.iter_mut().for_each(|buffers| buffers.credited += usize::from(window) + BARE_HEADERS);
        Link {
            stage: Stage::SetupSent,
            channels: LANES.map(|lane| Channel::new(lane, window)),
            ours: Cookie { peer: peer.0.into(), ..Cookie::default() },
            theirs: Cookie::default(),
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

    pub fn send_setup(
        &mut self,
        tcp: &mut dyn Fabric,
        nic: &mut dyn Nic,
        buffers: &mut [Buffers; 2],
    ) -> io::Result<()> {
        self.ours.secret = u64::from_ne_bytes(os::random()?).into();
        buffers.iter_mut().try_for_each(|buffers| buffers.cover_credit(nic))?;
        let setup = LinkSetup { cookie: self.ours, window: self.our_window.into() };
        tcp.send(self.peer(), Lane::Control, &[setup.as_bytes(), &nic.prepare(self.peer())?]);
        Ok(())
    }

    /// Takes a record that the peer has sent over TCP.
    pub fn take_setup(&mut self, record: &[u8], tcp: &mut dyn Fabric, nic: &mut dyn Nic) -> io::Result<()> {
        match (self.stage, LinkSetup::read_from_prefix(record)) {
            (Stage::SetupSent, Ok((LinkSetup { cookie, window }, address))) => {
                nic.connect(self.peer(), address)?;
                tcp.send(self.peer(), Lane::Control, &[]);
                (self.stage, self.theirs, self.their_window) = (Stage::Connected, cookie, window.get());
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
            buffers.credited -= usize::from(self.our_window) + BARE_HEADERS;
            channel.close(buffers);
        }
    }
}
