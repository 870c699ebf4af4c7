//! A job's nodes on a virtual clock. Frames go through their wire format, and keep their order on
//! each edge; when they arrive, and when a node flushes, is drawn from the seed.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use fastrand::Rng;
use outrigger_proto::control::{Completion, Submission};
use outrigger_proto::protocol::{Departure, Frame, Output, Protocol};
use outrigger_proto::{Node, Placement, Proc};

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

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Flush(Node),
    /// The oldest frame on this edge arrives.
    Arrive {
        from: Node,
        to: Node,
    },
}

struct Host {
    protocol: Protocol,
    /// The longest delays before a flush and on the way here. They differ widely between nodes.
    flush_delay: u64,
    wire_delay: u64,
    will_flush: bool,
}

pub struct Network {
    placement: Placement,
    hosts: Vec<Host>,
    wires: HashMap<(Node, Node), VecDeque<Vec<u8>>>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    now: u64,
    rng: Rng,
    pub frames: u32,
    pub bytes: usize,
}

impl Network {
    pub fn new(placement: Placement, degree: u32, seed: u64) -> Network {
        let mut rng = Rng::with_seed(seed);
        let hosts = (0..placement.nodes()).map(|node| Host {
            protocol: Protocol::with_degree(Node(node), placement.clone(), degree),
            flush_delay: 1 << rng.u32(..8),
            wire_delay: 1 << rng.u32(..10),
            will_flush: false,
        });
        let (hosts, wires, events) = (hosts.collect(), HashMap::new(), BinaryHeap::new());
        Network { placement, hosts, wires, events, now: 0, rng, frames: 0, bytes: 0 }
    }

    pub fn submit(&mut self, from: Proc, submission: Submission) {
        self.wake(self.placement.node_of(from)).submit(from, submission).unwrap();
    }

    pub fn depart(&mut self, proc: Proc, how: Departure) {
        self.wake(self.placement.node_of(proc)).depart(proc, how);
    }

    /// Runs the next event and returns what it gave to ranks, or `None` if all is quiet.
    pub fn step(&mut self) -> Option<Vec<(Proc, Completion)>> {
        let Reverse((time, event)) = self.events.pop()?;
        self.now = time;
        Some(match event {
            Event::Flush(node) => self.flush(node),
            Event::Arrive { from, to } => {
                let wire = self.wires.get_mut(&(from, to)).and_then(VecDeque::pop_front).unwrap();
                self.wake(to).receive(from, postcard::from_bytes(&wire).unwrap()).unwrap();
                Vec::new()
            }
        })
    }

    /// Runs until all is quiet, and returns what the ranks got, sorted by rank and then by time.
    pub fn run(&mut self) -> Vec<(Proc, Completion)> {
        let limit = 1000 * self.hosts.len();
        let mut completions: Vec<_> = std::iter::from_fn(|| self.step()).take(limit).flatten().collect();
        assert!(self.events.is_empty(), "the nodes never fall quiet");
        completions.sort_by_key(|&(proc, _)| proc);
        completions
    }

    pub fn is_settled(&self) -> bool {
        self.hosts.iter().all(|host| host.protocol.is_settled())
    }

    /// The node's protocol, which is about to get input and so needs a flush.
    fn wake(&mut self, node: Node) -> &mut Protocol {
        let host = &mut self.hosts[node.0 as usize];
        if !std::mem::replace(&mut host.will_flush, true) {
            self.events.push(Reverse((self.now + self.rng.u64(1..=host.flush_delay), Event::Flush(node))));
        }
        &mut host.protocol
    }

    fn flush(&mut self, from: Node) -> Vec<(Proc, Completion)> {
        let host = &mut self.hosts[from.0 as usize];
        host.will_flush = false;
        let Flushed { frames, completions } = Flushed::from(&mut host.protocol);
        for (to, frame) in frames {
            let wire = postcard::to_stdvec(&frame).unwrap();
            self.frames += 1;
            self.bytes += wire.len();
            self.wires.entry((from, to)).or_default().push_back(wire);
            let delay = self.rng.u64(1..=self.hosts[to.0 as usize].wire_delay);
            self.events.push(Reverse((self.now + delay, Event::Arrive { from, to })));
        }
        assert!(completions.iter().all(|&(proc, _)| self.placement.node_of(proc) == from));
        completions
    }
}
