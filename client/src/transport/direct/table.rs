//! A rank's lanes: asking for them, answering others, and closing them. [`outrigger_proto::lane`] has the protocol.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use outrigger_fabric::StreamStage;
use outrigger_proto::Proc;
use outrigger_proto::attach::DirectMode;
use outrigger_proto::control::Submission;
use outrigger_proto::lane::handover::{Address, Listener};
use outrigger_proto::lane::{LaneAction, LaneNews, LaneRequest, LaneState, Signal, Step, Tag, Way};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::epoll::EventFlags;

use super::Direct;
use super::frame::END;
use super::reader::Reader;
use super::readiness::Readiness;
use super::transfers::Transfers;
use super::wire::Wire;
use super::writer::{Packing, Writer};
use crate::base::process::Process;
use crate::transport::Daemon;

pub(super) struct Connection {
    pub wire: Wire,
    pub writer: Writer,
    /// `None` while it hands on records.
    pub reader: Option<Box<Reader>>,
    /// What has come through the relay, and must wait for the end of the stream.
    pub held: Vec<(u8, Box<[u8]>)>,
    interest: EventFlags,
    /// Records may have been lost, so none moves again in either way. The daemons will tell that the peer has ended,
    /// or have one of the two nodes die.
    pub is_broken: bool,
    /// Whether the job outlives this process, so that a record should not count as sent while it is only here.
    is_cautious: bool,
}

impl Connection {
    pub fn is_read(&self) -> bool {
        self.interest.contains(EventFlags::IN)
    }

    /// Whether a record of `len` bytes may be queued. A device's window is short, where a socket's seldom fills.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        match self.wire.stream().filter(|_| self.is_cautious) {
            Some(stream) => self.writer.has_room() && stream.room() >= self.writer.len_with(len),
            None => self.writer.has_room(),
        }
    }
}

pub(super) struct Lane {
    pub state: LaneState,
    pub connection: Option<Connection>,
    pub last_used: Instant,
}

impl Lane {
    fn is_broken(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.is_broken)
    }
}

impl Direct {
    pub fn new(process: &'static Process) -> Direct {
        Direct {
            process,
            lanes: FxHashMap::default(),
            listener: None,
            device: super::device::open(process),
            streams: 0,
            transfers: Transfers::default(),
            splicer: OnceCell::new(),
            attempts: 0,
            readable: Vec::new(),
            unflushed: Vec::new(),
            signals: VecDeque::new(),
            requests: Vec::new(),
            returned: Vec::new(),
            gone: FxHashSet::default(),
            unavailable: FxHashSet::default(),
            polls: 0,
            is_unfinished: false,
        }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.unflushed.len() | self.signals.len() | self.requests.len() | self.returned.len() == 0
            && !self.is_unfinished
            && self.transfers.is_idle()
    }

    /// Whether all that has been sent is in the kernel, where it outlives this process.
    pub fn is_flushed(&self) -> bool {
        let owes = |peer| self.lanes[peer].connection.as_ref().is_some_and(|it| it.writer.is_owed());
        !self.unflushed.iter().any(owes) && !self.transfers.has_notes()
    }

    #[inline(always)]
    pub fn has_readable(&self) -> bool {
        self.readable.len() | self.streams != 0
    }

    /// Whether this rank's records to `peer` go on a lane.
    #[inline]
    pub fn carries(&self, peer: Proc) -> bool {
        self.lanes.get(&peer).is_some_and(|lane| lane.state.sending() == Way::Lane || lane.is_broken())
    }

    /// Asks for a lane to a busy peer, or makes room for one.
    #[cold]
    pub fn want(&mut self, peer: Proc) {
        let is_possible = self.process.placement.contains(peer) && !self.unavailable.contains(&peer);
        if is_possible && !self.lanes.contains_key(&peer) {
            self.attempts = self.attempts.wrapping_add(1);
            let tag = u64::from(self.process.proc.0) << u32::BITS | u64::from(self.attempts);
            self.add(peer, LaneState::requested(tag), LaneAction::Expect);
        }
    }

    /// False if there is no room for it now.
    fn add(&mut self, peer: Proc, state: LaneState, action: fn(Address) -> LaneAction) -> bool {
        if self.lanes.len() >= self.process.lanes.limit as usize {
            self.close_idlest();
            return false;
        }
        if self.listener.is_none() {
            self.listener = Listener::open()
                .and_then(|listener| self.watch_device(Readiness::open()?).map(|()| listener))
                .ok();
        }
        let Some(listener) = &self.listener else { return false };
        self.requests.push(LaneRequest { peer, tag: state.tag(), action: action(listener.address()) });
        self.lanes.insert(peer, Lane { state, connection: None, last_used: Instant::now() });
        true
    }

