//! How a job of real MPI ranks ends. Its output is read to the end, so no process that holds it is left.

mod common;
#[path = "endings/habits.rs"]
mod habits;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use common::{compile, tool};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("tests/endings/ending.c"));

const PLAIN: [&str; 2] = ["-n 3", "-n 3 --nodes 2"];
const TOLERANT: [&str; 2] = ["-n 3 --with-ft ulfm", "-n 3 --nodes 2 --with-ft ulfm"];

/// The exit status, and all that was printed.
fn end(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn job(flags: &str, how: &str) -> (Option<i32>, String) {
    end(tool("mpiexec").args(flags.split(' ')).arg(&*PROGRAM).arg(how))
}

#[test]
fn the_status_of_a_rank_that_has_finalized_is_the_jobs() {
    for flags in PLAIN.into_iter().chain(TOLERANT) {
        assert_eq!(job(flags, "finish").0, Some(7), "{flags}");
    }
}

#[test]
fn an_abort_ends_the_job_with_its_code_and_loses_no_output() {
    let alone = end(Command::new(&*PROGRAM).arg("abort"));
    for (status, text) in PLAIN.into_iter().chain(TOLERANT).map(|flags| job(flags, "abort")).chain([alone]) {
        assert!(status == Some(42) && text.contains("last words"), "{status:?} {text}");
    }
}

#[test]
fn the_default_handler_ends_the_job_and_says_why() {
    for (status, text) in PLAIN.into_iter().chain(TOLERANT).map(|flags| job(flags, "mistake")) {
        let why = "rank 2: MPI_Send failed: invalid rank: rank 3 is not in a communicator of 3\n";
        assert!(status == Some(6) && text.contains(why), "{status:?} {text}");
    }
}

#[test]
fn a_rank_that_dies_or_leaves_early_ends_the_job_with_a_line() {
    for flags in PLAIN {
        for (how, code, cause) in [("crash", 139, "SIGSEGV"), ("exit", 1, "without finalizing")] {
            let (status, text) = job(flags, how);
            let lines = text.lines().filter(|line| line.contains("rank 2 on ") && line.contains(cause));
            assert!(status == Some(code) && lines.count() == 1, "{status:?} {text}");
        }
    }
}

#[test]
fn a_rank_ends_with_its_daemon_even_behind_a_wrapper() {
    for flags in PLAIN.into_iter().chain(TOLERANT) {
        let wrapper = ["sh", "-c", r#"DAEMON=$PPID setsid "$0" orphan; exit"#];
        let (status, text) = end(tool("mpiexec").args(flags.split(' ')).args(wrapper).arg(&*PROGRAM));
        assert!(status != Some(0) && text.contains("daemon"), "{status:?} {text}");
    }
}
