//! A job's daemons and its head, each around the real state machines, on virtual [`Wires`].
//!
//! When a message arrives, and when a daemon flushes, is drawn from the seed. The heartbeats run only
//! after [`Network::start_heartbeats`], so that a test of costs counts nothing but its own frames.

use std::collections::BTreeMap;

use fastrand::Rng;
use outrigger_proto::control::{Completion, Submission};
use outrigger_proto::detector::{Judge, Ruling, Watch};
use outrigger_proto::protocol::{Departure, Frame, Output, Protocol};
use outrigger_proto::{Node, Placement, Proc};

use super::wires::{Event, HEAD, Lane, Message, Time, Wire, Wires};

/// The time between heartbeats, which is longer than any round trip.
pub const PERIOD: Time = 2000;

/// All that one flush gave.
#[derive(Default)]
pub struct Flushed {
    pub frames: Vec<(Node, Frame)>,
    pub completions: Vec<(Proc, Completion)>,
}

impl Flushed {
    pub fn from(protocol: &mut Protocol) -> Flushed {
        let mut flushed = Flushed::default();
        protocol.flush(&mut flushed);
        flushed
    }
}

impl Output for Flushed {
    fn send(&mut self, to: Node, frame: Frame) {
        assert!(self.frames.iter().all(|(other, _)| *other != to), "two frames for {to:?} in one flush");
        assert_ne!(frame, Frame::default(), "an empty frame");
        self.frames.push((to, frame));
    }

    fn complete(&mut self, to: Proc, completion: &Completion) {
        self.completions.push((to, completion.clone()));
    }
}

/// What a step means for the ranks.
pub enum News {
    Told(Proc, Completion),
    /// The node has gone down, or has been declared dead, whichever came first.
    Lost(Node),
}

pub struct Host {
    pub protocol: Protocol,
    watch: Watch,
    /// The longest delays before a flush and on the way here. They differ widely between nodes.
    flush_delay: Time,
    wire_delay: Time,
    /// Clocks differ in rate.
    period: Time,
    will_flush: bool,
    pub is_down: bool,
    pub is_declared_dead: bool,
    /// When it last went on after a stall, or will.
    pub stalled_until: Time,
    pub frames: u32,
}

pub struct Network {
    pub placement: Placement,
    pub hosts: Vec<Host>,
    pub wires: Wires,
    pub rng: Rng,
    judge: Judge,
    lease: u32,
    pub head_stalled_until: Time,
    /// In place of drawn delays: that of a wire, and the time that it takes to send a frame.
    pub steady: Option<(Time, Time)>,
    /// Records that have been sent on a data lane and have not arrived, by sender and receiver.
    pub payloads: BTreeMap<(Node, Node), u32>,
    /// When something other than a heartbeat last happened, or will.
    pub busy_until: Time,
    news: Vec<News>,
    pub frames: u32,
    pub bytes: usize,
}

impl Network {
    pub fn new(placement: Placement, degree: u32, seed: u64) -> Network {
        let mut rng = Rng::with_seed(seed);
        let hosts = (0..placement.nodes()).map(|node| Host {
            protocol: Protocol::with_degree(Node(node), placement.clone(), degree),
            watch: Watch::default(),
            flush_delay: 1 << rng.u32(..8),
            wire_delay: 1 << rng.u32(..10),
            period: rng.u64(PERIOD - 20..=PERIOD + 20),
            will_flush: false,
            is_down: false,
            is_declared_dead: false,
            stalled_until: 0,
            frames: 0,
        });
        Network {
            hosts: hosts.collect(),
            judge: Judge::new(placement.nodes(), u32::MAX),
            lease: u32::MAX,
            placement,
            wires: Wires::default(),
            rng,
            head_stalled_until: 0,
            steady: None,
            payloads: BTreeMap::new(),
            busy_until: 0,
            news: Vec::new(),
            frames: 0,
            bytes: 0,
        }
    }

    /// `lease` is in heartbeats.
    pub fn start_heartbeats(&mut self, lease: u32) {
        self.judge = Judge::new(self.placement.nodes(), lease);
        self.lease = lease;
        for node in (0..self.placement.nodes()).map(Node).chain([HEAD]) {
            self.wires.schedule(self.rng.u64(..PERIOD), Event::Tick(node));
        }
    }

