//! Starts daemons on other hosts.
//!
//! The head [`gather`]s its nodes. It listens, and starts `outrigger join` on each host by a remote shell
//! or by srun. That reads a [`Ticket`] from its standard input, calls the head, and starts the node's daemon
//! with the connection for its link. With many hosts, it also starts a share of the others.
//!
//! Whatever started a daemon carries nothing more after the ticket, so its death harms no one.
//!
//! Tasks that srun has started without mpiexec [`enlist`]: they get the ticket by PMI, and call the same way.

pub mod enlist;
pub(crate) mod gather;
mod handshake;
pub mod join;
mod network;
mod pmi;
pub(crate) mod starter;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::{IpAddr, SocketAddr};

pub use network::Interface;
use outrigger_proto::Node;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use self::starter::Team;
use crate::fabric::Key;
use crate::invalid;
use crate::os::Machine;

/// Holds the job's key for a daemon whose link crosses the network, and therefore does not carry it.
pub(crate) const KEY_VARIABLE: &str = "OUTRIGGER_JOB_KEY";

/// Opens every ticket.
const VERSION: &str = concat!("outrigger ", env!("CARGO_PKG_VERSION"), "\n");

/// How to become part of a job. It is secret.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub key: Key,
    /// Where the head listens.
    pub addresses: Vec<SocketAddr>,
    pub interface: Option<Interface>,
}

/// The first frame from a host to the head.
#[derive(Serialize, Deserialize)]
pub(crate) enum Arrival {
    /// The connection is this node's link from here on.
    Here { node: Node, site: Site },
    /// The connection is this node's [`Pulse`](crate::os::Pulse).
    Pulse { node: Node },
    /// This node will not come.
    Failed { node: Node, cause: String },
}

/// What the head must know of a node to give it its part.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Site {
    pub name: String,
    pub machine: Machine,
    /// Where the other nodes can reach it.
    pub address: IpAddr,
}

impl Ticket {
    /// The standard input of `outrigger join` for `team`.
    fn issue(&self, team: &Team) -> io::Result<File> {
        let mut file = File::from(memfd_create("ticket", MemfdFlags::CLOEXEC)?);
        file.write_all(&postcard::to_extend(&(self, team), Vec::from(VERSION)).map_err(invalid)?)?;
        file.rewind()?;
        Ok(file)
    }

    fn read(bytes: &[u8]) -> io::Result<(Ticket, Team)> {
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

/// The key that [`join`] has left for this daemon.
pub(crate) fn inherited_key() -> Option<Key> {
    blake3::Hash::from_hex(std::env::var(KEY_VARIABLE).ok()?).ok().map(Into::into)
}
