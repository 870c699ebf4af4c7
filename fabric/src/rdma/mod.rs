//! An endpoint on an RDMA device: all that the verbs and libfabric back ends have in common.
//!
//! It is built on a TCP endpoint, which numbers the peers, has them prove their keys, and carries the
//! devices' addresses. So no record, secret or remote key goes to anyone but a proven peer.
#![cfg_attr(not(any(feature = "ofi", feature = "verbs")), allow(dead_code, reason = "there is no device"))]

pub mod buffers;
mod channel;
mod link;
pub mod memlock;
pub mod nic;
mod setup;
#[cfg(test)]
mod tests;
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
use self::channel::{HEADER, Header};
use self::link::{Link, Stage};
use self::nic::{Completion, Nic, WorkId, WorkRequest};
use crate::endpoint::Fabric;
use crate::error::invalid;
use crate::peer::{Address, Key, LANES, Lane, Peer};
use crate::transfer::{Direction, Rdma, Region, TransferStatus};

/// Once so many packets are ready they are posted without waiting for the flush, while they are still in the
/// cache.
const BATCH: usize = 4;

/// How records get to a peer.
enum PeerPath {
    /// No peer has this number.
    Vacant,
    /// The peer is not on our device's network, or our devices have failed to reach each other.
    Tcp,
    /// We have moved the link to TCP, and skip the peer's notes until it has done the same.
    MovingToTcp,
    /// The peer is on our device's network, but nothing has been sent yet.
    Unused,
    Linked(Box<Link>),
}

/// A transfer that the device has not completed. It keeps its region registered.
struct InFlight {
    /// `None` once the peer has been disconnected.
    peer: Option<Peer>,
    status: TransferStatus,
    direction: Direction,
    _region: Rc<Region>,
}

/// The device is the first field, so that it is closed before the memory that it may touch is unmapped.
pub struct RdmaFabric {
    nic: Box<dyn Nic>,
    tokens: [Token; 2],
    tcp: Box<dyn Fabric>,
    /// The user has asked for this fabric by name, so a peer on another network is an error.
    is_required: bool,
    /// By peer.
    paths: Vec<PeerPath>,
    buffers: [Buffers; 2],
    /// By the number in their [`WorkId::Transfer`].
    in_flight: FxHashMap<u64, InFlight>,
    transfers_begun: u64,
    /// Regions whose release is deferred, each with its time. The earliest is first.
    deferred: VecDeque<(Instant, Rc<Region>)>,
    /// Includes every peer whose link has work.
    unflushed: Vec<Peer>,
    lost: Vec<(Peer, io::Error)>,
    /// Includes every link that waits for a probe, with its deadline. The earliest is first.
    probes: VecDeque<(Instant, Peer)>,
    /// Since the last introduction.
    failed_probes: u32,
    /// Only the first link that moves to TCP leaves a notice.
    has_fallen_back: bool,
    notice: Option<String>,
    /// Empty between calls, and kept for their capacity.
    completions: Vec<Completion>,
    batch: Vec<WorkRequest>,
}

fn link_to(paths: &mut [PeerPath], peer: Peer) -> Option<&mut Link> {
    if let PeerPath::Linked(link) = paths.get_mut(peer.index())? { Some(link) } else { None }
}

impl RdmaFabric {
    /// `tcp` does not use `tokens`.
    pub fn new(
        mut nic: Box<dyn Nic>,
        tcp: Box<dyn Fabric>,
        is_required: bool,
        (registry, tokens): (&Registry, [Token; 2]),
    ) -> io::Result<RdmaFabric> {
        nic.watch(registry, tokens)?;
        let for_packets = memlock::for_packets(nic.device_info().lockable);
        Ok(RdmaFabric {
            nic,
            tokens,
            tcp,
            is_required,
            paths: Vec::new(),
            buffers: LANES.map(|lane| Buffers::new(lane, for_packets)),
            in_flight: FxHashMap::default(),
            transfers_begun: 0,
            deferred: VecDeque::new(),
            unflushed: Vec::new(),
            lost: Vec::new(),
            probes: VecDeque::new(),
            failed_probes: 0,
            has_fallen_back: false,
            notice: None,
            completions: Vec::new(),
            batch: Vec::new(),
        })
    }

