//! The relay: it moves one job's records between this node's rings and the lanes to other nodes, and runs the
//! control protocols for the node.
//!
//! It runs in the job's own daemon or in a standing one, and knows nothing of processes. The code that keeps
//! the ranks' processes sends it [`RelayRequest`]s and gets [`RelayEvent`]s, and so works alike with both.
//!
//! Whatever the relay reads from a ring or a lane is copied and checked before it is used. It never waits for
//! a rank.

pub(crate) mod bundle;
mod direct;
mod idle;
mod memory;
mod messages;
mod other_jobs;
mod port;
mod quota;
mod rdma;
mod replies;
mod spec;
mod traffic;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use mio::Registry;

use self::idle::Idle;
pub use self::idle::Strategy;
pub use self::memory::Memory;
pub use self::messages::{RelayEvent, RelayRequest};
use self::other_jobs::OtherJobs;
pub use self::spec::RelaySpec;
use self::traffic::Traffic;
use crate::job::Ticker;
use crate::lanes::{Lanes, NodeAddress};

/// One job's [`Traffic`], and the duty cycle that drives it.
pub struct Relay {
    traffic: Traffic,
    memory: Rc<Memory>,
    idle: Idle,
    /// A job of one node has no lease to tick for. This ticks in its place while other jobs are connected.
    ticker: Ticker,
    /// The work that the last cycle did from the lanes, and from the rings.
    received: usize,
    sent: usize,
    /// A request has come since the last cycle, and may have left work.
    is_behind: bool,
}

impl Relay {
    /// Takes the daemon's end of every ring in `memory`, which succeeds only once for any memory. So a job
    /// falls back from a standing daemon to its own only before that daemon has made the relay.
    pub fn new(
        spec: &RelaySpec,
        memory: Rc<Memory>,
        mut lanes: Option<Lanes>,
        addresses: &[NodeAddress],
        registry: &Registry,
    ) -> io::Result<Relay> {
        lanes.iter_mut().try_for_each(|lanes| lanes.introduce(spec.node, addresses, &spec.key))?;
        let other_jobs = OtherJobs::new(&spec.key, addresses, spec.fabric, spec.timeouts, registry)?;
        let mut traffic = Traffic::new(spec, memory.clone(), lanes, other_jobs)?;
        traffic.open_lanes(spec.node);
        Ok(Relay {
            ticker: spec.timeouts.ticker(),
            traffic,
            idle: Idle::new(spec.strategy, memory.segment.daemon_doorbell()),
            memory,
            received: 0,
            sent: 0,
            is_behind: false,
        })
    }

    pub fn lanes(&mut self) -> Option<&mut Lanes> {
        self.traffic.fabric()
    }

    pub fn handle(&mut self, request: RelayRequest) {
        self.is_behind = true;
        match request {
            RelayRequest::Attach(proc) => self.traffic.attach(proc),
            RelayRequest::Detach { proc, has_failed } => {
                let stage = self.traffic.detach(proc, has_failed);
                self.traffic.raise(RelayEvent::Detached { proc, stage });
            }
            RelayRequest::Depart(proc, how) => self.traffic.depart(proc, how),
            RelayRequest::Tick { lease } => {
                let renewal = self.traffic.tick(lease);
                self.traffic.raise(RelayEvent::Ticked(renewal));
            }
            RelayRequest::Grant(grant) => self.traffic.granted(grant),
            RelayRequest::NodeDead(node) => self.traffic.mark_dead(node),
            RelayRequest::Seat(proc) => self.traffic.seat(proc),
            RelayRequest::Verdict(verdict) => self.traffic.take_verdict(&verdict),
            RelayRequest::Leave => self.traffic.announce_end(),
        }
    }

    pub fn take_event(&mut self) -> Option<RelayEvent> {
        self.traffic.take_event()
    }

    /// One duty cycle, between two polls.
    pub fn cycle(&mut self) {
        self.is_behind = false;
        if self.traffic.watches_alone() && self.ticker.take_tick() {
            self.traffic.tick(u32::MAX);
        }
        self.received = self.traffic.serve_fabric();
        self.idle.pause(self.sent + self.received, || self.traffic.all_ranks_await_answers());
        self.sent = self.traffic.serve_ranks();
        if let Some(lanes) = self.traffic.fabric().filter(|_| self.sent + self.received > 0) {
            self.memory.publish([lanes.sent, lanes.received]);
        }
    }

    /// How long the next poll may block. Call it once after each cycle.
    pub fn timeout(&mut self) -> Option<Duration> {
        let idle = self.idle.timeout(self.received + self.sent, self.traffic.take_routine_work());
        if self.traffic.take_unfinished() || self.is_behind || idle == Some(Duration::ZERO) {
            return Some(Duration::ZERO);
        }
        let tick = self.traffic.watches_alone().then(|| self.ticker.time_left());
        let timers = [idle, tick, self.traffic.time_left()];
        timers.into_iter().flatten().chain(self.traffic.fabric().and_then(Lanes::arm)).min()
    }
}
