//! What a standing daemon holds after many jobs, and what it uses while nothing happens.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::mpiexec::{HANG, mpiexec};
use crate::standing::{all_standing, become_rank, held, pair};
use crate::venue::{Standing, Venue};

fn file(daemon: &Standing, name: &str) -> String {
    format!("/proc/{}/{name}", daemon.child.id())
}

fn status_field(path: &str, field: &str) -> usize {
    let text = fs::read_to_string(path).unwrap();
    text.split(&format!("\n{field}:")).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// How often its threads have stopped running, and for how many clock ticks they have run.
fn activity(daemon: &Standing) -> (usize, String) {
    let switches = fs::read_dir(file(daemon, "task")).unwrap().map(|task| {
        let path = format!("{}/status", task.unwrap().path().display());
        status_field(&path, "voluntary_ctxt_switches") + status_field(&path, "nonvoluntary_ctxt_switches")
    });
    (switches.sum(), fs::read_to_string(file(daemon, "stat")).unwrap().split(' ').skip(13).take(2).collect())
}

/// Returns after a second in which none of them has run at all.
fn await_stillness(daemons: &[Standing]) {
    let (start, look) = (Instant::now(), || daemons.iter().map(activity).collect::<Vec<_>>());
    loop {
        let before = look();
        std::thread::sleep(Duration::from_secs(1));
        if look() == before {
            return;
        }
        assert!(start.elapsed() < HANG / 2, "a daemon keeps running: {before:?}");
    }
}

#[test]
fn an_idle_daemon_does_not_run_at_all() {
    become_rank();
    let venue = Venue::new();
    let daemons = ["--node 0 --metrics 127.0.0.1:0", "--node 1"].map(|flags| venue.stand(flags));
    venue.run(pair("")).expect(0, &[]);
    // A job of one node has no heartbeat.
    let job = venue.hold(mpiexec("-n 2 cat"));
    venue.picture(|picture| picture["standing"][0]["jobs_served"] == 2);
    await_stillness(&daemons);
    job.finish().expect(0, &[]);
}

#[test]
#[ignore = "slow; `make test-serving` runs it"]
fn serving_1000_jobs_leaves_memory_and_descriptors_where_they_were() {
    become_rank();
    let venue = Venue::new();
    let daemons = venue.stand_two();
    // Every tenth job is killed.
    let run = |jobs: usize| {
        for number in 0..jobs {
            if number % 10 == 0 {
                let job = held(&venue);
                job.head.signal(Signal::KILL);
                job.finish();
            } else {
                venue.run(pair("")).expect(0, &[]);
            }
        }
        venue.picture(|picture| all_standing(picture, "jobs", 0));
        await_stillness(&daemons);
        daemons.each_ref().map(|daemon| {
            let descriptors = fs::read_dir(file(daemon, "fd")).unwrap().count();
            let shared = fs::read_to_string(file(daemon, "maps")).unwrap().matches("memfd:").count();
            (descriptors, shared, status_field(&file(daemon, "status"), "RssAnon"))
        })
    };
    // The first jobs open the endpoints and their lanes.
    let (before, after) = (run(20), run(1000));
    println!("descriptors, shared mappings and KiB: {before:?}, then {after:?}");
    for ((descriptors, _, kib), after) in before.into_iter().zip(after) {
        assert!((after.0, after.1) == (descriptors, 0) && after.2 <= kib + 64);
    }
}