    /// Call it after each step of a link. It passes on a failure, and else lists the link for the next flush if
    /// it has work.
    fn check(&mut self, peer: Peer, outcome: io::Result<()>) {
        match (outcome, link_to(&mut self.paths, peer)) {
            (Err(error), _) => self.fail(peer, error),
            (Ok(()), Some(link)) if !link.is_listed && link.has_work() => {
                link.is_listed = true;
                self.unflushed.push(peer);
            }
            _ => {}
        }
    }

    #[cold]
    fn lose(&mut self, peer: Peer, error: io::Error) {
        if let PeerPath::Unused = self.paths[peer.index()] {
            self.paths[peer.index()] =
                PeerPath::Linked(Box::new(Link::new(peer, self.paths.len(), &mut self.buffers)));
        }
        if matches!(self.paths[peer.index()], PeerPath::Tcp | PeerPath::MovingToTcp) | self.cut_off(peer) {
            self.lost.push((peer, error));
        }
    }

    /// Ends all work for a peer. False if there was no link to end.
    fn cut_off(&mut self, peer: Peer) -> bool {
        let Some(link) = link_to(&mut self.paths, peer).filter(|link| link.stage != Stage::Lost) else {
            return false;
        };
        link.stage = Stage::Lost;
        self.nic.disconnect(peer);
        link.channels
            .iter_mut()
            .zip(&mut self.buffers)
            .for_each(|(channel, buffers)| channel.stop_sending(buffers));
        link.regions.drain(..).filter_map(|region| region.upgrade()).for_each(|region| region.blank());
        for work in std::mem::take(&mut link.transfers) {
            self.end(Lane::Data, work.tag, false);
        }
        for in_flight in self.in_flight.values_mut().filter(|in_flight| in_flight.peer == Some(peer)) {
            in_flight.peer = None;
            // A provider may never complete the work of a peer that hangs, so fail what is safe to fail now.
            // A software provider has just lost its access to the memory. A card may go on reading for a
            // write, but no record follows that would make the peer use those bytes.
            if self.nic.device_info().is_software || in_flight.direction == Direction::Write {
                in_flight.status.set(Some(false));
            }
        }
        true
    }

    /// Takes back what a completed work request held.
    fn end(&mut self, lane: Lane, tag: WorkId, is_done: bool) {
        match tag {
            WorkId::Inline => {}
            WorkId::Buffer(buffer) => self.buffers[lane as usize].give_back(buffer),
            WorkId::Transfer(number) => {
                let in_flight = self.in_flight.remove(&number).expect("a transfer ends once");
                in_flight.status.set(Some(is_done && in_flight.peer.is_some()));
            }
        }
    }

    fn take_packet(&mut self, lane: Lane, packet: (u32, usize), deliver: &mut dyn FnMut(Peer, &[u8])) {
        let buffers = &mut self.buffers[lane as usize];
        if let Ok((header, _)) = Header::read_from_prefix(&buffers.bytes(packet.0)[..packet.1])
            && let peer = Peer(header.cookie.peer.get())
            && let Some(link) = link_to(&mut self.paths, peer)
            && link.ours == header.cookie
            && link.ours.secret != 0
        {
            if link.stage < Stage::Open {
                link.hear(lane, packet.1 > HEADER, &mut *self.tcp);
            }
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
        let Some(link) = link_to(&mut self.paths, peer).filter(|link| link.has_work()) else { return 0 };
        let (is_open, mut posted) = (link.stage == Stage::Open, 0);
        for ((channel, buffers), is_probe_due) in
            link.channels.iter_mut().zip(&mut self.buffers).zip(&mut link.probe.is_due)
        {
            // Before the link is open a channel has no credit, and so sends a bare header.
            if *is_probe_due || is_open && channel.has_work() {
                match channel.transmit((peer, link.theirs), buffers, &mut *self.nic, &mut self.batch) {
                    Ok(packets) => {
                        *is_probe_due &= packets == 0;
                        posted += packets;
                    }
                    Err(error) => {
                        self.fail(peer, error);
                        return 1;
                    }
                }
            }
        }
        if is_open && !link.transfers.is_empty() {
            // SAFETY: `in_flight` holds each transfer's region until it has ended.
            let taken = unsafe { self.nic.post(peer, Lane::Data, link.transfers.make_contiguous()) };
            posted += link.transfers.drain(..taken).len();
        }
        link.wake_peer(&mut *self.tcp);
        posted
    }
}

impl Fabric for RdmaFabric {
    fn address(&self) -> Address {
        Address { network: Some(self.nic.device_info().network.clone()), ..self.tcp.address() }
    }

