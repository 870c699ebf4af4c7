//! All streams of an endpoint, and the device that they share.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use zerocopy::FromBytes;

use super::StreamCounts;
use super::device::OpenDevice;
use super::link::{LinkStage, StreamLink};
use super::packets::{PacketHeader, StreamCookie};
use super::socket::Socket;
use crate::os;
use crate::peer::{Lane, Peer};
use crate::rdma::nic::{Completion, Nic};

/// The tokens below these are the streams' numbers.
const DEVICE: Token = Token(usize::MAX - 1);
const CACHE: Token = Token(usize::MAX - 2);

/// The sockets are looked at once in so many polls: while all streams are open, and while any is not.
const QUIET_POLLS: u32 = 1 << 10;
const BUSY_POLLS: u32 = 8;
/// After so many empty polls, a provider is taken to have passed on all that has come.
const LAST_POLLS: usize = 3;
/// The time between audits. A packet that takes longer counts as lost.
const AUDIT_PERIOD: Duration = Duration::from_secs(1);

pub type OpenNic = Box<dyn Fn() -> io::Result<Box<dyn Nic>>>;

pub struct Links {
    pub poll: Poll,
    events: Events,
    waker: Arc<Waker>,
    /// `None` once the device is not to be opened again.
    pub open_nic: Option<OpenNic>,
    pub device: Option<OpenDevice>,
    /// By number.
    pub links: Vec<Option<Box<StreamLink>>>,
    /// The numbers of the streams that may be readable.
    pub readable: Vec<usize>,
    /// Some link may have a deadline, or have to leave.
    is_due: bool,
    /// The labels of the streams whose stage has changed, or whose sockets have taken all.
    pub changed: Vec<u32>,
    polls_left: u32,
    next_audit: Option<Instant>,
    pub is_armed: bool,
    pub counts: StreamCounts,
    /// Empty between calls, and kept for its capacity.
    completions: Vec<Completion>,
}

impl Links {
    pub fn new(open_nic: OpenNic) -> io::Result<Links> {
        let poll = Poll::new()?;
        let mut links = Links {
            waker: Arc::new(Waker::new(poll.registry(), CACHE)?),
            poll,
            events: Events::with_capacity(64),
            open_nic: Some(open_nic),
            device: None,
            links: Vec::new(),
            readable: Vec::new(),
            is_due: false,
            changed: Vec::new(),
            polls_left: 0,
            next_audit: None,
            is_armed: true,
            counts: StreamCounts::default(),
            completions: Vec::new(),
        };
        links.open_device()?;
        Ok(links)
    }

    fn open_device(&mut self) -> io::Result<&mut OpenDevice> {
        if self.device.is_none() {
            let mut nic = self.open_nic.as_ref().ok_or_else(|| io::Error::other("the process is ending"))?()?;
            nic.watch(self.poll.registry(), [DEVICE; 2])?;
            self.device = Some(OpenDevice::new(nic, &self.waker));
        }
        Ok(self.device.as_mut().expect("it is open"))
    }

