//! A job's daemons and its head, each around the real state machines, on virtual [`Wires`].
//!
//! The nodes may belong to several jobs, each of which hears only of its own dead nodes from the head.
//! When a message arrives, and when a daemon flushes, is drawn from the seed. The heartbeats run only
//! after [`Network::start_heartbeats`], so that a test of costs counts nothing but its own frames.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use outrigger_proto::control::{Completion, Submission};
use outrigger_proto::detector::{Decision, FailureDetector, HeartbeatMonitor};
use outrigger_proto::protocol::{Departure, Frame, Output, Protocol};
use outrigger_proto::universe::Contact;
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
    /// The nodes of its job.
    pub job: Range<u32>,
    monitor: HeartbeatMonitor,
    /// The longest delays before a flush and on the way here. They differ widely between nodes.
    flush_delay: Time,
    wire_delay: Time,
    /// Clocks differ in rate.
    period: Time,
    will_flush: bool,
    /// For how many ticks a neighbour in another job has been dead.
    waited: u32,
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
    detector: FailureDetector,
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
        Network::of_jobs(placement.clone(), &[placement], degree, seed)
    }

    /// `placement` is that of all `jobs`, end to end.
    pub fn of_jobs(placement: Placement, jobs: &[Placement], degree: u32, seed: u64) -> Network {
        let mut rng = Rng::with_seed(seed);
        let nodes = jobs.iter().flat_map(|job| (0..job.nodes()).map(move |node| (job, node)));
        let hosts = (0..).zip(nodes).map(|(place, (job, node))| Host {
            protocol: Protocol::with_degree(Node(node), job.clone(), degree),
            job: place - node..place - node + job.nodes(),
            monitor: HeartbeatMonitor::default(),
            flush_delay: 1 << rng.u32(..8),
            wire_delay: 1 << rng.u32(..10),
            period: rng.u64(PERIOD - 20..=PERIOD + 20),
            will_flush: false,
            waited: 0,
            is_down: false,
            is_declared_dead: false,
            stalled_until: 0,
            frames: 0,
        });
        Network {
            hosts: hosts.collect(),
            detector: FailureDetector::new(placement.nodes(), u32::MAX),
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
        self.detector = FailureDetector::new(self.placement.nodes(), lease);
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

    /// Has a rank connect its job with that of another.
    pub fn meet(&mut self, from: Proc, other: Proc) {
        let [ours, theirs] = [from, other].map(|proc| self.placement.node_of(proc));
        for node in [ours, theirs] {
            let contact = Contact { network: String::new(), is_shared: false, details: Vec::new() };
            self.host(node).protocol.set_contact(contact);
        }
        let theirs = self.host(theirs).protocol.universe().clone();
        if self.host(ours).protocol.universe().admits(&theirs).is_ok() {
            self.submit(from, Submission::Meet(Box::new(theirs)));
        }
    }

    /// What the protocol of node `at` calls `node`.
    fn name(&self, at: Node, node: Node) -> Node {
        let [ours, theirs] = [at, node].map(|node| self.hosts[node.0 as usize].job.start);
        let first = if ours == theirs { 0 } else { self.placement.procs_on(Node(theirs)).start };
        Node(first + node.0 - theirs)
    }

    fn named(&self, at: Node, name: Node) -> Node {
        let Host { protocol, job, .. } = &self.hosts[at.0 as usize];
        let (roster, Node(node)) = protocol.universe().locate(name).expect("a neighbour is of a known job");
        let is_own = roster.placement.first() == protocol.universe().home();
        Node(node + if is_own { job.start } else { self.placement.node_of(roster.placement.first()).0 })
    }

    fn knows_dead(&self, at: Node, node: Node) -> bool {
        self.hosts[at.0 as usize].protocol.is_dead(self.name(at, node))
    }

    pub fn send_payload(&mut self, from: Node, to: Node) {
        if from != to && !self.knows_dead(from, to) {
            self.stir(0);
            self.host(from).monitor.sent(to);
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
            let (wire, bytes) =
                (Wire::control(from, self.named(from, to)), postcard::to_stdvec(&frame).unwrap());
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
        let neighbours = self.hosts[node.0 as usize].protocol.neighbours().map(|name| self.named(node, name));
        let neighbours: Vec<_> = neighbours.collect();
        self.give_up_on_other_jobs(node, &neighbours);
        let Host { protocol, monitor, period, .. } = &mut self.hosts[node.0 as usize];
        self.wires.schedule(self.wires.now + *period, Event::Tick(node));
        protocol.tick();
        let mut beats = Vec::new();
        let renewal = monitor.tick(self.lease, &neighbours, |to, beat| beats.push((to, beat)));
        let Some(renewal) = renewal else { return self.take_down(node, true) };
        self.send(Wire::control(node, HEAD), Message::Renewal(renewal));
        beats.into_iter().for_each(|(to, beat)| self.send(Wire::control(node, to), Message::Heartbeat(beat)));
        self.schedule_flush(node);
    }

    /// The news of a death in another job may never come. That job is then severed, which here also ends it.
    fn give_up_on_other_jobs(&mut self, node: Node, neighbours: &[Node]) {
        let is_mute = |other: &&Node| {
            let [ours, theirs] = [node, **other].map(|node| &self.hosts[node.0 as usize]);
            theirs.is_declared_dead && theirs.job != ours.job
        };
        let Some(&mute) = neighbours.iter().find(is_mute) else { return self.host(node).waited = 0 };
        self.stir(0);
        self.host(node).waited += 1;
        let job = self.host(mute).job.clone();
        if job.clone().all(|other| self.hosts[other as usize].is_declared_dead) {
            let name = self.name(node, mute);
            self.wake(node).mark_dead(name);
        } else if self.host(node).waited > 2 * self.lease {
            job.for_each(|other| self.take_down(Node(other), true));
        }
    }

    fn take(&mut self, Wire { from, to, .. }: Wire, message: Message) {
        match message {
            _ if from != HEAD && self.knows_dead(to, from) => {}
            Message::Frame(bytes) => {
                let from = self.name(to, from);
                self.wake(to).receive(from, postcard::from_bytes(&bytes).unwrap()).unwrap()
            }
            Message::Heartbeat(beat) => self.host(to).monitor.heard(from, beat),
            Message::Payload => {
                self.host(to).monitor.received(from);
                *self.payloads.entry((from, to)).or_default() -= 1;
            }
            Message::Grant(grant) => self.host(to).monitor.granted(grant),
            Message::Bury(node) => {
                let name = self.name(to, node);
                self.wake(to).mark_dead(name);
                self.host(to).monitor.forget(node);
            }
            Message::Stop | Message::Closed if from == HEAD => self.take_down(to, true),
            Message::Closed => self.send(Wire::control(to, HEAD), Message::Unreachable(from)),
            other => panic!("{other:?} is not for a daemon"),
        }
    }

    fn take_report(&mut self, from: Node, message: Message) {
        match message {
            Message::Renewal(renewal) => {
                if let Some(grant) = self.detector.renew(from, &renewal) {
                    self.send(Wire::control(HEAD, from), Message::Grant(grant));
                }
            }
            Message::Unreachable(peer) => self.detector.broken(from, peer),
            Message::Closed if self.detector.closed(from) => self.declare_dead(from),
            Message::Closed => {}
            other => panic!("{other:?} is not for the head"),
        }
    }

    fn tick_head(&mut self) {
        self.wires.schedule(self.wires.now + PERIOD, Event::Tick(HEAD));
        for decision in self.detector.tick() {
            self.stir(0);
            match decision {
                Decision::Dead(node) => self.declare_dead(node),
                Decision::Evict { node, .. } => self.send(Wire::control(HEAD, node), Message::Stop),
            }
        }
    }

    fn declare_dead(&mut self, node: Node) {
        let host = self.host(node);
        assert!(host.is_down || host.stalled_until > 0, "{node:?} is declared dead within its lease");
        host.is_declared_dead = true;
        self.note_loss(node);
        self.wires.sever(Wire::control(HEAD, node), |count| count, true);
        for other in self.host(node).job.clone().map(Node) {
            self.send(Wire::control(HEAD, other), Message::Bury(node));
        }
    }
}
