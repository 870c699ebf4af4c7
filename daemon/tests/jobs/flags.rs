//! The flags that job scripts use, in Open MPI's and Hydra's spellings.

use std::fs;
use std::process::Command;

use crate::mpiexec::{Outcome, mpiexec, shell};

pub const PLACE: &str = "echo $PMI_RANK/$PMI_SIZE:$MPI_LOCALRANKID/$MPI_LOCALNRANKS";

#[track_caller]
pub fn lines(command: Command) -> String {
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
        "-np 2 --with-ft mpi",
        "-np 2 -launcher ssh -launcher-exec ssh",
        "-np 2 -bootstrap ssh -rmk user -usize 8",
        "-np 2 -mpi-memory-alloc-kinds system",
        "-H localhost:2 --nooversubscribe",
        "-np 2 --bycore --bind-to-none -ordered-output",
        "-np 2 -q --mca btl self",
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
fn modifiers_may_stand_beside_the_name_of_a_rank_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Ranks"), "rank 0=localhost\nrank 1=localhost\n").unwrap();
    for value in ["rankfile:file=Ranks:OVERSUBSCRIBE", "RANKFILE:hwtcpus:FILE=Ranks"] {
        let mut command = shell(&format!("--map-by {value}"), PLACE);
        command.current_dir(folder.path());
        assert_eq!(lines(command), "0/2:0/2 1/2:1/2");
    }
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
        [("true :", "PROGRAM"), ("-ppn 1 true : -ppn 2 true", "-ppn"), ("-x =1 true", "name")]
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
fn a_time_limit_ends_the_job() {
    Outcome::of(mpiexec("-n 2 --timeout 1 sleep 1000")).expect(124, &[&["time limit"]]);
    Outcome::of(mpiexec("--timeout 1000 true")).expect(0, &[]);
    Outcome::of(mpiexec("--timeout 0 true")).expect(0, &[]);
}

#[test]
fn settings_of_open_mpi_are_passed_over_with_a_notice() {
    Outcome::of(mpiexec("-mca btl ^openib true")).expect(0, &[&["ignoring --mca btl ^openib"]]);
}

#[test]
fn an_unknown_flag_is_named_as_typed_with_the_nearest() {
    for (words, said) in [
        ("-launchr ssh true", "'-launchr' is not a known flag; the nearest is '-launcher'"),
        ("true : --Map-By core true", "'--Map-By' is not a known flag; the nearest is '--map-by'"),
        ("-xterm 0 true", "'-xterm' is not a known flag"),
        ("-NP 2 true", "'-NP' is not a known flag; the nearest is '-np'"),
        ("-Hostfile", "'-Hostfile' is not a known flag; the nearest is '-hostfile'"),
        ("-np", "-np lacks its value"),
    ] {
        Outcome::of(mpiexec(words)).expect(2, &[&[said]]);
    }
}

#[test]
fn every_spelling_of_help_lists_the_flags() {
    for words in ["--help", "-help", "-h", "true : --help"] {
        let outcome = Outcome::of(mpiexec(words));
        assert!(String::from_utf8_lossy(&outcome.expect(0, &[]).stdout).contains("--map-by"), "{words}");
    }
}

#[test]
fn a_flag_of_the_job_may_follow_a_colon() {
    let mut command = mpiexec("-n 1 true : --mca btl self --nodes 2 -n 1");
    command.args(["sh", "-c", PLACE]);
    assert_eq!(Outcome::of(command).expect(0, &[&["ignoring --mca btl self"]]).sorted_lines(), ["1/2:0/1"]);
}

#[test]
fn a_list_of_variables_leaves_the_environment_whole_with_a_notice() {
    let mut command = shell("-genvlist PATH,HOME", "echo $OTHER");
    command.env("OTHER", "kept");
    assert_eq!(Outcome::of(command).expect(0, &[&["ignoring -genvlist"]]).sorted_lines(), ["kept"]);
}

#[test]
fn ranks_get_the_variables_that_wrappers_for_open_mpi_read() {
    let names = ["RANK", "SIZE", "LOCAL_RANK", "NODE_RANK", "LOCAL_SIZE"];
    let script = format!("echo {}", names.map(|name| format!("$OMPI_COMM_WORLD_{name}")).join(","));
    assert_eq!(lines(shell("-n 3 --nodes 2", &script)), "0,3,0,0,2 1,3,1,1,2 2,3,0,0,1");
}

#[test]
fn the_standards_flags_reach_the_library() {
    let script = "echo $OUTRIGGER_INITIAL_ERRHANDLER $OUTRIGGER_MEMORY_ALLOC_KINDS";
    let outcome =
        Outcome::of(shell("-mpi-initial-errhandler MPI_ERRORS_RETURN -memory-alloc-kinds mpi,tape", script));
    assert_eq!(
        outcome.expect(0, &[&["'tape' is not supported"]]).sorted_lines(),
        ["mpi_errors_return mpi,tape"]
    );
}

#[test]
fn without_cleanup_a_job_outlives_a_rank() {
    let script = "[ $PMI_RANK = 0 ] || exit 3";
    let outcome = Outcome::of(shell("-n 2 -disable-auto-cleanup -print-all-exitcodes", script));
    let codes = String::from_utf8_lossy(&outcome.stdout);
    assert!(codes.starts_with("Exit codes: [") && codes.ends_with("] 0,3\n"), "{outcome:?}");
}

#[test]
fn a_program_is_sought_in_the_given_folders_first() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("bin/true")).unwrap();
    let mut command = mpiexec("-path none:bin -wdir / true -c pwd");
    command.current_dir(folder.path());
    assert_eq!(lines(command), "/");
}

#[test]
fn programs_come_from_a_file_as_people_type_it() {
    let folder = tempfile::tempdir().unwrap();
    let run = |flags: &str, text: &str| {
        fs::write(folder.path().join("apps"), text).unwrap();
        let mut command = mpiexec(flags);
        command.current_dir(folder.path());
        Outcome::of(command)
    };
    let show = "sh -c 'echo $PMI_RANK.$OUTRIGGER_APPNUM:$A$B#'";
    let clean = format!("-genv A a\n-np 2 -x B=b {show}\n{show}\n");
    let typed =
        format!("\u{feff}# the job\r\n-genv A a\r\n\r\n\t-n 2 \\\r\n -x B=b {show} # two\r\n  {show}");
    for (flag, text) in [("--app", &clean), ("-configfile", &typed)] {
        let outcome = run(&format!("{flag} apps"), text);
        assert_eq!(outcome.expect(0, &[]).sorted_lines(), ["0.0:ab#", "1.0:ab#", "2.1:a#"]);
    }
    let commented = "echo a # was \\\n-n 2 \\\n# -n 3 \\\necho b\necho c";
    assert_eq!(run("--app apps", commented).expect(0, &[]).sorted_lines(), ["a", "b", "b", "c"]);
    let outcome =
        run("-memory-alloc-kinds mpi --app apps", &"printenv OUTRIGGER_MEMORY_ALLOC_KINDS\n".repeat(2));
    assert_eq!(outcome.expect(0, &[]).sorted_lines(), ["mpi", "mpi"]);
    run("--app apps false", "true").expect(0, &[&["ignoring 'false'"]]);
    run("--app apps", "true\n\n-nq 2 true").expect(2, &[&["apps: line 3: '-nq' is not a known flag"]]);
    run("--app apps", "echo 'open").expect(2, &[&["apps: line 1: a quotation is not closed"]]);
    run("--app apps", "--app apps").expect(2, &[&["can't name another"]]);
    run("--app apps", "# none").expect(2, &[&["it names no program"]]);
}
