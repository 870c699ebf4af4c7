//! A run as text: a table to read, CSV, and an HdrHistogram log.

use std::fmt::Write;
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::results::{Case, Key, PICOSECONDS_PER_NS, Row, Run};
use crate::summary;
use crate::units::{self, figure};

/// A heading and then rows.
pub type Cells = Vec<Vec<String>>;

/// Replaces control characters with blanks, since text from a file must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Lines the cells up. The first `words` columns are flush left.
pub fn align(cells: &[Vec<String>], words: usize) -> String {
    let width = |column: usize| cells.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..cells.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < words { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        printable(padded.collect::<Vec<_>>().join("  ").trim_end()) + "\n"
    };
    cells.iter().map(line).collect()
}

/// The conditions of a run. Two runs are alike if these are.
pub fn conditions(run: &Run) -> Vec<(&'static str, String)> {
    let (machine, settings) = (&run.machine, &run.settings);
    let build = if machine.optimised { "" } else { ", a debug build: its times mean little" };
    let fabric = machine.fabric.as_ref().map(|fabric| format!(", over {fabric}")).unwrap_or_default();
    let nodes =
        if machine.nodes == 1 { "one node".into() } else { format!("{} nodes{fabric}", machine.nodes) };
    let length = match settings.samples {
        Some(samples) => format!("{} samples", units::count(samples)),
        None => units::time(settings.seconds * 1e9),
    };
    let jobs = if settings.launched_itself { "a job for each" } else { "in one job" };
    let pace = settings.rate.map_or("back to back".into(), |rate| format!("{rate} samples a second"));
    let checks = if settings.verifies_all { ", every byte verified" } else { "" };
    vec![
        ("release", format!("Outrigger {}{build}", run.release)),
        ("layout", format!("{} ranks on {nodes}", machine.ranks)),
        ("hosts", machine.hosts.join(" ")),
        (
            "machine",
            format!(
                "{}, {} CPUs, {} GiB",
                machine.processor,
                machine.cpus,
                figure(machine.memory_bytes as f64 / (1 << 30) as f64)
            ),
        ),
        ("kernel", machine.kernel.clone()),
        ("rounds", format!("{} of {length} a row, {jobs}; {pace}{checks}", settings.rounds)),
    ]
}

/// All that is known of a run but its rows.
pub fn facts(run: &Run) -> Vec<(&'static str, String)> {
    let mut facts = Vec::from_iter(run.label.clone().map(|label| ("label", label)));
    facts.push(("started", format!("{}, at a load of {:.2}", run.started, run.machine.load)));
    facts.extend(conditions(run));
    facts.push(("clock", format!("adds {} to a sample", units::time(run.machine.clock_ns))));
    facts
}

/// A case's rows, without the columns that none of them fills.
pub fn cells(run: &Run, case: &Case) -> Cells {
    let heading = [
        "variant",
        "size",
        "count",
        "samples",
        "p50 µs",
        "p99 µs",
        "p99.9 µs",
        "max µs",
        "per second",
        "MB/s",
        "overlap",
    ];
    let line = |row: &Row| {
        let mut line = vec![
            row.key.variant.clone(),
            row.key.bytes.map(units::bytes).unwrap_or_default(),
            row.key.count.map(units::count).unwrap_or_default(),
            units::count(row.samples),
        ];
        line.extend([row.p50_ns, row.p99_ns, row.p999_ns, row.max_ns].map(|time| figure(time / 1e3)));
        let rate = |rate: f64| if rate < 1e3 { figure(rate) } else { units::count(rate.round() as u64) };
        let rates = [row.per_second(), row.bytes_per_second().map(|rate| rate / 1e6)];
        line.extend(rates.map(|value| value.filter(|_| run.has_rates(case)).map(rate).unwrap_or_default()));
        line.push(run.overlap(row).map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default());
        line
    };
    let mut cells: Cells = vec![heading.map(String::from).into()];
    cells.extend(run.rows_of(case).map(line));
    for column in (0..heading.len()).rev() {
        if cells[1..].iter().all(|line| line[column].is_empty()) {
            cells.iter_mut().for_each(|line| drop(line.remove(column)));
        }
    }
    cells
}

