//! The command line, and the state in which ranks start.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::mpiexec::{LAYOUTS, OUTRIGGER, Outcome, mpiexec, ranks, shell};
use crate::rank::Rank;

#[test]
fn answers_to_mpiexec_and_mpirun_and_leaves_the_programs_arguments_alone() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["mpiexec", "mpirun"] {
        symlink(OUTRIGGER, folder.path().join(name)).unwrap();
        let mut command = Command::new(folder.path().join(name));
        command.args(["--fabric", "tcp", "-np", "2", "printf", "%s,%s,%s\n", "-np", "--nodes", "a b"]);
        assert_eq!(Outcome::of(command).expect(0, &[]).sorted_lines(), ["-np,--nodes,a b"; 2]);
    }
}

#[test]
fn ranks_are_dealt_to_nodes_in_blocks_and_get_the_environment() {
    let mut command = shell("-n 5 --nodes 2", "echo $OUTRIGGER_RANK $PMI_SIZE $MPI_LOCALRANKID $WORD");
    command.env("WORD", "w");
    let expected = ["0 5 0 w", "1 5 1 w", "2 5 2 w", "3 5 0 w", "4 5 1 w"];
    assert_eq!(Outcome::of(command).expect(0, &[]).sorted_lines(), expected);
}

#[test]
fn ranks_get_the_signals_limits_and_descriptors_of_a_program_run_directly() {
    for probe in ["grep -E ^Sig(Blk|Ign) /proc/self/status", "cat /proc/self/limits", "ls /proc/self/fd"] {
        let run = |launcher: &[&str]| {
            // Ranks never ignore SIGINT, as these tests do if a script has started them in the background.
            let mut command = Command::new("env");
            command.args([
                "--default-signal=INT",
                "sh",
                "-c",
                "trap '' USR1 PIPE; ulimit -Sn 200; exec \"$@\"",
                "-",
            ]);
            command.args(launcher).args(probe.split(' '));
            String::from_utf8(Outcome::of(command).expect(0, &[]).stdout.clone()).unwrap()
        };
        assert_eq!(run(&[OUTRIGGER, "run"]), run(&[]));
    }
}

#[test]
fn a_bad_flag_is_named() {
    for (words, named) in [
        ("--bogus true", "--bogus"),
        ("-n 0 true", "'0'"),
        ("-n many true", "'many'"),
        ("-n 4097 true", "4096"),
        ("--with-ft maybe true", "ulfm"),
        ("--fabric pigeon true", "tcp"),
        ("-n 2", "PROGRAM"),
    ] {
        let outcome = Outcome::of(mpiexec(words));
        assert!(outcome.status == 2 && outcome.stderr.contains(named), "{words}: {outcome:?}");
    }
}

#[test]
fn a_program_that_cannot_run_is_named_once() {
    for layout in LAYOUTS {
        let run = |program| Outcome::of(mpiexec(&format!("{layout} --with-ft ulfm {program}")));
        run("no-such-program").expect(127, &[&["'no-such-program'", "No such file"]]);
        run("/dev/null").expect(126, &[&["'/dev/null'", "Permission denied"]]);
    }
}

#[test]
fn a_program_is_sought_on_the_path_and_then_in_the_working_directory() {
    let folder = tempfile::tempdir().unwrap();
    for (name, status) in [("only-here", 1), ("true", 0)] {
        symlink("/bin/false", folder.path().join(name)).unwrap();
        let mut command = mpiexec(name);
        command.current_dir(&folder);
        assert_eq!(Outcome::of(command).status, status);
    }
}

#[test]
fn running_out_of_descriptors_says_what_to_do() {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 40; exec \"$0\" run -n 64 sleep 1000", OUTRIGGER]);
    let outcome = Outcome::of(command);
    assert!(outcome.status != 0 && outcome.stderr.contains("ulimit -n"), "{outcome:?}");
}

fn own_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

#[test]
fn ranks_are_bound_when_they_fit_and_know_when_they_are_crowded() {
    let report = |flags: String| {
        let command = ranks(&flags, |_| {
            let rank = Rank::init();
            eprintln!("{:?} {:?}", own_cpus(), rank.welcome.crowding);
            rank.finalize();
        });
        let mut lines: Vec<_> = Outcome::of(command).stderr.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let (mut cpus, mut allowed) = (own_cpus(), CpuSet::new());
    cpus.truncate(2);
    cpus.iter().for_each(|&cpu| allowed.set(cpu));
    sched_setaffinity(None, &allowed).unwrap();
    let n = cpus.len();
    let bound = |crowding| {
        let mut lines: Vec<_> = cpus.iter().map(|cpu| format!("[{cpu}] {crowding}")).collect();
        lines.sort();
        lines
    };
    assert_eq!(report(format!("-n {n}")), bound("None"));
    assert_eq!(report(format!("-n {n} --nodes {n}")), bound(if n > 1 { "Daemons" } else { "None" }));
    assert_eq!(report(format!("-n {n} --bind-to none")), vec![format!("{cpus:?} None"); n]);
    assert_eq!(report("-n 3".into()), vec![format!("{cpus:?} Ranks"); 3]);
}

#[test]
fn a_daemon_run_by_hand_says_who_starts_it() {
    for flags in [&["daemon", "--private"], &["daemon", "--singleton"]] {
        let mut command = Command::new(OUTRIGGER);
        command.args(flags).stdin(fs::File::open("/dev/null").unwrap());
        Outcome::of(command).expect(1, &[&["standard input"]]);
    }
}
