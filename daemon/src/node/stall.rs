//! Notices that all of this node's ranks have been blocked in MPI for long, from shared memory alone.
//!
//! It wakes no rank, and the head hears only of changes. So a job that moves costs a look now and then, however many nodes
//! it has.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mio::{Interest, Registry};
use outrigger_proto::shm::LocalRank;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::rank::Rank;
use super::source::Source;
use crate::os;
use crate::relay::Memory;

/// A stall lasts for so many intervals between looks.
const LOOKS: u32 = 4;
/// A rank computes if it has a core for more than one part in so many of the time.
const IDLE_PARTS: f64 = 20.0;

/// What stays the same while the ranks are blocked.
struct Stillness {
    /// Each rank's counts of its sleeps and of what it has read.
    counts: Vec<[u64; 2]>,
    /// The processor time of each rank, in clock ticks. It may creep.
    times: Vec<u64>,
}

pub struct StallWatch {
    interval: Duration,
    timer: Option<OwnedFd>,
    last: Option<Stillness>,
    still_intervals: u32,
}

impl StallWatch {
    pub fn new(stall: Duration) -> StallWatch {
        StallWatch { interval: stall / LOOKS, timer: None, last: None, still_intervals: 0 }
    }

    /// From now on, [`Source::StallTimer`] asks for looks. A job can do without, if there is no descriptor to spare.
    pub fn start(&mut self, registry: &Registry) {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK).ok();
        let token = Source::StallTimer.into();
        self.timer = timer.filter(|timer| os::watch(registry, timer, token, Interest::READABLE).is_ok());
        self.wind_up();
    }

    /// Each interval starts at a look, so that one which is late does not shorten the next.
    fn wind_up(&self) {
        if let (Some(timer), Ok(it_value)) = (&self.timer, self.interval.try_into()) {
            let time = Itimerspec { it_interval: Default::default(), it_value };
            // It fails only for a bad time.
            let _ = timerfd_settime(timer, TimerfdTimerFlags::empty(), &time);
        }
    }

    /// Whether the ranks are blocked, if that has changed.
    pub fn look(&mut self, ranks: &[Rank], memory: &Memory) -> Option<bool> {
        self.wind_up();
        let (was_blocked, now) = (self.still_intervals >= LOOKS, Stillness::of(ranks, memory));
        let ticks = self.interval.as_secs_f64() * rustix::param::clock_ticks_per_second() as f64;
        let allowance = (ticks / IDLE_PARTS).ceil() as u64;
        let is_still = self.last.as_ref().zip(now.as_ref()).is_some_and(|(last, now)| {
            last.counts == now.counts
                && last.times.iter().zip(&now.times).all(|(last, now)| *now <= last + allowance)
        });
        (self.last, self.still_intervals) =
            (now, if is_still { self.still_intervals.saturating_add(1) } else { 0 });
        Some(self.still_intervals >= LOOKS).filter(|is_blocked| *is_blocked != was_blocked)
    }
}

impl Stillness {
    /// `None` unless each rank has a wait that sleeps, or has ended.
    fn of(ranks: &[Rank], memory: &Memory) -> Option<Stillness> {
        let alive = || ranks.iter().enumerate().filter(|(_, rank)| rank.end().is_none());
        let counts = |(local, _)| {
            let block = memory.segment.block(LocalRank(local));
            Some(block.sleeps().load(Relaxed))
                .filter(|&sleeps| sleeps != 0)
                .map(|sleeps| [sleeps, block.reads()])
        };
        let counts = alive().map(counts).collect::<Option<_>>()?;
        let times = alive().map(|(_, rank)| rank.pid().and_then(processor_time).unwrap_or(0)).collect();
        Some(Stillness { counts, times })
    }
}

fn processor_time(pid: u32) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The times in user and in system mode are the 12th and 13th fields after the name, which may hold any character.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}
