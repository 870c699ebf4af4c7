//! One job's traffic on this node, between the ranks' rings and the fabric.
//!
//! This part of the daemon knows nothing of processes or descriptors. Whatever it reads from a ring or
//! a lane is copied and checked before it is used. What the rest of the daemon must act on comes out
//! as an [`Incident`].

mod abroad;
mod bundle;
mod control;
mod data;
mod direct;
mod port;
mod quota;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use outrigger_proto::detector::Renewal;
use outrigger_proto::protocol::{Departure, Protocol};
use outrigger_proto::rma::Server;
use outrigger_proto::shm::{LocalRank, NAP};
use outrigger_proto::{Members, Node, Placement, Proc};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::abroad::Abroad;
use self::data::Replies;
use self::direct::Transfers;
use self::port::{Port, State, Wake};
use super::memory::Memory;
use crate::fabric::Lanes;
use crate::job::Stage;

/// How much of one rank's rings is read in one duty cycle.
#[derive(Clone, Copy)]
struct Budget {
    submissions: usize,
    bytes: usize,
}

const FAIR_SHARE: Budget = Budget { submissions: 1024, bytes: 512 << 10 };
/// More than the rings hold, yet not endless: another process might still be writing them.
const EVERYTHING: Budget = Budget { submissions: 1 << 16, bytes: 16 << 20 };

#[derive(Serialize, Deserialize)]
pub enum Incident {
    Detached {
        proc: Proc,
        stage: Stage,
    },
    /// What to ask of the head. `None` once the lease has run out.
    Ticked(Option<Renewal>),
    Spawn(Box<outrigger_proto::spawn::Spawn>),
    /// The rank has broken the rules of its rings, which are no longer read.
    Corrupt {
        proc: Proc,
        how: String,
    },
    Unreachable {
        node: Node,
        cause: String,
    },
}

pub struct Traffic {
    placement: Placement,
    /// The processes of this node.
    procs: Range<u32>,
    memory: Rc<Memory>,
    ports: Vec<Port>,
    /// A job of one node has none, until it meets another.
    fabric: Option<Lanes>,
    pub abroad: Abroad,
    protocol: Protocol,
    /// Control frames of which only the first parts have come.
    partial_frames: FxHashMap<Node, Vec<u8>>,
    server: Server,
    replies: Replies,
    /// Scratch for bundling.
    bundles: Vec<u8>,
    transfers: Transfers,
    /// The checked copy of the start of an access that is being sent.
    head: Vec<u8>,
    dead: Members,
    incidents: VecDeque<Incident>,
    /// Work is left that no doorbell or event will announce.
    unfinished: bool,
    roused: bool,
}

impl Traffic {
    pub fn new(
        node: Node,
        placement: Placement,
        memory: Rc<Memory>,
        mut fabric: Option<Lanes>,
        abroad: Abroad,
    ) -> io::Result<Traffic> {
        let protocol = Protocol::new(node, placement.clone());
        if let Some(fabric) = &mut fabric {
            control::open_lanes(fabric, protocol.neighbours().filter(|&peer| peer > node));
        }
        let procs = placement.procs_on(node);
        let port = |(local, proc)| Port::new(Proc(proc), memory.segment.block(LocalRank(local)));
        let ports = procs.clone().enumerate().map(port).collect::<Option<_>>();
        Ok(Traffic {
            ports: ports.ok_or_else(|| io::Error::other("the node's shared memory is in use already"))?,
            protocol,
            server: Server::new(procs.clone()),
            placement,
            procs,
            memory,
            fabric,
            abroad,
            partial_frames: FxHashMap::default(),
            replies: Replies::default(),
            bundles: Vec::new(),
            transfers: Transfers::default(),
            head: Vec::new(),
            dead: Members::default(),
            incidents: VecDeque::new(),
            unfinished: false,
            roused: false,
        })
    }

    pub fn fabric(&mut self) -> Option<&mut Lanes> {
        self.fabric.as_mut()
    }

    pub fn raise(&mut self, incident: Incident) {
        self.incidents.push_back(incident);
    }

    pub fn take_incident(&mut self) -> Option<Incident> {
        loop {
            match self.incidents.pop_front()? {
                // The head has no say over the nodes of another job.
                Incident::Unreachable { node, .. } if node.0 >= self.placement.nodes() => {
                    self.lose_foreign(node)
                }
                incident => return Some(incident),
            }
        }
    }