/// Each reason for skipping, with the rows that it holds for.
pub fn skips(run: &Run) -> Vec<String> {
    let alike =
        run.skipped.chunk_by(|one, other| one.reason == other.reason && one.key.case == other.key.case);
    let names = |keys: Vec<&Key>| match keys[..] {
        [only] => only.to_string(),
        _ => format!("{} and {} more of its rows", keys[0], keys.len() - 1),
    };
    alike
        .map(|alike| {
            format!("{}: {}", names(alike.iter().map(|skipped| &skipped.key).collect()), alike[0].reason)
        })
        .collect()
}

/// The run as it is shown in a terminal: a summary, its conditions, a table for each case, and what was skipped.
pub fn table(run: &Run) -> String {
    let pairs = |lines: Vec<(&str, String)>| {
        align(&Vec::from_iter(lines.into_iter().map(|(name, value)| vec![name.into(), value])), 2)
    };
    let mut out = String::from_iter(summary::warnings(run).iter().map(|line| format!("warning: {line}\n")));
    let _ = write!(out, "summary: {}\n{}\n", summary::extent(run), pairs(summary::figures(run)));
    out += &pairs(facts(run));
    for case in run.cases.iter().filter(|case| run.rows_of(case).next().is_some()) {
        let cells = cells(run, case);
        let has_variants = run.rows_of(case).any(|row| !row.key.variant.is_empty());
        let _ = write!(
            out,
            "\n{}: {}\n{}",
            case.name,
            printable(&case.about),
            align(&cells, has_variants.into())
        );
    }
    if !run.skipped.is_empty() {
        out += "\nskipped\n";
        out.extend(skips(run).iter().map(|line| printable(line) + "\n"));
    }
    out
}

/// A heading, and a line for each row. Times are in nanoseconds.
pub fn csv(run: &Run) -> String {
    let mut out = String::from(
        "group,case,variant,bytes,count,ranks,nodes,samples,mean_ns,p50_ns,p99_ns,p999_ns,max_ns,per_second,bytes_per_second,overlap\n",
    );
    for case in &run.cases {
        for row in run.rows_of(case) {
            let (ranks, nodes) = (run.machine.ranks as u64, run.machine.nodes as u64);
            let whole = [row.key.bytes, row.key.count, Some(ranks), Some(nodes), Some(row.samples)];
            let times = [row.mean_ns, row.p50_ns, row.p99_ns, row.p999_ns, row.max_ns].map(Some);
            let rates =
                [row.per_second(), row.bytes_per_second()].map(|rate| rate.filter(|_| run.has_rates(case)));
            let mut line = vec![case.group.clone(), case.name.clone(), row.key.variant.clone()];
            line.extend(whole.map(|value| value.map(|value| value.to_string()).unwrap_or_default()));
            let fractions = times.into_iter().chain(rates).chain([run.overlap(row)]);
            line.extend(fractions.map(|value| value.map(|value| format!("{value:.3}")).unwrap_or_default()));
            out += &(line.join(",") + "\n");
        }
    }
    out
}

/// One tagged histogram for each row. A row's rounds are spread over the run, so the intervals only keep
/// the rows in order: each is given one second.
pub fn histogram_log(run: &Run) -> String {
    let (mut out, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let started = humantime::parse_rfc3339(&run.started).expect("a run is checked when it is read");
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("Values are picoseconds for one operation, and maxima are microseconds.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(PICOSECONDS_PER_NS * 1e3)
        .begin_log_with(&mut out, &mut serializer)
        .expect("memory takes any log");
    for (place, row) in run.rows.iter().enumerate() {
        let Key { case, variant, bytes, count } = &row.key;
        let amount = bytes.or(*count).map(|amount| amount.to_string()).unwrap_or_default();
        let tag =
            Vec::from_iter([case.as_str(), variant, &amount].into_iter().filter(|part| !part.is_empty()))
                .join("/");
        let (start, length) = (Duration::from_secs(place as u64), Duration::from_secs(1));
        log.write_histogram(&row.histogram(), start, length, Tag::new(&tag)).expect("memory takes any log");
    }
    String::from_utf8(out).expect("a log is text")
}
