//! The catalogue of cases, and the rows that the options make of them.
//!
//! A case sets up one row and hands a step to the [`Sampler`]. Every step verifies what it receives. Saved
//! results are compared by name, so a case that comes to time something else takes a new name.

mod checkpoint;
mod collective;
pub mod fault;
mod file;
mod lifecycle;
mod matching;
mod message;
mod overlap;
mod window;

use outrigger::request::Chosen;
use outrigger_bench::results::{Histogram, Key};

use self::overlap::Meanwhile;
use crate::cli::Options;
use crate::payload::Layout;
use crate::sampler::{Outcome, Sampler};

const GROUPS: [(&str, &[Case]); 8] = [
    ("messages", message::CASES),
    ("matching", matching::CASES),
    ("collectives", collective::CASES),
    ("one-sided", window::CASES),
    ("lifecycle", lifecycle::CASES),
    ("overlap", overlap::CASES),
    ("checkpoints", checkpoint::CASES),
    ("faults", fault::CASES),
];

type Samples = Outcome<Histogram>;
type Steps = fn(&mut Sampler, &Point) -> Samples;

pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    axes: &'static [Axis],
    body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Steps(Steps),
    /// It costs the job a rank, so it comes last.
    Recovery,
    /// It starts this program anew, so it needs a job of its own.
    Repair,
    /// It is timed from outside the job.
    Launch,
}

/// What a case's rows differ in. A size or a count comes last.
enum Axis {
    Layouts,
    Memories,
    Forms,
    Meanwhile,
    Sizes,
    /// The sizes that hold a whole number of items of so many bytes, and at least one.
    Items(usize),
    /// The counts up to a limit.
    Counts(u64),
}

/// A row's place on its case's axes.
#[derive(Clone, Copy)]
pub struct Point {
    bytes: usize,
    count: usize,
    layout: Layout,
    is_private: bool,
    form: Chosen,
    meanwhile: Meanwhile,
}

#[derive(Clone)]
pub struct Row {
    pub key: Key,
    pub point: Point,
    pub body: Body,
}

const fn case(name: &'static str, axes: &'static [Axis], about: &'static str, steps: Steps) -> Case {
    Case { name, about, axes, body: Body::Steps(steps) }
}

impl Point {
    /// The memory of one block.
    fn extent(&self) -> usize {
        self.layout.extent(self.bytes)
    }
}

impl Row {
    fn variant(&self, name: impl ToString, point: Point) -> Row {
        let joint = if self.key.variant.is_empty() { "" } else { "+" };
        let variant = [&self.key.variant, joint, &name.to_string()].concat();
        Row { key: Key { variant, ..self.key.clone() }, point, body: self.body }
    }

    fn along(&self, axis: &Axis, options: &Options) -> Vec<Row> {
        let (point, body) = (self.point, self.body);
        let sizes =
            options.sizes.0.iter().map(|&bytes| bytes as usize).filter(|&bytes| point.layout.suits(bytes));
        let sized = |bytes| Row {
            key: Key { bytes: Some(bytes as u64), ..self.key.clone() },
            point: Point { bytes, ..point },
            body,
        };
        let counted = |&count| Row {
            key: Key { count: Some(count), ..self.key.clone() },
            point: Point { count: count as usize, ..point },
            body,
        };
        match *axis {
            Axis::Layouts => {
                let layouts = options.layouts.iter().enumerate();
                let distinct = layouts.filter(|&(place, layout)| !options.layouts[..place].contains(layout));
                distinct.map(|(_, &layout)| self.variant(layout, Point { layout, ..point })).collect()
            }
            Axis::Memories => [("allocated", false), ("private", true)]
                .map(|(name, is_private)| self.variant(name, Point { is_private, ..point }))
                .into(),
            Axis::Forms => [("blocking", Chosen::Blocking), ("nonblocking", Chosen::Immediate)]
                .map(|(name, form)| self.variant(name, Point { form, ..point }))
                .into(),
            Axis::Meanwhile => Meanwhile::ALL
                .map(|(name, meanwhile)| self.variant(name, Point { meanwhile, ..point }))
                .into(),
            Axis::Sizes => sizes.map(sized).collect(),
            Axis::Items(item) => {
                sizes.filter(|&bytes| bytes > 0 && bytes.is_multiple_of(item)).map(sized).collect()
            }
            Axis::Counts(limit) => {
                options.counts.0.iter().filter(|&&count| count <= limit).map(counted).collect()
            }
        }
    }
}

/// Each case with its group.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Case)> {
    GROUPS.into_iter().flat_map(|(group, cases)| cases.iter().map(move |case| (group, case)))
}

pub fn parse_name(text: &str) -> Result<&'static str, String> {
    let wanted = text.trim().to_ascii_lowercase().replace('_', "-");
    let found = all().flat_map(|(group, case)| [group, case.name]).find(|name| *name == wanted);
    found.ok_or_else(|| "there is no such case or group; `outrigger-bench list` names them".into())
}

pub fn chosen(options: &Options) -> impl Iterator<Item = (&'static str, &'static Case)> {
    all().filter(|(group, case)| {
        options.cases.is_empty() || options.cases.iter().any(|name| [group, &case.name].contains(&name))
    })
}

pub fn rows(options: &Options) -> Vec<Row> {
    let point = Point {
        bytes: 0,
        count: 0,
        layout: Layout::Contiguous,
        is_private: false,
        form: Chosen::Blocking,
        meanwhile: Meanwhile::Nothing,
    };
    let rows_of = |(_, case): (_, &Case)| {
        let key = Key { case: case.name.into(), variant: String::new(), bytes: None, count: None };
        let plain = vec![Row { key, point, body: case.body }];
        case.axes
            .iter()
            .fold(plain, |rows, axis| rows.iter().flat_map(|row| row.along(axis, options)).collect())
    };
    chosen(options).flat_map(rows_of).collect()
}

/// Refuses options that leave nothing to measure of a case that they name.
pub fn check(options: &Options) -> Result<(), String> {
    let rows = rows(options);
    let has_rows = |case: &Case| rows.iter().any(|row| row.key.case == case.name);
    match options
        .cases
        .iter()
        .find(|&&name| !all().any(|(group, case)| [group, case.name].contains(&name) && has_rows(case)))
    {
        Some(name) => Err(format!("none of the sizes, counts and layouts suits {name}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_given_once_and_is_in_the_manual() {
        let manual = include_str!("../../../../../docs/bench.md");
        let names: Vec<_> =
            GROUPS.iter().map(|(group, _)| *group).chain(all().map(|(_, case)| case.name)).collect();
        for (place, name) in names.iter().enumerate() {
            assert!(!names[..place].contains(name), "{name} is given twice");
            assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
        }
    }
}
