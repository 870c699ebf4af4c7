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
fn a_filter_that_outstays_a_job_that_is_cut_short_is_named() {
    let mut command = mpiexec("bash -c");
    command.arg("exec > >(exec sleep 1000) && exit 3");
    Outcome::of(command).expect(3, &[&["status 3"], &["killing", "sleep (process "]]);
}

#[test]
fn an_idle_leftover_that_holds_no_output_or_that_of_a_dead_rank_is_killed_and_named() {
    for (flags, redirection, status) in
        [("--linger 1000", ">/dev/null 2>&1", 0), ("--linger 0 --with-ft ulfm", "", 3)]
    {
        let script = format!("setsid sleep 1000 {redirection} & echo pids $PPID $!; cat; exit {status}");
        let mut job = Job::start(shell(flags, &script).stdin(Stdio::piped()));
        let processes = job.announced(1);
        let said: [&[&str]; 2] = [&["status 3"], &["killing what the ranks left running", " (process "]];
        job.finish().expect(status, &said[usize::from(status == 0)..]);
        assert!(processes.iter().flatten().all(Process::has_ended));
    }
}

#[test]
fn an_idle_leftover_that_holds_the_output_has_any_time_and_the_user_learns_of_it() {
    let outcome = Outcome::of(shell("--linger 0", "(sleep 1.5; echo done) &"));
    assert_eq!(
        outcome.expect(0, &[&["waiting for what the ranks left running", "sh (process "]]).stdout,
        b"done\n"
    );
}

#[test]
fn a_filter_that_holds_no_output_gets_to_finish() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = mpiexec("bash -c");
    command.arg("exec 2>&- > >(exec >log 2>&1; sleep 1.5; cat); echo done").current_dir(&folder);
    Outcome::of(command).expect(0, &[]);
    assert_eq!(fs::read(folder.path().join("log")).unwrap(), b"done\n");
}

#[test]
fn a_monitor_that_holds_no_output_does_not_keep_the_job_alive() {
    let outcome =
        Outcome::of(shell("--linger 0.3", "exec >/dev/null 2>&1; while sleep 0.02; do date; done | cat &"));
    outcome.expect(0, &[&["killing what the ranks left running", "cat (process "]]);
}
