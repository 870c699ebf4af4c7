//! The node's lease: for how long its ranks may run without a sign of the head.
//!
//! It guards against a partition, and not against a head that is stopped or slow. So a daemon on the head's
//! host never loses it, and any other keeps it for as long as the head's host answers the [`Pulse`].

use std::time::Duration;

use outrigger_proto::detector::{Grant, Renewal, Watch};

use crate::os::Pulse;
use crate::timeouts::{Ticker, Timeouts};

pub struct Lease {
    pub ticker: Ticker,
    timeouts: Timeouts,
    pulse: Option<Pulse>,
    watch: Watch,
    /// Of the last tick. It goes to the head once the traffic has added its suspects.
    renewal: Option<Renewal>,
}

impl Lease {
    /// `pulse` is `None` on the head's host.
    pub fn new(timeouts: Timeouts, pulse: Option<Pulse>) -> Lease {
        Lease { ticker: timeouts.ticker(), timeouts, pulse, watch: Watch::default(), renewal: None }
    }

    /// Counts a tick. False if the lease has run out.
    pub fn tick(&mut self) -> bool {
        let silence = self.pulse.as_ref().map_or(Some(Duration::ZERO), Pulse::silence);
        silence.into_iter().for_each(|silence| self.watch.reached(self.timeouts.ticks(silence).into()));
        self.renewal = self.watch.tick(self.timeouts.remote_lease(), &[], |_, _| ());
        self.renewal.is_some()
    }

    pub fn renewal(&mut self, of_traffic: Renewal) -> Option<Renewal> {
        self.renewal.take().map(|ours| ours.with_suspects_of(of_traffic))
    }

    pub fn granted(&mut self, grant: Grant) {
        self.watch.granted(grant);
    }
}
