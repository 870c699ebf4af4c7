//! Records, notices, exchanges and window accesses between ranks, through their daemons.

use std::sync::atomic::Ordering::Relaxed;

use outrigger_proto::FloatMode;
use outrigger_proto::control::{Completion, Exposure, Notice, NoticeKind, Submission, Value};
use outrigger_proto::record::Kind;
use outrigger_proto::rma::{Access, Action, Reply, ReplyStatus, Strided};
use outrigger_proto::route::{RECORD_LIMIT, Route, SERVED, URGENT};
use outrigger_proto::shm::Pools;
use outrigger_proto::{Id, Members, Span};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::mpiexec::{LAYOUTS, Outcome, noise, ranks};
use crate::rank::{Message, Rank, key};

pub const LONGEST: usize = RECORD_LIMIT - size_of::<Route>();

/// Runs `body` in every rank, all of which must succeed.
pub fn succeed(flags: &str, body: impl FnOnce(&mut Rank)) {
    let command = ranks(flags, |_| {
        let mut rank = Rank::init();
        body(&mut rank);
        rank.finalize();
    });
    Outcome::of(command).expect(0, &[]);
}

#[test]
fn records_of_all_sizes_arrive_whole_and_in_order_though_no_one_reads_meanwhile() {
    const SIZES: [usize; 9] = [0, 1, 48, 49, 4000, 30_000, LONGEST, LONGEST, 50_000];
    const RECORDS: usize = 120;
    let message = |from: u32, to: u32, serial: usize| Message {
        kind: 1 + serial as u8 % 63,
        from,
        body: noise((serial * 100) as u64 + u64::from(from * 10 + to), SIZES[serial % SIZES.len()]),
    };
    succeed("-n 5 --nodes 3", |rank| {
        let (me, peers) = (rank.number, rank.far_peers());
        for serial in 0..RECORDS {
            for &peer in &peers {
                let Message { kind, body, .. } = message(me, peer, serial);
                rank.send(peer, kind, &body);
            }
        }
        let mut serials = [0; 5];
        for _ in 0..RECORDS * peers.len() {
            let received = rank.receive();
            let serial = &mut serials[received.from as usize];
            assert!(received == message(received.from, me, *serial));
            *serial += 1;
        }
    });
}

#[test]
fn what_a_rank_sends_just_before_it_exits_arrives() {
    succeed("-n 2 --nodes 2", |rank| {
        for serial in 0..20 {
            match rank.number {
                0 => rank.send(1, 1, &noise(serial, LONGEST)),
                _ => assert!(rank.receive().body == noise(serial, LONGEST)),
            }
        }
    });
}

#[test]
fn records_for_a_rank_that_is_gone_are_dropped() {
    succeed("-n 4 --nodes 2", |rank| match rank.number {
        0 => {
            rank.barrier(0);
            (0..50).for_each(|_| rank.send(2, 1, &[0; LONGEST]));
            rank.send(3, 1, b"after");
        }
        3 => {
            rank.barrier(0);
            assert_eq!(rank.receive().body, b"after");
        }
        _ => {}
    });
}

#[test]
fn only_an_urgent_record_rings_the_progress_thread() {
    succeed("-n 2 --nodes 2", |rank| {
        if rank.number == 0 {
            for kind in [1, 1, 1 | URGENT] {
                rank.receive();
                rank.send(1, kind, b"");
            }
            return;
        }
        let doorbell = rank.block.progress_doorbell().inner;
        let ticket = doorbell.arm();
        // By the second answer, the daemon has rung all that it would for the first.
        for _ in 0..2 {
            rank.send(0, 1, b"");
            rank.receive();
        }
        assert!(!doorbell.has_rung(ticket));
        rank.send(0, 1, b"");
        while !doorbell.has_rung(ticket) {
            doorbell.sleep(ticket, None);
        }
        assert_eq!(rank.receive().kind, 1 | URGENT);
    });
}

