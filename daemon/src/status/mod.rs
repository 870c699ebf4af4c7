//! `outrigger status`: what this user's jobs are doing.
//!
//! Each daemon has a status [`socket`], and so has each head for its daemons on other hosts. The command
//! [queries](query) them all, joins the answers into one [`overview`], and prints that as [`text`], JSON or
//! [`metrics`]. A job's [`diagnosis`] comes first. The head prints the same of its own job, as a [`report`].

pub mod backtrace;
mod diagnosis;
mod lines;
pub mod metrics;
mod overview;
mod query;
mod rank_set;
pub mod report;
pub mod socket;
mod sources;
mod text;
mod words;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use self::overview::Overview;
use self::sources::Sources;
use self::text::Listing;
use crate::os::Inherited;
use crate::os::socket_names::SocketNames;

/// Show your jobs on this machine, why they are stuck, and what their ranks wait for
#[derive(Debug, clap::Args)]
pub struct StatusOptions {
    /// Show only the jobs whose ids start like this
    job: Option<String>,

    /// Give each node and each rank a line, with its process id, its counts and its direct lanes
    #[arg(long, conflicts_with_all = ["json", "prometheus"])]
    each_rank: bool,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,

    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    /// Show it again and again
    #[arg(long)]
    watch: bool,

    /// The pause between the looks of --watch
    #[arg(long, value_name = "SECONDS", default_value = "1", requires = "watch", value_parser = pause)]
    interval: Duration,
}

fn pause(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.01..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.01 to 1000000")
}

pub fn run(options: &StatusOptions) -> io::Result<()> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

    // Each daemon takes two descriptors.
    Inherited::take_over()?;
    let (socket_names, mut out) = (SocketNames::find(None)?, io::stdout());
    let mut sources = (!options.prometheus).then(Sources::default);
    loop {
        let mut overview = Overview::of(query::gather(&socket_names)?, sources.as_mut());
        if let Some(wanted) = &options.job {
            overview.jobs.retain(|job| job.id.starts_with(&wanted.to_ascii_lowercase()));
            if overview.jobs.is_empty() && !options.watch {
                return Err(io::Error::other(format!("no job's id starts with '{wanted}'")));
            }
        }
        overview.jobs.iter_mut().for_each(|job| job.diagnosis = diagnosis::of(job));
        let listing = Listing { overview: &overview, has_each_rank: options.each_rank };
        let text = match options {
            StatusOptions { json: true, .. } => serde_json::to_string(&overview)? + "\n",
            StatusOptions { prometheus: true, .. } => metrics::render(&overview)?,
            StatusOptions { watch: true, .. } if out.is_terminal() => format!("{CLEAR_SCREEN}{listing}"),
            StatusOptions { watch: true, .. } => format!("{listing}\n"),
            _ => listing.to_string(),
        };
        match out.write_all(text.as_bytes()) {
            Ok(()) if options.watch => std::thread::sleep(options.interval),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            outcome => return outcome,
        }
    }
}
