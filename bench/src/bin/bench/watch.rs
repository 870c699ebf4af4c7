//! The stopwatch with which a case times its part of one sample.
//!
//! At a fixed rate each sample has a time when it is due, and is timed from then even if it starts late.
//! So a stall counts in every sample that it holds up, which corrects for coordinated omission.

use crate::clock::Clock;
use crate::payload::Turn;

pub struct Watch {
    pub turn: Turn,
    pub clock: Clock,
    due: Option<i64>,
    began: i64,
    /// The sample is the greatest `end` among the ranks, less the greatest `origin`.
    pub origin: i64,
    pub end: i64,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub first: i64,
    /// Samples a second.
    pub rate: f64,
}

impl Schedule {
    pub fn due(self, sample: usize) -> i64 {
        self.first + (sample as f64 * 1e9 / self.rate) as i64
    }
}

impl Watch {
    #[inline(always)]
    pub fn new(turn: Turn, clock: Clock, due: Option<i64>) -> Watch {
        Watch { turn, clock, due, began: 0, origin: 0, end: 0 }
    }

    #[inline(always)]
    pub fn start(&mut self) {
        self.began = match self.due {
            Some(due) => {
                self.clock.wait_until(due);
                due
            }
            None => self.clock.now(),
        };
    }

    #[inline(always)]
    pub fn stop(&mut self) {
        self.end = self.clock.now() - self.began;
    }

    #[inline(always)]
    pub fn time<T>(&mut self, operation: impl FnOnce() -> T) -> T {
        self.start();
        let outcome = operation();
        self.stop();
        outcome
    }

    /// Leaves out time that the program spent on its own work.
    pub fn discount(&mut self, nanoseconds: i64) {
        self.began += nanoseconds;
    }

    /// Starts a sample that other ranks end, by [`Watch::effect`].
    pub fn cause(&mut self) {
        self.start();
        self.origin = self.began;
    }

    pub fn effect(&mut self) {
        self.end = self.clock.now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_counts_in_every_sample_that_it_holds_up() {
        const MS: i64 = 1_000_000;

        let clock = Clock::default();
        let schedule = Schedule { first: clock.now() + MS, rate: 1000.0 };
        for sample in 0..30 {
            let mut watch =
                Watch::new(Turn { serial: 0, is_thorough: false }, clock, Some(schedule.due(sample)));
            watch.time(|| clock.wait_until(if sample == 0 { schedule.first + 20 * MS } else { 0 }));
            assert!(watch.end >= (20 - sample as i64).max(0) * MS, "sample {sample} took {} ns", watch.end);
        }
        assert!(clock.now() >= schedule.first + 29 * MS);
    }
}
