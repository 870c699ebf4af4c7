//! The abstract names of the sockets at which a user's daemons are found.
//!
//! Such a name ends with its process, needs no folder that logins, batch jobs and services share, and is seen
//! only in its own network namespace. It has no permissions, so both ends check each other's user.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use rustix::process::geteuid;

/// Holds a part of every socket's name, which the user docs call the venue. Daemons and jobs that differ in
/// it never find each other.
pub const VARIABLE: &str = "OUTRIGGER_VENUE";

const MAX_NAME: usize = 40;

/// The names of this user's sockets, under one setting of [`VARIABLE`].
#[derive(Clone)]
pub struct SocketNames(String);

impl SocketNames {
    /// Takes the setting from our environment, or else from the job's.
    pub fn find(of_job: Option<&OsStr>) -> io::Result<SocketNames> {
        let setting = std::env::var_os(VARIABLE);
        let name = setting.as_deref().or(of_job).unwrap_or_default().to_string_lossy();
        let is_plain = |char: char| char.is_ascii_alphanumeric() || "._-".contains(char);
        match name.trim() {
            "" => Ok(SocketNames("default".into())),
            name if name.len() <= MAX_NAME && name.chars().all(is_plain) => {
                Ok(SocketNames(name.to_ascii_lowercase()))
            }
            _ => Err(io::Error::other(format!(
                "{VARIABLE} must be at most {MAX_NAME} letters, digits, dots, hyphens and underscores"
            ))),
        }
    }

    /// The full name of a socket.
    pub fn name(&self, socket: &str) -> String {
        format!("outrigger/{}/{}/{socket}", geteuid().as_raw(), self.0)
    }

    pub fn address(&self, socket: &str) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(self.name(socket))
    }
}
