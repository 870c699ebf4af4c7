//! The flags that say where input and output go, and what begins each line.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::flags::lines;
use crate::mpiexec::{OUTRIGGER, Outcome, shell};

const BOTH: &str = "echo out$PMI_RANK; echo err$PMI_RANK >&2";

fn in_folder(flags: &str, script: &str) -> (Outcome, TempDir) {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), shell(flags, script));
    command.current_dir(folder.path());
    (Outcome::of(command), folder)
}

#[track_caller]
fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn tags_begin_every_line_and_name_the_stream_even_in_one_file() {
    let script = "printf 'a\\n\\nb'; printf 'c\\n'; echo d >&2";
    let stdout = ["[1,0]<stdout>:", "[1,0]<stdout>:a", "[1,0]<stdout>:bc"];
    for flag in ["--tag-output", "--output tag"] {
        assert_eq!(
            Outcome::of(shell(flag, script)).expect(0, &[&["[1,0]<stderr>:d"]]).sorted_lines(),
            stdout
        );
    }
    let mut merged = Command::new("sh");
    merged.args(["-c", "\"$0\" run -tag-output sh -c \"$1\" 2>&1", OUTRIGGER, script]);
    assert_eq!(lines(merged), format!("[1,0]<stderr>:d {}", stdout.join(" ")));
    assert_eq!(lines(shell("-launcher fork -H a,b -prepend-pattern %h.%r%%:", "echo %r")), "a.0%:%r b.1%:%r");
}

#[test]
fn a_timestamp_is_the_local_time() {
    let mut command = shell("--timestamp-output", "LC_ALL=C date +%Y,%H; cat");
    command.env("TZ", "XXX-5");
    let line = lines(command);
    let (stamp, text) = line.split_once("<stdout>:").unwrap();
    let words: Vec<_> = stamp.split_whitespace().collect();
    // The hour may have turned in between.
    assert!(text == format!("{},{}", words[4], &words[3][..2]) || words[3][3..].starts_with("00:"), "{line}");
}

#[test]
fn standard_error_can_join_standard_output_in_order() {
    let outcome = Outcome::of(shell("--merge-stderr-to-stdout", "echo 1 >&2; echo 2; echo 3 >&2; exit 4"));
    assert_eq!(outcome.expect(4, &[&["rank 0 on"]]).stdout, b"1\n2\n3\n");
}

#[test]
fn open_mpis_files_get_a_copy_of_each_ranks_streams() {
    let (outcome, folder) = in_folder("-np 2 --nodes 2 --output-filename out", BOTH);
    assert_eq!(outcome.expect(0, &[&["err"], &["err"]]).sorted_lines(), ["out0", "out1"]);
    assert_eq!(
        [read(&folder, "out/1/rank.0/stdout"), read(&folder, "out/1/rank.1/stderr")],
        ["out0\n", "err1\n"]
    );
    let (outcome, folder) = in_folder("-np 70 --output file=100%r:nocopy,merge", BOTH);
    assert!(outcome.expect(0, &[]).stdout.is_empty());
    assert!((0..70).all(|rank| read(&folder, &format!("100%r.1.{rank:02}.out")) == format!("out{rank}\nerr{rank}\n")));
}

#[test]
fn hydras_files_take_the_streams_whole_and_keep_lines_apart() {
    let (outcome, folder) = in_folder("-np 2 -outfile-pattern o.%r", "seq 100000; printf end; echo err >&2");
    assert!(outcome.expect(0, &[&["err"], &["err"]]).stdout.is_empty());
    let numbers = String::from_iter((1..=100_000).map(|number| format!("{number}\n")));
    assert!(["o.0", "o.1"].iter().all(|name| read(&folder, name) == numbers.clone() + "end"));
    let (outcome, folder) =
        in_folder("-np 2 -outfile-pattern all -errfile-pattern all", "seq 100000; seq 9 >&2");
    outcome.expect(0, &[]);
    let sum: u64 = read(&folder, "all").lines().map(|line| line.parse::<u64>().unwrap()).sum();
    assert_eq!(sum, 2 * (5_000_050_000 + 45));
}

#[test]
fn a_file_that_cannot_be_made_or_written_fails_the_job() {
    let outcome = Outcome::of(shell("-outfile-pattern /dev/null/o.%r", "echo ran >&2"));
    outcome.expect(1, &[&["can't create '/dev/null/o.0'"]]);
    Outcome::of(shell("-outfile-pattern /dev/full", "echo lost")).expect(1, &[&["/dev/full: No space"]]);
}

#[test]
fn standard_input_goes_to_any_one_rank_or_to_none() {
    let read = |reader: &str| {
        let mut command = shell(&format!("-np 2 --nodes 2 --stdin {reader}"), "echo $PMI_RANK$(head -c 2)");
        command.stdin(fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap());
        command
    };
    assert_eq!([lines(read("1")), lines(read("none"))], ["0 1[p", "0 1"]);
    Outcome::of(read("2")).expect(2, &[&["the last rank is 1"]]);
}
