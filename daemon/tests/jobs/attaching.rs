//! Who may attach, the daemon of a program started alone, and ranks that break the rules.

use std::os::fd::OwnedFd;
use std::process::Command;

use outrigger_proto::attach::{RANK_VARIABLE, VERSION};
use outrigger_proto::control::{Completion, Submission};
use outrigger_proto::rdma::{RdmaBuffer, RdmaRequest};
use outrigger_proto::route::SERVED;
use outrigger_proto::shm::Pools;
use outrigger_proto::{Id, Span};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::WaitOptions;

use crate::mpiexec::{OUTRIGGER, Outcome, ranks, this_test};
use crate::rank::{Rank, connect};

#[test]
fn a_wrong_hello_is_refused_with_the_reason_and_the_job_goes_on() {
    let command = ranks("-n 2 --nodes 2", |number| {
        let refusal = |version, number| Rank::greet(connect(), version, number).err().unwrap();
        let _silent = connect();
        assert!(refusal(VERSION + 1, number).contains("version"));
        assert!(refusal(VERSION, 1 - number).contains("does not run on this node"));
        let rank = Rank::init();
        assert!(refusal(VERSION, number).contains("has attached before"));
        rank.finalize();
    });
    Outcome::of(command).expect(0, &[]);
}

#[test]
fn a_rank_that_writes_nonsense_to_a_ring_is_killed_and_named() {
    let register = |peer, bytes| {
        let allocation = Pools::chunks().next().unwrap();
        let buffer = RdmaBuffer { peer, completion: allocation.start, bytes, allocation };
        Submission::Rdma(RdmaRequest::Register(buffer, 1))
    };
    for (ring, how) in [
        ("control", "malformed"),
        ("data", "no rank of another node"),
        ("daemon's kind", "only daemons send"),
        ("RDMA with no one", "no rank of another node"),
        ("RDMA outside the pool", "outside its pool"),
    ] {
        let mut command = ranks("-n 2 --nodes 2", |number| {
            let mut rank = Rank::init();
            match (number, &*std::env::var("RING").unwrap()) {
                (1, "control") => rank.submissions.send(&[255u8; 9]),
                (1, "daemon's kind") => rank.send(0, SERVED, b""),
                (1, "RDMA with no one") => {
                    rank.submit(register(rank.proc(77), Pools::chunks().next().unwrap()))
                }
                (1, "RDMA outside the pool") => rank.submit(register(rank.proc(0), 0..u64::MAX)),
                (1, _) => rank.send(77, 1, b""),
                _ => {}
            }
            rank.wake_daemon();
            rank.hang();
        });
        command.env("RING", ring);
        Outcome::of(command).expect(137, &[&["rank 1", "corrupted", how]]);
    }
}

/// Starts a daemon as the library does, and returns the socket to it.
pub fn start_singleton() -> OwnedFd {
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap();
    assert!(
        Command::new(OUTRIGGER).args(["daemon", "--singleton"]).stdin(theirs).status().unwrap().success()
    );
    ours
}

/// Runs `body` in a process of its own. Its outcome comes once its daemon, too, has closed standard error.
fn alone(body: impl FnOnce()) -> Outcome {
    let mut command = Command::new("env");
    command.env(RANK_VARIABLE, "0").args(this_test(|_| body()));
    Outcome::of(command)
}

#[test]
fn a_singletons_daemon_serves_it_and_ends_with_it() {
    let outcome = alone(|| {
        let mut rank = Rank::greet(start_singleton(), VERSION, 0).unwrap();
        assert_eq!(rank.placement.procs(), 1);
        rank.submit(Submission::Freed { ids: Span::one(Id::ROOT), members: rank.world() });
        assert_eq!(rank.completion(), Completion::Retired(Span::one(Id::ROOT)));
        assert_eq!(rustix::process::wait(WaitOptions::NOHANG).err(), Some(Errno::CHILD));
    });
    outcome.expect(0, &[]);
}

#[test]
fn a_singletons_daemon_ends_if_no_hello_comes() {
    alone(|| drop(start_singleton())).expect(0, &[]);
}
