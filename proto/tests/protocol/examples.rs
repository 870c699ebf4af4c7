//! The delicate cases, one by one.

use outrigger_proto::control::{Completion, NoticeKind, Submission, Value};
use outrigger_proto::protocol::{Departure, Protocol};
use outrigger_proto::{Node, Placement, Proc};

use crate::network::{Flushed, Network};
use crate::{freed, id, key, members, notice, post, revoke, span};

/// One rank on each node, and the nodes in a row.
fn chain(nodes: u32) -> Network {
    Network::new(Placement::even(nodes, nodes), 1, 1)
}

fn pair() -> [Protocol; 2] {
    [0, 1].map(|node| Protocol::new(Node(node), Placement::even(2, 2)))
}

#[test]
fn a_post_outlives_its_poster_and_the_dead_stall_no_one() {
    let (mut network, world, key) = (chain(5), members(0..5), key(id(0, 0)));
    network.submit(Proc(0), post(key, &world, 7));
    [0, 1, 3, 4].into_iter().for_each(|proc| network.depart(Proc(proc), Departure::Died));
    assert_eq!(network.run().len(), 4);
    network.submit(Proc(2), post(key, &world, 7));
    let posts = vec![(Value::from_slice(&[7]), members([0, 2]))];
    assert_eq!(network.run(), [(Proc(2), Completion::Exchanged { key, posts })]);
    assert!(network.settles());
}

#[test]
fn a_finished_rank_has_freed_everything_and_no_one_is_told_of_it() {
    let (mut network, world) = (chain(2), members(0..2));
    network.submit(Proc(0), freed(span(0, 0..3), &world));
    network.depart(Proc(1), Departure::Finished);
    assert_eq!(network.run(), [(Proc(0), Completion::Retired(span(0, 0..3)))]);
    assert!(network.settles());
}

#[test]
fn a_claim_on_retired_children_goes_with_its_parent() {
    let (mut network, world, ends) = (chain(4), members(0..4), members([0, 2]));
    ends.iter().for_each(|proc| network.submit(proc, freed(span(1, 0..2), &ends)));
    network.run();
    let claim = notice(NoticeKind::Claim { parent: id(0, 0) }, span(1, 0..2), &ends);
    network.submit(Proc(0), Submission::Notices(vec![claim.clone()]));
    assert_eq!(network.run(), [(Proc(2), Completion::Notice(claim))]);
    assert!(!network.settles());
    world.iter().for_each(|proc| network.submit(proc, freed(span(0, 0..1), &world)));
    network.run();
    assert!(network.settles());
}

#[test]
fn a_notice_is_not_sent_where_it_came_from_before_the_flush() {
    let [mut left, mut right] = pair();
    left.submit(Proc(0), revoke(span(0, 0..1), &members(0..2))).unwrap();
    right.submit(Proc(1), revoke(span(0, 0..1), &members(0..2))).unwrap();
    right.receive(Node(0), Flushed::from(&mut left).frames.remove(0).1).unwrap();
    assert_eq!(Flushed::from(&mut right).frames, []);
}

#[test]
fn a_report_that_comes_after_retirement_leaves_nothing() {
    let [mut left, mut right] = [0, 1].map(|node| Protocol::new(Node(node), Placement::even(3, 2)));
    let (world, object) = (members(0..3), span(0, 0..1));
    left.submit(Proc(0), post(key(object.first()), &world, 1)).unwrap();
    left.submit(Proc(0), freed(object, &world)).unwrap();
    left.submit(Proc(1), freed(object, &world)).unwrap();
    right.submit(Proc(2), freed(object, &world)).unwrap();
    right.receive(Node(0), Flushed::from(&mut left).frames.remove(0).1).unwrap();
    let Flushed { mut frames, completions } = Flushed::from(&mut right);
    assert_eq!(completions, [(Proc(2), Completion::Retired(object))]);

    left.depart(Proc(1), Departure::Finished);
    right.receive(Node(0), Flushed::from(&mut left).frames.remove(0).1).unwrap();
    left.receive(Node(1), frames.remove(0).1).unwrap();
    right.tick();
    for _ in 0..3 {
        let Flushed { frames, completions } = Flushed::from(&mut right);
        assert_eq!(completions, []);
        frames.into_iter().for_each(|(_, frame)| left.receive(Node(1), frame).unwrap());
        Flushed::from(&mut left)
            .frames
            .into_iter()
            .for_each(|(_, frame)| right.receive(Node(0), frame).unwrap());
    }
    assert!(right.is_settled());
}
