//! `outrigger status` and the logs. What it shows of MPI's operations is tested with the Rust API.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::attaching::start_singleton;
use crate::hosts::across;
use crate::mpiexec::{Job, Process, mpiexec, shell, this_test};
use crate::rank::Rank;
use crate::venue::{Venue, as_nobody, heard_at, outrigger};

fn has_ranks(count: usize) -> impl Fn(&Value) -> bool {
    move |picture| picture["jobs"][0]["ranks"].as_array().is_some_and(|ranks| ranks.len() == count)
}

#[test]
fn a_job_is_shown_while_it_runs_and_only_in_its_venue() {
    let venue = Venue::new();
    assert_eq!(venue.status(""), "no jobs\n");
    let job = venue.hold(mpiexec("-n 3 --nodes 2 cat"));
    let picture = venue
        .picture(|picture| picture["jobs"][0]["ranks"][2]["state"] == "finished" && has_ranks(3)(picture));
    assert_eq!(picture["jobs"][0]["ranks"][0]["state"], "starting");
    let id = picture["jobs"][0]["id"].as_str().unwrap();
    let text = venue.status(&id[..6].to_uppercase());
    assert!(text.starts_with(&format!("job {id}: cat\n  3 ranks on 2 nodes")), "{text}");
    venue.run(outrigger("status xyz")).expect(1, &[&["no job", "xyz"]]);
    assert_eq!(Venue::new().status(""), "no jobs\n");
    job.finish().expect(0, &[]);
    assert_eq!(venue.status(""), "no jobs\n");
}

#[test]
fn watching_follows_the_jobs_and_ends_with_its_reader() {
    let venue = Venue::new();
    let mut watcher = venue.start(outrigger("status --json --watch --interval 0.01"));
    let lines = BufReader::new(watcher.child.stdout.take().unwrap()).lines();
    let mut pictures = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert!(pictures.next().unwrap()["jobs"][0].is_null());
    let job = venue.hold(mpiexec("-n 1 cat"));
    assert!(pictures.any(|picture| has_ranks(1)(&picture)));
    job.finish().expect(0, &[]);
    assert!(pictures.any(|picture| picture["jobs"][0].is_null()));
    drop(pictures);
    watcher.finish().expect(0, &[]);
}

#[test]
fn the_head_tells_of_nodes_that_cannot_be_seen_from_here() {
    let (venue, afar) = (Venue::new(), Venue::new());
    let job = venue.hold(across("-H a:2,b:1", &format!("export OUTRIGGER_VENUE={}$1", afar.0), "cat"));
    venue.picture(has_ranks(3));
    let text = Venue(afar.0 + "b").status("");
    assert!(text.contains("no word from node 0") && text.contains("node 1 on"), "{text}");
    job.finish().expect(0, &[]);
}

#[test]
fn ranks_go_by_their_numbers_in_the_world() {
    let venue = Venue::new();
    let job = venue.hold(mpiexec("-n 4 --nodes 2 --map-by node cat"));
    let picture = venue.picture(has_ranks(4));
    for (number, rank) in picture["jobs"][0]["ranks"].as_array().unwrap().iter().enumerate() {
        assert_eq!([&rank["rank"], &rank["node"]], [number, number % 2]);
    }
    job.finish().expect(0, &[]);
}

#[test]
fn a_program_started_alone_is_shown() {
    let mut command = Command::new("env");
    command.env("OUTRIGGER_RANK", "0").args(this_test(|_| {
        let _rank = Rank::greet(start_singleton(), outrigger_proto::attach::VERSION, 0).unwrap();
        let picture = Venue(std::env::var("OUTRIGGER_VENUE").unwrap()).picture(has_ranks(1));
        assert_eq!(picture["jobs"][0]["program"], std::env::args().next().unwrap());
        // This rank has no thread that would answer.
        assert_eq!(picture["jobs"][0]["ranks"][0]["state"], "silent");
        assert_eq!(picture["jobs"][0]["ranks"][0]["pid"], std::process::id());
    }));
    Venue::new().run(command).expect(0, &[]);
}

#[test]
fn a_daemon_that_does_not_answer_is_named() {
    let venue = Venue::new();
    let job = venue.hold(mpiexec("-n 1 cat"));
    let pid = venue.picture(has_ranks(1))["jobs"][0]["nodes"][0]["daemon"].as_u64().unwrap();
    let daemon = Process::new(pid as u32);
    daemon.signal(Signal::STOP);
    let text = venue.status("");
    daemon.signal(Signal::CONT);
    assert!(text.contains(&format!("warning: process {pid} does not answer")), "{text}");
    job.finish().expect(0, &[]);
}

#[test]
fn another_user_is_told_nothing() {
    let venue = Venue::new();
    let job = venue.hold(mpiexec("-n 1 cat"));
    venue.picture(has_ranks(1));
    let desks = venue.sockets("status/");
    assert!(
        as_nobody(|| desks.iter().map(heard_at).collect::<String>()).is_none_or(|heard| heard.is_empty())
    );
    assert!(desks.len() >= 2);
    job.finish().expect(0, &[]);
}

#[test]
fn a_programs_name_stays_text() {
    let (venue, folder) = (Venue::new(), tempfile::tempdir().unwrap());
    let program = folder.path().join("a\"b\\c\nd\x1b");
    symlink("/bin/sh", &program).unwrap();
    let mut command = mpiexec("-n 1");
    command.arg(&program).args(["-c", "cat"]);
    let job = venue.hold(command);
    assert_eq!(venue.picture(has_ranks(1))["jobs"][0]["program"], program.to_str().unwrap());
    assert!(venue.status("").lines().next().unwrap().ends_with(r#"a"b\c\nd\u{1b}"#));
    assert!(venue.status("--prometheus").contains(r#"a\"b\\c\nd"#));
    job.finish().expect(0, &[]);
}

#[test]
fn logs_come_on_request_and_bad_settings_are_named() {
    let run = |name, value: &str| {
        let mut command = shell("-n 1", "true");
        command.env(name, value);
        Job::start(&mut command).finish()
    };
    run("OUTRIGGER_LOG", " INFO\r\n").expect(0, &[&["INFO", "started", "ranks=1"], &["status 0", "rank=0"]]);
    run("OUTRIGGER_LOG", "warn").expect(0, &[]);
    run("OUTRIGGER_LOG", "verbose").expect(1, &[&["OUTRIGGER_LOG"]]);
    run("OUTRIGGER_VENUE", "a/b").expect(1, &[&["OUTRIGGER_VENUE", "letters"]]);
    run("OUTRIGGER_VENUE", &"a".repeat(40)).expect(0, &[]);
    run("OUTRIGGER_VENUE", &"a".repeat(41)).expect(1, &[&["OUTRIGGER_VENUE", "at most 40"]]);
}