#[test]
fn a_sleeper_is_woken_though_its_neighbour_died_halfway_through_ringing() {
    let command = ranks("-n 2 --with-ft ulfm", |number| {
        let mut rank = Rank::init();
        if number == 0 {
            return rank.barrier(0);
        }
        let (doorbell, (tell, told)) = (rank.block.progress_doorbell().inner, std::sync::mpsc::channel());
        let (ticket, rung) = (doorbell.arm(), doorbell.clone());
        let sleeper = std::thread::spawn(move || {
            tell.send(rustix::thread::gettid().as_raw_pid()).unwrap();
            while !doorbell.has_rung(ticket) {
                doorbell.sleep(ticket, None);
            }
        });
        let state = format!("/proc/self/task/{}/stat", told.recv().unwrap());
        while !std::fs::read_to_string(&state).unwrap().contains(") S ") {
            std::thread::yield_now();
        }
        // It makes no difference to the sleeper which process does the first half.
        assert!(rung.disarm());
        rank.barrier(0);
        sleeper.join().unwrap();
        rank.finalize();
    });
    Outcome::of(command).expect(0, &[&["rank 0", "goes on"]]);
}

#[test]
fn revokes_reach_all_members_and_freed_ids_are_retired() {
    // More than a control ring holds, and on more nodes than the tree's root has children.
    const OBJECTS: u64 = 3000;
    let span = |object| Span::one(Id::ROOT.mix(object));
    for flags in ["-n 4", "-n 4 --nodes 2", "-n 19 --nodes 19"] {
        succeed(flags, |rank| {
            let last = rank.placement.procs() - 1;
            let members: Members = [0, 1, last].map(|number| rank.proc(number)).into_iter().collect();
            let revoke =
                |object| Notice { kind: NoticeKind::Revoke, ids: span(object), members: members.clone() };
            if rank.number == last {
                rank.submit(Submission::Notices((0..OBJECTS).map(revoke).collect()));
            } else if rank.number <= 1 {
                let mut heard: Vec<_> = (0..OBJECTS)
                    .map(|_| match rank.completion() {
                        Completion::Notice(Notice { kind: NoticeKind::Revoke, ids, .. }) => ids.first(),
                        other => panic!("{other:?}"),
                    })
                    .collect();
                heard.sort();
                assert!((0..OBJECTS).all(|object| heard.binary_search(&span(object).first()).is_ok()));
            } else {
                return;
            }
            rank.submit(Submission::Freed { ids: span(7), members });
            assert_eq!(rank.completion(), Completion::Retired(span(7)));
        });
    }
}

#[test]
fn an_exchange_gives_all_the_same_posts_even_if_they_outgrow_a_frames_record() {
    let value = |number: u32| Value::from_vec([vec![number as u8], noise(number.into(), 300_000)].concat());
    for layout in LAYOUTS {
        succeed(layout, |rank| {
            rank.submit(Submission::Post { key: key(0), members: rank.world(), value: value(rank.number) });
            let posts =
                (0..4).map(|number| (value(number), Members::from_iter([rank.proc(number)]))).collect();
            assert!(rank.completion() == Completion::Exchanged { key: key(0), posts });
        });
    }
}

#[test]
fn a_revoke_passes_the_long_result_of_an_exchange() {
    succeed("-n 4 --nodes 2", |rank| {
        let value = Value::from_vec(noise(rank.number.into(), 100_000));
        let members = Members::from_iter([0, 1].map(|number| rank.proc(number)));
        let revoke = Notice { kind: NoticeKind::Revoke, ids: Span::one(WINDOW), members };
        rank.submit(Submission::Post { key: key(0), members: rank.world(), value });
        if rank.number == 1 {
            rank.receive();
            assert!(rank.completion() == Completion::Notice(revoke.clone()));
        }
        assert!(matches!(rank.completion(), Completion::Exchanged { posts, .. } if posts.len() == 4));
        if rank.number == 0 {
            // Once its own exchange has ended, its daemon has passed the revoke on. Rank 1 hears of that through rank 2.
            rank.submit(Submission::Notices(vec![revoke]));
            rank.submit(Submission::Post {
                key: key(1),
                members: Members::one(rank.proc(0)),
                value: Value::new(),
            });
            rank.completion();
            rank.send(2, Kind::Post as u8, &[]);
        } else if rank.number == 2 {
            rank.receive();
            rank.send(1, Kind::Post as u8, &[]);
        }
        rank.barrier(2);
    });
}

