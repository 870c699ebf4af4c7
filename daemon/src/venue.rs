//! Where a user's daemons are found: the abstract names of their sockets.
//!
//! Such a name goes with its process, needs no folder that logins, batch jobs and services share, and is
//! seen only in its own network namespace. It has no permissions, so both ends check each other's user.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

use rustix::process::geteuid;

/// Daemons and jobs in different venues know nothing of each other.
pub const VARIABLE: &str = "OUTRIGGER_VENUE";

const MAX_NAME: usize = 40;

#[derive(Clone)]
pub struct Venue(String);

impl Venue {
    /// By our environment, or else by a job's setting.
    pub fn find(of_job: Option<&OsStr>) -> io::Result<Venue> {
        let setting = std::env::var_os(VARIABLE);
        let name = setting.as_deref().or(of_job).unwrap_or_default().to_string_lossy();
        let is_plain = |char: char| char.is_ascii_alphanumeric() || "._-".contains(char);
        match name.trim() {
            "" => Ok(Venue("default".into())),
            name if name.len() <= MAX_NAME && name.chars().all(is_plain) => {
                Ok(Venue(name.to_ascii_lowercase()))
            }
            _ => Err(io::Error::other(format!(
                "{VARIABLE} must be at most {MAX_NAME} letters, digits, dots, hyphens and underscores"
            ))),
        }
    }

    /// The name of a socket here.
    pub fn name(&self, socket: &str) -> String {
        format!("outrigger/{}/{}/{socket}", geteuid().as_raw(), self.0)
    }

    pub fn address(&self, socket: &str) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(self.name(socket))
    }
}
