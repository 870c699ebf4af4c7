//! What the head and a host tell each other before the host's daemon runs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::{IpAddr, SocketAddr};

use outrigger_fabric::Key;
use outrigger_proto::Node;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::environment::FabricEnvironment;
use crate::error::invalid;
use crate::os::Machine;
use crate::os::network::Interface;

/// Holds the job's key for a daemon whose link crosses the network, and therefore does not carry it.
pub const KEY_VARIABLE: &str = "OUTRIGGER_JOB_KEY";

/// Opens every ticket.
const VERSION: &str = concat!("outrigger ", env!("CARGO_PKG_VERSION"), "\n");

/// How to become part of a job. It is secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub key: Key,
    /// Where the head listens.
    pub addresses: Vec<SocketAddr>,
    pub interface: Option<Interface>,
    pub environment: FabricEnvironment,
    /// The host is to run the probe of `outrigger check`, in place of a daemon.
    pub is_check: bool,
}

/// The first frame from a host to the head.
#[derive(Serialize, Deserialize)]
pub enum Arrival {
    /// The connection is this node's link from here on.
    Here { node: Node, site: HostInfo },
    /// The connection is this node's [`KeepAlive`](crate::os::KeepAlive).
    KeepAlive { node: Node },
    /// This node will not come.
    Failed { node: Node, cause: String },
}

/// What the head must know of a node to give it its part.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostInfo {
    pub name: String,
    pub machine: Machine,
    /// Where the other nodes can reach it.
    pub address: IpAddr,
}

impl Ticket {
    /// A file with the ticket and the reader's assignment, for the standard input of `outrigger join`.
    pub fn issue(&self, assignment: &impl Serialize) -> io::Result<File> {
        let mut file = File::from(memfd_create("ticket", MemfdFlags::CLOEXEC)?);
        file.write_all(&postcard::to_extend(&(self, assignment), Vec::from(VERSION)).map_err(invalid)?)?;
        file.rewind()?;
        Ok(file)
    }

    /// Reads what [`Ticket::issue`] has written, if that is of our version.
    pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<(Ticket, T)> {
        match bytes.strip_prefix(VERSION.as_bytes()) {
            Some(rest) => postcard::from_bytes(rest).map_err(invalid),
            None if bytes.starts_with(b"outrigger ") => {
                Err(invalid(format_args!("this is {}, and mpiexec is another version", VERSION.trim())))
            }
            None => {
                Err(invalid("mpiexec has sent nothing on standard input; a remote shell must pass that on"))
            }
        }
    }
}

/// The key that `outrigger join` has left in this daemon's environment.
pub fn inherited_key() -> Option<Key> {
    blake3::Hash::from_hex(std::env::var(KEY_VARIABLE).ok()?).ok().map(Into::into)
}
