//! The results of a run, which are also the saved JSON.
//!
//! Every later release must open what this one saves. A field may be added, with a default; any other
//! change takes a new [`VERSION`], and [`Run::parse`] then converts the older ones.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use crate::units;

/// The value of [`Run::format`], by which a file is known to hold results.
pub const FORMAT: &str = "outrigger-bench";
/// The version of the format that this release writes, and the newest that it reads.
pub const VERSION: u64 = 1;
/// A histogram counts picoseconds, since an operation's share of a sample may be a few nanoseconds.
pub const PICOSECONDS_PER_NS: f64 = 1e3;
const LARGEST_FILE: u64 = 256 << 20;

/// The times of samples, in picoseconds for one operation.
pub type Histogram = hdrhistogram::Histogram<u64>;

/// An empty histogram that keeps three significant digits, and grows as needed.
pub fn new_histogram() -> Histogram {
    Histogram::new(3).expect("three digits are allowed")
}

/// All that one run of `outrigger-bench` has measured, and under which conditions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Always [`FORMAT`].
    pub format: String,
    /// The [`VERSION`] of the release that saved it.
    pub version: u64,
    /// Outrigger's version.
    pub release: String,
    /// When the run started, in RFC 3339.
    pub started: String,
    /// The note from `--label`.
    pub label: Option<String>,
    /// Where it ran.
    pub machine: Machine,
    /// How it sampled.
    pub settings: Settings,
    /// The cases that the rows belong to, in the order in which they are shown.
    pub cases: Vec<Case>,
    /// One for each case, variant and size or count that was measured.
    pub rows: Vec<Row>,
    /// The rows that could not be measured.
    pub skipped: Vec<Skipped>,
}

/// The job's layout, and the host of rank 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// The size of the job.
    pub ranks: usize,
    /// The number of daemons, several of which may share a host.
    pub nodes: usize,
    /// The names of the job's hosts.
    pub hosts: Vec<String>,
    /// What carried the traffic between nodes, if that is known.
    pub fabric: Option<String>,
    /// The processor's model name.
    pub processor: String,
    /// The number of logical CPUs.
    pub cpus: usize,
    /// The host's physical memory.
    pub memory_bytes: u64,
    /// The kernel's version.
    pub kernel: String,
    /// Whether the program was built without debug assertions.
    pub optimised: bool,
    /// The mean number of runnable processes in the minute before the run.
    pub load: f32,
    /// How many CPUs other processes kept busy while the run measured, in its worst job. `None` if that was too short to
    /// tell.
    #[serde(default)]
    pub busy_cpus: Option<f32>,
    /// What reading the clock adds to each sample.
    pub clock_ns: f64,
}

/// The options that decide how samples are taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The command line.
    pub arguments: Vec<String>,
    /// Whether the program started a job for each round, or ran inside one.
    pub launched_itself: bool,
    /// How often the run went through all rows.
    pub rounds: u32,
    /// How long each row was sampled in each round, unless `samples` is set.
    pub seconds: f64,
    /// A fixed number of samples for each row in each round.
    pub samples: Option<u64>,
    /// How many samples were started a second, or `None` if they ran back to back.
    pub rate: Option<f64>,
    /// Whether every byte of every sample was verified, which disturbs the times.
    pub verifies_all: bool,
}

/// One benchmark, as `outrigger-bench list` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// Its name on the command line, such as `latency`.
    pub name: String,
    /// The name that selects it along with related cases.
    pub group: String,
    /// A line on what it times.
    pub about: String,
}

/// What a row measures. Rows of two runs are compared if their keys are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The [`Case::name`].
    pub case: String,
    /// What sets it apart within the case, such as a layout. It may be empty.
    pub variant: String,
    /// The message size, if the case sweeps sizes.
    pub bytes: Option<u64>,
    /// The number of objects or queued messages, if the case sweeps counts.
    pub count: Option<u64>,
}

/// The distribution of the time of one operation, over all rounds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    /// What was measured.
    #[serde(flatten)]
    pub key: Key,
    /// How many samples were taken.
    pub samples: u64,
    /// The arithmetic mean.
    pub mean_ns: f64,
    /// The median.
    pub p50_ns: f64,
    /// The 99th percentile.
    pub p99_ns: f64,
    /// The 99.9th percentile.
    pub p999_ns: f64,
    /// The slowest sample.
    pub max_ns: f64,
    /// Each round's own figures, from which a comparison judges the noise.
    pub rounds: Vec<Round>,
    /// All rounds' samples, as an HdrHistogram log encodes them.
    histogram: String,
}

/// The figures of one row in one round.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    /// The median.
    pub p50_ns: f64,
    /// The 99th percentile.
    pub p99_ns: f64,
}

/// A row that has no samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    /// What would have been measured.
    #[serde(flatten)]
    pub key: Key,
    /// Why it was not, in words for the user.
    pub reason: String,
}

impl Key {
    /// The size or the count as text, such as `4 KiB`. It is empty if there is neither.
    pub fn amount(&self) -> String {
        self.bytes.map(units::bytes).or(self.count.map(units::count)).unwrap_or_default()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.case)?;
        [&self.variant, &self.amount()]
            .iter()
            .filter(|part| !part.is_empty())
            .try_for_each(|part| write!(out, " {part}"))
    }
}

/// The time in nanoseconds at a `quantile` from 0 to 1.
pub fn quantile_ns(histogram: &Histogram, quantile: f64) -> f64 {
    histogram.value_at_quantile(quantile) as f64 / PICOSECONDS_PER_NS
}

