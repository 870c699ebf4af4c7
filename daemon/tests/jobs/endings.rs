//! How a job ends: its exit status, what the user is told, and that nothing is left.

use std::process::{Stdio, exit};

use outrigger_proto::control::Completion;
use rustix::process::{Signal, getpid, kill_process};

use crate::mpiexec::{Job, LAYOUTS, Outcome, Process, ranks, shell};
use crate::rank::Rank;

fn host() -> String {
    rustix::system::uname().nodename().to_str().unwrap().into()
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

#[test]
fn a_failed_rank_ends_the_job_with_its_status_and_one_line() {
    for layout in LAYOUTS {
        for (action, status, cause) in [("exit 7", 7, "status 7"), ("kill -TERM $$", 143, "SIGTERM")] {
            let script = format!("[ $OUTRIGGER_RANK = 3 ] && {action}; exec sleep 1000");
            Outcome::of(shell(layout, &script)).expect(status, &[&["rank 3", &host(), cause]]);
        }
    }
}

#[test]
fn exiting_with_a_session_open_is_a_death() {
    for layout in LAYOUTS {
        let command = ranks(layout, |number| match (number, Rank::init()) {
            (2, _) => exit(0),
            (_, mut rank) => rank.hang(),
        });
        Outcome::of(command).expect(1, &[&["rank 2", "without finalizing"]]);
    }
}

#[test]
fn a_rank_that_never_attaches_does_not_hang_those_that_do() {
    for layout in LAYOUTS {
        let command = ranks(layout, |number| {
            if number != 3 {
                Rank::init().hang();
            }
        });
        Outcome::of(command).expect(1, &[&["rank 3", "without initializing"]]);
    }
}

#[test]
fn a_failure_after_finalizing_sets_the_status_and_lets_the_others_finish() {
    let command = ranks("-n 2 --nodes 2", |number| {
        let mut rank = Rank::init();
        if number == 1 {
            rank.finalize();
            exit(5);
        }
        rank.barrier(0);
        eprintln!("last words");
        rank.finalize();
    });
    Outcome::of(command).expect(5, &[&["last words"]]);
}

#[test]
fn an_abort_gives_its_code_whether_the_rank_then_exits_or_waits() {
    let exits =
        LAYOUTS.into_iter().flat_map(|layout| ["", "--with-ft ulfm"].map(|mode| (layout, mode, "exit")));
    for (layout, mode, then) in exits.chain([(LAYOUTS[1], "--with-ft ulfm", "wait")]) {
        let mut command = ranks(&format!("{layout} {mode}"), |number| {
            let mut rank = Rank::init();
            if number == 2 {
                rank.abort(42);
                eprintln!("the reason");
                if std::env::var("THEN").unwrap() == "exit" {
                    exit(1);
                }
            }
            panic!("told of {:?}", rank.completion());
        });
        command.env("THEN", then);
        Outcome::of(command).expect(42, &[&["the reason"], &["rank 2", "aborted", "42"]]);
    }
}

#[test]
fn with_ft_the_survivors_learn_of_each_death_and_give_the_status() {
    for layout in LAYOUTS {
        let command = ranks(&format!("{layout} --with-ft ulfm"), |number| {
            if number == 0 {
                return;
            }
            let mut rank = Rank::init();
            assert!(rank.welcome.fault_tolerant);
            assert_eq!(rank.completion(), Completion::Died(rank.proc(0)));
            if number == 3 {
                die();
            }
            assert_eq!(rank.completion(), Completion::Died(rank.proc(3)));
            rank.finalize();
        });
        let outcome = Outcome::of(command);
        outcome.expect(0, &[&["rank"], &["rank"]]);
        assert!(outcome.stderr.contains("rank 0") && outcome.stderr.contains("SIGKILL"), "{outcome:?}");
    }
}

#[test]
fn with_ft_a_job_without_survivors_fails() {
    let command = ranks("-n 2 --with-ft ulfm", |_| {
        let _rank = Rank::init();
        die();
    });
    Outcome::of(command).expect(137, &[&["SIGKILL"], &["SIGKILL"]]);
}

#[test]
fn under_a_wrapper_the_attached_process_is_the_rank() {
    let folder = tempfile::tempdir().unwrap();
    for (rest, status, cause) in [("exit 9", 9, "status 9"), ("sleep 1000", 1, "under its wrapper")] {
        let wrapper = folder.path().join("wrapper");
        std::fs::write(&wrapper, format!("\"$@\"; {rest}")).unwrap();
        let command =
            ranks(&format!("-n 2 sh {}", wrapper.display()), |number| match (number, Rank::init()) {
                (1, _) => exit(0),
                (_, mut rank) => rank.hang(),
            });
        Outcome::of(command).expect(status, &[&["rank 1", cause, "without finalizing"]]);
    }
}

const DAEMON: usize = 0;

/// Four ranks that wait. For each: its daemon, itself, and a child that has left its session.
fn waiting_job(layout: &str) -> (Job, Vec<Vec<Process>>) {
    let script = "setsid env --default-signal sh -c 'echo pids $0 $1 $$; exec sleep 1000' $PPID $$ & read line || wait";
    let mut job = Job::start(shell(layout, script).stdin(Stdio::piped()));
    let processes = job.announced(4);
    (job, processes)
}

/// Waits for mpiexec with its input still open.
fn finish(job: Job) -> Outcome {
    assert!(job.head.ends());
    job.finish()
}

#[test]
fn nothing_outlives_an_interrupted_mpiexec() {
    for layout in LAYOUTS {
        for (signal, status, name) in [(Signal::INT, 130, "SIGINT"), (Signal::TERM, 143, "SIGTERM")] {
            let (job, processes) = waiting_job(layout);
            job.head.signal(signal);
            assert!(job.head.ends() && processes.iter().flatten().all(Process::has_ended));
            job.finish().expect(status, &[&[name]]);
        }
    }
}

#[test]
fn nothing_is_left_of_a_killed_mpiexec() {
    for layout in LAYOUTS {
        let (job, processes) = waiting_job(layout);
        job.head.signal(Signal::KILL);
        assert!(processes.iter().flatten().all(Process::ends));
        job.finish().expect(-9, &[]);
    }
}

#[test]
fn nothing_is_left_of_a_job_whose_daemon_is_killed() {
    for layout in LAYOUTS {
        for (signal, status, name) in [(Signal::KILL, 1, "SIGKILL"), (Signal::TERM, 143, "SIGTERM")] {
            let (job, processes) = waiting_job(layout);
            processes[0][DAEMON].signal(signal);
            finish(job).expect(status, &[&["the daemon", &host(), name]]);
            assert!(processes.iter().flatten().all(Process::has_ended));
        }
    }
}

#[test]
fn a_stopped_daemon_does_not_keep_an_interrupted_job_alive() {
    let (job, processes) = waiting_job("-n 4 --nodes 2 --grace 0.1");
    processes[0][DAEMON].signal(Signal::STOP);
    job.head.signal(Signal::INT);
    finish(job).expect(130, &[&["SIGINT"], &["killing", "--grace"]]);
    assert!(processes.iter().flatten().all(Process::has_ended));
}
