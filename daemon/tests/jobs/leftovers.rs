//! What outlives a rank's own process: a wrapper's helpers, and programs in the background.

use std::fs;
use std::process::Stdio;

use crate::mpiexec::{Job, LAYOUTS, Outcome, Process, mpiexec, shell};

#[test]
fn a_helper_that_holds_the_output_gets_to_finish() {
    for layout in LAYOUTS {
        let folder = tempfile::tempdir().unwrap();
        let mut command = mpiexec(layout);
        command.args(["bash", "-c", "exec > >(cat >$$; sleep 0.3; mv $$ log.$PMI_RANK) && seq 1000"]);
        command.current_dir(&folder);
        Outcome::of(command).expect(0, &[]);
        assert!((0..4).all(|rank| folder.path().join(format!("log.{rank}")).exists()));
    }
}

#[test]
fn what_is_written_after_the_ranks_have_ended_is_shown() {
    for status in [0, 3] {
        let script = format!("exec > >(sort) && seq 100000 && exit {status}");
        let mut command = mpiexec("--with-ft ulfm bash -c");
        command.arg(script);
        let outcome = Outcome::of(command);
        assert_eq!((outcome.status, outcome.sorted_lines().len()), (status, 100_000));
    }
}

#[test]
fn a_filter_gets_to_pass_on_a_dying_ranks_last_words() {
    let mut command = mpiexec("bash -c");
    command.arg("exec > >(sleep 0.2; cat) && echo last words && kill -KILL $$");
    assert_eq!(Outcome::of(command).expect(137, &[&["SIGKILL"]]).stdout, b"last words\n");
}

#[test]
fn an_idle_leftover_is_killed_and_named() {
    for (flags, redirection) in [("--linger 0.3", ""), ("--linger 1000", ">/dev/null 2>&1")] {
        let script = format!("setsid sleep 1000 {redirection} & echo pids $PPID $!; cat");
        let mut job = Job::start(shell(flags, &script).stdin(Stdio::piped()));
        let processes = job.announced(1);
        job.finish().expect(0, &[&["killing what the ranks left running", "sleep (process "]]);
        assert!(processes.iter().flatten().all(Process::has_ended));
    }
}

#[test]
fn a_leftover_that_works_and_holds_the_output_has_any_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = shell("--linger 1", "(for step in $(seq 20); do sleep 0.1; done; echo done >log) &");
    command.current_dir(&folder);
    Outcome::of(command).expect(0, &[]);
    assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"done\n");
}
