//! Signals to mpiexec, to its daemons, and to all processes of a job at once.

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;

use crate::hosts::across;
use crate::mpiexec::{Job, OUTRIGGER, Outcome, Process, shell};

const SIGNALS: [(Signal, &str, i32); 5] = [
    (Signal::USR1, "USR1", 0),
    (Signal::USR2, "USR2", 0),
    (Signal::HUP, "HUP", 129),
    (Signal::INT, "INT", 130),
    (Signal::TERM, "TERM", 143),
];

/// Two ranks on a node, on two nodes, and on two hosts.
fn everywhere(flags: &str, script: &str) -> [Command; 3] {
    let local = |layout| shell(&format!("{layout} {flags}"), script);
    [local("-n 2"), local("-n 2 --nodes 2"), across(format!("-H a,b {flags}").trim(), "", script)]
}

/// A script that announces its daemon and itself, waits for the signal, and takes a while to act on it.
fn checkpointing(signal: &str) -> String {
    format!(
        "exec 2>&-; trap 'caught=1' {signal}; echo pids $PPID $$; until [ $caught ]; do sleep 0.02; done; \
         trap '' {signal}; sleep 0.2; echo saved"
    )
}

#[test]
fn each_signal_reaches_the_ranks_which_get_time_to_act_on_it() {
    for (signal, name, status) in SIGNALS {
        for mut command in everywhere("", &checkpointing(name)) {
            let mut job = Job::start(&mut command);
            job.announced(2);
            job.head.signal(signal);
            let said: &[&[&str]] = if status == 0 { &[] } else { &[&[name, "ending the job"]] };
            assert_eq!(job.finish().expect(status, said).sorted_lines(), ["saved"; 2], "{name}");
        }
    }
}

#[test]
fn a_rank_that_dies_of_the_signal_leaves_the_others_their_grace() {
    let script =
        format!("[ $PMI_RANK = 0 ] && echo pids $PPID $$ && exec sleep 1000; {}", checkpointing("TERM"));
    for is_for_all in [false, true] {
        for mut command in everywhere("", &script) {
            let mut job = Job::start(&mut command);
            let processes = job.announced(2);
            // As a batch system does, and in the worst order.
            let all = processes.iter().flat_map(|pair| pair.iter().rev()).filter(|_| is_for_all);
            all.chain([&job.head]).for_each(|process| process.signal(Signal::TERM));
            assert_eq!(job.finish().expect(143, &[&["SIGTERM"]]).stdout, b"saved\n");
        }
    }
}

#[test]
fn ranks_that_outstay_the_grace_period_are_killed() {
    for mut command in everywhere("--grace 0.2", "trap '' TERM; echo pids $$; exec sleep 1000") {
        let mut job = Job::start(&mut command);
        let ranks = job.announced(2);
        job.head.signal(Signal::TERM);
        job.finish().expect(143, &[&["SIGTERM"], &["killing", "200ms", "--grace"]]);
        assert!(ranks.iter().flatten().all(Process::has_ended));
    }
}

#[test]
fn interrupting_again_cuts_the_grace_period_short() {
    let mut job = Job::start(&mut shell("--grace 1000", "trap '' INT; echo pids $$; exec sleep 1000"));
    job.announced(1);
    while !job.head.ends_within(Duration::from_millis(50)) {
        job.head.signal(Signal::INT);
    }
    job.finish().expect(130, &[&["got SIGINT"], &["another SIGINT"]]);
}

#[test]
fn the_time_limit_is_a_sigterm_with_a_grace_period() {
    let outcome = Outcome::of(shell("--timeout 2", &checkpointing("TERM")));
    assert!(outcome.expect(124, &[&["time limit"]]).stdout.ends_with(b"saved\n"));
}

#[test]
fn a_job_in_the_background_of_a_script_can_be_interrupted() {
    let inner = shell("-n 2", &checkpointing("INT"));
    let mut script = Command::new("sh");
    script
        .args(["-c", "trap '' INT; exec \"$@\"", "-", OUTRIGGER])
        .args(inner.get_args())
        .stdin(Stdio::null());
    let mut job = Job::start(&mut script);
    job.announced(2);
    job.head.signal(Signal::INT);
    assert_eq!(job.finish().expect(130, &[&["SIGINT"]]).sorted_lines(), ["saved"; 2]);
}

#[test]
fn under_nohup_no_process_of_the_job_heeds_a_hangup() {
    for inner in everywhere("", "echo pids $PPID $([ $PMI_RANK = 0 ] && echo $$ || echo $PPID); cat") {
        let mut command = Command::new("nohup");
        let mut job = Job::start(command.arg(OUTRIGGER).args(inner.get_args()).stdin(Stdio::piped()));
        let processes = job.announced(2);
        processes.iter().flatten().chain([&job.head]).for_each(|process| process.signal(Signal::HUP));
        job.feed(b"still here".to_vec());
        assert_eq!(job.finish().expect(0, &[]).stdout, b"still here");
    }
}

#[test]
fn a_job_outlives_a_head_that_is_stopped_for_many_leases_while_output_piles_up() {
    let script = "echo pids $PPID; sleep 0.5; seq 300000; cat";
    let jobs = everywhere("--lease 1", script).map(|mut command| {
        let mut job = Job::start(command.stdin(Stdio::piped()));
        job.announced(2);
        job.head.signal(Signal::STOP);
        job
    });
    std::thread::sleep(Duration::from_secs(5));
    jobs.iter().for_each(|job| job.head.signal(Signal::CONT));
    for job in jobs {
        assert!(job.finish().expect(0, &[]).stdout.ends_with(b"\n300000\n"));
    }
}
