//! Ports, and what a rank asks for when it spawns a job.
//!
//! A port is a TCP socket of one rank. A caller sends its secret, and then one byte that tells what it wants.
//! A spawned job is a job like any other, with an `mpiexec` of its own, whose ranks call at the parent's port.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Proc;

/// In a spawned job, holds the number of its first process, a space, and the name of its parent's port.
pub const PARENT_VARIABLE: &str = "OUTRIGGER_PARENT";

const SCHEME: &str = "outrigger://";
const DIAL_LIMIT: Duration = Duration::from_secs(30);

/// A caller wants to connect.
pub const CONNECT: u8 = 0;
/// A caller is the `mpiexec` of the job that was spawned. It hangs up by exiting, and gets a byte
/// if the spawn has succeeded.
pub const LIFELINE: u8 = 1;

/// The name of a port. Whoever knows it can join the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortName {
    /// Where the rank that has opened it listens.
    pub address: SocketAddr,
    /// What a caller must send first.
    pub secret: u128,
}

impl PortName {
    /// Connects to the port, and sends the secret and `purpose`, which is [`CONNECT`] or [`LIFELINE`]. It
    /// blocks.
    pub fn call(&self, purpose: u8) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect_timeout(&self.address, DIAL_LIMIT)?;
        socket.write_all(&[&self.secret.to_le_bytes()[..], &[purpose]].concat()).map(|()| socket)
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{SCHEME}{}/{:032x}", self.address, self.secret)
    }
}

impl FromStr for PortName {
    type Err = ();

    fn from_str(text: &str) -> Result<PortName, ()> {
        let text = text.trim().to_ascii_lowercase();
        let (address, secret) = text.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/')).ok_or(())?;
        let secret = u128::from_str_radix(secret, 16).map_err(drop)?;
        Ok(PortName { address: address.parse().map_err(drop)?, secret })
    }
}

/// A request to start a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    /// The number for its first process, chosen to clash with no connected job.
    pub first: Proc,
    /// The port at which its ranks call their parents.
    pub parent: PortName,
    /// Its programs, in the order of their ranks.
    pub programs: Vec<Program>,
    /// The path of a file that names its hosts.
    pub hostfile: Option<OsString>,
    /// The whole environment of its `mpiexec`.
    pub environment: Vec<(OsString, OsString)>,
}

/// One program of a spawned job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Its path, and its arguments.
    pub command: Vec<OsString>,
    /// How many ranks run it.
    pub ranks: u32,
    /// Where they run, as for `--host`.
    pub hosts: Option<String>,
    /// Their working directory.
    pub directory: OsString,
}

impl Spawn {
    /// The command that runs the job, by the program `outrigger`. More flags of `mpiexec` may be added.
    /// The file is its standard input.
    pub fn command(&self, outrigger: &Path) -> io::Result<(Command, std::fs::File)> {
        let request = rustix::fs::memfd_create("spawn", rustix::fs::MemfdFlags::CLOEXEC)?;
        let request = postcard::to_io(self, std::fs::File::from(request)).map_err(io::Error::other)?;
        rustix::fs::seek(&request, rustix::fs::SeekFrom::Start(0))?;
        let mut command = Command::new(outrigger);
        command
            .arg("spawned")
            .stdin(Stdio::from(request.try_clone()?))
            .env_clear()
            .envs(self.environment.iter().cloned());
        command.env(PARENT_VARIABLE, format!("{} {}", self.first.0, self.parent));
        Ok((command, request))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_name_is_read_as_a_user_passes_it_on() {
        for address in ["10.1.2.3:4000", "[fd00::1]:65535"] {
            let name = PortName { address: address.parse().unwrap(), secret: u128::MAX / 7 };
            assert_eq!(format!(" {}\r\n", name.to_string().to_uppercase()).parse(), Ok(name));
        }
        assert_eq!("outrigger://nowhere/1".parse::<PortName>(), Err(()));
    }
}
