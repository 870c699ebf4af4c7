//! Our side of both lanes to one peer, and how the two sides connect their devices.
//!
//! They do that by [`Note`]s over TCP, where the peer has proved the key. Each sends its setup when it first has
//! something to send or gets the other's, connects its device, and then says so. The TCP connection stays open:
//! when a process dies its kernel closes it, which no RDMA device would report.
//!
//! If either side asks for it, both then *probe*: each sends a bare header on both lanes, and says when it has
//! heard the other's. No record goes to the device before both have said so, and a side that has not may still
//! move the link to TCP. So the two always agree on the way, and no record is lost or overtaken.

use std::collections::VecDeque;
use std::io;
use std::rc::Weak;
use std::time::Instant;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::buffers::Buffers;
use super::channel::{BARE_HEADERS, Channel, Cookie};
use super::nic::{Nic, WorkRequest};
use crate::endpoint::Fabric;
use crate::error::invalid;
use crate::os;
use crate::peer::{LANES, Lane, Peer};
use crate::transfer::Region;

/// The first byte of each record on a link's TCP control lane.
#[derive(Clone, Copy, PartialEq, TryFromBytes)]
#[repr(u8)]
pub enum Note {
    /// A [`LinkSetup`] and the device's address follow.
    Setup,
    Connected,
    /// The sender has begun to send its probes.
    Probing,
    /// The sender has heard ours.
    Heard,
    /// The cause follows. This is the sender's last note: all further records are its owner's.
    UseTcp,
    /// The sender's device raises no events, so it wants [`Note::Wake`] with the next work.
    Asleep,
    Wake,
}

impl Note {
    pub fn send(self, tcp: &mut dyn Fabric, to: Peer, body: &[u8]) {
        tcp.send(to, Lane::Control, &[&[self as u8], body]);
    }

    pub fn read(record: &[u8]) -> io::Result<(Note, &[u8])> {
        let note = record
            .split_at_checked(1)
            .and_then(|(tag, body)| Some((Note::try_read_from_bytes(tag).ok()?, body)));
        note.ok_or_else(out_of_turn)
    }
}

