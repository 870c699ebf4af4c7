//! Several endpoints of one fabric in one thread, driven as daemons drive them.
//!
//! The cluster sleeps for as long as its fabrics allow, so one that fails to raise an event is caught.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use outrigger_daemon::fabric::{Address, FIRST_TOKEN, Fabric, FabricKind, Identity, Key, Lane};
use outrigger_proto::Node;

pub const KEY: Key = [7; 32];
pub const LANES: [Lane; 2] = [Lane::Control, Lane::Data];

/// What takes this long hangs.
const HANG: Duration = Duration::from_secs(30);

pub struct Endpoint {
    pub fabric: Box<dyn Fabric>,
    poll: Poll,
    /// The lanes that it takes records from.
    pub reads: &'static [Lane],
    pub received: Vec<(Node, Lane, Vec<u8>)>,
    pub lost: Vec<Node>,
}

impl Endpoint {
    /// Returns how long it may then sleep.
    fn cycle(&mut self) -> Option<Duration> {
        let mut events = Events::with_capacity(256);
        self.poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
        for event in &events {
            assert!(event.token() >= FIRST_TOKEN);
            self.fabric.notify(event);
        }
        for &lane in self.reads {
            self.fabric.receive(lane, &mut |from, record| self.received.push((from, lane, record.into())));
        }
        self.fabric.flush();
        self.lost.extend(std::iter::from_fn(|| self.fabric.take_lost()).map(|(node, _)| node));
        if events.is_empty() { self.fabric.arm() } else { Some(Duration::ZERO) }
    }

    pub fn records(&self, from: u32, lane: Lane) -> Vec<&[u8]> {
        let records = self.received.iter().filter(|record| (record.0, record.1) == (Node(from), lane));
        records.map(|(_, _, bytes)| &bytes[..]).collect()
    }
}

pub struct Cluster {
    nodes: Vec<Option<Endpoint>>,
    pub addresses: Vec<Address>,
    poll: Poll,
}

impl Cluster {
    /// One node for each key.
    pub fn new(kind: FabricKind, keys: &[Key]) -> Cluster {
        let all = Poll::new().unwrap();
        let open = |(node, &key)| {
            let poll = Poll::new().unwrap();
            all.registry().register(&mut SourceFd(&poll.as_raw_fd()), Token(0), Interest::READABLE).unwrap();
            let identity = Identity { node: Node(node), nodes: keys.len() as u32, key };
            let fabric = kind.open(identity, poll.registry()).unwrap();
            Endpoint { fabric, poll, reads: &LANES, received: Vec::new(), lost: Vec::new() }
        };
        let mut nodes: Vec<_> = (0..).zip(keys).map(open).collect();
        let addresses: Vec<_> = nodes.iter().map(|node| node.fabric.address()).collect();
        nodes.iter_mut().for_each(|node| node.fabric.introduce(&addresses).unwrap());
        Cluster { nodes: nodes.into_iter().map(Some).collect(), addresses, poll: all }
    }

    pub fn node(&mut self, node: u32) -> &mut Endpoint {
        self.nodes[node as usize].as_mut().unwrap()
    }

    pub fn send(&mut self, from: u32, to: u32, lane: Lane, record: &[u8]) {
        let (front, back) = record.split_at(record.len() / 3);
        self.node(from).fabric.send(Node(to), lane, &[front, back]);
    }

    pub fn close(&mut self, node: u32) {
        self.nodes[node as usize] = None;
    }

    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Cluster) -> bool) {
        let deadline = Instant::now() + HANG;
        loop {
            let sleep = self.nodes.iter_mut().flatten().filter_map(Endpoint::cycle).min();
            if done(self) {
                return;
            }
            self.poll.poll(&mut Events::with_capacity(64), sleep.or(Some(HANG))).unwrap();
            assert!(Instant::now() < deadline, "the fabric is stuck");
        }
    }
}
