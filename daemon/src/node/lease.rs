//! The node's lease: for how long its ranks may run without a sign of the head.
//!
//! It guards against a partition, and not against a head that is stopped or slow. So a daemon on the head's
//! host never loses it, and any other keeps it for as long as that host answers the [`KeepAlive`].

use std::time::Duration;

use outrigger_proto::detector::{Grant, HeartbeatMonitor, Renewal};

use crate::job::{LaunchTree, Ticker, Timeouts};
use crate::os::KeepAlive;

pub struct Lease {
    pub ticker: Ticker,
    timeouts: Timeouts,
    /// In ticks.
    length: u32,
    keep_alive: Option<KeepAlive>,
    monitor: HeartbeatMonitor,
    /// As of the last tick.
    pub reaches_head: bool,
    /// That of the last tick. It goes to the head once the relay has added the nodes that it suspects.
    renewal: Option<Renewal>,
}

impl Lease {
    /// `keep_alive` is `None` on the head's host.
    pub fn new(timeouts: Timeouts, tree: LaunchTree, keep_alive: Option<KeepAlive>) -> Lease {
        Lease {
            ticker: timeouts.ticker(),
            timeouts,
            length: timeouts.remote_lease(tree),
            keep_alive,
            monitor: HeartbeatMonitor::default(),
            reaches_head: true,
            renewal: None,
        }
    }

    /// Counts a tick. False if the lease has run out.
    pub fn tick(&mut self) -> bool {
        let silence = self.keep_alive.as_ref().map_or(Some(Duration::ZERO), KeepAlive::silence);
        self.reaches_head = silence.is_some_and(|silence| silence <= KeepAlive::LAG);
        silence.into_iter().for_each(|silence| self.monitor.reached(self.timeouts.ticks(silence).into()));
        self.renewal = self.monitor.tick(self.length, &[], |_, _| ());
        self.renewal.is_some()
    }

    pub fn renewal(&mut self, of_traffic: Renewal) -> Option<Renewal> {
        self.renewal.take().map(|ours| ours.with_suspects_of(of_traffic))
    }

    pub fn granted(&mut self, grant: Grant) {
        self.monitor.granted(grant);
    }
}
