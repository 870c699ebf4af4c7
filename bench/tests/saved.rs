//! Saved results, through the program. `saved/version-1.json` was written by the first release, and must
//! never change: every later release has to open it.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use outrigger_bench::results::{Histogram, Run};
use serde_json::{Value, json};

const VERSION_1: &str = include_str!("saved/version-1.json");

/// Runs the program where the files `0` and `1` hold these texts. An error is all that it then printed.
fn program(files: &[&str], arguments: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files.iter().enumerate() {
        fs::write(folder.path().join(name.to_string()), text).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_outrigger-bench"))
        .current_dir(&folder)
        .args(arguments)
        .output()
        .unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(out),
        Some(1) => Err(out + &errors),
        _ => panic!("{}: {errors}", output.status),
    }
}

fn edited(edit: impl FnOnce(&mut Value)) -> String {
    let mut run = serde_json::from_str(VERSION_1).unwrap();
    edit(&mut run);
    run.to_string()
}

fn has_line(text: &str, words: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().eq(words.split(' ')))
}

#[test]
fn version_1_opens_with_its_figures() {
    let table = program(&[VERSION_1], &["show", "0"]).unwrap();
    assert!(has_line(&table, "layout 2 ranks on one node"), "{table}");
    assert!(has_line(&table, "contiguous 4 KiB 1,597 0.916 5797 14076 24109 1,091,132 4,469"), "{table}");
    let csv = program(&[VERSION_1], &["show", "0", "--csv", "-"]).unwrap();
    assert!(
        has_line(
            &csv,
            "messages,latency,contiguous,0,,2,1,7067,30061.343,791.039,4243.455,8560574.463,26055016.447,1264160.174,,"
        ),
        "{csv}"
    );
}

#[test]
fn both_reports_open_with_a_summary_and_warn_of_a_busy_machine() {
    let reports = |busy_cpus: Value, load: f32| {
        let text = edited(|run| {
            let machine = &mut run["machine"];
            (machine["busy_cpus"], machine["load"], machine["cpus"]) = (busy_cpus, json!(load), json!(2));
        });
        [&["show", "0"][..], &["show", "0", "--html", "-"]].map(|words| program(&[&text], words).unwrap())
    };
    for report in reports(json!(0.1), 9.0).into_iter().chain(reports(Value::Null, 0.5)) {
        let place = |words| report.find(words).unwrap_or_else(|| panic!("{words}: {report}"));
        assert!(
            place("up to 4,469 MB/s, for 4 KiB") < place("2 ranks on one node")
                && !report.contains("was busy")
        );
    }
    assert!(
        reports(json!(1.5), 0.0)
            .iter()
            .all(|it| it.contains("was busy: other processes used 1.5 of its 2 CPUs"))
    );
    assert!(reports(Value::Null, 9.0).iter().all(|it| it.contains("was busy: its load was 9.0 on 2 CPUs")));
}

#[test]
fn a_file_reads_the_same_after_an_editor_or_a_later_release_has_touched_it() {
    let later = edited(|run| (run["new"], run["rows"][0]["new"]) = (json!([1]), json!("field")));
    let from_windows = format!("\u{feff}\r\n{}", VERSION_1.replace('\n', "\r\n"));
    for text in [later, from_windows] {
        assert_eq!(program(&[&text], &["show", "0"]), program(&[VERSION_1], &["show", "0"]));
    }
}

#[test]
fn other_files_are_refused_with_their_cause() {
    for (text, cause) in [
        (
            r#"{"format": "outrigger-bench", "version": 2, "rows": 7}"#.into(),
            "version 2, and this release reads up to 1",
        ),
        (r#"{"format": "other", "version": 1}"#.into(), "does not hold results"),
        (String::new(), "does not hold results"),
        (VERSION_1[..VERSION_1.len() / 2].into(), "EOF"),
        (edited(|run| run["rows"][1]["p50_ns"] = json!("slow")), "damaged"),
        (
            edited(|run| run["rows"][0]["histogram"] = json!("HISTFAAA")),
            "histogram of latency contiguous 0 B",
        ),
        (edited(|run| run["rows"][0]["variant"] = json!("=1+1")), "\"=1+1\" is not a name"),
        (edited(|run| run["started"] = json!("today")), "not a time"),
    ] {
        let error = program(&[&text], &["show", "0"]).unwrap_err();
        assert!(error.contains("can't read 0: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn the_log_holds_every_sample() {
    let log = program(&[VERSION_1], &["show", "0", "--hlog", "-"]).unwrap();
    let logged = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| {
        let LogEntry::Interval(interval) = entry.unwrap() else { return None };
        let encoded = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        let histogram: Histogram = Deserializer::new().deserialize(&mut encoded.as_slice()).unwrap();
        Some((histogram.len(), histogram.value_at_quantile(0.99) as f64 / 1e3))
    });
    assert!(logged.eq(Run::parse(VERSION_1).unwrap().rows.iter().map(|row| (row.samples, row.p99_ns))));
}

#[test]
fn the_report_stands_alone_and_keeps_text_as_text() {
    let text = edited(|run| {
        (run["label"], run["cases"][0]["about"]) = (json!("<script>&\u{1b}"), json!("<img src=x>"))
    });
    let page = program(&[&text], &["show", "0", "--html", "-"]).unwrap();
    assert!(page.contains("&lt;script&gt;&amp;") && page.contains("Throughput by size"));
    assert!(["<script", "<img", "<link", "url(", "NaN"].iter().all(|word| !page.contains(word)));
    assert!(!program(&[&text], &["show", "0"]).unwrap().contains('\u{1b}'));
}

#[test]
fn a_comparison_shows_just_what_changed() {
    let timed = |first: [f64; 3], second: [f64; 3]| {
        edited(|run| {
            for (row, times) in [first, second].into_iter().enumerate() {
                run["rows"][row]["rounds"] =
                    times.map(|time| json!({"p50_ns": time, "p99_ns": 9000.0})).into();
            }
        })
    };
    let before = timed([1000.0, 1100.0, 900.0], [1000.0, 1100.0, 900.0]);
    let after = timed([2000.0, 1900.0, 2100.0], [2000.0, 2100.0, 1050.0]);
    let shown = program(&[&before, &after], &["compare", "0", "1", "--check"]).unwrap_err();
    assert!(has_line(&shown, "latency contiguous 0 B 1.00 2.00 +100% slower 9.00 9.00 +0%"), "{shown}");
    assert!(shown.matches("latency").count() == 1 && shown.contains("1 slower, 0 faster"), "{shown}");
    assert!(
        program(&[&after, &before], &["compare", "0", "1", "--check"])
            .unwrap()
            .contains("0 slower, 1 faster")
    );
    program(&[&before, &after], &["compare", "0", "1", "--check", "--threshold", "150%"]).unwrap();

    let other = edited(|run| (run["machine"]["ranks"], run["rows"]) = (json!(4), json!([])));
    let shown = program(&[VERSION_1, &other], &["compare", "0", "1", "--check"]).unwrap_err();
    assert!(
        has_line(&shown, "layout after: 4 ranks on one node") && shown.contains("share no row"),
        "{shown}"
    );
}
