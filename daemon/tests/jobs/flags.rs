//! The flags that job scripts use, in Open MPI's and Hydra's spellings.

use std::fs;
use std::process::Command;

use crate::mpiexec::{OUTRIGGER, Outcome, mpiexec, shell};

const PLACE: &str = "echo $PMI_RANK/$PMI_SIZE:$MPI_LOCALRANKID/$MPI_LOCALNRANKS";

#[track_caller]
fn lines(command: Command) -> String {
    Outcome::of(command).expect(0, &[]).sorted_lines().join(" ")
}

#[test]
fn every_spelling_of_a_count_gives_that_many_ranks() {
    for flags in [
        "-np 2",
        "--np=2",
        "-n2",
        "--n 2",
        "-c 2",
        "-ppn 2",
        "-N 2",
        "-npernode 2",
        "-H localhost:2",
        "-host localhost,localhost",
        "-hosts localhost -np 2 -oversubscribe --allow-run-as-root -genvall",
        "-bind-to none -map-by ppr:2:node",
        "-np 2 --bind-to CORE:overload-allowed --use-hwthread-cpus",
    ] {
        assert_eq!(lines(shell(flags, PLACE)), "0/2:0/2 1/2:1/2", "{flags}");
    }
}

#[test]
fn a_hostfile_is_read_by_any_of_its_flags_and_a_bad_line_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hosts");
    fs::write(&file, "# two nodes\r\n\r\nlocalhost\tslots=2\r\n127.0.0.1:1 # spare\r\n").unwrap();
    for flag in ["-f", "-hostfile", "--hostfile", "-machinefile"] {
        assert_eq!(lines(shell(&format!("{flag} {}", file.display()), PLACE)), "0/3:0/2 1/3:1/2 2/3:0/1");
    }
    let run = || Outcome::of(mpiexec(&format!("-f {} true", file.display())));
    fs::write(&file, "localhost\n\nlocalhost slots=x\n").unwrap();
    run().expect(2, &[&["hosts: line 3: 'x'"]]);
    fs::remove_file(&file).unwrap();
    run().expect(2, &[&["hosts: No such file"]]);
}

#[test]
fn mapped_by_node_ranks_keep_their_numbers_in_variables_input_tags_and_messages() {
    let flags = "-n 4 --nodes 2 --map-by node";
    assert_eq!(lines(shell(flags, PLACE)), "0/4:0/2 1/4:0/2 2/4:1/2 3/4:1/2");
    let mut command = shell(&format!("{flags} -l"), "echo $OUTRIGGER_RANK$(head -c 2)");
    command.stdin(fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap());
    assert_eq!(lines(command), "[0] 0[p [1] 1 [2] 2 [3] 3");
    Outcome::of(shell(flags, "[ $PMI_RANK = 1 ] && exit 3; exec sleep 1000"))
        .expect(3, &[&["rank 1 on", "(node 1)"]]);
}

#[test]
fn variables_are_set_for_all_programs_or_for_one() {
    let show = ["sh", "-c", "echo $PMI_RANK.$OUTRIGGER_APPNUM:$A,$B,$C,$D,$E"];
    let mut command = mpiexec("-x A=a=1 -x E -genv B -b -genv C=c -env D d -np 2");
    command.args(show).args([":", "-env", "B=own", "-x", "D=x", "-np", "1"]).args(show).arg(":").args(show);
    command.env("E", "e");
    assert_eq!(lines(command), "0.0:a=1,-b,c,d,e 1.0:a=1,-b,c,d,e 2.1:a=1,own,c,x,e 3.2:a=1,-b,c,,e");
    for (words, named) in
        [("true :", "PROGRAM"), ("true : --nodes 2 true", "--nodes"), ("-x =1 true", "name")]
    {
        let outcome = Outcome::of(mpiexec(words));
        assert!(outcome.status == 2 && outcome.stderr.contains(named), "{words}: {outcome:?}");
    }
}

#[test]
fn each_program_can_have_a_working_directory() {
    let mut command = mpiexec("-wdir /usr pwd : -wd bin ./printenv PWD : pwd");
    command.current_dir("/usr");
    assert_eq!(lines(command), "/usr /usr /usr/bin");
    Outcome::of(mpiexec("-wdir /no/such true")).expect(1, &[&["can't enter '/no/such'"]]);
}

#[test]
fn tags_begin_every_line_and_name_the_stream_even_in_one_file() {
    let script = "printf 'a\\n\\nb'; printf 'c\\n'; echo d >&2";
    let outcome = Outcome::of(shell("--tag-output", script));
    let stdout = ["[1,0]<stdout>:", "[1,0]<stdout>:a", "[1,0]<stdout>:bc"];
    assert_eq!(outcome.expect(0, &[&["[1,0]<stderr>:d"]]).sorted_lines(), stdout);
    let mut merged = Command::new("sh");
    merged.args(["-c", "\"$0\" run -tag-output sh -c \"$1\" 2>&1", OUTRIGGER, script]);
    assert_eq!(lines(merged), format!("[1,0]<stderr>:d {}", stdout.join(" ")));
}

#[test]
fn a_time_limit_ends_the_job() {
    Outcome::of(mpiexec("-n 2 --timeout 1 sleep 1000")).expect(124, &[&["time limit"]]);
    Outcome::of(mpiexec("--timeout 1000 true")).expect(0, &[]);
}

#[test]
fn settings_of_open_mpi_are_passed_over_with_a_notice() {
    Outcome::of(mpiexec("-mca btl ^openib true")).expect(0, &[&["ignoring --mca btl ^openib"]]);
}

#[test]
fn the_reported_bindings_are_those_of_the_rank_and_the_daemon() {
    let script = "for pid in $$ $PPID; do sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/$pid/status; done";
    // The daemon binds itself after starting its ranks, and before it passes on any input.
    let command = shell("--report-bindings --daemon-core last --bind-to hwthread", &format!("cat; {script}"));
    let outcome = Outcome::of(command);
    if outcome.stderr.contains("the only core") {
        return assert_eq!(outcome.status, 1);
    }
    let lists: Vec<_> = str::from_utf8(&outcome.stdout).unwrap().lines().collect();
    let reported: Vec<_> = outcome.stderr.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    outcome.expect(0, &[&["rank 0 on", "bound to CPU "], &["the daemon on", "bound to CPU"]]);
    assert!(lists == reported && lists[0] != lists[1], "{outcome:?}");
}
