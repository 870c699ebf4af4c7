//! Ranks that keep to no credit: the daemons slow them, hold a bounded amount, and serve all others.

use outrigger_proto::FloatMode;
use outrigger_proto::control::{Completion, Exposure, Notice, NoticeKind, Submission, Value};
use outrigger_proto::record::Kind;
use outrigger_proto::rma::{Access, Action, ReplyStatus, Strided};
use outrigger_proto::route::SERVED;
use outrigger_proto::shm::Pools;
use outrigger_proto::{Id, Members, Span};
use zerocopy::IntoBytes;

use crate::rank::{Rank, key};
use crate::traffic::{LONGEST, WINDOW, access, expose, reply, request, succeed};

const QUOTA: usize = 4 << 20;
/// An outbound and an inbound ring, and a record beyond the quota.
const RINGS: usize = (1 << 20) + LONGEST;

/// Sends until the daemon takes no more, and returns how many records that was. Between tries it waits
/// for an answer of its daemon, which has then had a turn at the ring.
fn flood(rank: &mut Rank, to: u32, kind: u8, body: &[u8], most: usize) -> usize {
    let (mut sent, mut refusals) = (0, 0);
    while refusals < 20 {
        if rank.try_send(to, kind, body) {
            (sent, refusals) = (sent + 1, 0);
            assert!(sent <= most, "the daemons have taken more than {most} records");
        } else {
            refusals += 1;
            let members = Members::one(rank.proc(rank.number));
            rank.submit(Submission::Post { key: key(u64::MAX), members, value: Value::new() });
            assert!(matches!(rank.completion(), Completion::Exchanged { .. }));
        }
    }
    sent
}

#[test]
fn a_flood_is_held_at_the_quota_while_revokes_and_other_ranks_get_through() {
    succeed("-n 4 --nodes 2", |rank| {
        let revoke =
            Notice { kind: NoticeKind::Revoke, ids: Span::one(Id::ROOT.mix(1)), members: rank.world() };
        let mut sent = 0;
        if rank.number == 0 {
            sent = flood(rank, 2, 1, &[7; LONGEST], (QUOTA + RINGS) / LONGEST);
            rank.submit(Submission::Notices(vec![revoke]));
        } else {
            assert_eq!(rank.completion(), Completion::Notice(revoke));
        }
        match rank.number {
            1 => (0..100).for_each(|_| rank.send(3, 1, &[1; LONGEST])),
            3 => (0..100).for_each(|_| assert!(rank.receive().body == [1; LONGEST])),
            _ => {}
        }
        rank.barrier(0);
        if rank.number == 0 {
            rank.send(2, 2, sent.as_bytes());
        } else if rank.number == 2 {
            let last = std::iter::repeat_with(|| rank.receive()).enumerate().find(|(_, next)| next.kind == 2);
            assert!(last.is_some_and(|(before, last)| last.body == before.as_bytes()));
        }
    });
}

#[test]
fn the_end_of_a_flooded_rank_releases_its_sender() {
    succeed("-n 3 --nodes 3", |rank| {
        if rank.number == 0 {
            flood(rank, 1, 1, &[0; LONGEST], (QUOTA + RINGS) / LONGEST);
        }
        rank.barrier(0);
        if rank.number == 0 {
            (0..200).for_each(|_| rank.send(1, 1, &[0; LONGEST]));
            rank.send(2, 1, b"after");
        } else if rank.number == 2 {
            assert_eq!(rank.receive().body, b"after");
        }
    });
}

#[test]
fn a_rank_that_reads_no_answers_is_sent_no_more_of_them() {
    const BYTES: u64 = 60_000;

    succeed("-n 2 --nodes 2", |rank| {
        let lock = Pools::chunks().next().unwrap().start;
        let memory = Some(lock + 4096..lock + 4096 + BYTES);
        rank.submit(Submission::Expose(Exposure { id: WINDOW, lock, memory }));
        rank.barrier(0);
        if rank.number == 1 {
            let (action, run) = (Action::Get, Strided::run(0, BYTES as usize).header());
            let get = Access {
                window: WINDOW,
                token: 1,
                position: 0,
                places: 1,
                action,
                operator: 0,
                element: 0,
                mode: FloatMode::current(),
            };
            // The padding lets few requests fill the ring.
            let body = [get.as_bytes(), run.as_bytes(), &[0; 16 << 10]].concat();
            let sent =
                flood(rank, 0, Kind::Access as u8 | SERVED, &body, (2 * QUOTA + RINGS) / BYTES as usize + 32);
            (0..sent).for_each(|_| assert_eq!(reply(rank).1.len(), BYTES as usize));
        }
        rank.barrier(1);
    });
}

#[test]
fn a_rank_may_wait_for_only_so_many_locks() {
    succeed("-n 3 --nodes 3", |rank| {
        expose(rank);
        if rank.number == 1 {
            assert_eq!(access(rank, Action::LockExclusive, 0, b"").0, ReplyStatus::Done);
        }
        rank.barrier(1);
        if rank.number == 2 {
            (0..1024).for_each(|_| request(rank, Action::LockShared, 0, b""));
            assert_eq!(access(rank, Action::Flush, 0, b"").0, ReplyStatus::Done);
            assert_eq!(access(rank, Action::LockShared, 0, b"").0, ReplyStatus::OutOfRange);
        }
        rank.barrier(2);
    });
}