/// Rank 0 exposes one word, which holds 11. Returns its offset.
pub fn expose(rank: &mut Rank) -> u64 {
    let lock = Pools::chunks().next().unwrap().start;
    let word = lock + 4096;
    if rank.number == 0 {
        rank.pools.words(rank.local, word, 1).unwrap()[0].store(11, Relaxed);
        rank.submit(Submission::Expose(Exposure { id: WINDOW, lock, memory: Some(word..word + 8) }));
    }
    rank.barrier(0);
    word
}

pub const WINDOW: Id = Id::from_bits(1 << 64);

/// Sends rank 0's daemon an access to the word at `offset`.
pub fn request(rank: &mut Rank, action: Action, offset: u64, data: &[u8]) {
    let places = u32::from(matches!(action, Action::Put | Action::Get));
    let access = Access {
        window: WINDOW,
        token: 1,
        position: 0,
        places,
        action,
        operator: 0,
        element: 0,
        mode: FloatMode::current(),
    };
    let run = vec![Strided::run(offset, 8).header(); places as usize];
    rank.send(0, Kind::Access as u8 | SERVED, &[access.as_bytes(), run.as_bytes(), data].concat());
}

pub fn reply(rank: &mut Rank) -> (ReplyStatus, Vec<u8>) {
    let Message { kind, from, body } = rank.receive();
    assert_eq!((Kind::of(kind), from), (Some(Kind::Reply), 0));
    let (reply, data) = Reply::try_read_from_prefix(&body).unwrap();
    (reply.status, data.into())
}

pub fn access(rank: &mut Rank, action: Action, offset: u64, data: &[u8]) -> (ReplyStatus, Vec<u8>) {
    request(rank, action, offset, data);
    reply(rank)
}

#[test]
fn the_daemon_serves_a_window_until_it_is_freed() {
    succeed("-n 2 --nodes 2", |rank| {
        let word = expose(rank);
        if rank.number == 1 {
            assert_eq!(access(rank, Action::Get, 0, b""), (ReplyStatus::Done, 11u64.to_ne_bytes().into()));
            assert_eq!(access(rank, Action::Put, 0, &22u64.to_ne_bytes()).0, ReplyStatus::Done);
            assert_eq!(access(rank, Action::Get, 1, b"").0, ReplyStatus::OutOfRange);
        }
        rank.barrier(1);
        if rank.number == 0 {
            assert_eq!(rank.pools.words(rank.local, word, 1).unwrap()[0].load(Relaxed), 22);
            assert!(rank.inbound.is_empty());
            rank.submit(Submission::Freed { ids: Span::one(WINDOW), members: rank.world() });
        }
        rank.barrier(2);
        if rank.number == 1 {
            assert_eq!(access(rank, Action::Get, 0, b"").0, ReplyStatus::Gone);
        }
    });
}

#[test]
fn a_lock_that_waits_for_a_reader_is_granted_when_the_reader_dies() {
    let command = ranks("-n 3 --nodes 3 --with-ft ulfm", |number| {
        let mut rank = Rank::init();
        expose(&mut rank);
        if number == 1 {
            assert_eq!(access(&mut rank, Action::LockShared, 0, b"").0, ReplyStatus::Done);
            rank.send(2, 1, b"held");
            rank.receive();
            return;
        }
        if number == 2 {
            rank.receive();
            request(&mut rank, Action::LockExclusive, 0, b"");
            assert_eq!(access(&mut rank, Action::Get, 0, b"").1.len(), 8, "the lock was granted early");
            rank.send(1, 1, b"die");
            assert_eq!(reply(&mut rank), (ReplyStatus::Done, Vec::new()));
        }
        assert_eq!(rank.completion(), Completion::Died(rank.proc(1)));
        rank.barrier(1);
        rank.finalize();
    });
    Outcome::of(command).expect(0, &[&["rank 1", "without finalizing"]]);
}
