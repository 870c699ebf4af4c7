//! How long a job waits for its nodes and processes, and the ticks by which the failure detector counts time.

use std::time::{Duration, Instant};

use outrigger_proto::detector::MIN_LEASE;
use serde::{Deserialize, Serialize};

use super::tree::LaunchTree;
use crate::os::KeepAlive;

/// How many heartbeats a lease lasts, unless both are set.
const BEATS: u32 = 20;

#[derive(Clone, Copy, Debug, clap::Args, Serialize, Deserialize)]
pub struct Timeouts {
    /// How long a node may be silent, or cut off, before it is taken for dead
    #[arg(long, value_name = "SECONDS", env = "OUTRIGGER_LEASE", default_value = "10", value_parser = seconds)]
    pub lease: Duration,

    /// The time between heartbeats [default: a twentieth of the lease]
    #[arg(long, value_name = "SECONDS", env = "OUTRIGGER_HEARTBEAT", value_parser = seconds)]
    heartbeat: Option<Duration>,

    /// How long the ranks have to exit after SIGTERM, SIGINT or SIGHUP, before they are killed
    #[arg(long, value_name = "SECONDS", env = "OUTRIGGER_GRACE", default_value = "10", value_parser = seconds_or_none)]
    pub grace: Duration,

    /// How long to wait for a process that outlives its rank, unless it holds the rank's output
    #[arg(long, value_name = "SECONDS", env = "OUTRIGGER_LINGER", default_value = "15", value_parser = seconds_or_none)]
    pub linger: Duration,
}

pub fn seconds_or_none(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0 to 1000000")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 1000000")
}

impl Timeouts {
    pub fn check(&self) -> Result<(), String> {
        let Timeouts { lease, .. } = self;
        let too_short = || {
            let heartbeat = self.heartbeat();
            format!("a lease of {lease:?} is shorter than {MIN_LEASE} heartbeats of {heartbeat:?}")
        };
        (*lease >= self.heartbeat() * MIN_LEASE).then_some(()).ok_or_else(too_short)
    }

    pub fn heartbeat(&self) -> Duration {
        self.heartbeat.unwrap_or(self.lease / BEATS)
    }

    fn lease_in_ticks(&self) -> u32 {
        self.lease.div_duration_f64(self.heartbeat()).round() as u32
    }

    /// A time in ticks, rounded up.
    pub fn ticks(&self, time: Duration) -> u32 {
        time.div_duration_f64(self.heartbeat()).ceil() as u32
    }

    /// The lease of a node on another host than the head's, in ticks. It is a little longer, since an outage
    /// is seen from the last heartbeat before it until the first probe after it. A daemon whose parent vouches for it gets
    /// no grants, and sees the outage from the last probe before it.
    pub fn remote_lease(&self, tree: LaunchTree) -> u32 {
        let lags = if tree.has_branches() { 2 } else { 1 };
        self.lease_in_ticks().saturating_add(self.ticks(lags * KeepAlive::LAG) + 2)
    }

    /// How long a daemon waits for its parent or its children in the launch tree, before it goes on without them.
    pub fn tree_patience(&self) -> Duration {
        self.lease / 2
    }

    /// For how many ticks two nodes may not hear each other. TCP doubles its wait at each loss, so it may stay
    /// silent for as long again as an outage has lasted, and a second more if it was just connecting.
    pub fn lane_patience(&self) -> u32 {
        self.ticks(2 * self.lease + Duration::from_secs(1))
    }

    /// A ticker whose first tick is due at once.
    pub fn ticker(&self) -> Ticker {
        Ticker { lease: self.lease_in_ticks(), period: self.heartbeat(), next: Instant::now() }
    }
}

/// Ticks once a heartbeat. A stall of any length counts as one.
pub struct Ticker {
    /// In ticks.
    pub lease: u32,
    period: Duration,
    next: Instant,
}

impl Ticker {
    pub fn take_tick(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            let is_late = now >= self.next + self.period;
            self.next = if is_late { now } else { self.next } + self.period;
        }
        is_due
    }

    pub fn time_left(&self) -> Duration {
        self.next.saturating_duration_since(Instant::now())
    }
}
