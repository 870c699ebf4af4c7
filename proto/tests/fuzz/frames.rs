//! A small job in which frames and submissions are damaged, repeated and misdelivered, and nodes die.
//!
//! The nodes go on after a violation, as daemons do until the head evicts one. None may panic, hang, or
//! say anything that would lead its daemon or its ranks out of bounds.

use std::collections::VecDeque;

use fastrand::Rng;
use outrigger_proto::control::{Completion, ExchangeKey, Notice, NoticeKind, Submission, Value};
use outrigger_proto::protocol::{Departure, Frame, Output, Protocol};
use outrigger_proto::{Id, Members, Node, Placement, Proc, Span};

use crate::tools::{damage, seeds};

const NODES: u32 = 5;
const PROCS: u32 = 2 * NODES;

struct Wires<'a> {
    node: Node,
    frames: &'a mut VecDeque<(Node, Node, Vec<u8>)>,
}

impl Output for Wires<'_> {
    fn send(&mut self, to: Node, frame: Frame) {
        assert!(to.0 < NODES && to != self.node);
        let bytes = postcard::to_stdvec(&frame).unwrap();
        assert!(bytes.len() < 1 << 20, "a frame has grown out of all proportion");
        self.frames.push_back((self.node, to, bytes));
    }

    fn complete(&mut self, to: Proc, completion: &Completion) {
        assert_eq!(to.0 / 2, self.node.0);
        let named = match completion {
            Completion::Met(_)
            | Completion::Introduced(_)
            | Completion::Lane(..)
            | Completion::Checkpoint(..)
            | Completion::Repaired(..) => 0,
            Completion::Notice(notice) => notice.members.hull().end,
            Completion::Exchanged { posts, .. } => {
                posts.iter().map(|(_, by)| by.hull().end).max().unwrap_or(0)
            }
            Completion::Died(proc) => proc.0 + 1,
            Completion::Retired(_) => 0,
        };
        assert!(named <= PROCS, "{completion:?} names a process that is not in the job");
    }
}

/// Sound but for its order. `from` is a member.
fn submission(from: Proc, rng: &mut Rng) -> Submission {
    let stride = rng.choice([1, 1, 2, 5]).unwrap();
    let members: Members = (from.0 % stride..PROCS).step_by(stride as usize).map(Proc).collect();
    let id = Id::ROOT.mix((stride * PROCS + from.0 % stride).into()).nth(rng.u64(..2));
    let ids = Span::try_from((id, rng.u32(..3))).unwrap();
    match rng.u8(..4) {
        0 => {
            let kinds = [NoticeKind::Revoke, NoticeKind::Hurry, NoticeKind::Claim { parent: id.family() }];
            Submission::Notices(vec![Notice { kind: rng.choice(kinds).unwrap(), ids, members }])
        }
        1 => Submission::Freed { ids, members },
        _ => {
            let key = ExchangeKey { id, sequence: 0, serial: 0 };
            Submission::Post { key, members, value: Value::from_slice(&[rng.u8(..2)]) }
        }
    }
}

#[test]
fn no_frame_or_submission_leads_a_node_astray() {
    let (mut refused, mut taken) = (0, 0);
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let (placement, degree, odds) = (Placement::even(PROCS, NODES), rng.u32(1..4), rng.u8(2..30));
        let mut nodes = Vec::from_iter(
            (0..NODES).map(|node| Protocol::with_degree(Node(node), placement.clone(), degree)),
        );
        let mut frames = VecDeque::new();
        for _ in 0..100 {
            let proc = Proc(rng.u32(..PROCS));
            let node = &mut nodes[proc.0 as usize / 2];
            match rng.u8(..60) {
                0 => node.depart(proc, rng.choice([Departure::Died, Departure::Finished]).unwrap()),
                1 => nodes.iter_mut().for_each(|node| node.mark_dead(Node(proc.0 / 2))),
                2..6 => node.tick(),
                _ => {
                    let mut bytes = postcard::to_stdvec(&submission(proc, rng)).unwrap();
                    if rng.u8(..odds) == 0 {
                        damage(&mut bytes, rng);
                    }
                    let _ = postcard::from_bytes(&bytes).map(|submission| node.submit(proc, submission));
                }
            }
            for _ in 0..rng.usize(..=frames.len()) {
                let Some((mut from, to, mut bytes)): Option<(Node, Node, Vec<u8>)> = frames.pop_front()
                else {
                    break;
                };
                let is_damaged = rng.u8(..odds) == 0;
                match is_damaged.then(|| rng.u8(..8)) {
                    Some(0) => frames.push_back((from, to, bytes.clone())),
                    Some(1) => from = Node((to.0 + rng.u32(1..NODES)) % NODES),
                    Some(_) => damage(&mut bytes, rng),
                    None => {}
                }
                let outcome =
                    postcard::from_bytes(&bytes).map(|frame| nodes[to.0 as usize].receive(from, frame));
                refused += usize::from(is_damaged && matches!(outcome, Ok(Err(_))));
                taken += usize::from(is_damaged && matches!(outcome, Ok(Ok(()))));
            }
            for (node, protocol) in (0..).map(Node).zip(&mut nodes) {
                protocol.flush(&mut Wires { node, frames: &mut frames });
            }
            assert!(frames.len() < 1000, "frames breed frames");
        }
    }
    assert!(refused + taken > 0, "no damaged frame has got past the decoder");
}
