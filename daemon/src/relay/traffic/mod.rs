//! One job's traffic on this node, and the steps of a duty cycle.
//!
//! [`data`] moves the ranks' records, and [`control`] runs the protocols. Each step has a budget for each
//! rank, so that one busy rank does not hold up the rest. What the daemon must act on comes out as a
//! [`RelayEvent`].

mod checkpoints;
mod control;
mod data;
mod seats;

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use outrigger_proto::protocol::{Departure, Protocol};
use outrigger_proto::rma::Server;
use outrigger_proto::shm::{LocalRank, NAP};
use outrigger_proto::{Members, Node, NodeProcs, Placement, Proc};
use rustc_hash::FxHashMap;

use self::checkpoints::CheckpointStore;
use self::seats::Seats;
use super::direct::DirectLanes;
use super::memory::Memory;
use super::messages::RelayEvent;
use super::other_jobs::OtherJobs;
use super::port::{Port, PortState, Wake};
use super::rdma::{RdmaContext, Transfers};
use super::replies::Replies;
use super::spec::RelaySpec;
use crate::error::explain;
use crate::job::Stage;
use crate::lanes::Lanes;

/// How much of one rank's rings is read in one duty cycle.
#[derive(Clone, Copy)]
struct Budget {
    submissions: usize,
    bytes: usize,
}

const FAIR_SHARE: Budget = Budget { submissions: 1024, bytes: 512 << 10 };
/// More than the rings hold, yet not endless: another process might still be writing them.
const EVERYTHING: Budget = Budget { submissions: 1 << 16, bytes: 16 << 20 };

pub struct Traffic {
    placement: Placement,
    /// The processes of this node.
    procs: NodeProcs,
    memory: Rc<Memory>,
    /// By seat.
    ports: Vec<Port>,
    seats: Seats,
    /// A job of one node has none, until it meets another.
    fabric: Option<Lanes>,
    direct: DirectLanes,
    other_jobs: OtherJobs,
    protocol: Protocol,
    /// Control frames of which only the first parts have come.
    partial_frames: FxHashMap<Node, Vec<u8>>,
    server: Server,
    replies: Replies,
    /// Scratch for bundling.
    bundles: Vec<u8>,
    transfers: Transfers,
    checkpoints: CheckpointStore,
    /// Scratch for the checked copy of an access's header and runs, as the rank could change the original.
    head: Vec<u8>,
    dead: Members,
    events: VecDeque<RelayEvent>,
    /// Work is left that no doorbell or event will announce.
    unfinished: bool,
    /// How many submissions have been read that no one waits for.
    routine_work: usize,
}

impl Traffic {
    pub fn new(
        spec: &RelaySpec,
        memory: Rc<Memory>,
        fabric: Option<Lanes>,
        other_jobs: OtherJobs,
    ) -> io::Result<Traffic> {
        let (node, placement) = (spec.node, spec.placement.clone());
        let protocol = Protocol::new(node, placement.clone());
        let procs = placement.numbers_on(node);
        let port = |(local, proc)| Port::new(Proc(proc), memory.segment.block(LocalRank(local)));
        let ports = procs.originals.clone().enumerate().map(port).collect::<Option<_>>();
        Ok(Traffic {
            ports: ports.ok_or_else(|| io::Error::other("the node's shared memory is in use already"))?,
            seats: Seats::default(),
            protocol,
            checkpoints: CheckpointStore::new(spec, &memory),
            server: Server::new(procs.clone(), memory.segment.update_locks(None)),
            direct: DirectLanes::new(spec.lanes, placement.clone(), spec.timeouts),
            placement,
            procs,
            memory,
            fabric,
            other_jobs,
            partial_frames: FxHashMap::default(),
            replies: Replies::default(),
            bundles: Vec::new(),
            transfers: Transfers::default(),
            head: Vec::new(),
            dead: Members::default(),
            events: VecDeque::new(),
            unfinished: false,
            routine_work: 0,
        })
    }

    pub fn fabric(&mut self) -> Option<&mut Lanes> {
        self.fabric.as_mut()
    }

    pub fn raise(&mut self, event: RelayEvent) {
        self.events.push_back(event);
    }

    pub fn take_event(&mut self) -> Option<RelayEvent> {
        loop {
            match self.events.pop_front()? {
                // The head has no say over the nodes of another job.
                RelayEvent::Unreachable { node, .. } if node.0 >= self.placement.nodes() => {
                    self.lose_foreign(node)
                }
                event => return Some(event),
            }
        }
    }

