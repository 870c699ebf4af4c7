//! Takes one round of samples of one row: it warms up, decides how many to take, and merges the ranks' times.
//!
//! Every rank runs the same number of steps, even one that has no part in them. Nothing passes between
//! the ranks during a batch but what the case sends.

use outrigger::{Blocking, Comm, Op};
use outrigger_bench::results::{Histogram, PICOSECONDS_PER_NS, new_histogram};
use outrigger_bench::units;

use crate::cli::Options;
use crate::clock::Clock;
use crate::payload::Turn;
use crate::progress::Progress;
use crate::watch::{Schedule, Watch};

/// A round has so many samples however slow they are.
pub const LEAST_SAMPLES: u64 = 3;
/// Between batches the ranks merge their times, set their clocks and show progress.
const BATCH_SECONDS: f64 = 2.0;
const LARGEST_BATCH: f64 = 1e6;
/// Time for all ranks to learn of a schedule before it starts.
pub const NOTICE_NS: i64 = 5_000_000;

/// Why a row has no samples.
#[derive(Debug)]
pub enum Stop {
    /// All ranks must come to this alike.
    Skip(String),
    Fail(String),
}

impl From<outrigger::Error> for Stop {
    fn from(error: outrigger::Error) -> Stop {
        Stop::Fail(error.to_string())
    }
}

pub type Outcome<T = ()> = Result<T, Stop>;

pub struct Sampler<'a> {
    pub world: &'a Comm,
    pub options: &'a Options,
    pub progress: Progress,
    /// For the sampler's own messages.
    control: Comm,
    memory: u64,
    serial: usize,
    /// How far the last batch ended behind its schedule. The next one starts as late.
    backlog: i64,
}

impl<'a> Sampler<'a> {
    pub fn new(world: &'a Comm, options: &'a Options, memory: u64) -> outrigger::Result<Sampler<'a>> {
        let progress = Progress::new(world.rank() == 0 && !options.quiet, options.rounds);
        Ok(Sampler { world, options, progress, control: world.dup()?, memory, serial: 0, backlog: 0 })
    }

    /// Skips the row if some rank would need so much memory.
    pub fn afford(&self, bytes: usize) -> Outcome {
        if bytes as u64 > self.memory {
            return Err(Stop::Skip(format!("a rank may use {}; see --memory", units::bytes(self.memory))));
        }
        Ok(())
    }

    pub fn greatest(&self, value: i64) -> Outcome<i64> {
        let mut greatest = 0;
        self.control.allreduce(&value, &mut greatest, &Op::MAX)?;
        Ok(greatest)
    }

    /// Each `step` is one sample, of so many `operations`. Only rank 0's histogram is filled.
    pub fn measure(
        &mut self,
        operations: usize,
        mut step: impl FnMut(&mut Watch) -> Outcome,
    ) -> Outcome<Histogram> {
        let (options, seconds) = (self.options, self.options.time.as_secs_f64());
        let mut first = Watch::new(self.turn(true), Clock::default(), None);
        step(&mut first)?;
        let spans_ranks = self.greatest(first.origin)? > 0;
        let (mut each, interval) = (self.warm_up(&mut step)?, options.rate.map_or(0.0, f64::recip));
        let paced = options.rate.map(|rate| ((seconds * rate.min(each.recip())) as u64).max(LEAST_SAMPLES));
        let (mut histogram, mut taken, mut spent) = (new_histogram(), 0, 0.0);
        self.backlog = 0;
        loop {
            // A stall can make any one guess at `each` far too high, so it is made anew in every batch.
            let left = match options.samples.or(paced) {
                Some(samples) => samples - taken,
                None if spent >= 0.8 * seconds => LEAST_SAMPLES.saturating_sub(taken),
                None => (((seconds - spent) / each) as u64).max(1),
            };
            if left == 0 {
                break;
            }
            let count = left.min((BATCH_SECONDS / each.max(interval)).clamp(1.0, LARGEST_BATCH) as u64);
            let (times, took) = self.timed(count as usize, spans_ranks, &mut step)?;
            times.into_iter().for_each(|time| record(&mut histogram, time, operations));
            (taken, spent, each) = (taken + count, spent + took, took / count as f64);
            self.progress.tick();
        }
        self.untimed(1, true, &mut step)?;
        Ok(histogram)
    }

    /// Doubles the steps until they come to a tenth of the round, and tells the seconds of one.
    fn warm_up(&mut self, step: &mut impl FnMut(&mut Watch) -> Outcome) -> Outcome<f64> {
        let mut count = 1;
        loop {
            let each = self.untimed(count, false, step)?;
            let seconds = each * count as f64;
            let is_warm = match self.options.samples {
                Some(samples) => count as u64 >= samples / 10,
                None => seconds >= self.options.time.as_secs_f64() / 10.0,
            };
            if is_warm || seconds >= BATCH_SECONDS {
                return Ok(each);
            }
            self.progress.tick();
            count *= 2;
        }
    }

    #[inline(always)]
    fn turn(&mut self, is_thorough: bool) -> Turn {
        self.serial += 1;
        Turn { serial: self.serial, is_thorough: is_thorough || self.options.verify_all }
    }

    /// The seconds of one step, in the slowest rank.
    fn untimed(
        &mut self,
        count: usize,
        is_thorough: bool,
        step: &mut impl FnMut(&mut Watch) -> Outcome,
    ) -> Outcome<f64> {
        let clock = Clock::default();
        let began = clock.now();
        for _ in 0..count {
            step(&mut Watch::new(self.turn(is_thorough), clock, None))?;
        }
        Ok(self.greatest(clock.now() - began)?.max(1) as f64 / 1e9 / count as f64)
    }

    /// The samples, in rank 0, and the seconds that all steps took in the slowest rank.
    fn timed(
        &mut self,
        count: usize,
        spans_ranks: bool,
        step: &mut impl FnMut(&mut Watch) -> Outcome,
    ) -> Outcome<(Vec<i64>, f64)> {
        // Not zeroed, so that its pages are touched now.
        let mut times = vec![[-1; 2]; count];
        let rate = self.options.rate;
        let clock =
            if spans_ranks || rate.is_some() { Clock::shared(&self.control)? } else { Clock::default() };
        let first = self.greatest(clock.now())? + if self.backlog > 0 { -self.backlog } else { NOTICE_NS };
        let schedule = rate.map(|rate| Schedule { first, rate });
        let began = clock.now();
        for (sample, time) in times.iter_mut().enumerate() {
            let mut watch =
                Watch::new(self.turn(false), clock, schedule.map(|schedule| schedule.due(sample)));
            step(&mut watch)?;
            *time = [watch.origin, watch.end];
        }
        let ended = clock.now();
        // This also keeps a rank that is done early from sending its times into the others' samples.
        self.backlog = self.greatest(schedule.map_or(0, |schedule| ended - schedule.due(count)))?;
        let took = self.greatest(ended - began)?.max(1) as f64 / 1e9;
        self.control.iallreduce(Blocking, None, times.as_flattened_mut(), &Op::MAX)?;
        let samples = times.iter().filter(|_| self.world.rank() == 0).map(|[origin, end]| end - origin);
        Ok((samples.collect(), took))
    }
}

pub fn record(histogram: &mut Histogram, nanoseconds: i64, operations: usize) {
    let picoseconds = nanoseconds.max(0) as f64 * PICOSECONDS_PER_NS / operations as f64;
    histogram.record(picoseconds as u64).expect("the histogram grows");
}
