//! The socket at which a process answers `outrigger status`.
//!
//! A client asks just by connecting. If it is of our own user, it is sent our version, how many answers to
//! expect, and then those answers. No client can make the process wait.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use mio::net::UnixListener;
use mio::{Interest, Registry, Token};
use outrigger_proto::Node;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::job::NodeSnapshot;
use crate::link::{Link, version};
use crate::os;
use crate::os::socket_names::SocketNames;

/// How the name of every status socket begins.
pub const PREFIX: &str = "status/";

/// With more clients than this, the oldest is dropped.
const MAX_CLIENTS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub enum StatusAnswer {
    Node(Box<NodeSnapshot>),
    Standing(StandingSnapshot),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StandingSnapshot {
    pub pid: u32,
    pub socket: String,
    pub is_draining: bool,
    pub jobs: usize,
    pub jobs_served: u64,
    pub refusals: u64,
    /// How many other daemons it has lanes to, or may connect to.
    pub peers: usize,
}

pub struct StatusSocket {
    listener: UnixListener,
    token: Token,
    /// Each client, with the nodes whose answers it still expects. It stays until it hangs up.
    clients: VecDeque<(Link, Vec<Node>)>,
}

impl StatusSocket {
    pub fn open(socket_names: &SocketNames, registry: &Registry, token: Token) -> io::Result<StatusSocket> {
        let name = format!("{PREFIX}{:016x}", u64::from_ne_bytes(os::random()?));
        let mut listener = UnixListener::bind_addr(&socket_names.address(&name)?)
            .context("can't listen for `outrigger status`")?;
        registry.register(&mut listener, token, Interest::READABLE)?;
        Ok(StatusSocket { listener, token, clients: VecDeque::new() })
    }

    /// Takes an event for the socket's token. Returns true if a new client now expects an answer from each of
    /// `nodes`. Whatever goes wrong costs only that client its answer.
    pub fn accept(&mut self, nodes: &[Node], registry: &Registry) -> bool {
        let mut has_come = false;
        while let Ok((socket, _)) = self.listener.accept() {
            let socket = OwnedFd::from(socket);
            if os::own_peer(&socket).is_ok()
                && let Ok(mut link) = Link::over(socket, registry, self.token)
            {
                link.send(&(version(), nodes.len()));
                self.clients.truncate(MAX_CLIENTS - 1);
                self.clients.push_front((link, nodes.into()));
                has_come = true;
            }
        }
        self.flush(registry);
        has_come
    }

    /// Sends a node's answer to the clients that expect it.
    pub fn answer(&mut self, from: Node, answer: &StatusAnswer, registry: &Registry) {
        for (link, due) in &mut self.clients {
            due.extract_if(.., |node| *node == from).for_each(|_| link.send(answer));
        }
        self.flush(registry);
    }

    fn flush(&mut self, registry: &Registry) {
        self.clients
            .retain_mut(|(link, _)| link.flush(registry).is_ok() && matches!(link.receive::<()>(), Ok(None)));
    }
}
