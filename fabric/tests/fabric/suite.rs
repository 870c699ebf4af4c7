//! What every fabric promises. A back end joins at the end of this file.

use std::time::Duration;

use outrigger_fabric::{FabricKind, Lane, MAX_RECORD};
use outrigger_proto::Node;

use crate::cluster::{Cluster, KEY, LANES};

fn records(seed: u64, count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut record = |serial| {
        let most = MAX_RECORD >> random.u32(..12);
        let mut bytes = vec![0; [0, MAX_RECORD].get(serial).copied().unwrap_or_else(|| random.usize(..most))];
        random.fill(&mut bytes);
        bytes
    };
    (0..count).map(&mut record).collect()
}

/// All start at once, so both ends of each lane try to make it. Later rounds find it open.
fn records_arrive_whole_and_in_order(kind: FabricKind) {
    const ROUNDS: usize = 3;
    const BATCH: usize = 25;
    let mut cluster = Cluster::new(kind, &[KEY; 3]);
    let pairs = (0..3).flat_map(|from| (0..3).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let routes = pairs.flat_map(|pair| LANES.map(|lane| (pair, lane)));
    let routes: Vec<_> =
        routes.zip(0..).map(|(route, seed)| (route, records(seed, ROUNDS * BATCH))).collect();
    for round in 0..ROUNDS {
        for &(((from, to), lane), ref sent) in &routes {
            let (singly, at_once) = sent[round * BATCH..][..BATCH].split_at(round * BATCH / ROUNDS);
            singly.iter().for_each(|record| cluster.send(from, to, lane, record));
            cluster.send_all(from, to, lane, at_once);
        }
        cluster.run_until(|cluster| {
            (0..3).all(|node| cluster.node(node).received.len() >= 4 * BATCH * (round + 1))
        });
    }
    for (((from, to), lane), sent) in routes {
        assert!(cluster.node(to).records(from, lane) == sent);
        assert_eq!(cluster.node(to).lost, []);
    }
}

fn either_end_can_start_a_lane(kind: FabricKind) {
    for (first, second) in [(0, 1), (1, 0)] {
        let mut cluster = Cluster::new(kind, &[KEY; 2]);
        for (from, to) in [(first, second), (second, first)] {
            cluster.send(from, to, Lane::Data, b"hello");
            cluster.run_until(|cluster| !cluster.node(to).received.is_empty());
            assert_eq!(cluster.node(to).records(from, Lane::Data), [b"hello"]);
        }
    }
}

fn control_passes_a_blocked_data_lane_which_loses_nothing(kind: FabricKind) {
    let mut cluster = Cluster::new(kind, &[KEY; 2]);
    cluster.send(0, 1, Lane::Data, b"");
    cluster.run_until(|cluster| cluster.node(1).received.pop().is_some());
    cluster.node(1).reads = &[Lane::Control];
    let sent: Vec<_> = (0..250).map(|serial| vec![serial; 60_000 + usize::from(serial) * 50]).collect();
    for records in sent.chunks(10) {
        cluster.send(0, 1, Lane::Data, &records[0]);
        cluster.send_all(0, 1, Lane::Data, &records[1..]);
    }
    cluster.send(0, 1, Lane::Control, b"revoke");
    cluster.run_until(|cluster| !cluster.node(1).received.is_empty());
    assert_eq!(cluster.node(1).records(0, Lane::Control), [b"revoke"]);
    cluster.node(1).reads = &LANES;
    cluster.run_until(|cluster| cluster.node(1).received.len() > sent.len());
    assert!(cluster.node(1).records(0, Lane::Data) == sent);
}

fn a_peer_that_goes_is_reported_once_and_the_others_go_on(kind: FabricKind) {
    for had_lanes in [false, true] {
        let mut cluster = Cluster::new(kind, &[KEY; 3]);
        if had_lanes {
            LANES.into_iter().for_each(|lane| cluster.send(0, 1, lane, b"early"));
            cluster.run_until(|cluster| cluster.node(1).received.len() == 2);
        }
        cluster.close(1);
        for round in 1..=2 {
            LANES.into_iter().for_each(|lane| cluster.send(0, 1, lane, b"late"));
            cluster.send(0, 2, Lane::Data, b"still here");
            cluster.run_until(|cluster| {
                !cluster.node(0).lost.is_empty() && cluster.node(2).received.len() == round
            });
        }
        assert_eq!(cluster.node(0).lost, [Node(1)]);
    }
}

fn a_peer_with_another_key_is_not_heard(kind: FabricKind) {
    let mut cluster = Cluster::new(kind, &[KEY, [8; 32], KEY]);
    cluster.send(1, 0, Lane::Control, b"from outside");
    cluster.send(2, 1, Lane::Data, b"not for outsiders");
    cluster.send(2, 0, Lane::Data, b"genuine");
    cluster.run_until(|cluster| {
        [1, 2].iter().all(|&node| !cluster.node(node).lost.is_empty()) && !cluster.node(0).received.is_empty()
    });
    assert_eq!(cluster.node(0).received, [(Node(2), Lane::Data, b"genuine".to_vec())]);
    assert!(cluster.node(1).received.is_empty() && cluster.node(0).lost.is_empty());
}

/// Sends a record on each lane, and waits until just those have come.
fn greet(cluster: &mut Cluster, from: u32, to: u32) {
    LANES.into_iter().for_each(|lane| cluster.send(from, to, lane, b"hello"));
    await_greeting(cluster, from, to);
}

fn await_greeting(cluster: &mut Cluster, from: u32, to: u32) {
    cluster.run_until(|cluster| cluster.node(to).received.len() >= 2);
    assert!(LANES.iter().all(|&lane| cluster.node(to).records(from, lane) == [b"hello"]));
    cluster.node(to).received.clear();
}

fn a_record_waits_until_its_sender_is_introduced_and_each_pair_has_its_key(kind: FabricKind) {
    let mut cluster = Cluster::of_strangers(kind, 3);
    cluster.introduce(1, 0, &[1; 32]);
    LANES.into_iter().for_each(|lane| cluster.send(1, 0, lane, b"hello"));
    cluster.introduce(0, 2, &[2; 32]);
    cluster.introduce(2, 0, &[2; 32]);
    greet(&mut cluster, 2, 0);
    let peer = cluster.node(1).peer(0);
    assert!(cluster.node(1).fabric.backlog(peer, Lane::Data) > 0);
    cluster.introduce(0, 1, &[1; 32]);
    await_greeting(&mut cluster, 1, 0);
    cluster.run_until(|cluster| cluster.node(1).fabric.backlog(peer, Lane::Data) == 0);
    assert!((0..3).all(|node| cluster.node(node).lost.is_empty()));
}

fn a_forgotten_peer_is_not_heard_and_leaves_its_number_to_the_next(kind: FabricKind) {
    let mut cluster = Cluster::of_strangers(kind, 3);
    let number = cluster.introduce(0, 1, &KEY);
    cluster.introduce(1, 0, &KEY);
    greet(&mut cluster, 0, 1);
    cluster.send(0, 1, Lane::Data, b"for the old peer");
    cluster.send(1, 0, Lane::Data, b"from the old peer");
    cluster.node(0).forget(1);
    assert_eq!(cluster.introduce(0, 2, &KEY), number);
    cluster.introduce(2, 0, &KEY);
    cluster.run_until(|cluster| cluster.node(1).lost == [Node(0)]);
    greet(&mut cluster, 0, 2);
    greet(&mut cluster, 2, 0);
    assert!(cluster.node(0).received.is_empty() && cluster.node(0).lost.is_empty());
}

/// Node 1 reads no lane at first, so it may hear the new dial before it sees the old lanes end.
fn a_lost_peer_can_be_introduced_again(kind: FabricKind) {
    let mut cluster = Cluster::new(kind, &[KEY; 2]);
    for round in 1..=3 {
        greet(&mut cluster, 1, 0);
        cluster.node(1).reads = &[];
        cluster.node(0).forget(1);
        cluster.introduce(0, 1, &KEY);
        LANES.into_iter().for_each(|lane| cluster.send(0, 1, lane, b"hello"));
        cluster.run_until(|cluster| cluster.node(1).lost.len() == round);
        cluster.node(1).forget(0);
        cluster.introduce(1, 0, &KEY);
        cluster.node(1).reads = &LANES;
        await_greeting(&mut cluster, 0, 1);
    }
    assert_eq!(cluster.node(0).lost, []);
}

/// More than any window of credit, in both directions at once, and each flushed alone.
fn a_burst_of_short_records_overruns_no_one(kind: FabricKind) {
    const COUNT: u16 = 1500;
    let mut cluster = Cluster::new(kind, &[KEY; 2]);
    greet(&mut cluster, 0, 1);
    for serial in 0..COUNT {
        for (from, lane) in [(0, Lane::Data), (1, Lane::Data), (0, Lane::Control)] {
            cluster.send(from, 1 - from, lane, &serial.to_le_bytes());
            cluster.node(from).fabric.flush();
        }
    }
    cluster.run_until(|cluster| {
        (0..2).map(|node| cluster.node(node).received.len()).sum::<usize>() >= 3 * COUNT as usize
    });
    for (from, lane) in [(0, Lane::Data), (1, Lane::Data), (0, Lane::Control)] {
        let records = cluster.node(1 - from).records(from, lane);
        assert!(records.into_iter().eq((0..COUNT).map(|serial| serial.to_le_bytes().to_vec())));
    }
}

fn an_idle_endpoint_lets_its_owner_sleep(kind: FabricKind) {
    let mut cluster = Cluster::new(kind, &[KEY; 2]);
    for from in [0, 1, 0] {
        greet(&mut cluster, from, 1 - from);
        cluster
            .run_until(|cluster| (0..2).all(|node| cluster.node(node).fabric.arm() != Some(Duration::ZERO)));
    }
}

macro_rules! tests {
    ($kind:expr, #[$note:meta], $home:ident: $($case:ident),+) => {$(
        #[test]
        #[$note]
        fn $case() {
            crate::$home::$case($kind);
        }
    )+};
}