    /// Whether the daemon must run another cycle before it sleeps.
    pub fn take_unfinished(&mut self) -> bool {
        std::mem::take(&mut self.unfinished)
    }

    pub fn take_routine_work(&mut self) -> usize {
        std::mem::take(&mut self.routine_work)
    }

    /// How soon the daemon must run another cycle, even if nothing wakes it.
    pub fn time_left(&self) -> Option<Duration> {
        self.server.has_deferred().then_some(NAP)
    }

    /// Whether every rank that still runs has written to the daemon since it was last woken.
    pub fn all_ranks_await_answers(&self) -> bool {
        self.ports.iter().all(|port| port.awaits_answer || port.state == PortState::Closed)
    }

    pub fn attach(&mut self, proc: Proc) {
        let local = self.local(proc);
        self.ports[local].state = PortState::Attached;
    }

    /// Reads all that an ended rank has left in its rings, and sends its data on. If it `has_failed`,
    /// a session that it dropped on the way out does not count as finalized.
    pub fn detach(&mut self, proc: Proc, has_failed: bool) -> Stage {
        let local = self.local(proc);
        let stage = match self.ports[local].state {
            PortState::Expected => Stage::Unattached,
            PortState::Attached if has_failed && self.ports[local].has_dropped_a_session() => Stage::Open,
            PortState::Attached if !self.ports[local].has_mpi_open() => Stage::Finalized,
            _ => Stage::Open,
        };
        self.ports[local].is_leaving = true;
        self.serve_rank(local, EVERYTHING);
        self.ports[local].close();
        self.direct.close_all_of(proc);
        self.pass_on_lane_news();
        if has_failed || stage == Stage::Open {
            self.ports.iter().for_each(Port::wake_sleepers);
        }
        self.fabric().map(Lanes::flush);
        stage
    }

    /// Lets the job know of a rank that has been detached.
    pub fn depart(&mut self, proc: Proc, how: Departure) {
        if matches!(how, Departure::Died) {
            self.transfers.cancel_dead_rank(self.local(proc));
        } else {
            self.seats.note_finished(proc);
        }
        self.checkpoints.depart(proc, how);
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
        // Data first, so that a rank's last messages tend to arrive before the news of its death.
        let work = self.receive_data() + self.receive_frames();
        while let Some((node, error)) = self.fabric().and_then(Lanes::take_lost) {
            self.rdma().end_transfers_with(node);
            self.events.push_back(RelayEvent::Unreachable { node, cause: explain(&error) });
        }
        while let Some((node, name, socket)) = self.fabric().and_then(Lanes::take_socket) {
            let is_on_device = self.fabric().is_some_and(|fabric| !fabric.is_on_tcp(node));
            self.direct.take_socket((node, is_on_device), name, socket);
        }
        work + self.pass_on()
    }

    fn serve_each(&mut self, budget: Budget) -> usize {
        (0..self.ports.len()).map(|local| self.serve_rank(local, budget)).sum()
    }

    fn serve_rank(&mut self, local: usize, budget: Budget) -> usize {
        if self.ports[local].state != PortState::Attached {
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
                self.events.push_back(RelayEvent::Corrupt { proc: port.proc, how });
                1
            }
        }
    }

    /// Acts on all that has been read, and ends the batch. Returns the work done.
    fn pass_on(&mut self) -> usize {
        self.advance_protocol();
        self.advance_checkpoints();
        self.pass_on_lane_news();
        let moved = self.rdma().advance();
        self.vacate_seats();
        self.send_replies();
        let written = self.fabric().map_or(0, Lanes::flush);
        let rung: usize = self.ports.iter_mut().map(Port::ring).sum();
        moved + written + rung
    }

    #[inline]
    fn rdma(&mut self) -> RdmaContext<'_> {
        let Traffic { transfers, placement, procs, protocol, dead, memory, ports, server, fabric, .. } = self;
        let (universe, pools) = (protocol.universe(), &memory.pools);
        RdmaContext { transfers, placement, procs, universe, dead, pools, ports, server, fabric }
    }

    fn local(&self, proc: Proc) -> usize {
        self.procs.seat(proc).expect("it is of this node").0
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.rdma().finish();
    }
}
