//! Damaged accesses and exposures for the window server.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use outrigger_proto::control::Exposure;
use outrigger_proto::reduce::{Element, Operator};
use outrigger_proto::rma::{Access, Action, Server, ServerOutput, Strided};
use outrigger_proto::route::{RECORD_LIMIT, Route};
use outrigger_proto::shm::{LocalRank, Pools};
use outrigger_proto::{FloatMode, Id, Proc, Span};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::tools::{damage, seeds};

const BYTES: u64 = 1 << 17;
/// The words on each side of the window that must stay zero.
const GUARD: usize = 512;

/// The lengths of the replies.
struct Replies(Vec<usize>);

impl ServerOutput for Replies {
    fn reply(&mut self, _: Proc, _: Proc, body: &[u8]) {
        assert!(body.len() <= RECORD_LIMIT - size_of::<Route>());
        self.0.push(body.len());
    }

    fn wake(&mut self) {}
}

fn access(rng: &mut Rng) -> Vec<u8> {
    let action = Action::try_read_from_bytes(&[rng.u8(..=Action::TryLockShared as u8)]).unwrap();
    let (operator, element) = (*rng.choice(Operator::ALL).unwrap(), *rng.choice(Element::ALL).unwrap());
    let runs = Vec::from_iter((0..rng.u8(..4)).map(|_| {
        let count = if action == Action::Get { rng.choice([1, 2000, 8000]) } else { rng.choice([1, 1, 5]) };
        let bytes = (count.unwrap() * element.size()).min(u16::MAX.into());
        // At the window's edges.
        let offset = rng.choice([0, BYTES.wrapping_sub(bytes as u64)]).unwrap();
        let offset = offset.wrapping_add_signed(rng.choice([0, 0, 0, -8, -1, 1, 8, -64, 64]).unwrap());
        let count = rng.choice([1, 1, 1, 1, 0, 2, 3, 9, u16::MAX.into()]).unwrap();
        let stride = rng.choice([0, 8, -8, 32, -32, 33, i32::MIN, i32::MAX]).unwrap();
        Strided { offset, bytes, count, stride }.header()
    }));
    let (window, token) = (Id::ROOT.nth(rng.u64(..2)), rng.u64(..3));
    let (count, operator, element) = (runs.len() as u32, operator as u8, element as u8);
    let head = Access {
        window,
        token,
        position: 0,
        places: count,
        action,
        operator,
        element,
        mode: FloatMode::current(),
    };
    [head.as_bytes(), runs.as_bytes(), &[0xa5; 1000]].concat()
}

#[test]
fn no_access_reaches_beyond_its_window_or_gets_more_than_it_was_charged_for() {
    let mut answered = 0;
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let (pools, mut server) = (
            Pools::create(1).unwrap(),
            Server::new(outrigger_proto::NodeProcs::of(0..1), outrigger_proto::shm::UpdateLocks::private()),
        );
        let lock = Pools::chunks().next().unwrap().start;
        let start = lock + 4096 + 8 * GUARD as u64;
        server.expose(Proc(0), Exposure { id: Id::ROOT.nth(0), lock, memory: Some(start..start + BYTES) });
        // The second window is nonsense, but keeps clear of the first one's chunk.
        let mut offset = || {
            rng.choice([0, 8, 2 * lock, 2 * lock + 3, 4 * lock - 4, 4 * lock, u64::MAX - 7, u64::MAX])
                .unwrap()
        };
        server.expose(
            Proc(0),
            Exposure { id: Id::ROOT.nth(1), lock: offset(), memory: Some(offset()..offset()) },
        );
        for _ in 0..200 {
            let (origin, mut body, mut replies) = (Proc(rng.u32(1..5)), access(rng), Replies(Vec::new()));
            if rng.bool() {
                let rest = body.split_off(rng.usize(..120));
                damage(&mut body, rng);
                body.extend(if rng.bool() { &rest[..] } else { &[] });
            }
            let charged = Access::copy_head(&body, &mut Vec::new());
            let served = server.serve(&pools, origin, Proc(0), &body, &mut replies);
            assert_eq!(served.is_ok(), charged.is_ok(), "the two daemons differ on what is malformed");
            assert!(replies.0.iter().sum::<usize>() <= charged.unwrap_or(0));
            answered += replies.0.len();
            match rng.u8(..200) {
                0 => server.process_died(&pools, origin, &mut replies),
                1 => server.withdraw(Proc(0), Span::one(Id::ROOT.nth(1))),
                2..10 => pools.words(LocalRank(0), lock, 5).unwrap()[rng.usize(..5)]
                    .store(rng.u64(..) >> rng.u32(..64), Relaxed),
                _ => _ = server.retry(&pools, &mut replies),
            }
        }
        for guard in [start - 8 * GUARD as u64, start + BYTES] {
            assert!(
                pools.words(LocalRank(0), guard, GUARD).unwrap().iter().all(|word| word.load(Relaxed) == 0)
            );
        }
    }
    assert!(answered > 0);
}
