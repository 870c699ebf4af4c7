//! The standing daemon: whom it serves, what its jobs share and what they don't, and how it ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use outrigger_proto::attach;
use outrigger_proto::control::{Completion, Notice, NoticeKind, Submission};
use outrigger_proto::{Id, Span};
use rustix::process::Signal;
use serde_json::Value;

use crate::mpiexec::{Job, OUTRIGGER, Outcome, mpiexec, noise, ranks};
use crate::rank::Rank;
use crate::traffic::LONGEST;
use crate::venue::{Venue, as_nobody, heard_at, outrigger};

/// Two ranks on two nodes. `ROLE` says what they do; by default, they trade records and end.
pub fn pair(role: &str) -> Command {
    let mut command = ranks("-n 2 --nodes 2", |number| {
        let mut rank = Rank::init();
        let mut trade = |seed: u64| {
            rank.send(1 - number, 1, &noise(seed + u64::from(number), 5000));
            assert_eq!(rank.receive().body, noise(seed + u64::from(1 - number), 5000));
            rank.barrier(seed);
        };
        trade(0);
        println!("pids {}", std::process::id());
        match (&*std::env::var("ROLE").unwrap(), number) {
            // Rank 0 alone has an input.
            ("hold", _) => {
                std::io::read_to_string(std::io::stdin()).unwrap();
                trade(1);
            }
            ("flood" | "jam", 0) => loop {
                rank.send(1, 1, &[7; LONGEST]);
            },
            ("flood", _) => loop {
                assert_eq!(rank.receive().body[0], 7);
            },
            // Each job has an object of this id. In another, a barrier would meet the notice and fail.
            ("revoke", 0) => {
                let notice =
                    Notice { kind: NoticeKind::Revoke, ids: Span::one(Id::ROOT), members: rank.world() };
                while rank.receive().kind != 2 {}
                rank.submit(Submission::Notices(vec![notice]));
            }
            ("revoke", _) => {
                rank.send(0, 2, b"past the barrier");
                assert!(matches!(rank.completion(), Completion::Notice(_)));
            }
            ("corrupt", 0) => {
                rank.send(77, 1, b"");
                rank.hang();
            }
            ("jam" | "corrupt", _) => rank.hang(),
            _ => {}
        }
        rank.finalize();
    });
    command.env("ROLE", role);
    command
}

/// In a rank, which runs the test anew, this does not return. So it comes before all else.
pub fn become_rank() {
    pair("");
}

/// A job that has traded once, and does so again at [`Job::finish`].
pub fn held(venue: &Venue) -> Job {
    let mut job = venue.hold(pair("hold"));
    job.announced(2);
    job
}

pub fn all_standing(picture: &Value, field: &str, value: usize) -> bool {
    picture["standing"].as_array().unwrap().iter().all(|daemon| daemon[field] == value)
}

/// The inodes of a process's TCP sockets.
fn tcp_sockets(pid: u64) -> Vec<String> {
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let files = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let targets: Vec<_> = files.filter_map(|file| file.ok()?.path().read_link().ok()).collect();
    let inodes = table.lines().map(|line| format!("socket:[{}]", line.split_whitespace().nth(9).unwrap()));
    inodes.filter(|inode| targets.iter().any(|target| target == inode.as_str())).collect()
}

#[test]
fn many_jobs_at_once_share_one_listener_and_two_lanes() {
    become_rank();
    let venue = Venue::new();
    let daemons = venue.stand_two();
    let jobs: Vec<_> = (0..8).map(|_| held(&venue)).collect();
    let picture = venue.picture(|picture| picture["jobs"].as_array().unwrap().len() == 8);
    assert!(all_standing(&picture, "jobs", 8) && all_standing(&picture, "peers", 1), "{picture}");
    for (node, daemon) in daemons.iter().enumerate() {
        let part = &picture["jobs"][0]["nodes"][node];
        assert_eq!(part["standing_daemon"], daemon.child.id());
        assert!(part["sent"]["bytes"].as_u64() > Some(5000));
        assert!(tcp_sockets(part["daemon"].as_u64().unwrap()).is_empty());
        assert!(tcp_sockets(daemon.child.id().into()).len() <= 3);
    }
    for job in jobs {
        job.finish().expect(0, &[]);
    }
}

