//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use outrigger_bench::units::{self, parse_bytes, parse_sweep};

use crate::cases;
use crate::outputs::Outputs;
use crate::payload::Layout;

pub const LARGEST_SIZE: u64 = 16 << 30;
const LARGEST_COUNT: u64 = 10_000_000;

/// Measures Outrigger's latency, bandwidth and recovery. Run it under mpiexec, or alone.
#[derive(Parser)]
#[command(
    name = "outrigger-bench",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Name every case, and say what it times
    List,
    /// Show saved results, or write them in another form
    Show {
        /// A file written by --json
        results: PathBuf,
        #[command(flatten)]
        outputs: Outputs,
    },
    /// Show what changed between two saved runs, beyond their noise
    Compare {
        before: PathBuf,
        after: PathBuf,
        /// Ignore changes up to this size
        #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = |text: &str| number(text.trim_end_matches('%'), 0.0, 1e6))]
        threshold: f64,
        /// Show the rows that did not change too
        #[arg(long)]
        all: bool,
        /// Exit with status 1 if a median is slower
        #[arg(long)]
        check: bool,
    },
    /// Write man pages into a folder
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}

#[derive(Clone)]
pub struct Sweep(pub Vec<u64>);

#[derive(Args)]
pub struct Options {
    /// Cases and groups, as `outrigger-bench list` names them [default: all]
    #[arg(value_name = "CASE", value_delimiter = ',', value_parser = cases::parse_name)]
    pub cases: Vec<&'static str>,

    /// Message sizes: values, and ranges that double
    #[arg(long, value_name = "LIST", default_value = "0..64MiB", value_parser = sizes)]
    pub sizes: Sweep,
    /// Numbers of queued messages or of objects: values, and ranges that grow tenfold
    #[arg(long, value_name = "LIST", default_value = "1..100000", value_parser = counts)]
    pub counts: Sweep,
    /// How data lies in memory; 8of16 is the first 8 of every 16 bytes
    #[arg(long, value_name = "LIST", default_value = "contiguous,8of16", value_delimiter = ',')]
    pub layouts: Vec<Layout>,
    /// How often to go through all rows
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=10_000))]
    pub rounds: u32,
    /// How long to sample each row in each round
    #[arg(long, default_value = "10ms", value_parser = time)]
    pub time: Duration,
    /// Take so many samples of each row in each round, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "time", value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub samples: Option<u64>,
    /// Start so many samples a second, and time each from when it was due
    #[arg(long, value_name = "HZ", value_parser = |text: &str| number(text, 0.01, 1e9))]
    pub rate: Option<f64>,
    /// Verify every byte of every sample, which disturbs the times
    #[arg(long)]
    pub verify_all: bool,
    /// Skip rows whose buffers take more in a rank [default: its share of a quarter of the host's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub memory: Option<u64>,
    /// Where the file cases put their file; all ranks must see it
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    /// A note to keep with the results
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    pub launcher: Launcher,

    /// Be one of the jobs of a run that launches itself
    #[arg(long, hide = true)]
    pub part: Option<Part>,
    /// Which round that job is, from 0
    #[arg(long, hide = true, default_value_t = 0)]
    pub part_round: u32,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "When run alone")]
pub struct Launcher {
    /// Number of ranks [default: 2, or one on each node]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(2..))]
    pub ranks: Option<u32>,
    /// Split the ranks among K nodes on this machine
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..))]
    pub nodes: Option<u32>,
    /// What carries traffic between nodes
    #[arg(long)]
    pub fabric: Option<String>,
    /// More flags for mpiexec
    #[arg(last = true, value_name = "MPIEXEC_FLAG")]
    pub flags: Vec<String>,
}

/// A job prints its results as JSON, unless it is idle.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// One round of all cases that leave the job whole.
    Round,
    /// One death.
    Recovery,
    /// One death, and a replacement.
    Repair,
    /// Nothing between start and end.
    Idle,
}

fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("expected a number from {least} to {most}"))
}

fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|cause| cause.to_string())?;
    let is_usable = !time.is_zero() && time <= Duration::from_hours(24);
    is_usable.then_some(time).ok_or_else(|| "expected more than no time, and at most a day".into())
}

fn sizes(text: &str) -> Result<Sweep, String> {
    let size = |text: &str| match parse_bytes(text)? {
        size @ ..=LARGEST_SIZE => Ok(size),
        _ => Err(format!("a size is at most {}", units::bytes(LARGEST_SIZE))),
    };
    parse_sweep(text, 2, size).map(Sweep)
}

fn counts(text: &str) -> Result<Sweep, String> {
    let count = |text: &str| {
        let count = text.trim().parse().ok().filter(|count| (1..=LARGEST_COUNT).contains(count));
        count.ok_or_else(|| format!("{text:?} is not a whole number from 1 to {LARGEST_COUNT}"))
    };
    parse_sweep(text, 10, count).map(Sweep)
}