    pub fn submit(&mut self, from: Proc, submission: Submission) {
        self.wake(self.placement.node_of(from)).submit(from, submission).unwrap();
    }

    pub fn depart(&mut self, proc: Proc, how: Departure) {
        self.wake(self.placement.node_of(proc)).depart(proc, how);
    }

    pub fn send_payload(&mut self, from: Node, to: Node) {
        if from != to && !self.host(from).protocol.is_buried(to) {
            self.stir(0);
            self.host(from).watch.sent(to);
            *self.payloads.entry((from, to)).or_default() += 1;
            self.send(Wire { from, to, lane: Lane::Data }, Message::Payload);
        }
    }

    /// Runs the next event. `None` if there is none.
    pub fn step(&mut self) -> Option<Vec<News>> {
        let event = self.wires.next_event()?;
        let (is_down, stalled_until) = match self.hosts.get(event.place().0 as usize) {
            Some(host) => (host.is_down, host.stalled_until),
            None => (false, self.head_stalled_until),
        };
        match event {
            _ if is_down => {}
            Event::Crash(node) => self.take_down(node, true),
            _ if self.wires.now < stalled_until => self.wires.schedule(stalled_until, event),
            Event::Flush(node) => self.flush(node),
            Event::Tick(HEAD) => self.tick_head(),
            Event::Tick(node) => self.tick(node),
            Event::Arrive(wire) => match self.wires.take(wire) {
                Some(message) if wire.to == HEAD => self.take_report(wire.from, message),
                Some(message) => self.take(wire, message),
                None => {}
            },
        }
        Some(self.take_news())
    }

    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    /// Runs until all is quiet, and returns what the ranks got, sorted by rank and then by time.
    pub fn run(&mut self) -> Vec<(Proc, Completion)> {
        let limit = 1000 * self.hosts.len();
        let news: Vec<_> = std::iter::from_fn(|| self.step()).take(limit).flatten().collect();
        assert!(self.wires.next_event().is_none(), "the nodes never fall quiet");
        let told =
            |news| if let News::Told(proc, completion) = news { Some((proc, completion)) } else { None };
        let mut completions: Vec<_> = news.into_iter().filter_map(told).collect();
        completions.sort_by_key(|&(proc, _)| proc);
        completions
    }

    /// Whether no live node holds anything, once one tick has passed.
    pub fn settles(&mut self) -> bool {
        (0..self.placement.nodes()).for_each(|node| self.wake(Node(node)).tick());
        self.run().is_empty() && self.is_settled()
    }

    pub fn is_settled(&self) -> bool {
        self.hosts.iter().all(|host| host.is_down || host.protocol.is_settled())
    }

    /// Ends a daemon and its ranks in the midst of what they were sending. If its host runs on, then
    /// the end of its connections `is_seen`.
    pub fn take_down(&mut self, node: Node, is_seen: bool) {
        if std::mem::replace(&mut self.host(node).is_down, true) {
            return;
        }
        self.note_loss(node);
        for wire in self.wires.used_by(node).into_iter().chain([Wire::control(node, HEAD)]) {
            self.wires.sever(wire, |count| self.rng.usize(..=count), is_seen);
        }
    }

    pub fn host(&mut self, node: Node) -> &mut Host {
        &mut self.hosts[node.0 as usize]
    }

    fn note_loss(&mut self, node: Node) {
        self.stir(0);
        let host = self.host(node);
        if host.is_down != host.is_declared_dead {
            self.news.push(News::Lost(node));
        }
    }

    pub fn stir(&mut self, delay: Time) {
        self.busy_until = self.busy_until.max(self.wires.now + delay);
    }

    /// The node's protocol, which is about to get input and so needs a flush.
    fn wake(&mut self, node: Node) -> &mut Protocol {
        self.stir(0);
        self.schedule_flush(node);
        &mut self.host(node).protocol
    }

    fn schedule_flush(&mut self, node: Node) {
        let host = &mut self.hosts[node.0 as usize];
        if !std::mem::replace(&mut host.will_flush, true) {
            let delay = if self.steady.is_some() { 1 } else { self.rng.u64(1..=host.flush_delay) };
            self.wires.schedule(self.wires.now + delay, Event::Flush(node));
        }
    }

