//! Errors are `io::Error`s whose text says what was being done.

use std::fmt::Display;
use std::io;

/// Prefixes an error with what was being done, and keeps its kind.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> io::Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, doing: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let hint = match error.raw_os_error() {
                Some(libc::EMFILE) => "; raise the hard limit of `ulimit -n`",
                Some(libc::ENFILE) => "; raise fs.file-max",
                _ => "",
            };
            io::Error::new(error.kind(), format!("{doing}: {error}{hint}"))
        })
    }
}

/// The error for input from a peer that breaks the protocol.
pub fn invalid(what: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}
