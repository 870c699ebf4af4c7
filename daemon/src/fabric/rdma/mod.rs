//! An endpoint on an RDMA device: all that the verbs and libfabric back ends have in common.
//!
//! It is built on a TCP endpoint, which numbers the peers, has them prove their keys, and carries what
//! the devices need to find each other. No record, secret or remote key goes to anyone else.
#![cfg_attr(not(any(feature = "ofi", feature = "verbs")), allow(dead_code, reason = "there is no device"))]

mod buffers;
mod channel;
mod link;
pub mod load;
pub mod memlock;
pub mod nic;
mod transfers;

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Registry, Token};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use self::buffers::Buffers;
use self::channel::Header;
use self::link::{Link, Stage};
use self::nic::{Completion, Nic, Tag, Work};
use self::transfers::Moving;
use super::{Address, Direct, Direction, Fabric, Key, Lane, Peer, Region};
use crate::invalid;

pub const LANES: [Lane; 2] = [Lane::Control, Lane::Data];

/// So many packets go without waiting for the flush, while they are still in the cache.
const BATCH: usize = 4;

enum Way {
    Vacant,
    /// The peer is not on our device's network.
    Tcp,
    Unused,
    Linked(Box<Link>),
}

/// The device comes first, so that it is closed before the memory that it may touch is unmapped.
pub struct Rdma {
    nic: Box<dyn Nic>,
    tokens: [Token; 2],
    tcp: Box<dyn Fabric>,
    /// Whether a peer on another network is an error.
    insists: bool,
    budget: usize,
    /// By peer.
    ways: Vec<Way>,
    buffers: [Buffers; 2],
    moving: FxHashMap<u64, Moving>,
    transfers_begun: u64,
    /// Regions that no job has any more, each with the time at which it goes. The first goes first.
    kept: VecDeque<(Instant, Rc<Region>)>,
    /// Includes every peer whose link has work.
    unflushed: Vec<Peer>,
    lost: Vec<(Peer, io::Error)>,
    /// Empty between calls, and kept for their capacity.
    completions: Vec<Completion>,
    batch: Vec<Work>,
}

fn link_to(ways: &mut [Way], peer: Peer) -> Option<&mut Link> {
    if let Way::Linked(link) = ways.get_mut(peer.index())? { Some(link) } else { None }
}

impl Rdma {
    /// `tcp` does not use `tokens`.
    pub fn new(
        mut nic: Box<dyn Nic>,
        tcp: Box<dyn Fabric>,
        insists: bool,
        (registry, tokens): (&Registry, [Token; 2]),
    ) -> io::Result<Rdma> {
        nic.watch(registry, tokens)?;
        Ok(Rdma {
            budget: if nic.profile().is_software { memlock::AMPLE } else { memlock::claim()? },
            nic,
            tokens,
            tcp,
            insists,
            ways: Vec::new(),
            buffers: LANES.map(Buffers::new),
            moving: FxHashMap::default(),
            transfers_begun: 0,
            kept: VecDeque::new(),
            unflushed: Vec::new(),
            lost: Vec::new(),
            completions: Vec::new(),
            batch: Vec::new(),
        })
    }

    /// Starts the link to a peer, if there is to be one and is none yet.
    fn open(&mut self, peer: Peer) {
        if let Way::Unused = self.ways[peer.index()] {
            let mut link = Box::new(Link::new(peer, self.ways.len(), &mut self.buffers));
            let greeted = link.greet(&mut *self.tcp, &mut *self.nic, &mut self.buffers);
            self.ways[peer.index()] = Way::Linked(link);
            self.check(peer, greeted);
        }
    }

    /// Follows each step of a link: loses the peer if the step failed, and else notes new work.
    fn check(&mut self, peer: Peer, outcome: io::Result<()>) {
        match (outcome, link_to(&mut self.ways, peer)) {
            (Err(error), _) => self.lose(peer, error),
            (Ok(()), Some(link)) if !link.is_listed && link.has_work() => {
                link.is_listed = true;
                self.unflushed.push(peer);
            }
            _ => {}
        }
    }

