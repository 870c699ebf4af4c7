//! What programs and job scripts count on a launcher for: aborts, last words, signals and wrappers.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{PREFIX, compile, scratch, tool};
use crate::{PLAIN, TOLERANT, end};

static HABIT: LazyLock<PathBuf> = LazyLock::new(|| compile("tests/endings/habit.c"));

/// Two hosts that are both this machine.
const HOSTS: &str = "-n 3 -H a:2,b --interface lo";
const LAYOUTS: [&str; 3] = [PLAIN[0], PLAIN[1], HOSTS];
const HELLO: &str = "hello from 3, sum 3\n";

/// Each rank runs the script, in which `"$0"` is the program.
fn script(flags: &str, script: &str) -> Command {
    let mut command = tool("mpiexec");
    command.args(flags.split(' ')).args(["--timeout", "60", "bash", "-c", script]).arg(&*HABIT);
    command.env("OUTRIGGER_REMOTE_SHELL", r#"sh -c 'exec sh -c "exec $*"'"#).stdin(Stdio::null());
    command
}

fn habit(flags: &str, name: &str) -> Command {
    script(flags, &format!(r#"exec "$0" {name}"#))
}

#[test]
fn an_abort_ends_a_fault_tolerant_job_from_anywhere() {
    let places =
        ["in_operation", "in_handler", "in_thread", "beside_reader", "before_init", "after_finalize"];
    for place in places {
        // The wrapper hides the program's status.
        let wrapped = script(TOLERANT[1], &format!(r#""$0" abort_{place}; true"#));
        for mut command in [habit(TOLERANT[0], &format!("abort_{place}")), wrapped] {
            let (status, text) = end(&mut command);
            let is_told = text.starts_with("last words") && text.ends_with("aborted the job with code 59\n");
            assert!(status == Some(59) && is_told, "{place}: {status:?} {text}");
        }
    }
}

#[test]
fn a_fatal_error_ends_the_job_while_another_thread_sits_in_stdio() {
    let (status, text) = end(&mut habit(TOLERANT[1], "mistake_beside_reader"));
    assert!(
        status == Some(6) && text.contains("last words") && text.contains("MPI_Send"),
        "{status:?} {text}"
    );
}

#[test]
fn lines_printed_before_a_crash_are_shown_for_all_ranks() {
    for flags in LAYOUTS {
        for line in [r#"exec "$0" crash"#, r#""$0" crash | tee /dev/null"#] {
            let (status, text) = end(&mut script(flags, line));
            assert!(
                status != Some(0) && text.matches("got here\n").count() == 3,
                "{line}: {status:?} {text}"
            );
        }
    }
}

#[test]
fn a_wrapper_may_run_programs_in_turn_or_in_the_background() {
    for flags in LAYOUTS {
        for (line, runs) in [
            (r#""$0" hello; "$0" hello; exec "$0" hello"#, 3),
            (r#""$0" hello &"#, 1),
            (r#"(sleep 0.$PMI_RANK; "$0" hello; "$0" hello) &"#, 2),
        ] {
            assert_eq!(end(&mut script(flags, line)), (Some(0), HELLO.repeat(runs)), "{flags}: {line}");
        }
    }
}

#[test]
fn a_rank_that_skips_the_next_program_does_not_hang_the_others() {
    for flags in PLAIN {
        let (status, text) = end(&mut script(flags, r#""$0" hello; [ $PMI_RANK = 2 ] || "$0" hello"#));
        assert!(status == Some(1) && text.contains("rank 2 "), "{status:?} {text}");
    }
}

#[test]
fn a_dead_rank_is_dead_at_once_though_its_forked_child_lives_and_stays_so_in_the_next_program() {
    for flags in TOLERANT {
        let (status, text) = end(&mut script(flags, r#"DIE=1 "$0" survive && "$0" survive"#));
        assert!(status == Some(0) && text.starts_with("2 survive\n2 survive\n"), "{status:?} {text}");
    }
}

#[test]
fn an_mpi_program_that_a_rank_runs_is_refused_and_does_not_end_the_job() {
    assert_eq!(end(&mut habit(PLAIN[0], "nest")), (Some(0), format!("1\n{HELLO}")));
}

#[test]
fn a_published_name_misleads_neither_a_later_job_nor_one_beside_it() {
    let mut command =
        script("-n 1", r#""$0" publish; MEANWHILE="env -u MEANWHILE '$MPIEXEC' '$0' publish" "$0" publish"#);
    command.env("OUTRIGGER_NAMES", scratch("names")).env("MPIEXEC", PREFIX.join("bin/mpiexec"));
    let (status, text) = end(&mut command);
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    assert_eq!(
        (status, lines),
        (Some(0), vec!["found 0", "found 0", "found 1", "ours 1", "ours 1", "ours 1"])
    );
}

#[test]
fn the_universe_has_the_size_of_the_slots() {
    for (flags, slots) in
        [("-n 1 -H localhost:4", "4\n"), ("-n 1 -H localhost:2,b:5", "7\n"), ("-n 3 -H localhost", "3\n")]
    {
        assert_eq!(end(&mut habit(flags, "universe")), (Some(0), slots.into()), "{flags}");
    }
}

#[test]
fn jobs_need_no_system_call_that_linux_4_18_lacks() {
    let old_kernel = compile("tests/endings/old_kernel.c");
    for flags in LAYOUTS {
        let job = script(flags, r#""$0" hello; exec "$0" hello"#);
        let mut command = Command::new(&old_kernel);
        command.arg(job.get_program()).args(job.get_args());
        command.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_eq!(end(command.env_remove("LD_LIBRARY_PATH")), (Some(0), HELLO.repeat(2)), "{flags}");
    }
}

/// Returns once the ranks wait for a signal.
fn ready(mut command: Command) -> Child {
    let mut job = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    job
}

fn signal(job: &Child, signal: Signal) {
    kill_process(Pid::from_child(job), signal).unwrap();
}

/// The exit status, and how many ranks have written their checkpoints.
fn checkpoints(mut job: Child) -> (Option<i32>, usize) {
    let mut text = String::new();
    job.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    (job.wait().unwrap().code(), text.matches("saved\n").count())
}

#[test]
fn signals_reach_programs_under_wrappers_and_in_spawned_jobs() {
    for (line, ranks) in [(r#""$0" checkpoint | cat; true"#, 3), (r#"exec "$0" checkpoint_with_child"#, 4)] {
        for (number, status) in [(Signal::USR1, 0), (Signal::TERM, 143)] {
            let job = ready(script(HOSTS, line));
            signal(&job, number);
            assert_eq!(checkpoints(job), (Some(status), ranks), "{line}: {number:?}");
        }
    }
}

#[test]
fn a_job_with_a_spawned_child_goes_on_after_a_long_suspension() {
    let jobs = LAYOUTS.map(|flags| ready(habit(&format!("{flags} --lease 1"), "checkpoint_with_child")));
    jobs.iter().for_each(|job| signal(job, Signal::TSTP));
    sleep(Duration::from_secs(4));
    for job in jobs {
        [Signal::CONT, Signal::USR1].into_iter().for_each(|number| signal(&job, number));
        assert_eq!(checkpoints(job), (Some(0), 4));
    }
}
