//! A virtual clock, and the connections between a job's daemons and its head.
//!
//! Each direction of each lane keeps its order, as TCP does, and nothing else does. A wire that is cut
//! holds what is sent until it is mended; one that is broken loses it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use outrigger_proto::Node;
use outrigger_proto::detector::{Grant, Heartbeat, Renewal};
use rustc_hash::FxHashMap;

pub type Time = u64;

pub const NEVER: Time = Time::MAX;

/// The head's address.
pub const HEAD: Node = Node(u32::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// A link with the head counts as one.
    Control,
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wire {
    pub from: Node,
    pub to: Node,
    pub lane: Lane,
}

#[derive(Debug)]
pub enum Message {
    /// In its wire format.
    Frame(Vec<u8>),
    Heartbeat(Heartbeat),
    Payload,
    Renewal(Renewal),
    Unreachable(Node),
    Grant(Grant),
    Bury(Node),
    Stop,
    /// The end of the connection.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Flush(Node),
    Tick(Node),
    Crash(Node),
    /// The oldest message on the wire arrives.
    Arrive(Wire),
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    cut_until: Time,
    is_broken: bool,
}

#[derive(Default)]
pub struct Wires {
    pub now: Time,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    queues: FxHashMap<Wire, Queue>,
}

impl Wire {
    pub fn control(from: Node, to: Node) -> Wire {
        Wire { from, to, lane: Lane::Control }
    }
}

impl Event {
    /// Who has to be running for it to happen.
    pub fn place(self) -> Node {
        let (Event::Flush(node)
        | Event::Tick(node)
        | Event::Crash(node)
        | Event::Arrive(Wire { to: node, .. })) = self;
        node
    }
}

impl Wires {
    pub fn schedule(&mut self, time: Time, event: Event) {
        if time != NEVER {
            self.events.push(Reverse((time, event)));
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let Reverse((time, event)) = self.events.pop()?;
        self.now = time;
        Some(event)
    }

    pub fn send(&mut self, wire: Wire, message: Message, delay: Time) {
        let queue = self.queues.entry(wire).or_default();
        if !queue.is_broken {
            queue.messages.push_back(message);
            self.schedule(self.now + delay, Event::Arrive(wire));
        }
    }

    /// `None` if the message is lost, or held up.
    pub fn take(&mut self, wire: Wire) -> Option<Message> {
        let queue = self.queues.get_mut(&wire)?;
        if queue.cut_until <= self.now {
            return queue.messages.pop_front();
        }
        let mended = queue.cut_until;
        self.schedule(mended, Event::Arrive(wire));
        None
    }

    pub fn cut(&mut self, wire: Wire, until: Time) {
        let queue = self.queues.entry(wire).or_default();
        queue.cut_until = queue.cut_until.max(until);
    }

    /// Of the messages on the wire, the first `spared(count)` still arrive, and then its end if that `is_seen`.
    pub fn sever(&mut self, wire: Wire, spared: impl FnOnce(usize) -> usize, is_seen: bool) {
        let queue = self.queues.entry(wire).or_default();
        if !queue.is_broken {
            queue.messages.truncate(spared(queue.messages.len()));
            if is_seen {
                self.send(wire, Message::Closed, 1);
            }
            self.queues.entry(wire).or_default().is_broken = true;
        }
    }

    /// The wires that `node` has sent on, in order.
    pub fn used_by(&self, node: Node) -> Vec<Wire> {
        let mut wires: Vec<_> = self.queues.keys().copied().filter(|wire| wire.from == node).collect();
        wires.sort_unstable();
        wires
    }
}
