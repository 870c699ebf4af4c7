//! Drives one job's [`Traffic`], in the job's own daemon or in a standing one.
//!
//! The part of the daemon that keeps the ranks' processes reaches it only by [`Request`]s and hears from it
//! only by [`Incident`]s, so it need not know which.

use std::rc::Rc;
use std::time::Duration;

use outrigger_proto::detector::Grant;
use outrigger_proto::protocol::Departure;
use outrigger_proto::{Node, Proc};
use serde::{Deserialize, Serialize};

use super::idle::{Idle, Strategy};
use super::memory::Memory;
use super::traffic::{Incident, Traffic};
use crate::fabric::Lanes;
use crate::timeouts::Ticker;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Attach(Proc),
    /// Answered by [`Incident::Detached`], after all that the rank's rings gave rise to.
    Detach {
        proc: Proc,
        has_failed: bool,
    },
    Depart(Proc, Departure),
    /// Answered by [`Incident::Ticked`].
    Tick {
        lease: u32,
    },
    Grant(Grant),
    Bury(Node),
    /// The whole job is over.
    Leave,
}

pub struct Carrier {
    traffic: Traffic,
    memory: Rc<Memory>,
    idle: Idle,
    /// For when no ticks are requested, yet other jobs are to be watched.
    ticker: Ticker,
    /// In the last cycle.
    received: usize,
    sent: usize,
    /// What has been asked since then may have left work.
    is_behind: bool,
}

impl Carrier {
    pub fn new(traffic: Traffic, memory: Rc<Memory>, strategy: Strategy) -> Carrier {
        Carrier {
            ticker: traffic.abroad.timeouts.ticker(),
            traffic,
            idle: Idle::new(strategy, memory.segment.daemon_doorbell()),
            memory,
            received: 0,
            sent: 0,
            is_behind: false,
        }
    }

    pub fn lanes(&mut self) -> Option<&mut Lanes> {
        self.traffic.fabric()
    }

    pub fn obey(&mut self, request: Request) {
        self.is_behind = true;
        match request {
            Request::Attach(proc) => self.traffic.attach(proc),
            Request::Detach { proc, has_failed } => {
                let stage = self.traffic.detach(proc, has_failed);
                self.traffic.raise(Incident::Detached { proc, stage });
            }
            Request::Depart(proc, how) => self.traffic.depart(proc, how),
            Request::Tick { lease } => {
                let renewal = self.traffic.tick(lease);
                self.traffic.raise(Incident::Ticked(renewal));
            }
            Request::Grant(grant) => self.traffic.granted(grant),
            Request::Bury(node) => self.traffic.bury(node),
            Request::Leave => self.traffic.take_leave(),
        }
    }

    pub fn take_incident(&mut self) -> Option<Incident> {
        self.traffic.take_incident()
    }

    /// One duty cycle, between two polls.
    pub fn cycle(&mut self) {
        self.is_behind = false;
        if self.traffic.watches_alone() && self.ticker.take_tick() {
            self.traffic.tick(u32::MAX);
        }
        self.received = self.traffic.serve_fabric();
        self.idle.pause(self.sent + self.received, self.traffic.take_roused());
        self.sent = self.traffic.serve_ranks();
        if let Some(lanes) = self.traffic.fabric().filter(|_| self.sent + self.received > 0) {
            self.memory.publish([lanes.sent, lanes.received]);
        }
    }

    /// How long the next poll may block. Call it once after each cycle.
    pub fn timeout(&mut self) -> Option<Duration> {
        let idle = self.idle.timeout(self.received + self.sent);
        if self.traffic.take_unfinished() || self.is_behind || idle == Some(Duration::ZERO) {
            return Some(Duration::ZERO);
        }
        let tick = self.traffic.watches_alone().then(|| self.ticker.time_left());
        let timers = [idle, tick, self.traffic.time_left()];
        timers.into_iter().flatten().chain(self.traffic.fabric().and_then(Lanes::arm)).min()
    }
}