    pub fn add(&mut self, socket: OwnedFd, label: u32) -> io::Result<StreamCookie> {
        let number = self.links.iter().position(Option::is_none).unwrap_or(self.links.len());
        let ours =
            StreamCookie { secret: u64::from_ne_bytes(os::random()?).into(), number: (number as u64).into() };
        self.open_device()?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(number), interest)?;
        let link = StreamLink::new(label, ours, Socket::new(socket), self.open_device()?);
        self.links.resize_with(self.links.len().max(number + 1), || None);
        self.links[number] = Some(Box::new(link));
        (self.polls_left, self.is_armed, self.is_due) = (0, false, true);
        Ok(ours)
    }

    pub fn remove(&mut self, number: usize) {
        self.leave(number);
        let link = self.links[number].take().expect("a stream is removed once");
        // Another process may have a duplicate, so closing it would not do this.
        let _ = self.poll.registry().deregister(&mut SourceFd(&link.socket.file.as_raw_fd()));
    }

    /// Runs `act` on a stream, and notes what that leaves to do.
    #[inline]
    pub fn with<T>(
        &mut self,
        number: usize,
        act: impl FnOnce(&mut StreamLink, Option<&mut OpenDevice>) -> T,
    ) -> T {
        let link = self.links[number].as_mut().expect("a stream lasts as long as its handle");
        let value = act(link, self.device.as_mut());
        self.is_due |= link.deadline.is_some() || link.must_leave && link.stage != LinkStage::Left;
        self.is_armed = false;
        value
    }

    /// Takes a stream off the device. If only closing the device keeps it from the program's memory, all streams leave.
    pub fn leave(&mut self, number: usize) {
        let is_on_device = |link: &&mut Box<StreamLink>| link.stage != LinkStage::Left;
        let (Some(link), Some(device)) = (self.links[number].as_mut().filter(is_on_device), &mut self.device)
        else {
            return;
        };
        if link.is_in_use() && !device.nic.device_info().can_cut_one_peer {
            return self.close_device();
        }
        link.must_leave = true;
        self.drain();
        self.disconnect(number);
    }

    fn disconnect(&mut self, number: usize) {
        self.device.iter_mut().for_each(|device| device.nic.disconnect(Peer(number as u32)));
        self.poll_device();
        if let (Some(link), Some(device)) = (&mut self.links[number], &mut self.device) {
            link.leave(device);
            self.changed.push(link.label);
            self.note_readable(number);
            (self.polls_left, self.is_armed) = (0, false);
        }
    }

    /// Has all streams leave the device, and closes it. The next stream opens it again.
    pub fn close_device(&mut self) {
        self.drain();
        for number in 0..self.links.len() {
            if self.links[number].as_ref().is_some_and(|link| link.stage != LinkStage::Left) {
                self.disconnect(number);
            }
        }
        self.device = None;
    }

    pub fn is_needed_by_peers(&self) -> bool {
        let is_connecting = |link: &StreamLink| {
            matches!(link.stage, LinkStage::Connected | LinkStage::Probing) && !link.must_leave
        };
        self.device.as_ref().is_some_and(|device| device.nic.device_info().connects_on_send)
            && self.links.iter().flatten().any(|link| is_connecting(link))
    }

    fn note_readable(&mut self, number: usize) {
        if !self.readable.contains(&number) {
            self.readable.push(number);
        }
    }

    /// Takes all that has come to the device, but no endless flood. True if there was anything.
    fn drain(&mut self) -> bool {
        let (mut empty, mut has_any) = (0, false);
        for _ in 0..LAST_POLLS + 4 * self.links.len() {
            empty = if self.poll_device() { 0 } else { empty + 1 };
            has_any |= empty == 0;
            if empty == LAST_POLLS {
                break;
            }
        }
        has_any
    }

    /// True if anything has completed.
    #[inline]
    fn poll_device(&mut self) -> bool {
        let Some(device) = &mut self.device else { return false };
        device.nic.poll(Lane::Data, &mut self.completions);
        let has_any = !self.completions.is_empty();
        if has_any {
            let mut completions = std::mem::take(&mut self.completions);
            completions.drain(..).for_each(|completion| self.take_completion(completion));
            (self.completions, self.is_armed) = (completions, false);
        }
        has_any
    }

    fn take_completion(&mut self, completion: Completion) {
        let device = self.device.as_mut().expect("it has been polled");
        match completion {
            Completion::Ended { tag, is_done } => device.end(tag, is_done),
            Completion::Broken(peer, _) => self.with(peer.index(), |link, _| link.must_leave = true),
            Completion::Received { buffer, bytes } => {
                if let Ok((header, _)) =
                    PacketHeader::read_from_prefix(&device.buffers.bytes(buffer)[..bytes])
                    && let number = header.cookie.number.get() as usize
                    && let Some(Some(link)) = self.links.get_mut(number)
                    && link.ours == header.cookie
                    && link.stage != LinkStage::Left
                {
                    link.has_heard = true;
                    link.must_leave |= link.packets.take(device, &header, (buffer, bytes)).is_err();
                    self.is_due |= link.must_leave;
                    device.buffers.post_receives(&mut *device.nic);
                    return self.note_readable(number);
                }
                // It comes from a stranger, or for a stream that has left.
                device.buffers.receive_again(buffer);
                device.buffers.post_receives(&mut *device.nic);
            }
        }
    }

    /// True if anything has moved.
    #[inline]
    pub fn poll(&mut self, is_thorough: bool) -> bool {
        let mut has_moved = self.poll_device();
        has_moved |= is_thorough && self.drain();
        self.polls_left = self.polls_left.saturating_sub(1);
        if is_thorough || self.polls_left == 0 {
            has_moved |= self.serve_sockets();
        }
        has_moved | (self.is_due && self.advance())
    }

    /// Takes the events, and serves the sockets that have any. True if anything has moved.
    #[inline(never)]
    fn serve_sockets(&mut self) -> bool {
        let mut has_moved = false;
        if self.poll.poll(&mut self.events, Some(Duration::ZERO)).is_err() {
            self.events.clear();
        }
        for token in Vec::from_iter(self.events.iter().map(|event| event.token())) {
            self.is_armed = false;
            match token {
                DEVICE => self.device.iter_mut().for_each(|device| device.nic.notify(Lane::Data)),
                CACHE => self.device.iter_mut().for_each(|device| _ = device.cache.drop_stale()),
                Token(number) => {
                    let (label, is_flushed) = self.with(number, |link, device| {
                        link.socket.is_readable = true;
                        has_moved |= link.serve_socket(device);
                        (link.label, link.stage == LinkStage::Left && link.socket.unsent.is_empty())
                    });
                    self.changed.extend(is_flushed.then_some(label));
                    self.note_readable(number);
                }
            }
        }
        if self.next_audit.take_if(|time| *time <= Instant::now()).is_some() {
            has_moved |= self.audit();
        }
        if self.next_audit.is_none() && self.links.iter().flatten().any(|link| link.packets.needs_audit()) {
            // The owner's sleep has to end by then.
            (self.next_audit, self.is_armed) = (Some(Instant::now() + AUDIT_PERIOD), false);
        }
        let all_are_open = self.links.iter().flatten().all(|link| link.stage == LinkStage::Open);
        self.polls_left = if all_are_open { QUIET_POLLS } else { BUSY_POLLS };
        has_moved
    }

    /// Has the streams that have lost a packet leave. True if anything had come to the device.
    #[cold]
    pub fn audit(&mut self) -> bool {
        let has_any = self.drain();
        for link in self.links.iter_mut().flatten() {
            link.audit();
            self.is_due |= link.must_leave;
        }
        has_any
    }

    /// Does what is due. True if anything has moved.
    #[inline(never)]
    fn advance(&mut self) -> bool {
        let mut has_moved = false;
        self.is_due = false;
        for number in 0..self.links.len() {
            let (Some(link), Some(device)) = (&mut self.links[number], &mut self.device) else { continue };
            let stage = link.stage;
            if link.deadline.is_some() {
                has_moved |= link.advance(device);
                self.changed.extend((link.stage != stage).then_some(link.label));
                self.is_due |= link.deadline.is_some();
            }
            if link.must_leave && stage != LinkStage::Left {
                // To close the device now would end a peer that is connecting to it.
                if link.is_in_use() && self.is_needed_by_peers() {
                    self.is_due = true;
                    continue;
                }
                self.leave(number);
                has_moved = true;
            }
        }
        has_moved
    }

    /// Makes sure that new work raises an event. Returns the longest that the owner may then sleep.
    pub fn arm(&mut self) -> Option<Duration> {
        if self.serve_sockets() | (self.is_due && self.advance()) || !self.changed.is_empty() {
            return Some(Duration::ZERO);
        }
        let is_used = self.links.iter().flatten().any(|link| link.stage != LinkStage::Left);
        let device = self.device.as_mut().filter(|_| is_used).and_then(|device| {
            if device.has_reads() && device.nic.device_info().is_polled {
                device.nic.notify(Lane::Data);
            }
            device.nic.arm()
        });
        let deadline =
            self.links.iter().flatten().filter_map(|link| link.deadline).chain(self.next_audit).min();
        let sleep = device
            .into_iter()
            .chain(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())))
            .min();
        self.is_armed = sleep != Some(Duration::ZERO);
        sleep
    }
}
