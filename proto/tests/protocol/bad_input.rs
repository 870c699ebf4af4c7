//! Whatever a rank or a frame says is refused or taken in, and never panics or hangs.

use fastrand::Rng;
use outrigger_proto::control::{Completion, NoticeKind, Submission};
use outrigger_proto::protocol::{Departure, Frame, Protocol, Violation};
use outrigger_proto::{Members, Node, Placement, Proc};

use crate::network::Flushed;
use crate::{freed, id, key, members, notice, post, revoke, span};

/// One of three nodes in a row, with two ranks each.
fn node(number: u32) -> Protocol {
    Protocol::with_degree(Node(number), Placement::even(6, 3), 1)
}

/// A frame from node 0 to node 1 with something in each part.
fn full_frame() -> Frame {
    let (mut sender, world) = (node(0), members(0..6));
    let claim = notice(NoticeKind::Claim { parent: id(1, 0) }, span(0, 0..9), &world);
    for submission in
        [Submission::Notices(vec![claim]), post(key(id(0, 1)), &world, 1), freed(span(0, 0..9), &world)]
    {
        sender.submit(Proc(0), submission).unwrap();
    }
    sender.depart(Proc(1), Departure::Died);
    Flushed::from(&mut sender).frames.remove(0).1
}

#[test]
fn a_refused_submission_leaves_no_trace() {
    let (mut protocol, ids) = (node(1), span(0, 0..1));
    let endless = Members::from_runs([2..3, 4..u32::MAX]);
    for (from, group, violation) in [
        (0, members(0..6), Violation::NotLive(Proc(0))),
        (u32::MAX, members(0..6), Violation::NotLive(Proc(u32::MAX))),
        (2, members([0, 3]), Violation::NotMember),
        (2, members([]), Violation::NotMember),
        (2, endless, Violation::OutsideJob(Proc(u32::MAX - 1))),
    ] {
        for submission in [revoke(ids, &group), freed(ids, &group), post(key(ids.first()), &group, 0)] {
            assert_eq!(protocol.submit(Proc(from), submission), Err(violation.clone()));
        }
    }
    assert_eq!(protocol.submit(Proc(2), Submission::Introduce), Err(Violation::ForTheDaemon));
    assert!(protocol.is_settled());
}

#[test]
fn members_must_agree_and_post_once() {
    let (mut protocol, object, world, few) = (node(1), id(0, 0), members(0..6), members(2..4));
    protocol.submit(Proc(2), post(key(object), &world, 0)).unwrap();
    protocol.submit(Proc(2), freed(span(0, 0..1), &world)).unwrap();
    assert_eq!(protocol.submit(Proc(2), post(key(object), &world, 0)), Err(Violation::PostedTwice(object)));
    assert_eq!(protocol.submit(Proc(3), post(key(object), &few, 0)), Err(Violation::MembersDiffer(object)));
    assert_eq!(protocol.submit(Proc(3), freed(span(0, 0..1), &few)), Err(Violation::MembersDiffer(object)));
}

#[test]
fn a_rank_departs_once_and_only_from_its_own_node() {
    let mut protocol = node(1);
    [2, 2, 0, u32::MAX].into_iter().for_each(|proc| protocol.depart(Proc(proc), Departure::Died));
    assert_eq!(Flushed::from(&mut protocol).completions, [(Proc(3), Completion::Died(Proc(2)))]);
    let late = revoke(span(0, 0..1), &members(0..6));
    assert_eq!(protocol.submit(Proc(2), late), Err(Violation::NotLive(Proc(2))));
}

#[test]
fn a_frame_must_come_from_the_side_that_it_speaks_for() {
    assert_eq!(node(2).receive(Node(0), full_frame()), Err(Violation::NotNeighbour(Node(0))));
    assert_eq!(node(1).receive(Node(2), full_frame()), Err(Violation::WrongSide(Node(2))));
}

#[test]
fn damaged_frames_are_refused_or_taken_in() {
    let (mut rng, sound) = (Rng::with_seed(1), postcard::to_stdvec(&full_frame()).unwrap());
    let (mut refused, mut taken) = (0, 0);
    for _ in 0..500 {
        let mut protocol = node(1);
        for _ in 0..20 {
            let mut wire = sound.clone();
            for _ in 0..rng.u8(1..4) {
                wire[rng.usize(..sound.len())] = if rng.bool() { rng.u8(..8) } else { rng.u8(..) };
            }
            let Ok(frame) = postcard::from_bytes(&wire) else { continue };
            match protocol.receive(Node(0), frame) {
                Ok(()) => taken += 1,
                Err(_) => refused += 1,
            }
            protocol.depart(Proc(rng.u32(..20)), Departure::Died);
            let flushed = Flushed::from(&mut protocol);
            assert!(flushed.completions.iter().all(|(to, _)| (2..4).contains(&to.0)));
        }
    }
    assert!(refused > 100 && taken > 100, "{refused} refused and {taken} taken in");
}
