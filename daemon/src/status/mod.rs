//! `outrigger status`: what this user's jobs are doing.
//!
//! Each daemon has a [`desk`], and each head has one for its daemons on other hosts.
//! The command [`gather`]s their
//! answers into one [`picture`], and prints that as [`text`], JSON or [`metrics`].

pub(crate) mod desk;
mod gather;
pub(crate) mod metrics;
mod picture;
mod text;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use self::picture::Picture;
use crate::os::Inherited;
use crate::venue::Venue;

/// Show your jobs on this machine, and what each rank waits for
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Show only the jobs whose ids start like this
    job: Option<String>,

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

pub fn run(options: &Options) -> io::Result<()> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

    // Each daemon takes two descriptors.
    Inherited::take_over()?;
    let (venue, mut out) = (Venue::find(None)?, io::stdout());
    loop {
        let mut picture = Picture::of(gather::gather(&venue)?);
        if let Some(wanted) = &options.job {
            picture.jobs.retain(|job| job.id.starts_with(&wanted.to_ascii_lowercase()));
            if picture.jobs.is_empty() && !options.watch {
                return Err(io::Error::other(format!("no job's id starts with '{wanted}'")));
            }
        }
        let text = match options {
            Options { json: true, .. } => serde_json::to_string(&picture)? + "\n",
            Options { prometheus: true, .. } => metrics::render(&picture)?,
            Options { watch: true, .. } if out.is_terminal() => format!("{CLEAR_SCREEN}{picture}"),
            Options { watch: true, .. } => format!("{picture}\n"),
            _ => picture.to_string(),
        };
        match out.write_all(text.as_bytes()) {
            Ok(()) if options.watch => std::thread::sleep(options.interval),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            outcome => return outcome,
        }
    }
}
