//! What a nonblocking operation costs a program that has other things to do between its start and its wait.
//!
//! Computing is a fixed amount of the thread's processor time. So if the library's progress takes the core
//! from the program, that counts as cost. A sleeping program leaves the core free.

use std::thread;
use std::time::Duration;

use outrigger::{Blocking, Immediate, Info, Op, Request, Result, Window, scope};
use rustix::time::ClockId;

use super::Axis::{self, Items};
use super::lifecycle::{member, use_and_free, use_window};
use super::message::partner;
use super::window::locking;
use super::{Case, Point, Samples, case};
use crate::clock::{self, Clock};
use crate::payload::{Numbers, Payload, Turn};
use crate::sampler::{Outcome, Sampler};
use crate::watch::Watch;

const SIZED: &[Axis] = &[Axis::Meanwhile, Items(size_of::<f32>())];
const PLAIN: &[Axis] = &[Axis::Meanwhile];

pub const CASES: &[Case] = &[
    case("overlap-message", SIZED, "What a message from the first rank to the last costs either", message),
    case("overlap-allreduce", SIZED, "What a nonblocking sum of floats costs", allreduce),
    case("overlap-split", PLAIN, "What a nonblocking split costs", |sampler, point| {
        let world = sampler.world;
        overlapping(sampler, point, |around| {
            use_and_free(member(around.run(|| world.isplit(Immediate, Some(0), 0))?)?, world.size())
        })
    }),
    case("overlap-window", PLAIN, "What a nonblocking allocation of a window costs", |sampler, point| {
        let world = sampler.world;
        overlapping(sampler, point, |around| {
            let window = around.run(|| Window::iallocate(Immediate, world, 64 << 10, 1, &Info::new()))?;
            use_window(&window, around.watch.turn.serial, [0, 0])?;
            Ok(window.ifree(Blocking)?)
        })
    }),
    case(
        "busy-target",
        PLAIN,
        "A locked fetch-and-add on the private memory of a rank that waits, computes or sleeps",
        busy_target,
    ),
];

/// The least time for which a program is away.
const AWAY_NS: i64 = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Meanwhile {
    Nothing,
    Computing,
    Sleeping,
}

impl Meanwhile {
    pub const ALL: [(&str, Meanwhile); 3] = [
        ("alone", Meanwhile::Nothing),
        ("computing", Meanwhile::Computing),
        ("sleeping", Meanwhile::Sleeping),
    ];

    /// Stays away for about so long, and tells how long that was.
    fn spend(self, nanoseconds: i64) -> i64 {
        let clock = match self {
            Meanwhile::Nothing => return 0,
            Meanwhile::Computing => ClockId::ThreadCPUTime,
            Meanwhile::Sleeping => ClockId::Monotonic,
        };
        let began = clock::read(clock);
        if self == Meanwhile::Sleeping {
            thread::sleep(Duration::from_nanos(nanoseconds as u64));
        }
        loop {
            let spent = clock::read(clock) - began;
            if spent >= nanoseconds {
                return spent;
            }
        }
    }
}

/// What the program does around an operation.
struct Around<'a> {
    watch: &'a mut Watch,
    meanwhile: Meanwhile,
    away: i64,
}

impl Around<'_> {
    fn run<'a, T: Send + 'static>(&mut self, start: impl FnOnce() -> Result<Request<'a, T>>) -> Result<T> {
        self.watch.start();
        let request = start()?;
        self.watch.discount(self.meanwhile.spend(self.away));
        let outcome = request.wait();
        self.watch.stop();
        outcome
    }
}

/// The program is away for three times as long as the operation takes alone.
fn overlapping(
    sampler: &mut Sampler,
    point: &Point,
    mut step: impl FnMut(&mut Around) -> Outcome,
) -> Samples {
    let (world, mut quickest) = (sampler.world, i64::MAX);
    for serial in 0..if point.meanwhile == Meanwhile::Nothing { 0 } else { 3 } {
        let mut watch = Watch::new(Turn { serial, is_thorough: false }, Clock::default(), None);
        world.barrier()?;
        step(&mut Around { watch: &mut watch, meanwhile: Meanwhile::Nothing, away: 0 })?;
        quickest = quickest.min(sampler.greatest(watch.end)?);
    }
    let away = quickest.saturating_mul(3).max(AWAY_NS);
    sampler.measure(1, |watch| {
        world.barrier()?;
        step(&mut Around { watch, meanwhile: point.meanwhile, away })
    })
}

fn message(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(point.bytes)?;
    let world = sampler.world;
    let Some(partner) = partner(world, 1) else { return overlapping(sampler, point, |_| Ok(())) };
    let mut payload = Payload::new(1, point.bytes, point.layout)?;
    overlapping(sampler, point, |around| {
        let turn = around.watch.turn;
        if world.rank() == 0 {
            payload.write(0, 0, turn);
            scope(|scope| around.run(|| world.isend(scope, payload.data(), partner, 0)))?;
        } else {
            let room = payload.room();
            scope(|scope| around.run(|| world.irecv(scope, room, partner, 0)))?;
        }
        payload.verify(0, 0, turn)
    })
}

fn allreduce(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(2 * point.bytes)?;
    let (world, mut operand, mut total) =
        (sampler.world, Numbers::new(1, point.bytes), Numbers::new(1, point.bytes));
    overlapping(sampler, point, |around| {
        let turn = around.watch.turn;
        operand.write(world.rank(), turn);
        let (data, room) = (Some((&operand.values).into()), &mut total.values);
        scope(|scope| around.run(|| world.iallreduce(scope, data, room, &Op::SUM)))?;
        total.verify(0, world.size(), turn)
    })
}

/// The first rank gives the last some time to leave the library.
fn busy_target(sampler: &mut Sampler, point: &Point) -> Samples {
    locking(sampler, &Point { is_private: true, ..*point }, |world| {
        world.barrier()?;
        if world.rank() == 0 {
            Meanwhile::Computing.spend(AWAY_NS / 4);
        } else if world.rank() == world.size() - 1 {
            point.meanwhile.spend(10 * AWAY_NS);
        }
        Ok(())
    })
}
