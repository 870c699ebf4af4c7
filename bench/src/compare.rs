//! What changed between two runs, beyond their noise.
//!
//! Samples that follow each other are far from independent, so the noise is judged from whole rounds. A
//! figure has changed if every round of one run is slower than every round of the other, and the medians
//! of the rounds differ by more than a threshold. With five rounds each, chance alone separates them once
//! in 126 times.

use std::collections::HashMap;

use crate::results::{Round, Row, Run};
use crate::text::{Cells, align, conditions, printable};
use crate::units::figure;

const LEAST_ROUNDS: usize = 3;
/// A round's p99 is little more than its maximum with fewer samples.
const LEAST_FOR_TAIL: u64 = 500;

/// How a figure of the second run compares with the first's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every round is faster than every round of the first run, and the medians differ by more than the
    /// threshold.
    Faster,
    /// The reverse of `Faster`.
    Slower,
    /// The rounds overlap, or the medians are within the threshold.
    Noise,
    /// One of the runs has fewer than three rounds.
    TooFewRounds,
}

/// One figure of one row, in both runs: the medians of its rounds.
pub struct Change {
    /// The first run's median, in nanoseconds.
    pub before: f64,
    /// The second run's median, in nanoseconds.
    pub after: f64,
    /// Whether the difference is more than noise.
    pub verdict: Verdict,
}

impl Change {
    /// Compares the figures of each run's rounds. `threshold` is a fraction of the smaller median.
    pub fn of(mut before: Vec<f64>, mut after: Vec<f64>, threshold: f64) -> Change {
        before.sort_by(f64::total_cmp);
        after.sort_by(f64::total_cmp);
        let median = |sorted: &[f64]| match sorted.len() {
            0 => 0.0,
            length => sorted[length / 2].midpoint(sorted[(length - 1) / 2]),
        };
        let is_above = |high: &[f64], low: &[f64]| {
            high.first() > low.last() && median(high) > median(low) * (1.0 + threshold)
        };
        let verdict = match () {
            () if before.len().min(after.len()) < LEAST_ROUNDS => Verdict::TooFewRounds,
            () if is_above(&after, &before) => Verdict::Slower,
            () if is_above(&before, &after) => Verdict::Faster,
            () => Verdict::Noise,
        };
        Change { before: median(&before), after: median(&after), verdict }
    }

    fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::Faster | Verdict::Slower)
    }

    fn cells(&self) -> [String; 4] {
        let verdict = match self.verdict {
            Verdict::Faster => "faster",
            Verdict::Slower => "slower",
            Verdict::Noise => "",
            Verdict::TooFewRounds => "?",
        };
        let share = if self.before > 0.0 {
            format!("{:+.0}%", (self.after / self.before - 1.0) * 100.0)
        } else {
            String::new()
        };
        [figure(self.before / 1e3), figure(self.after / 1e3), share, verdict.into()]
    }
}

struct Pair<'a> {
    row: &'a Row,
    median: Change,
    tail: Option<Change>,
}

/// The rows that two runs have in common, each with the change in its p50 and p99.
pub struct Comparison<'a> {
    runs: [&'a Run; 2],
    pairs: Vec<Pair<'a>>,
}

impl<'a> Comparison<'a> {
    /// Pairs the rows by their keys. `threshold` is as for [`Change::of`].
    pub fn new(before: &'a Run, after: &'a Run, threshold: f64) -> Comparison<'a> {
        let later: HashMap<_, _> = after.rows.iter().map(|row| (&row.key, row)).collect();
        let pair = |row: &'a Row| {
            let rows = [row, *later.get(&row.key)?];
            let change = |figure: fn(&Round) -> f64| {
                let [before, after] = rows.map(|row| row.rounds.iter().map(figure).collect());
                Change::of(before, after, threshold)
            };
            let has_tail = rows.iter().all(|row| row.samples >= LEAST_FOR_TAIL * row.rounds.len() as u64);
            Some(Pair {
                row,
                median: change(|round| round.p50_ns),
                tail: has_tail.then(|| change(|round| round.p99_ns)),
            })
        };
        Comparison { runs: [before, after], pairs: before.rows.iter().filter_map(pair).collect() }
    }

    /// The number of rows whose median has this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.pairs.iter().filter(|pair| pair.median.verdict == verdict).count()
    }

    /// Whether any row could be judged.
    pub fn is_conclusive(&self) -> bool {
        self.count(Verdict::TooFewRounds) < self.pairs.len()
    }

    /// A text table of the rows that changed, or of `all`, after the conditions in which the runs differ.
    pub fn table(&self, all: bool) -> String {
        let mut out = String::new();
        let [before, after] = self.runs.map(conditions);
        for ((name, before), (_, after)) in
            before.iter().zip(&after).filter(|(before, after)| before != after)
        {
            out += &format!("{name} before: {}\n{name} after:  {}\n\n", printable(before), printable(after));
        }
        let heading =
            ["case", "variant", "", "p50 µs", "after", "change", "", "p99 µs", "after", "change", ""];
        let mut cells: Cells = vec![heading.map(String::from).into()];
        for Pair { row, median, tail } in &self.pairs {
            if all || median.has_changed() || tail.as_ref().is_some_and(Change::has_changed) {
                let name = [row.key.case.clone(), row.key.variant.clone(), row.key.amount()];
                cells.push(
                    [&name[..], &median.cells(), &tail.as_ref().map(Change::cells).unwrap_or_default()]
                        .concat(),
                );
            }
        }
        if cells.len() > 1 {
            out += &(align(&cells, 2) + "\n");
        }
        let [slower, faster, same, unknown] =
            [Verdict::Slower, Verdict::Faster, Verdict::Noise, Verdict::TooFewRounds]
                .map(|verdict| self.count(verdict));
        out += &format!("medians: {slower} slower, {faster} faster, {same} within noise\n");
        if unknown > 0 {
            out += &format!("not judged, with fewer than {LEAST_ROUNDS} rounds: {unknown}\n");
        }
        for (run, name) in self.runs.iter().zip(["first", "second"]) {
            if run.rows.len() > self.pairs.len() {
                out += &format!("only in the {name} run: {}\n", run.rows.len() - self.pairs.len());
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_must_separate_the_rounds_and_pass_the_threshold() {
        let verdict = |after: &[f64]| Change::of(vec![100.0, 102.0, 98.0], after.into(), 0.05).verdict;
        assert_eq!(verdict(&[110.0, 300.0, 103.0]), Verdict::Slower);
        assert_eq!(verdict(&[90.0, 97.0, 80.0]), Verdict::Faster);
        assert_eq!(verdict(&[200.0, 200.0, 101.0]), Verdict::Noise);
        assert_eq!(verdict(&[103.0, 104.0, 104.0]), Verdict::Noise);
        assert_eq!(verdict(&[500.0, 500.0]), Verdict::TooFewRounds);
    }
}
