//! What Outrigger writes to standard error: messages for the user, and the log that `OUTRIGGER_LOG` turns on.

use std::fmt::Display;
use std::io::{self, Write};

use tracing::level_filters::LevelFilter;

const VARIABLE: &str = "OUTRIGGER_LOG";

/// Starts the log. A service logs at `info` by default, and any other process not at all.
pub fn start(is_service: bool) -> io::Result<()> {
    let setting = std::env::var(VARIABLE).ok().filter(|setting| !setting.trim().is_empty());
    let wanted = setting.map(|setting| setting.trim().parse()).transpose();
    let wanted = wanted
        .map_err(|_| io::Error::other(format!("{VARIABLE} must be off, error, warn, info or debug")))?;
    let Some(level) = wanted.or(is_service.then_some(LevelFilter::INFO)) else { return Ok(()) };
    let lines =
        tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    lines.with_ansi(false).with_max_level(level).try_init().map_err(io::Error::other)
}

/// Writes one line for the user to standard error, in one piece. If that fails there is no one to tell.
pub fn complain(what: impl Display) {
    let _ = io::stderr().write_all(own_line(what).as_bytes());
}

/// A line that is marked as Outrigger's, and not a rank's.
pub fn own_line(what: impl Display) -> String {
    format!("outrigger: {what}\n")
}
