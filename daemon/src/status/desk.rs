//! The socket at which a process answers `outrigger status`, and what it says there.
//!
//! Connecting is the question. A visitor of our own user is sent our version, how many answers to expect,
//! and then those.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use mio::net::UnixListener;
use mio::{Interest, Registry, Token};
use outrigger_proto::attach::Welcome;
use outrigger_proto::snapshot::Snapshot;
use outrigger_proto::{Node, Placement};
use serde::{Deserialize, Serialize};

use crate::fabric::{Counts, JobId};
use crate::job::End;
use crate::link::Link;
use crate::venue::Venue;
use crate::{Context, os, version};

/// How the name of a desk begins, within its venue.
pub const PREFIX: &str = "status/";

/// The oldest visitor makes way for one more.
const MAX_VISITORS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Part(Box<Part>),
    Standing(Standing),
}

/// One node's part of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub job: JobId,
    pub node: Node,
    pub placement: Placement,
    pub program: String,
    pub fault_tolerant: bool,
    pub host: String,
    /// Of the process that has started the ranks.
    pub pid: u32,
    /// The process that carries the traffic, if that is another.
    pub standing: Option<u32>,
    pub started: SystemTime,
    pub taken: SystemTime,
    pub shared_bytes: u64,
    pub local_bytes: u64,
    pub sent: Counts,
    pub received: Counts,
    pub ranks: Vec<RankFacts>,
}

impl Part {
    /// Of a job that starts now.
    pub fn new(job: JobId, node: Node, welcome: &Welcome, program: String) -> Part {
        let now = SystemTime::now();
        Part {
            job,
            node,
            placement: welcome.placement.clone(),
            program,
            fault_tolerant: welcome.fault_tolerant,
            host: os::host_name(),
            pid: std::process::id(),
            standing: None,
            started: now,
            taken: now,
            shared_bytes: 0,
            local_bytes: 0,
            sent: Counts::default(),
            received: Counts::default(),
            ranks: Vec::new(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankFacts {
    pub pid: Option<u32>,
    pub condition: Condition,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Condition {
    Unattached,
    Answered(Snapshot),
    /// By a signal or a debugger.
    Stopped,
    Silent,
    /// It has no session open, and so no thread that would answer.
    Finalized,
    Ended(End),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub pid: u32,
    pub socket: String,
    pub is_draining: bool,
    pub jobs: usize,
    pub jobs_served: u64,
    pub refusals: u64,
    /// The other daemons that it has lanes to, or may make them to.
    pub peers: usize,
}

pub struct Desk {
    listener: UnixListener,
    token: Token,
    /// Each with the nodes whose answers it is still due. It stays until it hangs up.
    visitors: VecDeque<(Link, Vec<Node>)>,
}

impl Desk {
    pub fn open(venue: &Venue, registry: &Registry, token: Token) -> io::Result<Desk> {
        let name = format!("{PREFIX}{:016x}", u64::from_ne_bytes(os::random()?));
        let mut listener =
            UnixListener::bind_addr(&venue.address(&name)?).context("can't listen for `outrigger status`")?;
        registry.register(&mut listener, token, Interest::READABLE)?;
        Ok(Desk { listener, token, visitors: VecDeque::new() })
    }

    /// Takes an event for the token. True if a new visitor now expects an answer from each of `nodes`.
    /// Whatever goes wrong costs only the visitor its answer.
    pub fn attend(&mut self, nodes: &[Node], registry: &Registry) -> bool {
        let mut has_come = false;
        while let Ok((socket, _)) = self.listener.accept() {
            let socket = OwnedFd::from(socket);
            if os::own_peer(&socket).is_ok()
                && let Ok(mut link) = Link::over(socket, registry, self.token)
            {
                link.send(&(version(), nodes.len()));
                self.visitors.truncate(MAX_VISITORS - 1);
                self.visitors.push_front((link, nodes.into()));
                has_come = true;
            }
        }
        self.flush(registry);
        has_come
    }

    pub fn tell(&mut self, from: Node, answer: &Answer, registry: &Registry) {
        for (link, due) in &mut self.visitors {
            due.extract_if(.., |node| *node == from).for_each(|_| link.send(answer));
        }
        self.flush(registry);
    }

    fn flush(&mut self, registry: &Registry) {
        self.visitors
            .retain_mut(|(link, _)| link.flush(registry).is_ok() && matches!(link.receive::<()>(), Ok(None)));
    }
}
