//! A job that meets a limit of the system ends with a line that names the limit.

use std::process::{Command, Stdio};

use crate::mpiexec::{OUTRIGGER, Outcome, this_test};
use crate::rank::Rank;

/// The command `mpiexec WORDS` under `ulimit LIMIT`.
fn limited(limit: &str, words: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit} && exec \"$0\" run {words} \"$@\""), OUTRIGGER]);
    command.stdin(Stdio::null());
    command
}

fn use_every_lane(_: u32) {
    let mut rank = Rank::init();
    let peers = rank.far_peers();
    peers.iter().for_each(|&peer| rank.send(peer, 1, b""));
    peers.iter().for_each(|_| drop(rank.receive()));
    rank.barrier(0);
    rank.finalize();
}

#[test]
fn wherever_descriptors_run_out_the_limit_is_named() {
    let program = this_test(use_every_lane);
    for layout in ["-n 2", "-n 6 --nodes 3"] {
        let enough = (8..100).find(|limit| {
            let mut command = limited(&format!("-n {limit}"), layout);
            command.args(&program);
            let Outcome { status, stderr, .. } = Outcome::of(command);
            assert!(
                status == 0 || status > 0 && stderr.contains("ulimit -n"),
                "{layout}, {limit}: {status}\n{stderr}"
            );
            status == 0
        });
        assert!(enough.is_some_and(|limit| limit > 8));
    }
}

#[test]
fn a_limit_on_the_address_space_is_named() {
    Outcome::of(limited("-v 400000", "-n 256 sleep 1000")).expect(1, &[&["shared memory", "`ulimit -v`"]]);
}