    #[cold]
    fn lose(&mut self, peer: Peer, error: io::Error) {
        if let Way::Unused = self.ways[peer.index()] {
            self.ways[peer.index()] =
                Way::Linked(Box::new(Link::new(peer, self.ways.len(), &mut self.buffers)));
        }
        if matches!(self.ways[peer.index()], Way::Tcp) | self.cut_off(peer) {
            self.lost.push((peer, error));
        }
    }

    /// Ends all work for a peer. False if there was no link to end.
    fn cut_off(&mut self, peer: Peer) -> bool {
        let Some(link) = link_to(&mut self.ways, peer).filter(|link| link.stage != Stage::Lost) else {
            return false;
        };
        link.stage = Stage::Lost;
        self.nic.disconnect(peer);
        link.channels
            .iter_mut()
            .zip(&mut self.buffers)
            .for_each(|(channel, buffers)| channel.stop_sending(buffers));
        link.regions.drain(..).filter_map(|region| region.upgrade()).for_each(|region| region.sever());
        for work in std::mem::take(&mut link.transfers) {
            self.end(Lane::Data, work.tag, false);
        }
        for moving in self.moving.values_mut().filter(|moving| moving.peer == Some(peer)) {
            moving.peer = None;
            // A provider may never end the work of a peer that hangs. In software the memory is severed; and
            // what a card still reads of it is never vouched for, since no record follows.
            if self.nic.profile().is_software || moving.direction == Direction::Write {
                moving.ending.set(Some(false));
            }
        }
        true
    }

    fn end(&mut self, lane: Lane, tag: Tag, is_done: bool) {
        match tag {
            Tag::Inline => {}
            Tag::Buffer(buffer) => self.buffers[lane as usize].give_back(buffer),
            Tag::Transfer(number) => {
                let moving = self.moving.remove(&number).expect("a transfer ends once");
                moving.ending.set(Some(is_done && moving.peer.is_some()));
            }
        }
    }

    /// Delivers the records of peers that we have only TCP to. Those of the others open links.
    fn receive_by_tcp(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize {
        let mut heard = Vec::new();
        let work = self.tcp.receive(lane, &mut |peer, record| match self.ways[peer.index()] {
            Way::Tcp => deliver(peer, record),
            _ => heard.push((peer, record.to_vec())),
        });
        for (peer, record) in heard {
            self.open(peer);
            let link = link_to(&mut self.ways, peer).expect("it was opened");
            let outcome = link.hear(&record, &mut *self.tcp, &mut *self.nic);
            self.check(peer, outcome);
        }
        work
    }

    fn take_packet(&mut self, lane: Lane, packet: (u32, usize), deliver: &mut dyn FnMut(Peer, &[u8])) {
        let buffers = &mut self.buffers[lane as usize];
        if let Ok((header, _)) = Header::read_from_prefix(&buffers.bytes(packet.0)[..packet.1])
            && let peer = Peer(header.stamp.peer.get())
            && let Some(link) = link_to(&mut self.ways, peer)
            && link.ours == header.stamp
            && link.ours.secret != 0
        {
            let outcome =
                link.channels[lane as usize].take(header, packet, buffers, |record| deliver(peer, record));
            self.check(peer, outcome);
        } else {
            // It comes from a stranger, or from a peer that has been forgotten.
            buffers.receive_again(packet.0);
        }
    }

    /// Hands the device what a link has for it, control first. Returns how much it took.
    fn transmit(&mut self, peer: Peer) -> usize {
        let Some(link) = link_to(&mut self.ways, peer).filter(|link| link.stage == Stage::Open) else {
            return 0;
        };
        let mut posted = 0;
        for (channel, buffers) in link.channels.iter_mut().zip(&mut self.buffers) {
            if channel.has_work() {
                match channel.transmit((peer, link.theirs), buffers, &mut *self.nic, &mut self.batch) {
                    Ok(packets) => posted += packets,
                    Err(error) => {
                        self.lose(peer, error);
                        return 1;
                    }
                }
            }
        }
        if !link.transfers.is_empty() {
            // SAFETY: `moving` holds each transfer's region until it has ended.
            let taken = unsafe { self.nic.post(peer, Lane::Data, link.transfers.make_contiguous()) };
            posted += link.transfers.drain(..taken).len();
        }
        posted
    }
}

impl Fabric for Rdma {
    fn address(&self) -> Address {
        Address { network: Some(self.nic.profile().network.clone()), ..self.tcp.address() }
    }