    /// Whether the daemon must run another cycle before it sleeps.
    pub fn take_unfinished(&mut self) -> bool {
        std::mem::take(&mut self.unfinished)
    }

    /// How soon the daemon must run another cycle, even if nothing wakes it.
    pub fn time_left(&self) -> Option<Duration> {
        self.server.has_deferred().then_some(NAP)
    }

    /// Whether any rank has been given something to do since the last call.
    pub fn take_roused(&mut self) -> bool {
        std::mem::take(&mut self.roused)
    }

    pub fn attach(&mut self, proc: Proc) {
        let local = self.local(proc);
        self.ports[local].state = State::Attached;
    }

    /// Reads all that an ended rank has left in its rings, and sends its data on. If it `has_failed`,
    /// a session that it dropped on the way out does not count as finalized.
    pub fn detach(&mut self, proc: Proc, has_failed: bool) -> Stage {
        let local = self.local(proc);
        let stage = match self.ports[local].state {
            State::Expected => Stage::Unattached,
            State::Attached if has_failed && self.ports[local].has_dropped_a_session() => Stage::Open,
            State::Attached if !self.ports[local].has_mpi_open() => Stage::Finalized,
            _ => Stage::Open,
        };
        self.ports[local].is_leaving = true;
        self.serve_rank(local, EVERYTHING);
        self.ports[local].close();
        if has_failed || stage == Stage::Open {
            self.ports.iter().for_each(Port::wake_sleepers);
        }
        self.fabric().map(Lanes::flush);
        stage
    }

    /// Lets the job know of a rank that has been detached.
    pub fn depart(&mut self, proc: Proc, how: Departure) {
        if matches!(how, Departure::Died) {
            self.transfers.wind_up(self.local(proc));
        }
        self.protocol.depart(proc, how);
    }

    /// The half of a duty cycle that starts from the ranks' rings. Returns the work done.
    pub fn serve_ranks(&mut self) -> usize {
        let read = self.serve_each(FAIR_SHARE);
        let granted = self.server.retry(&self.memory.pools, &mut self.replies);
        read + usize::from(granted) + self.pass_on()
    }

    /// The half of a duty cycle that starts from the lanes. Returns the work done.
    pub fn serve_fabric(&mut self) -> usize {
        // What comes now may answer a record that was read just after its sender's submissions. An
        // exposure submitted in between must be known first.
        let submitted = self.serve_each(Budget { bytes: 0, ..FAIR_SHARE });
        // Data first, so that a rank's last messages tend to arrive before the news of its death.
        let work = submitted + self.receive_data() + self.receive_frames();
        while let Some((node, error)) = self.fabric().and_then(Lanes::take_lost) {
            self.end_transfers_with(node);
            self.incidents.push_back(Incident::Unreachable { node, cause: crate::explain(&error) });
        }
        work + self.pass_on()
    }

    fn serve_each(&mut self, budget: Budget) -> usize {
        (0..self.ports.len()).map(|local| self.serve_rank(local, budget)).sum()
    }

    fn serve_rank(&mut self, local: usize, budget: Budget) -> usize {
        if self.ports[local].state != State::Attached {
            return 0;
        }
        let read = self
            .take_submissions(local, budget.submissions)
            .and_then(|work| Ok(work + self.send_data(local, budget.bytes).map_err(|how| how.to_string())?));
        let port = &mut self.ports[local];
        match read {
            Ok(work) => {
                let has_room = self.fabric.is_some() && !port.is_held;
                if port.submissions.take_stalled() | (has_room && port.outbound.take_stalled()) {
                    port.wake(Wake::All);
                }
                let moved = port.catch_up();
                // What has moved may have been all that kept the rank's requests waiting.
                self.unfinished |= port.is_held && moved > 0;
                work + moved
            }
            Err(how) => {
                port.close();
                self.incidents.push_back(Incident::Corrupt { proc: port.proc, how });
                1
            }
        }
    }

    /// Acts on all that has been read, and ends the batch. Returns the work done.
    fn pass_on(&mut self) -> usize {
        self.advance_protocol();
        let moved = self.advance_transfers();
        self.send_replies();
        let written = self.fabric().map_or(0, Lanes::flush);
        let rung: usize = self.ports.iter_mut().map(Port::ring).sum();
        self.roused |= rung > 0;
        moved + written + rung
    }

    fn local(&self, proc: Proc) -> usize {
        (proc.0 - self.procs.start) as usize
    }
}
