//! Several endpoints of one fabric in one thread, driven by a duty cycle.
//!
//! The cluster sleeps for as long as its fabrics allow, so one that fails to raise an event is caught.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use outrigger_fabric::{Address, FIRST_TOKEN, Fabric, FabricKind, Key, Lane, Peer};
use outrigger_proto::Node;

pub const KEY: Key = [7; 32];
pub const LANES: [Lane; 2] = [Lane::Control, Lane::Data];

/// What takes this long hangs.
const HANG: Duration = Duration::from_secs(30);

pub struct Endpoint {
    pub fabric: Box<dyn Fabric>,
    poll: Poll,
    /// The nodes that it has been introduced to.
    pub peers: Vec<(Node, Peer)>,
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
        let node = |peer| self.peers.iter().find(|known| known.1 == peer).expect("a known peer").0;
        for &lane in self.reads {
            self.fabric
                .receive(lane, &mut |from, record| self.received.push((node(from), lane, record.into())));
        }
        self.fabric.flush();
        self.lost.extend(std::iter::from_fn(|| self.fabric.take_lost()).map(|(peer, _)| node(peer)));
        if events.is_empty() { self.fabric.arm() } else { Some(Duration::ZERO) }
    }

    pub fn peer(&self, node: u32) -> Peer {
        self.peers.iter().find(|known| known.0 == Node(node)).expect("a known node").1
    }

    pub fn forget(&mut self, node: u32) {
        self.fabric.forget(self.peer(node));
        self.peers.retain(|known| known.0 != Node(node));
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
    /// One node for each key, which it expects of all the others.
    pub fn new(kind: FabricKind, keys: &[Key]) -> Cluster {
        let mut cluster = Cluster::of_strangers(kind, keys.len());
        for (node, key) in (0..).zip(keys) {
            for other in (0..keys.len() as u32).filter(|other| *other != node) {
                cluster.introduce(node, other, key);
            }
        }
        cluster
    }

    pub fn of_strangers(kind: FabricKind, nodes: usize) -> Cluster {
        let all = Poll::new().unwrap();
        let open = |_| {
            let poll = Poll::new().unwrap();
            all.registry().register(&mut SourceFd(&poll.as_raw_fd()), Token(0), Interest::READABLE).unwrap();
            let (fabric, _) = kind.open(Ipv4Addr::LOCALHOST.into(), poll.registry(), FIRST_TOKEN).unwrap();
            Endpoint {
                fabric,
                poll,
                peers: Vec::new(),
                reads: &LANES,
                received: Vec::new(),
                lost: Vec::new(),
            }
        };
        let nodes: Vec<_> = (0..nodes).map(open).collect();
        let addresses = nodes.iter().map(|node| node.fabric.address()).collect();
        Cluster { nodes: nodes.into_iter().map(Some).collect(), addresses, poll: all }
    }

    /// Tells `node` of `other`, but not the other way round.
    pub fn introduce(&mut self, node: u32, other: u32, key: &Key) -> Peer {
        let address = self.addresses[other as usize].clone();
        let peer = self.node(node).fabric.introduce(&address, key).unwrap();
        self.node(node).peers.push((Node(other), peer));
        peer
    }

    pub fn node(&mut self, node: u32) -> &mut Endpoint {
        self.nodes[node as usize].as_mut().unwrap()
    }

    pub fn send(&mut self, from: u32, to: u32, lane: Lane, record: &[u8]) {
        let (front, back) = record.split_at(record.len() / 3);
        let to = self.node(from).peer(to);
        self.node(from).fabric.send(to, lane, &[front, back]);
    }

    pub fn send_all(&mut self, from: u32, to: u32, lane: Lane, records: &[Vec<u8>]) {
        let to = self.node(from).peer(to);
        let halves = records.iter().map(|record| record.split_at(record.len() / 3));
        let records: Vec<_> = halves.map(|(front, back)| [front, &[], back]).collect();
        self.node(from).fabric.send_all(to, lane, &records);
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