#[test]
fn a_node_with_a_standing_daemon_works_with_one_without() {
    become_rank();
    let venue = Venue::new();
    let _daemon = venue.stand("");
    for _ in 0..3 {
        venue.run(pair("")).expect(0, &[]);
    }
    venue.picture(|picture| all_standing(picture, "jobs_served", 3) && all_standing(picture, "peers", 0));
}

#[test]
fn a_job_is_untouched_by_the_crashes_floods_and_revokes_of_others() {
    become_rank();
    let venue = Venue::new();
    let _daemons = venue.stand_two();
    let bystander = held(&venue);
    let mut floods = ["flood", "jam"].map(|role| venue.start(pair(role)));
    let ranks = floods.each_mut().map(|job| job.announced(2));
    venue.run(pair("")).expect(0, &[]);
    venue.run(pair("revoke")).expect(0, &[]);
    venue.run(pair("corrupt")).expect(137, &[&["rank 0", "corrupted"]]);
    // One loses a rank and the other its mpiexec, both with records under way.
    ranks[0][0][0].signal(Signal::KILL);
    floods[1].head.signal(Signal::KILL);
    assert_eq!(floods.map(|job| job.finish().status), [137, -9]);
    bystander.finish().expect(0, &[]);
    venue.picture(|picture| all_standing(picture, "jobs", 0) && all_standing(picture, "jobs_served", 6));
}

#[test]
fn sigterm_lets_the_jobs_finish_and_makes_way_for_the_next_daemon() {
    become_rank();
    let venue = Venue::new();
    let mut daemons = venue.stand_two();
    venue.run(outrigger("daemon --node 0")).expect(1, &[&["another process stands at"]]);
    let job = held(&venue);
    daemons.iter().for_each(|daemon| daemon.process.signal(Signal::TERM));
    venue.picture(|picture| (0..2).all(|node| picture["standing"][node]["is_draining"] == true));
    venue.run(pair("")).expect(0, &[]);
    venue.picture(|picture| all_standing(picture, "jobs_served", 1));
    let next = venue.stand("--node 0");
    venue.run(pair("")).expect(0, &[]);
    assert!(next.log().contains("took a job"));
    job.finish().expect(0, &[]);
    assert_eq!(daemons.each_mut().map(|daemon| daemon.exit_code()), [Some(0); 2]);
}

#[test]
fn a_second_signal_ends_the_daemon_and_its_jobs() {
    let venue = Venue::new();
    let mut daemon = venue.stand("");
    let job = venue.start(mpiexec("-n 1 sleep 1000"));
    venue.picture(|picture| !picture["jobs"][0].is_null());
    daemon.process.signal(Signal::TERM);
    venue.picture(|picture| picture["standing"][0]["is_draining"] == true);
    daemon.process.signal(Signal::INT);
    assert_eq!(daemon.exit_code(), Some(1));
    job.finish().expect(1, &[&["lost its standing daemon", "has gone"]]);
}

#[test]
fn a_dead_or_frozen_daemon_is_a_dead_node_to_a_fault_tolerant_job() {
    for (signal, flags) in [(Signal::KILL, ""), (Signal::STOP, "--lease 4")] {
        let command = ranks(&format!("-n 2 --nodes 2 --with-ft ulfm {flags}"), |number| {
            let mut rank = Rank::init();
            rank.barrier(0);
            println!("pids {}", std::process::id());
            while rank.completion() != Completion::Died(rank.proc(1 - number)) {}
            rank.finalize();
        });
        let venue = Venue::new();
        let daemons = venue.stand_two();
        let mut job = venue.start(command);
        let ranks = job.announced(2);
        daemons[1].process.signal(signal);
        job.finish().expect(0, &[&["node 1", "the job goes on"]]);
        assert!(ranks.iter().all(|rank| rank[0].has_ended()));
    }
}

#[test]
fn jobs_use_a_daemon_that_has_been_started_anew() {
    become_rank();
    let venue = Venue::new();
    let _first = venue.stand("--node 0");
    for _ in 0..3 {
        let _second = venue.stand("--node 1");
        venue.run(pair("")).expect(0, &[]);
    }
    venue.picture(|picture| all_standing(picture, "jobs_served", 3) && all_standing(picture, "peers", 0));
}

