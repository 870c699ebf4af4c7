//! What the daemon does between duty cycles.
//!
//! Alone in its job it never spins: the ranks own the cores, and need it only now and then. With
//! other nodes, every message passes through it, so it stays awake for a while after each.

use std::time::{Duration, Instant};

use outrigger_proto::shm::{Doorbell, NAP, Ticket};
use serde::{Deserialize, Serialize};

use crate::job::Job;

/// How long to stay awake after the last work.
const LINGER: Duration = Duration::from_micros(400);

/// How long [`Strategy::TakeTurns`] waits for an answer before it yields: a round trip, and some more.
const TURN: Duration = Duration::from_micros(40);

/// A yield that takes this long has gone to a process that computes, for a whole time slice.
const SLOW_YIELD: Duration = Duration::from_millis(1);

/// How long we sleep in place of yielding once that has happened twice in as long, since a wake-up can
/// preempt such a process. A single one may have been a rank's start, or any hiccup of the machine.
const YIELD_BAN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Strategy {
    Sleep,
    Spin,
    Yield,
    /// We share a core with our one rank. Having yielded to us it most likely waits for what we are to
    /// bring, and an answer that came while it had the core would wait for two more switches.
    TakeTurns,
}

impl Strategy {
    pub fn of(job: &Job) -> Strategy {
        match &job.rank_cpus[..] {
            _ if job.placement.nodes() == 1 => Strategy::Sleep,
            _ if !job.crowded => Strategy::Spin,
            [bound] if !bound.is_empty() => Strategy::TakeTurns,
            _ => Strategy::Yield,
        }
    }

    /// For a process that is not bound to the job's cores.
    pub fn unbound(self) -> Strategy {
        if self == Strategy::TakeTurns { Strategy::Yield } else { self }
    }
}

struct Armed {
    ticket: Ticket,
    /// `None` once the rings have been looked at after the nap; see [`Doorbell`].
    nap_ends: Option<Instant>,
}

pub struct Idle {
    strategy: Strategy,
    doorbell: Doorbell,
    armed: Option<Armed>,
    last_work: Instant,
    lingering: bool,
    no_yield_until: Instant,
    /// Until then, a slow yield is a second one.
    wary_until: Instant,
    turn_ends: Instant,
}

impl Idle {
    pub fn new(strategy: Strategy, doorbell: Doorbell) -> Idle {
        let now = Instant::now();
        Idle {
            strategy,
            doorbell,
            armed: None,
            last_work: now,
            lingering: false,
            no_yield_until: now,
            wary_until: now,
            turn_ends: now,
        }
    }

    /// How long the next poll may block. The rings must have been read since the last call.
    pub fn timeout(&mut self, work: usize) -> Option<Duration> {
        let now = Instant::now();
        if work > 0 {
            self.last_work = now;
        }
        self.lingering =
            self.strategy != Strategy::Sleep && now < self.last_work + LINGER && now >= self.no_yield_until;
        if self.lingering {
            // Spares the ranks a system call.
            if self.armed.take().is_some() {
                self.doorbell.disarm();
            }
            return Some(Duration::ZERO);
        }
        // Work may have filled a ring, whose reader can miss that just as a writer can miss the doorbell.
        match self.armed.as_mut().filter(|armed| work == 0 && !self.doorbell.has_rung(armed.ticket)) {
            Some(Armed { nap_ends, .. }) => {
                let left = nap_ends.map(|end| end.saturating_duration_since(now));
                nap_ends.take_if(|end| *end <= now);
                left
            }
            None => {
                self.armed = Some(Armed { ticket: self.doorbell.arm(), nap_ends: Some(now + NAP) });
                Some(Duration::ZERO)
            }
        }
    }

    /// Ends a cycle, in which a rank may have been `roused`. On a crowded machine, the ranks get their turn.
    pub fn pause(&mut self, work: usize, roused: bool) {
        if !self.lingering || self.strategy == Strategy::Spin {
            return;
        }
        let before = Instant::now();
        if self.strategy == Strategy::TakeTurns && work > 0 {
            self.turn_ends = if roused { before } else { before + TURN };
        }
        if before >= self.turn_ends {
            rustix::thread::sched_yield();
            let after = Instant::now();
            if after - before > SLOW_YIELD {
                if before < self.wary_until {
                    self.no_yield_until = after + YIELD_BAN;
                }
                self.wary_until = after.max(self.no_yield_until) + YIELD_BAN;
            }
        }
    }
}
