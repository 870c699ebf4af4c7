//! Standard input, output and error.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::mpiexec::{Job, LAYOUTS, OUTRIGGER, Outcome, noise, shell};

#[test]
fn input_of_any_size_reaches_rank_0_alone() {
    for layout in LAYOUTS {
        for size in [0, 1, 64 << 10, (5 << 20) + 1] {
            let mut job = Job::start(shell(layout, "cat").stdin(Stdio::piped()));
            let input = noise(1, size);
            let feeder = job.feed(input.clone());
            assert!(job.finish().expect(0, &[]).stdout == input, "{size} bytes");
            feeder.join().unwrap().unwrap();
        }
    }
}

#[test]
fn input_that_no_one_reads_does_not_hold_the_job() {
    let mut job = Job::start(shell("-n 2", "head -c 3").stdin(Stdio::piped()));
    job.feed(vec![b'x'; 4 << 20]);
    assert_eq!(job.finish().expect(0, &[]).stdout, b"xxx");
}

#[test]
fn output_is_complete_and_in_order_and_lines_do_not_mix() {
    for layout in LAYOUTS {
        // `seq` writes blocks that end in the middle of a line.
        let script = "seq -f \"$OUTRIGGER_RANK %.0f\" 50000; seq -f \"$OUTRIGGER_RANK %.0f\" 50000 >&2";
        let outcome = Outcome::of(shell(layout, script));
        assert_eq!(outcome.status, 0);
        for text in [str::from_utf8(&outcome.stdout).unwrap(), &outcome.stderr] {
            let mut counts = [0; 4];
            for line in text.lines() {
                let rank: usize = line[..1].parse().unwrap();
                counts[rank] += 1;
                assert_eq!(line, format!("{rank} {}", counts[rank]));
            }
            assert_eq!(counts, [50000; 4]);
        }
    }
}

#[test]
fn a_line_longer_than_every_buffer_stays_whole() {
    let outcome = Outcome::of(shell("-n 4 --nodes 2", "printf %01000000d $OUTRIGGER_RANK"));
    let expected: Vec<_> = (0..4).map(|rank| "0".repeat(999_999) + &rank.to_string()).collect();
    assert!(outcome.expect(0, &[]).sorted_lines() == expected);
}

#[test]
fn a_prompt_is_shown_before_its_line_ends() {
    let mut job = Job::start(shell("-n 1", "printf 'name? '; cat").stdin(Stdio::piped()));
    let mut prompt = [0; 6];
    job.child.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"name? ");
    job.finish().expect(0, &[]);
}

#[test]
fn a_dying_ranks_last_words_come_before_the_verdict() {
    let outcome = Outcome::of(shell("-n 1", "printf oops >&2; exit 3"));
    outcome.expect(3, &[&["oops"], &["rank 0", "status 3"]]);
}

fn redirected(script: &str) -> Outcome {
    let mut command = Command::new("sh");
    command.args(["-c", script, OUTRIGGER]).stdin(Stdio::null());
    Outcome::of(command)
}

#[test]
fn output_and_error_to_one_file_keep_their_order() {
    let outcome = redirected("\"$0\" run sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1");
    assert_eq!(outcome.expect(0, &[]).stdout, b"1\n2\n3\n");
}

#[test]
fn a_reader_that_leaves_ends_the_writers() {
    assert_eq!(redirected("\"$0\" run -n 2 yes | head -n 1").expect(0, &[&["SIGPIPE"]]).stdout, b"y\n");
}

#[test]
fn output_that_cannot_be_written_fails_the_job_but_ends_no_rank() {
    let job = "\"$0\" run sh -c 'seq 200000 && echo done >&2'";
    let full = format!("{job} >/dev/full");
    let outcome = redirected(&full);
    assert!(outcome.status == 1 && outcome.stderr.lines().count() == 2, "{outcome:?}");
    assert!(outcome.stderr.contains("No space left") && outcome.stderr.contains("done\n"), "{outcome:?}");
}

#[test]
fn an_unfinished_line_stalls_no_other_rank() {
    // Rank 0 ends each line only once rank 1 has written more than pipes and credit hold.
    let script = "for step in 1 2 3; do if [ $PMI_RANK = 0 ]; \
                  then printf 'step ' && echo >go && read _ <back && echo $step; \
                  else read _ <go && yes | head -c 400000 && echo >back; fi; done";
    for layout in ["-n 2", "-n 2 --nodes 2"] {
        let folder = tempfile::tempdir().unwrap();
        assert!(Command::new("mkfifo").args(["go", "back"]).current_dir(&folder).status().unwrap().success());
        let mut command = shell(layout, script);
        command.current_dir(&folder);
        let outcome = Outcome::of(command);
        let lines = outcome.expect(0, &[]).sorted_lines();
        assert_eq!(lines[..4], ["step 1", "step 2", "step 3", "y"]);
        assert_eq!(lines.len(), 3 + 600_000);
    }
}