    /// Only a lane that has been idle for a while makes way, so that pairs which take turns don't push each other out.
    fn close_idlest(&mut self) {
        let patience =
            Duration::from_millis(if self.process.lanes.mode == DirectMode::Always { 1 } else { 100 });
        let can_close = |(peer, lane): &(&Proc, &mut Lane)| {
            lane.state.is_open() && !lane.is_broken() && !self.transfers.is_busy_with(**peer)
                || lane.state.may_decline() && lane.connection.is_none()
        };
        let idlest = self.lanes.iter_mut().filter(can_close).min_by_key(|(_, lane)| lane.last_used);
        let Some((&peer, lane)) = idlest.filter(|(_, lane)| lane.last_used.elapsed() >= patience) else {
            return;
        };
        match lane.state.close() {
            Some(signal) => self.signals.push_back((peer, signal)),
            None => self.decline(peer),
        }
    }

    pub(super) fn decline(&mut self, peer: Proc) {
        let tag = self.remove(peer);
        self.signals.extend(tag.map(|tag| (peer, Signal { tag, step: Step::Decline })));
    }

    /// Drops the lane to a peer, and returns its tag.
    fn remove(&mut self, peer: Proc) -> Option<Tag> {
        self.silence(peer);
        let Lane { state, connection, .. } = self.lanes.remove(&peer)?;
        let tag = state.tag();
        self.streams -= usize::from(connection.is_some_and(|connection| connection.wire.stream().is_some()));
        self.requests.push(LaneRequest { peer, tag, action: LaneAction::Close });
        Some(tag)
    }

    /// Stops reading and writing a lane.
    fn silence(&mut self, peer: Proc) {
        if let Some(connection) = self.lanes.get_mut(&peer).and_then(|lane| lane.connection.as_mut()) {
            connection.writer.discard();
            connection.is_broken = true;
            connection.wire.stream().into_iter().for_each(|stream| stream.leave());
            self.settle(peer);
        }
    }

    /// The peer has died, or has ended its process.
    pub fn cut(&mut self, peer: Proc) {
        if self.remove(peer).is_some() {
            self.gone.insert(peer);
            self.unavailable.insert(peer);
        }
        self.transfers.cut(peer);
    }

    /// A rank never judges a lane's failure: it tells its daemon.
    #[cold]
    pub(super) fn report(&mut self, peer: Proc, action: LaneAction) {
        self.silence(peer);
        self.requests.push(LaneRequest { peer, tag: self.lanes[&peer].state.tag(), action });
    }

    pub(super) fn report_broken(&mut self, peer: Proc, cause: &io::Error) {
        self.report(peer, LaneAction::Broken(cause.to_string()));
    }

