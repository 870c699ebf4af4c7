//! Logs go to standard error, as far as `OUTRIGGER_LOG` asks for them.

use std::io;

use tracing::level_filters::LevelFilter;

const VARIABLE: &str = "OUTRIGGER_LOG";

/// A service logs unless it is told not to.
pub fn start(is_service: bool) -> io::Result<()> {
    let setting = std::env::var(VARIABLE).ok().filter(|setting| !setting.trim().is_empty());
    let wanted = setting.map(|setting| setting.trim().parse()).transpose();
    let wanted = wanted
        .map_err(|_| io::Error::other(format!("{VARIABLE} must be off, error, warn, info or debug")))?;
    let Some(level) = wanted.or(is_service.then_some(LevelFilter::INFO)) else { return Ok(()) };
    let lines =
        tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    lines.with_max_level(level).try_init().map_err(io::Error::other)
}