    fn introduce(&mut self, address: &Address, key: &Key) -> io::Result<Peer> {
        let (ours, theirs) = (&self.nic.profile().network, address.network.as_deref().unwrap_or("tcp"));
        if self.insists && ours != theirs {
            return Err(invalid(format_args!("this node's fabric is {ours}, but another's is {theirs}")));
        }
        let peer = self.tcp.introduce(address, key)?;
        self.ways.resize_with(self.ways.len().max(peer.index() + 1), || Way::Vacant);
        self.ways[peer.index()] = if ours == theirs { Way::Unused } else { Way::Tcp };
        Ok(peer)
    }

    fn forget(&mut self, peer: Peer) {
        self.cut_off(peer);
        if let Way::Linked(link) = std::mem::replace(&mut self.ways[peer.index()], Way::Vacant) {
            link.close(&mut self.buffers);
        }
        self.unflushed.retain(|other| *other != peer);
        self.lost.retain(|(other, _)| *other != peer);
        self.tcp.forget(peer);
    }

    fn notify(&mut self, event: &Event) {
        match self.tokens.iter().position(|&token| token == event.token()) {
            Some(lane) => self.nic.notify(LANES[lane]),
            None => self.tcp.notify(event),
        }
    }

    fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Peer, &[u8])) -> usize {
        let mut completions = std::mem::take(&mut self.completions);
        self.nic.poll(lane, &mut completions);
        let work = completions.len();
        for completion in completions.drain(..) {
            match completion {
                Completion::Received { buffer, bytes } => self.take_packet(lane, (buffer, bytes), deliver),
                Completion::Ended { tag, is_done } => self.end(lane, tag, is_done),
                Completion::Broken(peer, error) => self.lose(peer, error),
            }
        }
        self.completions = completions;
        // Before any credit for them can go.
        self.buffers[lane as usize].post_receives(&mut *self.nic);
        work + self.receive_by_tcp(lane, deliver)
    }

    fn send(&mut self, to: Peer, lane: Lane, parts: &[&[u8]]) {
        self.open(to);
        let Some(link) = link_to(&mut self.ways, to) else { return self.tcp.send(to, lane, parts) };
        if link.stage != Stage::Lost {
            let channel = &mut link.channels[lane as usize];
            let before = channel.ready();
            let pushed = channel.push(parts, &mut self.buffers[lane as usize], &mut *self.nic);
            if before < BATCH && channel.ready() >= BATCH && pushed.is_ok() {
                self.transmit(to);
            }
            self.check(to, pushed);
        }
    }

    fn backlog(&self, to: Peer, lane: Lane) -> usize {
        match &self.ways[to.index()] {
            Way::Linked(link) => link.channels[lane as usize].backlog(),
            _ => self.tcp.backlog(to, lane),
        }
    }

    fn flush(&mut self) -> usize {
        let (mut unflushed, mut work) = (std::mem::take(&mut self.unflushed), 0);
        unflushed.retain(|&peer| {
            work += self.transmit(peer);
            link_to(&mut self.ways, peer).is_some_and(|link| {
                link.is_listed = link.has_work();
                link.is_listed
            })
        });
        self.unflushed = unflushed;
        work + self.tcp.flush()
    }

    fn take_lost(&mut self) -> Option<(Peer, io::Error)> {
        while let Some((peer, error)) = self.tcp.take_lost() {
            self.lose(peer, error);
        }
        self.lost.pop()
    }

    fn arm(&mut self) -> Option<Duration> {
        if !self.lost.is_empty() || self.flush() > 0 {
            return Some(Duration::ZERO);
        }
        [self.drop_expired(), self.tcp.arm(), self.nic.arm()].into_iter().flatten().min()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        Some(self)
    }
}