    /// Brings the lists and the kernel's set of sockets in line with a lane that has changed.
    pub(super) fn settle(&mut self, peer: Proc) {
        let Some(Lane { state, connection: Some(connection), .. }) = self.lanes.get_mut(&peer) else {
            return;
        };
        let (writer, is_broken) = (&mut connection.writer, connection.is_broken);
        self.returned.extend(writer.take_returned().filter(|&token| token != 0));
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, state.receiving() == Way::Lane && !is_broken);
        interest.set(EventFlags::OUT, writer.is_blocked());
        set_member(&mut self.unflushed, peer, !writer.is_empty());
        let mut is_over = state.is_over() && writer.is_empty() && !is_broken;
        let former = std::mem::replace(&mut connection.interest, interest);
        match &connection.wire {
            Wire::Socket(socket) if former != interest => {
                set_member(&mut self.readable, peer, interest.contains(EventFlags::IN));
                let readiness = Readiness::get().expect("it is opened with the listener");
                if let Err(error) = readiness.watch(socket.as_fd(), peer, former, interest)
                    && !is_broken
                {
                    return self.report_broken(peer, &error);
                }
            }
            // A lane that has left the device makes way for one that is on it.
            Wire::Device(stream) if !is_broken && stream.stage() == StreamStage::Left => {
                self.signals.extend(state.close().map(|signal| (peer, signal)));
                is_over &= stream.is_flushed();
            }
            _ => {}
        }
        if is_over {
            self.remove(peer);
        }
    }

    fn lane(&mut self, peer: Proc, tag: Tag) -> Option<&mut Lane> {
        self.lanes.get_mut(&peer).filter(|lane| lane.state.tag() == tag)
    }

    pub fn take_signal(&mut self, peer: Proc, Signal { tag, step }: Signal) {
        match step {
            Step::Ask => {
                let peer_is_lower = peer < self.process.proc;
                if self.lanes.get(&peer).is_some_and(|lane| lane.state.yields_to_peer(peer_is_lower)) {
                    self.decline(peer);
                }
                if self.lanes.contains_key(&peer)
                    || self.unavailable.contains(&peer)
                    || !self.add(peer, LaneState::accepted(tag), LaneAction::Dial)
                {
                    self.signals.push_back((peer, Signal { tag, step: Step::Decline }));
                }
            }
            Step::Decline if self.lane(peer, tag).is_some() => _ = self.remove(peer),
            _ => {
                let answer = self.lane(peer, tag).and_then(|lane| lane.state.take(step));
                self.signals.extend(answer.map(|answer| (peer, answer)));
                self.settle(peer);
            }
        }
    }

    /// A lane is used only if it `can_be_watched` while the program computes.
    pub fn take_news(&mut self, peer: Proc, tag: Tag, news: LaneNews, can_be_watched: impl FnOnce() -> bool) {
        let socket =
            self.listener.as_ref().filter(|_| matches!(news, LaneNews::Opened { .. })).map(|it| it.take(tag));
        if news == LaneNews::Unavailable {
            self.unavailable.insert(peer);
        }
        let Some(lane) = self.lanes.get_mut(&peer).filter(|lane| lane.state.tag() == tag) else { return };
        match (news, socket) {
            (LaneNews::PeerEnded, _) => self.cut(peer),
            (LaneNews::Granted, _) => self.signals.extend(lane.state.granted().map(|ask| (peer, ask))),
            (LaneNews::Opened { is_on_device }, Some(Ok(socket))) if can_be_watched() => {
                let wire = if is_on_device {
                    self.add_stream(peer, socket)
                } else {
                    // A splice has no flag of its own for that.
                    rustix::io::ioctl_fionbio(&socket, true).ok().map(|()| Wire::Socket(Rc::new(socket)))
                };
                match wire {
                    Some(wire) => self.connect(peer, wire),
                    None => self.decline(peer),
                }
            }
            _ => self.decline(peer),
        }
    }

    /// `None` if the device can't take one.
    fn add_stream(&mut self, peer: Proc, socket: OwnedFd) -> Option<Wire> {
        let added = self.device.as_ref()?.as_ref().map_err(String::clone);
        match added.and_then(|endpoint| endpoint.add(socket, peer.0).map_err(|error| error.to_string())) {
            Ok(stream) => return Some(Wire::Device(Rc::new(stream))),
            Err(cause) => {
                self.requests.push(LaneRequest { peer, tag: 0, action: LaneAction::NoDevice(cause) })
            }
        }
        self.unavailable.insert(peer);
        None
    }

    /// A stream is ready only once it has opened.
    fn connect(&mut self, peer: Proc, wire: Wire) {
        let (is_cautious, is_stream) = (self.process.fault_tolerant, wire.stream().is_some());
        let packing = match self.endpoint() {
            Some(endpoint) if is_stream && !endpoint.is_software() => Packing::Never,
            _ if is_cautious => Packing::Cautious,
            _ => Packing::Eager,
        };
        let Some(lane) = self.lanes.get_mut(&peer) else { return };
        lane.last_used = Instant::now();
        lane.connection = Some(Connection {
            wire,
            writer: Writer::new(lane.last_used, packing),
            reader: Some(Box::default()),
            held: Vec::new(),
            interest: EventFlags::empty(),
            is_broken: false,
            is_cautious,
        });
        self.streams += usize::from(is_stream);
        if is_stream { self.tell_of_work() } else { self.say_ready(peer) }
    }

    pub(super) fn say_ready(&mut self, peer: Proc) {
        let signals = self.lanes.get_mut(&peer).into_iter().flat_map(|lane| lane.state.opened());
        self.signals.extend(signals.map(|signal| (peer, signal)));
    }

    /// Takes a record that has come through the relay, if it must not be handed on now. True if it has.
    #[inline]
    pub fn holds_back(&mut self, peer: Proc, kind: u8, body: &[u8]) -> bool {
        match self.lanes.get_mut(&peer) {
            Some(Lane { state, connection: Some(connection), .. }) if state.holds_relay() => {
                connection.held.push((kind, body.into()));
                true
            }
            _ => self.gone.contains(&peer),
        }
    }

    /// The peer's stream has ended. Returns what has come through the relay since.
    pub(super) fn take_end(&mut self, peer: Proc) -> Vec<(u8, Box<[u8]>)> {
        let Some(Lane { state, connection: Some(connection), .. }) = self.lanes.get_mut(&peer) else {
            return Vec::new();
        };
        self.signals.extend(state.read_to_end().map(|signal| (peer, signal)));
        let held = std::mem::take(&mut connection.held);
        self.settle(peer);
        held
    }

    /// Passes on what is for the daemon, and the signals for which `relay` has room. True if there was anything.
    pub fn flush_control(
        &mut self,
        daemon: &mut Daemon,
        mut relay: impl FnMut(Proc, Signal) -> bool,
    ) -> bool {
        let mut has_sent = false;
        while let Some((peer, Signal { tag, step })) =
            self.signals.pop_front_if(|&mut (to, signal)| relay(to, signal))
        {
            has_sent = true;
            let Some(Lane { state, connection, .. }) = self.lane(peer, tag) else { continue };
            state.sent(step);
            if let Some(connection) = connection.as_mut().filter(|it| step == Step::Back && !it.is_broken) {
                connection.wire.stream().into_iter().for_each(|stream| stream.leave());
                connection.writer.push(END, 0, |_| ());
                self.settle(peer);
            }
        }
        has_sent |= !self.requests.is_empty();
        self.requests.drain(..).for_each(|request| daemon.submit(&Submission::Lane(request), true));
        has_sent
    }
}

fn set_member(peers: &mut Vec<Proc>, peer: Proc, is_member: bool) {
    match peers.iter().position(|&other| other == peer) {
        Some(place) if !is_member => _ = peers.swap_remove(place),
        None if is_member => peers.push(peer),
        _ => {}
    }
}
