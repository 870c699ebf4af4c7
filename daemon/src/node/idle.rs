//! What the daemon does between duty cycles.
//!
//! Alone in its job it never spins: the ranks own the cores, and need it only now and then. With
//! other nodes, every message passes through it, so it stays awake for a while after each.

use std::time::{Duration, Instant};

use outrigger_proto::shm::{Bell, NAP, Ticket};

/// How long to stay awake after the last work.
const LINGER: Duration = Duration::from_micros(400);

/// A yield that takes this long has gone to a process that computes, for a whole time slice.
const SLOW_YIELD: Duration = Duration::from_millis(1);

/// How long we then sleep in place of yielding, since a wake-up can preempt such a process.
const YIELD_BAN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    Sleep,
    Spin,
    Yield,
}

struct Armed {
    ticket: Ticket,
    /// `None` once the rings have been looked at after the nap; see [`Bell`].
    nap_ends: Option<Instant>,
}

pub struct Idle {
    strategy: Strategy,
    bell: Bell,
    armed: Option<Armed>,
    last_work: Instant,
    lingering: bool,
    no_yield_until: Instant,
}

impl Idle {
    pub fn new(strategy: Strategy, bell: Bell) -> Idle {
        let now = Instant::now();
        Idle { strategy, bell, armed: None, last_work: now, lingering: false, no_yield_until: now }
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
                self.bell.disarm();
            }
            return Some(Duration::ZERO);
        }
        match self.armed.as_mut().filter(|armed| !self.bell.has_rung(armed.ticket)) {
            Some(Armed { nap_ends, .. }) => {
                let left = nap_ends.map(|end| end.saturating_duration_since(now));
                nap_ends.take_if(|end| *end <= now);
                left
            }
            None => {
                self.armed = Some(Armed { ticket: self.bell.arm(), nap_ends: Some(now + NAP) });
                Some(Duration::ZERO)
            }
        }
    }

    /// Ends a cycle. On a crowded machine, the ranks that it gave work get their turn.
    pub fn pause(&mut self) {
        if self.lingering && self.strategy == Strategy::Yield {
            let before = Instant::now();
            rustix::thread::sched_yield();
            let after = Instant::now();
            if after - before > SLOW_YIELD {
                self.no_yield_until = after + YIELD_BAN;
            }
        }
    }
}