macro_rules! conforms {
    ($kind:expr, #[$note:meta]) => {
        tests!($kind, #[$note], suite:
            records_arrive_whole_and_in_order,
            either_end_can_start_a_lane,
            control_passes_a_blocked_data_lane_which_loses_nothing,
            a_peer_that_goes_is_reported_once_and_the_others_go_on,
            a_peer_with_another_key_is_not_heard,
            a_record_waits_until_its_sender_is_introduced_and_each_pair_has_its_key,
            a_forgotten_peer_is_not_heard_and_leaves_its_number_to_the_next,
            a_lost_peer_can_be_introduced_again,
            a_burst_of_short_records_overruns_no_one,
            an_idle_endpoint_lets_its_owner_sleep
        );
    };
    ($kind:expr, #[$note:meta], with transfers) => {
        conforms!($kind, #[$note]);
        tests!($kind, #[$note], rdma:
            a_transfer_moves_just_its_bytes,
            more_transfers_than_the_device_holds_all_end,
            a_transfer_that_the_device_refuses_loses_the_peer,
            a_peer_that_is_given_up_no_longer_reaches_memory
        );
    };
}

mod tcp {
    conforms!(super::FabricKind::Tcp, #[doc = "On loopback."]);
}

#[cfg(feature = "ofi")]
mod ofi {
    conforms!(super::FabricKind::Ofi, #[doc = "On the provider that `FI_PROVIDER` picks."], with transfers);
}

#[cfg(feature = "verbs")]
mod verbs {
    conforms!(super::FabricKind::Verbs, #[ignore = "needs a device; see `make test-verbs`"], with transfers);
}
