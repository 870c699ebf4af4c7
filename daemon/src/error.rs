//! Errors are `io::Error`s whose text says what was being done, and what the user can do about it.

use std::fmt::Display;
use std::io;

/// Prefixes an error with what was being done, and keeps its kind.
pub trait Context<T> {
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

/// An error's text. If a limit on descriptors has caused it, the text says which to raise.
pub fn explain(error: &io::Error) -> String {
    let hint = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the hard limit of `ulimit -n`",
        Some(libc::ENFILE) => "; raise fs.file-max",
        _ => "",
    };
    format!("{error}{hint}")
}

/// The error for bad input, from a user or from a peer.
pub fn invalid(what: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}