    fn send(&mut self, wire: Wire, message: Message) {
        let node = if wire.to == HEAD { wire.from } else { wire.to };
        let delay = self.rng.u64(1..=self.hosts[node.0 as usize].wire_delay);
        self.wires.send(wire, message, delay);
    }

    fn flush(&mut self, from: Node) {
        let host = self.host(from);
        host.will_flush = false;
        let Flushed { frames, completions } = Flushed::from(&mut host.protocol);
        host.frames += frames.len() as u32;
        for (place, (to, frame)) in (1..).zip(frames) {
            let (wire, bytes) = (Wire::control(from, to), postcard::to_stdvec(&frame).unwrap());
            (self.frames, self.bytes) = (self.frames + 1, self.bytes + bytes.len());
            self.stir(0);
            match self.steady {
                Some((delay, gap)) => self.wires.send(wire, Message::Frame(bytes), delay + place * gap),
                None => self.send(wire, Message::Frame(bytes)),
            }
        }
        assert!(completions.iter().all(|&(proc, _)| self.placement.node_of(proc) == from));
        if !self.host(from).is_declared_dead {
            self.news.extend(completions.into_iter().map(|(proc, completion)| News::Told(proc, completion)));
        }
    }

    fn tick(&mut self, node: Node) {
        let Host { protocol, watch, period, .. } = &mut self.hosts[node.0 as usize];
        self.wires.schedule(self.wires.now + *period, Event::Tick(node));
        protocol.tick();
        let mut beats = Vec::new();
        let renewal = watch
            .tick(self.lease, &protocol.neighbours().collect::<Vec<_>>(), |to, beat| beats.push((to, beat)));
        let Some(renewal) = renewal else { return self.take_down(node, true) };
        self.send(Wire::control(node, HEAD), Message::Renewal(renewal));
        beats.into_iter().for_each(|(to, beat)| self.send(Wire::control(node, to), Message::Beat(beat)));
        self.schedule_flush(node);
    }

    fn take(&mut self, Wire { from, to, .. }: Wire, message: Message) {
        match message {
            _ if self.host(to).protocol.is_buried(from) => {}
            Message::Frame(bytes) => {
                self.wake(to).receive(from, postcard::from_bytes(&bytes).unwrap()).unwrap()
            }
            Message::Beat(beat) => self.host(to).watch.heard(from, beat),
            Message::Payload => {
                self.host(to).watch.received(from);
                *self.payloads.entry((from, to)).or_default() -= 1;
            }
            Message::Grant(grant) => self.host(to).watch.granted(grant),
            Message::Bury(node) => {
                self.wake(to).bury(node);
                self.host(to).watch.forget(node);
            }
            Message::Stop | Message::Closed if from == HEAD => self.take_down(to, true),
            Message::Closed => self.send(Wire::control(to, HEAD), Message::Unreachable(from)),
            other => panic!("{other:?} is not for a daemon"),
        }
    }

    fn take_report(&mut self, from: Node, message: Message) {
        match message {
            Message::Renewal(renewal) => {
                if let Some(grant) = self.judge.renew(from, &renewal) {
                    self.send(Wire::control(HEAD, from), Message::Grant(grant));
                }
            }
            Message::Unreachable(peer) => self.judge.broken(from, peer),
            Message::Closed if self.judge.closed(from) => self.declare_dead(from),
            Message::Closed => {}
            other => panic!("{other:?} is not for the head"),
        }
    }

    fn tick_head(&mut self) {
        self.wires.schedule(self.wires.now + PERIOD, Event::Tick(HEAD));
        for ruling in self.judge.tick() {
            self.stir(0);
            match ruling {
                Ruling::Dead(node) => self.declare_dead(node),
                Ruling::Evict { node, .. } => self.send(Wire::control(HEAD, node), Message::Stop),
            }
        }
    }

    fn declare_dead(&mut self, node: Node) {
        let host = self.host(node);
        assert!(host.is_down || host.stalled_until > 0, "{node:?} is declared dead within its lease");
        host.is_declared_dead = true;
        self.note_loss(node);
        self.wires.sever(Wire::control(HEAD, node), |count| count, true);
        for other in (0..self.placement.nodes()).map(Node) {
            self.send(Wire::control(HEAD, other), Message::Bury(node));
        }
    }
}
