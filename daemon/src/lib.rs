//! Outrigger's launcher and node daemon.
//!
//! The [`head`] starts a daemon for each [`node`] and judges how the job ends. The daemons start the
//! ranks, serve them through shared memory, and reach each other over a [`fabric`].

pub mod cli;
pub mod fabric;
pub mod head;
mod job;
mod link;
pub mod log;
pub mod node;
mod os;
pub mod remote;
pub mod status;
mod timeouts;
mod venue;

use std::fmt::Display;
use std::io::{self, Write};

/// Writes one line of our own to standard error, in one piece. If that fails there is no one to tell.
pub fn complain(what: impl Display) {
    let _ = io::stderr().write_all(own_line(what).as_bytes());
}

fn own_line(what: impl Display) -> String {
    format!("outrigger: {what}\n")
}

/// Processes that are installed and started apart compare this before they read each other's frames.
fn version() -> String {
    format!("{} (protocol {})", env!("CARGO_PKG_VERSION"), outrigger_proto::attach::VERSION)
}

/// Adds to an error what was being done.
trait Context<T> {
    fn context(self, doing: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{doing}: {}", explain(&error)))
        })
    }
}

/// An error's text, and the limit to raise if it is that of one.
fn explain(error: &io::Error) -> String {
    let hint = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the hard limit of `ulimit -n`",
        Some(libc::ENFILE) => "; raise fs.file-max",
        _ => "",
    };
    format!("{error}{hint}")
}

/// The error for what a peer had no right to send.
fn invalid(what: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}
