//! What a report opens with: reasons to distrust the run, and its main figures.

use crate::results::{Case, Row, Run};
use crate::units;

/// The cases that stand for a long run.
const HEADLINES: [&str; 12] = [
    "latency",
    "bandwidth",
    "message-rate",
    "barrier",
    "allreduce",
    "put",
    "launch",
    "dup",
    "split",
    "overlap-message",
    "revoke",
    "recover",
];
/// A row is unsteady if the medians of its rounds differ by more than this factor.
const UNSTEADY: f64 = 1.5;

/// Why the run's times may not be those of the machine at rest.
pub fn warnings(run: &Run) -> Vec<String> {
    let (machine, cpus) = (&run.machine, run.machine.cpus.max(1) as f32);
    let busy = match machine.busy_cpus {
        Some(busy) => (busy > (cpus / 10.0).max(0.25))
            .then(|| format!("other processes used {busy:.1} of its {cpus} CPUs during the run")),
        None => (machine.load > (cpus / 2.0).max(1.0))
            .then(|| format!("its load was {:.1} on {cpus} CPUs when the run started", machine.load)),
    };
    let busy = busy.map(|sign| format!("the machine was busy: {sign}, so times may be too long"));
    let debug = (!machine.optimised).then(|| "this is a debug build, whose times mean little".into());
    busy.into_iter().chain(debug).collect()
}

fn is_unsteady(row: &Row) -> bool {
    let medians = || row.rounds.iter().map(|round| round.p50_ns);
    medians().fold(0.0, f64::max) > UNSTEADY * medians().fold(f64::INFINITY, f64::min)
}

/// How much was measured, and how much of that is unsteady.
pub fn extent(run: &Run) -> String {
    let rows =
        |count: usize| format!("{} row{}", units::count(count as u64), if count == 1 { "" } else { "s" });
    let mut parts = vec![format!("{} measured", rows(run.rows.len()))];
    parts.extend((!run.skipped.is_empty()).then(|| format!("{} skipped", run.skipped.len())));
    if let unsteady @ 1.. = run.rows.iter().filter(|row| is_unsteady(row)).count() {
        parts.push(format!("{unsteady} with rounds that differ by more than {UNSTEADY} times"));
    }
    parts.join(", ")
}

/// The first variant's median for 8 bytes or the least count, and its best throughput.
fn figure(run: &Run, case: &Case) -> Option<String> {
    let variant = &run.rows_of(case).next()?.key.variant;
    let rows = || run.rows_of(case).filter(|row| row.key.variant == *variant);
    let small = rows().min_by_key(|row| row.key.bytes.map(|bytes| bytes.abs_diff(8)).or(row.key.count))?;
    let amount =
        if small.key.amount().is_empty() { String::new() } else { format!(" for {}", small.key.amount()) };
    let mut parts = vec![format!("{}{amount}, p99 {}", units::time(small.p50_ns), units::time(small.p99_ns))];
    let rates = rows().filter_map(|row| Some((row.bytes_per_second()?, row)));
    let best = rates.max_by(|one, other| one.0.total_cmp(&other.0));
    if let Some((rate, row)) = best.filter(|(_, row)| run.has_rates(case) && row.key != small.key) {
        parts.push(format!(
            "up to {} MB/s, for {}",
            units::count((rate / 1e6).round() as u64),
            row.key.amount()
        ));
    }
    Some(parts.join("; "))
}

/// A line for each case, or for the main ones if there are many.
pub fn figures(run: &Run) -> Vec<(&str, String)> {
    let mut all = Vec::from_iter(run.cases.iter().filter_map(|case| Some((&*case.name, figure(run, case)?))));
    if all.len() > HEADLINES.len() && all.iter().any(|(name, _)| HEADLINES.contains(name)) {
        all.retain(|(name, _)| HEADLINES.contains(name));
    }
    all.truncate(HEADLINES.len());
    all
}
