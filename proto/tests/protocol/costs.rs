//! Bounds on frames and bytes, whatever the delays.

use outrigger_proto::control::{Completion, NoticeKind, Submission};
use outrigger_proto::{Members, Node, Placement, Proc};

use crate::network::Network;
use crate::{freed, id, key, members, notice, post, revoke, span};

fn job(nodes: u32, ranks_each: u32, degree: u32, seed: u64) -> (Network, Members) {
    (Network::new(Placement::even(nodes * ranks_each, nodes), degree, seed), members(0..nodes * ranks_each))
}

fn revoke_a_thousand_duplicates(nodes: u32, ranks_each: u32) {
    let (mut network, world) = job(nodes, ranks_each, Node::DEFAULT_DEGREE, 1);
    let batch = (0..1000).map(|serial| notice(NoticeKind::Revoke, span(0, serial..serial + 1), &world));
    let origin = Proc(nodes * ranks_each - 1);
    network.submit(origin, Submission::Notices(batch.collect()));
    let all_in_one = Completion::Notice(notice(NoticeKind::Revoke, span(0, 0..1000), &world));
    let others = world.iter().filter(|&proc| proc != origin);
    assert!(network.run().into_iter().eq(others.map(|proc| (proc, all_in_one.clone()))));
    assert_eq!(network.frames, nodes - 1);
    assert_within_degree(&network);
}

fn assert_within_degree(network: &Network) {
    assert!(network.hosts.iter().all(|host| host.frames as usize <= host.protocol.neighbours().count()));
}

fn revoke_all_at_once(nodes: u32, ranks_each: u32, degree: u32, seed: u64) {
    let (mut network, world) = job(nodes, ranks_each, degree, seed);
    world.iter().for_each(|proc| network.submit(proc, revoke(span(0, 0..1), &world)));
    network.run();
    assert!((nodes - 1..=2 * (nodes - 1)).contains(&network.frames), "{} frames", network.frames);
    assert_within_degree(&network);
}

#[test]
fn a_thousand_duplicates_are_revoked_as_one_span() {
    revoke_a_thousand_duplicates(1024, 4);
}

#[test]
fn a_thousand_unrelated_communicators_are_revoked_in_one_frame_for_each_edge() {
    let (mut network, _) = job(12, 2, 3, 1);
    let batch = (0..1000).map(|family| {
        let group = members((0..24).step_by(1 + family % 7));
        notice(NoticeKind::Revoke, span(family as u64, 0..1), &group)
    });
    let batch: Vec<_> = batch.collect();
    let due: usize = batch.iter().map(|notice| notice.members.len() - 1).sum();
    network.submit(Proc(0), Submission::Notices(batch));
    assert_eq!(network.run().len(), due);
    assert_eq!(network.frames, 11);
}

#[test]
fn all_ranks_revoking_at_once_cross_an_edge_at_most_once_each_way() {
    (0..20).for_each(|seed| revoke_all_at_once(50, 3, 2 + seed as u32 % 3, seed));
    revoke_all_at_once(1024, 4, Node::DEFAULT_DEGREE, 0);
}

#[test]
#[ignore = "slow in a debug build"]
fn the_bounds_hold_at_a_million_ranks() {
    revoke_a_thousand_duplicates(16_384, 64);
    revoke_all_at_once(16_384, 64, Node::DEFAULT_DEGREE, 0);
}

#[test]
fn an_agreement_takes_one_small_frame_each_way() {
    let (mut network, world) = job(300, 4, Node::DEFAULT_DEGREE, 1);
    world.iter().for_each(|proc| network.submit(proc, post(key(id(0, 0)), &world, 1)));
    assert_eq!(network.run().len(), world.len());
    assert_eq!(network.frames, 2 * 299);
    assert!(network.bytes < 64 * network.frames as usize);
    assert!(network.settles());
}

#[test]
fn an_object_on_one_node_costs_no_frame() {
    let (mut network, _) = job(4, 2, 2, 1);
    let pair = members([2, 3]);
    network.submit(Proc(2), revoke(span(0, 0..1), &pair));
    pair.iter().for_each(|proc| network.submit(proc, freed(span(0, 0..1), &pair)));
    assert_eq!(network.run().len(), 3);
    assert_eq!(network.frames, 0);
    assert!(network.settles());
}

#[test]
fn a_rank_may_run_a_whole_family_ahead_for_one_span() {
    let (mut network, world) = job(2, 1, 2, 1);
    let (most, last) = (span(0, 0..u32::MAX), outrigger_proto::Span::one(id(0, u32::MAX)));
    network.submit(Proc(0), freed(last, &world));
    network.submit(Proc(0), freed(most, &world));
    assert_eq!(network.run(), []);
    assert!(network.bytes < 64);
    for ids in [most, last] {
        network.submit(Proc(1), freed(ids, &world));
        assert_eq!(network.run(), [0, 1].map(|proc| (Proc(proc), Completion::Retired(ids))));
    }
    assert!(network.settles());
}
