//! Endpoints on a simulated card, for the faults and limits that no device here has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use mio::{Events, Poll};

use super::nic::{Access, DeviceInfo, LocalBytes};
use super::*;
use crate::endpoint::{FIRST_TOKEN, TOKENS};
use crate::tcp::Tcp;
use crate::transfer::{Registration, RemoteAddress};

const LOCKABLE: usize = 16 << 20;
const HANG: Duration = Duration::from_secs(30);

#[derive(Default)]
struct CardState {
    /// By lane: the packets that wait for a receive. The last is taken first.
    arrived: [Vec<Vec<u8>>; 2],
    is_deaf: bool,
    has_no_queue_pairs: bool,
    pinned: usize,
    connections_made: usize,
    bytes_received: usize,
    wakes: usize,
}

/// It raises no events, and always allows a sleep.
struct Card {
    number: usize,
    wire: Rc<RefCell<Vec<CardState>>>,
    info: DeviceInfo,
    connections: BTreeMap<u32, usize>,
    receives: [Vec<(u32, LocalBytes)>; 2],
    ended: [Vec<Completion>; 2],
}

impl Nic for Card {
    fn device_info(&self) -> &DeviceInfo {
        &self.info
    }

    fn watch(&mut self, _: &Registry, _: [Token; 2]) -> io::Result<()> {
        Ok(())
    }

    fn register(&mut self, _: Lane, memory: *mut [u8], _: Access) -> io::Result<Registration> {
        self.wire.borrow_mut()[self.number].pinned += memory.len();
        Ok(Registration { local_key: 0, remote: RemoteAddress { address: 0, key: 0 }, _guard: Box::new(()) })
    }

    fn prepare(&mut self, _: Peer) -> io::Result<Vec<u8>> {
        let has_none = self.wire.borrow()[self.number].has_no_queue_pairs;
        if has_none { Err(io::Error::other("no queue pair")) } else { Ok(vec![self.number as u8]) }
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> io::Result<()> {
        self.wire.borrow_mut()[self.number].connections_made += 1;
        self.connections.insert(peer.0, address[0].into());
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer) {
        self.connections.remove(&peer.0);
    }

    unsafe fn post_receives(&mut self, lane: Lane, receives: &[(u32, LocalBytes)]) -> usize {
        self.receives[lane as usize].extend(receives);
        receives.len()
    }

    unsafe fn post(&mut self, peer: Peer, lane: Lane, work: &[WorkRequest]) -> usize {
        let target = &mut self.wire.borrow_mut()[self.connections[&peer.0]];
        for &WorkRequest { tag, span, .. } in work {
            // SAFETY: the caller's.
            let packet = unsafe { std::slice::from_raw_parts(span.start, span.bytes) };
            target.arrived[lane as usize].extend((!target.is_deaf).then(|| packet.to_vec()));
            self.ended[lane as usize].push(Completion::Ended { tag, is_done: true });
        }
        work.len()
    }

    fn poll(&mut self, lane: Lane, completions: &mut Vec<Completion>) {
        let (state, receives) = (&mut self.wire.borrow_mut()[self.number], &mut self.receives[lane as usize]);
        while let Some(packet) = state.arrived[lane as usize].pop_if(|_| !receives.is_empty()) {
            let (buffer, span) = receives.pop().unwrap();
            assert!(packet.len() <= span.bytes);
            // SAFETY: the buffer is posted, and has room.
            unsafe { span.start.copy_from(packet.as_ptr(), packet.len()) };
            state.bytes_received += packet.len();
            completions.push(Completion::Received { buffer, bytes: packet.len() });
        }
        completions.append(&mut self.ended[lane as usize]);
    }

    fn notify(&mut self, _: Lane) {
        self.wire.borrow_mut()[self.number].wakes += 1;
    }

    fn arm(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(1))
    }
}

/// Node 0 and its peers, which don't know each other.
struct Star {
    poll: Poll,
    wire: Rc<RefCell<Vec<CardState>>>,
    nodes: Vec<RdmaFabric>,
    /// By receiver, sender and lane.
    received: BTreeMap<(usize, usize, usize), Vec<Vec<u8>>>,
    lost: Vec<String>,
}

impl Star {
    fn new(peers: usize, is_required: bool) -> Star {
        let poll = Poll::new().unwrap();
        let wire = Rc::new(RefCell::new(Vec::from_iter((0..=peers).map(|_| CardState::default()))));
        let info = DeviceInfo {
            network: "simulated".into(),
            details: "card0".into(),
            inline_limit: 64,
            lockable: LOCKABLE,
            is_software: false,
            is_polled: true,
            connects_on_send: false,
            can_cut_one_peer: true,
        };
        let open = |number: usize| {
            let (first, (connections, receives, ended)) =
                (FIRST_TOKEN.0 + number * TOKENS, Default::default());
            let tcp = Tcp::open(Ipv4Addr::LOCALHOST.into(), poll.registry(), Token(first)).unwrap();
            let card = Card { number, wire: wire.clone(), info: info.clone(), connections, receives, ended };
            RdmaFabric::new(Box::new(card), Box::new(tcp), is_required, (poll.registry(), [Token(0); 2]))
                .unwrap()
        };
        let mut nodes = Vec::from_iter((0..=peers).map(open));
        for (node, other) in (1..=peers).flat_map(|leaf| [(0, leaf), (leaf, 0)]) {
            let address = nodes[other].address();
            nodes[node].introduce(&address, &[7; 32]).unwrap();
        }
        Star { poll, wire, nodes, received: BTreeMap::new(), lost: Vec::new() }
    }