    fn introduce(&mut self, address: &Address, key: &Key) -> io::Result<Peer> {
        let (ours, theirs) = (&self.nic.device_info().network, address.network.as_deref().unwrap_or("tcp"));
        if self.is_required && ours != theirs {
            return Err(invalid(format_args!("this node's fabric is {ours}, but another's is {theirs}")));
        }
        let peer = self.tcp.introduce(address, key)?;
        self.failed_probes = 0;
        self.paths.resize_with(self.paths.len().max(peer.index() + 1), || PeerPath::Vacant);
        self.paths[peer.index()] = if ours == theirs { PeerPath::Unused } else { PeerPath::Tcp };
        Ok(peer)
    }

    fn forget(&mut self, peer: Peer) {
        self.cut_off(peer);
        if let PeerPath::Linked(link) = std::mem::replace(&mut self.paths[peer.index()], PeerPath::Vacant) {
            link.close(&mut self.buffers);
        }
        self.unflushed.retain(|other| *other != peer);
        self.lost.retain(|(other, _)| *other != peer);
        self.tcp.forget(peer);
    }

    fn is_on_tcp(&self, peer: Peer) -> bool {
        matches!(self.paths[peer.index()], PeerPath::Tcp | PeerPath::MovingToTcp)
    }

    fn dial_socket(&mut self, to: Peer, label: crate::SocketLabel) {
        self.tcp.dial_socket(to, label);
    }

    fn take_socket(&mut self) -> Option<(Peer, crate::SocketLabel, io::Result<std::os::fd::OwnedFd>)> {
        self.tcp.take_socket()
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
                Completion::Broken(peer, error) => self.fail(peer, error),
            }
        }
        self.completions = completions;
        // The buffers must be posted again before the credit for them is sent.
        self.buffers[lane as usize].post_receives(&mut *self.nic);
        work + self.receive_by_tcp(lane, deliver)
    }

    fn send(&mut self, to: Peer, lane: Lane, parts: &[&[u8]]) {
        self.open(to);
        let Some(link) = link_to(&mut self.paths, to) else { return self.tcp.send(to, lane, parts) };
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
        match &self.paths[to.index()] {
            PeerPath::Linked(link) => link.channels[lane as usize].backlog(),
            _ => self.tcp.backlog(to, lane),
        }
    }

    fn flush(&mut self) -> usize {
        self.expire_probes();
        let (mut unflushed, mut work) = (std::mem::take(&mut self.unflushed), 0);
        unflushed.retain(|&peer| {
            work += self.transmit(peer);
            link_to(&mut self.paths, peer).is_some_and(|link| {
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
        let device = if self.nic.device_info().is_polled { self.arm_polled() } else { self.nic.arm() };
        let probe =
            self.probes.front().map(|(deadline, _)| deadline.saturating_duration_since(Instant::now()));
        [self.drop_expired(), self.tcp.arm(), device, probe].into_iter().flatten().min()
    }

    fn take_notice(&mut self) -> Option<String> {
        self.notice.take()
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