impl Row {
    fn new(key: Key, all: &Histogram, rounds: Vec<Round>) -> Row {
        let mut encoded = Vec::new();
        V2DeflateSerializer::new().serialize(all, &mut encoded).expect("memory takes any histogram");
        let [p50_ns, p99_ns, p999_ns, max_ns] = [0.5, 0.99, 0.999, 1.0].map(|share| quantile_ns(all, share));
        let (mean_ns, histogram) = (all.mean().round() / PICOSECONDS_PER_NS, BASE64_STANDARD.encode(encoded));
        Row { key, samples: all.len(), mean_ns, p50_ns, p99_ns, p999_ns, max_ns, rounds, histogram }
    }

    fn decode(&self) -> Option<Histogram> {
        let encoded = BASE64_STANDARD.decode(&self.histogram).ok()?;
        Deserializer::new().deserialize(&mut encoded.as_slice()).ok()
    }

    /// All its samples, decoded.
    pub fn histogram(&self) -> Histogram {
        let mut histogram = self.decode().expect("a row is checked when it is read");
        histogram.auto(true);
        histogram
    }

    /// Operations a second, at the median time.
    pub fn per_second(&self) -> Option<f64> {
        (self.p50_ns > 0.0).then(|| 1e9 / self.p50_ns)
    }

    /// The throughput at the median time, if the row has a size other than 0.
    pub fn bytes_per_second(&self) -> Option<f64> {
        Some(self.key.bytes.filter(|&bytes| bytes > 0)? as f64 * self.per_second()?)
    }
}

impl Run {
    /// Adds a round's samples to their row.
    pub fn add_round(&mut self, key: &Key, samples: &Histogram) {
        let round = Round { p50_ns: quantile_ns(samples, 0.5), p99_ns: quantile_ns(samples, 0.99) };
        let Some(row) = self.rows.iter_mut().find(|row| row.key == *key) else {
            return self.rows.push(Row::new(key.clone(), samples, vec![round]));
        };
        *row = Row::new(key.clone(), &(row.histogram() + samples), [&row.rounds[..], &[round]].concat());
    }

    /// Records a skipped row, unless an earlier round has.
    pub fn skip(&mut self, skipped: Skipped) {
        if self.skipped.iter().all(|other| other.key != skipped.key) {
            self.skipped.push(skipped);
        }
    }

    /// The measured rows of one case, in order.
    pub fn rows_of<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = &'a Row> + Clone {
        self.rows.iter().filter(|row| row.key.case == case.name)
    }

    /// Whether the case's times can be shown as rates. One that includes queueing, or leaves out what was
    /// overlapped, is no measure of throughput.
    pub fn has_rates(&self, case: &Case) -> bool {
        self.settings.rate.is_none() && case.group != "overlap"
    }

    /// The share of an operation's time `alone` that the program no longer pays in this row.
    pub fn overlap(&self, row: &Row) -> Option<f64> {
        if !row.key.case.starts_with("overlap-") {
            return None;
        }
        let key = Key { variant: "alone".into(), ..row.key.clone() };
        let alone =
            self.rows.iter().find(|other| other.key == key && row.key != key && other.p50_ns > 0.0)?;
        Some((1.0 - row.p50_ns / alone.p50_ns).max(0.0))
    }

    /// The text that `--json` saves, and [`Run::parse`] reads.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("all keys are strings") + "\n"
    }

    /// Reads a saved run. The error is a message that names the file and the cause.
    pub fn open(path: &Path) -> Result<Run, String> {
        let mut text = String::new();
        let run =
            match File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text)) {
                Ok(length) if length as u64 <= LARGEST_FILE => Run::parse(&text),
                Ok(_) => Err(format!("results are at most {}", units::bytes(LARGEST_FILE))),
                Err(cause) => Err(cause.to_string()),
            };
        run.map_err(|cause| format!("can't read {}: {cause}", path.display()))
    }

    /// Reads the JSON of this or an earlier version. It refuses that of a newer one, and any that is damaged.
    pub fn parse(text: &str) -> Result<Run, String> {
        /// What every version has.
        #[derive(Deserialize)]
        struct Heading {
            format: String,
            version: u64,
        }

        let text = text.trim_start_matches('\u{feff}');
        let foreign = "it does not hold results saved by `outrigger-bench --json`";
        let Heading { format, version } =
            serde_json::from_str(text).map_err(|cause| format!("{foreign}: {cause}"))?;
        if format != FORMAT || version == 0 {
            return Err(foreign.into());
        }
        if version > VERSION {
            return Err(format!(
                "it has format version {version}, and this release reads up to {VERSION}; use a newer outrigger-bench"
            ));
        }
        let run: Run = serde_json::from_str(text).map_err(|cause| format!("it is damaged: {cause}"))?;
        run.check().map_err(|cause| format!("it is damaged: {cause}"))?;
        Ok(run)
    }

    /// Names go into CSV, logs and links as they are, so they must be plain.
    fn check(&self) -> Result<(), String> {
        let is_plain = |name: &str| {
            !name.starts_with(['-', '+'])
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-+".contains(letter))
        };
        let keys =
            self.rows.iter().map(|row| &row.key).chain(self.skipped.iter().map(|skipped| &skipped.key));
        let names = self.cases.iter().flat_map(|case| [&case.name, &case.group]);
        if let Some(name) =
            names.chain(keys.flat_map(|key| [&key.case, &key.variant])).find(|name| !is_plain(name))
        {
            return Err(format!("{name:?} is not a name"));
        }
        humantime::parse_rfc3339(&self.started).map_err(|_| format!("{:?} is not a time", self.started))?;
        for row in &self.rows {
            if !self.cases.iter().any(|case| case.name == row.key.case) {
                return Err(format!("the case of {} is not listed", row.key));
            }
            if row.decode().is_none_or(|histogram| histogram.len() != row.samples) {
                return Err(format!("the histogram of {} does not hold its samples", row.key));
            }
        }
        Ok(())
    }
}
