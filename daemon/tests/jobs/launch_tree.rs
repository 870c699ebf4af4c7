//! Jobs with more nodes than the head has children. With `--fan-out 2` and seven nodes, node 3 is the parent of nodes 4 and 5,
//! and node 5 that of node 6.

use std::process::Stdio;

use outrigger_proto::control::Completion;
use rustix::process::{Signal, getppid};

use crate::hosts::across;
use crate::mpiexec::{Job, Outcome, mpiexec, ranks, this_test};
use crate::rank::Rank;

const TREE: &str = "-n 7 --nodes 7 --fan-out 2";

#[test]
fn the_plan_reaches_every_host_however_long_it_is() {
    let mut job = across("-H h[1-7] --fan-out 2", "", "echo $PMI_SIZE ${#A} ${#B} ${#C}");
    job.envs(["A", "B", "C"].map(|name| (name, "x".repeat(100_000))));
    assert_eq!(Outcome::of(job).expect(0, &[]).sorted_lines(), ["7 100000 100000 100000"; 7]);
}

#[test]
fn each_of_a_wrappers_programs_gets_the_addresses() {
    let program = this_test(|_| {
        let mut rank = Rank::init();
        rank.barrier(0);
        eprintln!("met");
        rank.finalize();
    });
    let mut job = mpiexec(TREE);
    job.args(["sh", "-c", r#""$@" && "$@" && "$@""#, "wrapper"]).args(program);
    assert_eq!(Outcome::of(job).stderr.matches("met").count(), 21);
}

#[test]
fn the_nodes_below_a_daemon_that_dies_or_freezes_keep_their_leases() {
    for (signal, cause) in [(Signal::KILL, "SIGKILL"), (Signal::STOP, "silent")] {
        let mut command = ranks(&format!("{TREE} --with-ft ulfm --lease 3"), |number| {
            let mut rank = Rank::init();
            if number != 3 {
                rank.send(3, 1, b"running");
            } else {
                (0..6).for_each(|_| drop(rank.receive()));
                println!("\npids {}", getppid().unwrap().as_raw_nonzero());
                rank.hang();
            }
            assert_eq!(rank.completion(), Completion::Died(rank.proc(3)));
            rank.barrier(0);
            rank.finalize();
        });
        let mut job = Job::start(&mut command);
        job.announced(1)[0][0].signal(signal);
        job.finish().expect(0, &[&["node 3", cause, "1 rank has died"]]);
    }
}

#[test]
fn the_head_sends_the_addresses_that_a_dead_or_frozen_parent_would_have_brought() {
    // No addresses are sent while rank 0 waits for its input, which has ended in the second program.
    let program = this_test(|number| {
        let mut rank = Rank::init();
        rank.barrier_of_survivors(0);
        if number == 0 {
            std::io::read_to_string(std::io::stdin()).unwrap();
        }
        rank.finalize();
    });
    let wrapper = r#""$@" >/dev/null || exit
        [ $PMI_RANK = 3 ] && echo pids $PPID && exec sleep 1000
        "$@" >/dev/null && echo again >&2"#;
    for signal in [Signal::KILL, Signal::STOP] {
        let mut command = mpiexec(&format!("{TREE} --with-ft ulfm --lease 3"));
        command.args(["sh", "-c", wrapper, "wrapper"]).args(&program).stdin(Stdio::piped());
        let mut job = Job::start(&mut command);
        job.announced(1)[0][0].signal(signal);
        let outcome = job.finish();
        assert_eq!((outcome.status, outcome.stderr.matches("again").count()), (0, 6), "{}", outcome.stderr);
    }
}
