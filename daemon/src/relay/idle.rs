//! What a daemon does between duty cycles.
//!
//! In a job of one node it sleeps at once: the ranks own the cores, and need it only now and then. With other
//! nodes, messages pass through it, so it stays awake for a while after each. It spins if it has a
//! core to itself, and else yields.

use std::time::{Duration, Instant};

use outrigger_proto::attach::Crowding;
use outrigger_proto::shm::{Doorbell, NAP, Ticket, ask_for_short_slices};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::os::Cpus;

/// How long to stay awake after the last work.
const LINGER: Duration = Duration::from_micros(400);

/// How long [`Strategy::ShareCores`] waits for an answer before it yields: a round trip, and some more.
const ROUND_TRIP: Duration = Duration::from_micros(40);

/// A yield that takes this long has gone to a process that computes, for a whole time slice.
const SLOW_YIELD: Duration = Duration::from_millis(1);

/// After two slow yields within this time, the daemon sleeps for as long in place of yielding, since a
/// wake-up can preempt a process that computes. A single one may have been a rank's start, or any hiccup of
/// the machine.
const YIELD_BAN: Duration = Duration::from_millis(20);

/// How a daemon waits while more work is likely to come.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Strategy {
    Sleep,
    Spin,
    Yield,
    /// The daemon is bound to its ranks' cores. It yields, except that it keeps its core for a round trip
    /// while all of them await answers. None is likely to have a use for the core then, and an answer that
    /// arrived after a yield would wait for two more context switches.
    ShareCores,
}

impl Strategy {
    /// The strategy of the job's own daemon.
    pub fn of(job: &Job) -> Strategy {
        if job.plan.placement.nodes() == 1 {
            Strategy::Sleep
        } else if job.own.crowding == Crowding::None {
            Strategy::Spin
        } else if shares_cores(&job.own.daemon_cpus, &job.own.rank_cpus) {
            Strategy::ShareCores
        } else {
            Strategy::Yield
        }
    }

    /// The same for a standing daemon, which is not bound to the job's cores.
    pub fn unbound(self) -> Strategy {
        if self == Strategy::ShareCores { Strategy::Yield } else { self }
    }
}

/// Whether the ranks are bound, and the daemon with them. Otherwise it can't know who else waits for its core.
fn shares_cores(daemon: &Cpus, ranks: &[Cpus]) -> bool {
    ranks.iter().all(|cpus| !cpus.is_empty() && cpus.iter().all(|cpu| daemon.contains(cpu)))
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
    /// There has been work within [`LINGER`], so the daemon polls without sleeping.
    lingering: bool,
    no_yield_until: Instant,
    /// Until then, a slow yield is a second one.
    slow_yield_expires: Instant,
    /// Until then, [`Strategy::ShareCores`] does not yield.
    keep_core_until: Instant,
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
            slow_yield_expires: now,
            keep_core_until: now,
        }
    }

    /// How long the next poll may block. The rings must have been read since the last call.
    /// Some of the work is `routine`: no one waits for it, so it is no sign that more will come.
    pub fn timeout(&mut self, work: usize, routine: usize) -> Option<Duration> {
        let now = Instant::now();
        if work > routine {
            self.last_work = now;
        }
        let was_lingering = self.lingering;
        self.lingering =
            self.strategy != Strategy::Sleep && now < self.last_work + LINGER && now >= self.no_yield_until;
        // Asleep, it must preempt a rank that streams. Awake, it would then not give way when it yields.
        if self.lingering != was_lingering && self.strategy != Strategy::Spin {
            ask_for_short_slices(!self.lingering);
        }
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

    /// Call it in each cycle, with the work done since the last call. On a crowded machine it lets the ranks
    /// run.
    pub fn pause(&mut self, work: usize, all_await_answers: impl FnOnce() -> bool) {
        if !self.lingering || self.strategy == Strategy::Spin {
            return;
        }
        let before = Instant::now();
        if !self.keeps_core(before, work, all_await_answers) {
            rustix::thread::sched_yield();
            let after = Instant::now();
            if after - before > SLOW_YIELD {
                if before < self.slow_yield_expires {
                    self.no_yield_until = after + YIELD_BAN;
                }
                self.slow_yield_expires = after.max(self.no_yield_until) + YIELD_BAN;
            }
        }
    }

    fn keeps_core(&mut self, now: Instant, work: usize, all_await_answers: impl FnOnce() -> bool) -> bool {
        if self.strategy != Strategy::ShareCores || !all_await_answers() {
            self.keep_core_until = now;
        } else if work > 0 {
            self.keep_core_until = now + ROUND_TRIP;
        }
        now < self.keep_core_until
    }
}

#[cfg(test)]
mod tests {
    use outrigger_proto::shm::Segment;

    use super::*;

    fn idle(strategy: Strategy) -> Idle {
        Idle::new(strategy, Segment::create(1).unwrap().0.daemon_doorbell())
    }

    #[test]
    fn a_daemon_shares_cores_with_any_number_of_ranks_that_it_is_bound_with() {
        assert!(shares_cores(&vec![0], &[vec![0]]) && shares_cores(&vec![0, 1, 2], &[vec![0], vec![1]]));
        assert!(!shares_cores(&vec![], &[vec![]]) && !shares_cores(&vec![2], &[vec![0], vec![1]]));
    }

    #[test]
    fn it_keeps_its_core_for_a_round_trip_after_work_unless_a_rank_may_need_it() {
        let (mut idle, start) = (idle(Strategy::ShareCores), Instant::now());
        assert!(!idle.keeps_core(start, 0, || true));
        assert!(idle.keeps_core(start, 1, || true) && idle.keeps_core(start + ROUND_TRIP / 2, 0, || true));
        assert!(!idle.keeps_core(start + ROUND_TRIP, 0, || true));
        assert!(
            idle.keeps_core(start + ROUND_TRIP, 1, || true)
                && !idle.keeps_core(start + ROUND_TRIP, 1, || false)
        );
        assert!(!idle.keeps_core(start + ROUND_TRIP, 0, || true));
    }

    #[test]
    fn an_unbound_daemon_always_yields() {
        assert!(!idle(Strategy::ShareCores.unbound()).keeps_core(Instant::now(), 1, || true));
    }
}