fn out_of_turn() -> io::Error {
    invalid("the peer did not open its lanes by the rules")
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkSetup {
    cookie: Cookie,
    window: U16,
    wants_probe: u8,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    /// Our setup has been sent.
    SetupSent,
    /// The peer's has arrived, and our device is connected.
    Connected,
    /// So is the peer's device, and we wait for its probes.
    Probing,
    /// We have said that we heard them, and wait for the peer to say the same.
    Heard,
    /// Packets may go.
    Open,
    /// Nothing more is sent. What has arrived is still delivered.
    Lost,
}

#[derive(Default)]
pub struct Probe {
    is_wanted: bool,
    /// By lane: whether ours has yet to be posted, and whether the peer's has come.
    pub is_due: [bool; 2],
    has_come: [bool; 2],
    /// The peer has heard ours.
    is_confirmed: bool,
    /// When we give up on the peer's.
    pub deadline: Option<Instant>,
}

pub struct Link {
    pub stage: Stage,
    pub channels: [Channel; 2],
    /// The cookie that incoming packets must bear, and the one for outgoing packets.
    pub ours: Cookie,
    pub theirs: Cookie,
    our_window: u16,
    their_window: u16,
    pub probe: Probe,
    /// Whether we owe the peer a [`Note::Wake`] with our next work, and whether it owes us one.
    pub owes_wake: bool,
    pub awaits_wake: bool,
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
            probe: Probe::default(),
            owes_wake: false,
            awaits_wake: false,
            transfers: VecDeque::new(),
            regions: Vec::new(),
            is_listed: false,
        }
    }

    pub fn peer(&self) -> Peer {
        Peer(self.ours.peer.get())
    }

    pub fn send_setup(
        &mut self,
        wants_probe: bool,
        tcp: &mut dyn Fabric,
        nic: &mut dyn Nic,
        buffers: &mut [Buffers; 2],
    ) -> io::Result<()> {
        self.ours.secret = u64::from_ne_bytes(os::random()?).into();
        self.probe.is_wanted = wants_probe;
        buffers.iter_mut().try_for_each(|buffers| buffers.cover_credit(nic))?;
        let setup =
            LinkSetup { cookie: self.ours, window: self.our_window.into(), wants_probe: wants_probe.into() };
        Note::Setup.send(tcp, self.peer(), &[setup.as_bytes(), &nic.prepare(self.peer())?].concat());
        Ok(())
    }

    /// Takes any note but [`Note::UseTcp`].
    pub fn take_note(
        &mut self,
        (note, body): (Note, &[u8]),
        tcp: &mut dyn Fabric,
        nic: &mut dyn Nic,
    ) -> io::Result<()> {
        match (self.stage, note) {
            (Stage::Lost, _) => {}
            (Stage::SetupSent, Note::Setup) => {
                let (LinkSetup { cookie, window, wants_probe }, address) =
                    LinkSetup::read_from_prefix(body).map_err(|_| out_of_turn())?;
                nic.connect(self.peer(), address)?;
                Note::Connected.send(tcp, self.peer(), &[]);
                self.probe.is_wanted |= wants_probe != 0;
                (self.stage, self.theirs, self.their_window) = (Stage::Connected, cookie, window.get());
            }
            (Stage::Connected, Note::Connected) if self.probe.is_wanted => {
                Note::Probing.send(tcp, self.peer(), &[]);
                (self.stage, self.probe.is_due) = (Stage::Probing, [true; 2]);
            }
            (Stage::Connected, Note::Connected) => self.open(),
            (Stage::SetupSent | Stage::Connected, _) | (_, Note::Setup | Note::Connected | Note::UseTcp) => {
                return Err(out_of_turn());
            }
            (_, Note::Probing) => {}
            (_, Note::Heard) => self.probe.is_confirmed = true,
            (_, Note::Asleep) => self.owes_wake = true,
            (_, Note::Wake) => self.awaits_wake = false,
        }
        self.advance_probe(tcp);
        Ok(())
    }

    /// Notes a packet that has come before the link is open. One with records shows that the peer has heard us.
    #[cold]
    pub fn hear(&mut self, lane: Lane, has_records: bool, tcp: &mut dyn Fabric) {
        self.probe.has_come[lane as usize] = true;
        self.probe.is_confirmed |= has_records;
        self.advance_probe(tcp);
    }

    fn advance_probe(&mut self, tcp: &mut dyn Fabric) {
        if self.stage == Stage::Probing && self.probe.has_come == [true; 2] {
            Note::Heard.send(tcp, self.peer(), &[]);
            self.stage = Stage::Heard;
        }
        if self.stage == Stage::Heard && self.probe.is_confirmed {
            self.open();
        }
    }

    fn open(&mut self) {
        self.channels.iter_mut().for_each(|channel| channel.grant(self.their_window));
        self.stage = Stage::Open;
    }

    /// Pays the [`Note::Wake`] that is owed, if any.
    pub fn wake_peer(&mut self, tcp: &mut dyn Fabric) {
        if std::mem::take(&mut self.owes_wake) {
            Note::Wake.send(tcp, self.peer(), &[]);
        }
    }

    pub fn has_work(&self) -> bool {
        match self.stage {
            Stage::Open => self.channels.iter().any(Channel::has_work) || !self.transfers.is_empty(),
            Stage::Probing | Stage::Heard => self.probe.is_due.contains(&true),
            _ => false,
        }
    }

    /// Its receive buffers stay posted, for the next link.
    pub fn close(self, buffers: &mut [Buffers; 2]) {
        for (channel, buffers) in self.channels.into_iter().zip(buffers) {
            buffers.credited -= usize::from(self.our_window) + BARE_HEADERS;
            channel.close(buffers);
        }
    }
}