    fn send(&mut self, from: usize, to: usize, lane: Lane, record: &[u8]) {
        self.nodes[from].send(Peer(to.saturating_sub(1) as u32), lane, &[record]);
    }

    fn run_until(&mut self, is_done: impl Fn(&Star) -> bool) {
        let (deadline, mut events) = (Instant::now() + HANG, Events::with_capacity(256));
        while !is_done(self) {
            assert!(Instant::now() < deadline, "the fabric is stuck: {:?}", self.lost);
            self.poll.poll(&mut events, self.nodes.iter_mut().filter_map(Fabric::arm).min()).unwrap();
            events
                .iter()
                .for_each(|event| self.nodes[(event.token().0 - FIRST_TOKEN.0) / TOKENS].notify(event));
            for (to, node) in self.nodes.iter_mut().enumerate() {
                for lane in [Lane::Data, Lane::Control] {
                    node.receive(lane, &mut |peer, record| {
                        let from = if to == 0 { peer.index() + 1 } else { 0 };
                        self.received.entry((to, from, lane as usize)).or_default().push(record.into());
                    });
                }
                node.flush();
                self.lost.extend(node.take_lost().map(|(_, error)| error.to_string()));
            }
        }
    }

    /// Sends records of up to a packet both ways on each lane of the `leaves`, and checks that just those arrive.
    fn exchange(&mut self, leaves: impl Iterator<Item = usize>) {
        let mut sent = BTreeMap::new();
        for (from, to) in leaves.flat_map(|leaf| [(0, leaf), (leaf, 0)]) {
            for (lane, step) in [(Lane::Control, 500), (Lane::Data, 8000)] {
                let records = Vec::from_iter((0..9).map(|serial| vec![(from + serial) as u8; serial * step]));
                records.iter().for_each(|record| self.send(from, to, lane, record));
                sent.insert((to, from, lane as usize), records);
            }
        }
        self.run_until(|star| star.received.values().map(Vec::len).sum::<usize>() >= 9 * sent.len());
        assert!(std::mem::take(&mut self.received) == sent && self.lost.is_empty());
    }

    fn is_on_card(&self, node: usize) -> bool {
        self.nodes[node].reaches(Peer(0))
    }
}

#[test]
fn a_card_that_passes_its_probe_carries_the_records() {
    let mut star = Star::new(1, false);
    star.exchange(1..=1);
    assert!(star.wire.borrow().iter().all(|card| card.bytes_received > 8 * 8000));
    assert!((0..2).all(|node| star.is_on_card(node) && star.nodes[node].take_notice().is_none()));
}

#[test]
fn a_pair_whose_cards_fail_either_way_moves_to_tcp_with_a_notice_and_loses_nothing() {
    let mut star = Star::new(3, false);
    star.wire.borrow_mut()[1].is_deaf = true;
    star.wire.borrow_mut()[2].has_no_queue_pairs = true;
    star.exchange(1..=3);
    star.exchange(1..=3);
    assert_eq!([1, 2, 3].map(|leaf| star.is_on_card(leaf)), [false, false, true]);
    assert_eq!([0, 1, 2].map(|peer| star.nodes[0].reaches(Peer(peer))), [false, false, true]);
    for (node, cause) in [(0, "card0"), (1, "no packet came"), (2, "no queue pair")] {
        assert!(star.nodes[node].take_notice().is_some_and(|notice| notice.contains(cause)));
        assert_eq!(star.nodes[node].take_notice(), None);
    }
}

#[test]
fn a_card_that_reaches_no_one_is_not_tried_for_ever() {
    let mut star = Star::new(4, false);
    star.wire.borrow_mut()[0].is_deaf = true;
    star.exchange(1..=3);
    star.exchange(4..=4);
    assert_eq!(star.wire.borrow()[0].connections_made, 3);
}

#[test]
fn a_fabric_that_is_asked_for_by_name_never_moves_to_tcp() {
    let mut star = Star::new(1, true);
    star.wire.borrow_mut()[0].has_no_queue_pairs = true;
    star.send(0, 1, Lane::Data, b"hello");
    star.run_until(|star| !star.lost.is_empty());
    assert!(star.lost == ["no queue pair"] && star.received.is_empty());
}

#[test]
fn packets_stay_within_their_share_of_locked_memory_however_many_peers_there_are() {
    let mut star = Star::new(40, true);
    star.exchange(1..=40);
    let pinned = star.wire.borrow()[0].pinned;
    assert!((LOCKABLE / 8..=LOCKABLE / 4).contains(&pinned), "{pinned}");
}

#[test]
fn a_sleeper_whose_card_raises_no_events_is_woken_for_each_record() {
    let mut star = Star::new(1, true);
    star.exchange(1..=1);
    for _ in 0..3 {
        star.run_until(|star| matches!(&star.nodes[0].paths[0], PeerPath::Linked(link) if link.owes_wake));
        let before = star.wire.borrow()[1].wakes;
        star.send(0, 1, Lane::Data, b"hello");
        star.run_until(|star| star.wire.borrow()[1].wakes > before);
    }
}