#[test]
fn another_user_is_refused_and_no_job_goes_to_another_users_daemon() {
    let venue = Venue::new();
    let daemon = venue.stand("");
    let address = &venue.sockets("daemon")[0];
    let Some(answer) = as_nobody(|| heard_at(address)) else { return };
    assert!(answer.contains("serves only its own user") && answer.contains("uid 65534"), "{answer}");
    venue.picture(|picture| all_standing(picture, "refusals", 1));
    drop(daemon);
    let listener = as_nobody(|| UnixListener::bind_addr(address).unwrap()).unwrap();
    venue.run(mpiexec("-n 1 true")).expect(0, &[&["without the standing daemon", "another user"]]);
    assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
}

/// The test stands between a real job and a real daemon, and changes the job's version.
#[test]
fn a_job_of_another_version_is_told_so_and_serves_itself() {
    let (ours, theirs) = (Venue::new(), Venue::new());
    let _daemon = theirs.stand("");
    let address = {
        let _brief = ours.stand("");
        ours.sockets("daemon").remove(0)
    };
    let listener = UnixListener::bind_addr(&address).unwrap();
    let job = ours.start(mpiexec("-n 1 true"));
    let (caller, daemon) =
        (listener.accept().unwrap().0, UnixStream::connect_addr(&theirs.sockets("daemon")[0]).unwrap());
    let (version, _) = attach::receive_with::<String>(&caller, 1024).unwrap();
    attach::send_with(&daemon, &"0.0.1", &[]).unwrap();
    std::io::copy(&mut &daemon, &mut &caller).unwrap();
    job.finish().expect(0, &[&["without the standing daemon", &version, "version 0.0.1", "restart it"]]);
}

#[test]
fn callers_that_are_silent_or_talk_nonsense_harm_no_job() {
    let venue = Venue::new();
    let _daemon = venue.stand("");
    let address = &venue.sockets("daemon")[0];
    let _silent = UnixStream::connect_addr(address).unwrap();
    for seed in 0..20 {
        UnixStream::connect_addr(address).unwrap().write_all(&noise(seed, 50 * seed as usize)).unwrap();
    }
    venue.run(mpiexec("-n 2 true")).expect(0, &[]);
    venue.picture(|picture| all_standing(picture, "jobs_served", 1));
}

#[test]
fn metrics_are_served_over_http_on_request() {
    become_rank();
    let venue = Venue::new();
    let daemon = venue.stand("--metrics 127.0.0.1:0");
    let log = daemon.log();
    let address = log.split("http://").nth(1).unwrap().split('/').next().unwrap();
    let get = |path| {
        let mut socket = TcpStream::connect(address).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        BufReader::new(socket).lines().map(Result::unwrap).collect::<Vec<_>>()
    };
    let job = held(&venue);
    let lines = get("/metrics");
    assert!(lines[0].contains("200") && lines.contains(&"outrigger_jobs 1".into()), "{lines:?}");
    assert!(
        lines.iter().any(|line| line.starts_with("outrigger_standing_jobs_total{") && line.ends_with(" 1"))
    );
    assert!(get("/")[0].contains("404"));
    Venue::new()
        .run(outrigger(&format!("daemon --metrics {address}")))
        .expect(1, &[&["can't serve metrics", address]]);
    job.finish().expect(0, &[]);
}

#[test]
#[ignore = "needs systemd; `make test-serving` runs it"]
fn serving_by_the_unit_passes_systemds_check() {
    let folder = tempfile::tempdir().unwrap();
    let unit = include_str!("../../../deploy/systemd/outrigger@.service");
    let path = folder.path().join("outrigger@root.service");
    std::fs::write(&path, unit.replace("=outrigger daemon", &format!("=\"{OUTRIGGER}\" daemon"))).unwrap();
    let mut command = Command::new("systemd-analyze");
    command.args(["verify", "--recursive-errors=no"]).arg(path);
    Outcome::of(command).expect(0, &[]);
}
