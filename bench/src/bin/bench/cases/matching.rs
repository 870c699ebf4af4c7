//! Matching behind long queues. Each queued message has a tag of its own, and they are matched from the
//! back, which is the worst order for a list.

use outrigger::{Comm, SendMode, scope};

use super::Axis::Counts;
use super::message::{latency, partner, wait_for};
use super::{Axis, Case, Point, Samples, case};
use crate::payload::expect;
use crate::sampler::{Outcome, Sampler};

const DEPTHS: &[Axis] = &[Counts(u64::MAX)];

pub const CASES: &[Case] = &[
    case(
        "past-posted",
        DEPTHS,
        "8 bytes one way, while so many other receives are posted",
        |sampler, point| past(sampler, point, Queue::Posted),
    ),
    case(
        "past-unexpected",
        DEPTHS,
        "8 bytes one way, while so many other messages wait",
        |sampler, point| past(sampler, point, Queue::Unexpected),
    ),
    case(
        "drain-posted",
        DEPTHS,
        "Each of so many posted receives, matched last to first",
        |sampler, point| drain(sampler, point, Queue::Posted),
    ),
    case(
        "drain-unexpected",
        DEPTHS,
        "Each of so many waiting messages, received last to first",
        |sampler, point| drain(sampler, point, Queue::Unexpected),
    ),
    case(
        "drain-synchronous",
        DEPTHS,
        "Each of so many waiting synchronous messages, whose receives are posted at once",
        |sampler, point| drain(sampler, point, Queue::Synchronous),
    ),
];

/// A generous guess at what a queued message or receive takes.
const ENTRY_BYTES: usize = 512;
const READY: i32 = 1;
const FIRST_TAG: usize = 2;

#[derive(Clone, Copy)]
enum Queue {
    Posted,
    Unexpected,
    /// Unexpected synchronous sends, which go by rendezvous as large messages do.
    Synchronous,
}

/// How far the pair has come.
enum Moment {
    Filled,
    Drained,
}

fn tag(place: usize) -> i32 {
    (FIRST_TAG + place) as i32
}

fn meet(world: &Comm, partner: usize) -> Outcome {
    world.sendrecv(&[0u8; 0], (partner, READY), &mut [0u8; 0], (partner, READY))?;
    Ok(())
}

/// Both ranks fill a queue and then empty it, and tell `reach` of each.
fn fill_and_drain(
    world: &Comm,
    partner: usize,
    queue: Queue,
    depth: usize,
    serial: usize,
    mut reach: impl FnMut(Moment) -> Outcome,
) -> Outcome {
    let (ours, mut theirs) = (Vec::from_iter(serial..serial + depth), vec![usize::MAX; depth]);
    scope(|scope| {
        let mut requests = Vec::with_capacity(depth);
        match queue {
            Queue::Posted => {
                for (place, room) in theirs.iter_mut().enumerate() {
                    requests.push(world.irecv(scope, room, partner, tag(place))?);
                }
                meet(world, partner)?;
                reach(Moment::Filled)?;
                (0..depth).rev().try_for_each(|place| world.send(&ours[place], partner, tag(place)))?;
            }
            Queue::Synchronous => {
                for (place, data) in ours.iter().enumerate() {
                    requests.push(world.isend_in(scope, SendMode::Synchronous, data, partner, tag(place))?);
                }
                meet(world, partner)?;
                reach(Moment::Filled)?;
                for (place, room) in theirs.iter_mut().enumerate().rev() {
                    requests.push(world.irecv(scope, room, partner, tag(place))?);
                }
            }
            Queue::Unexpected => {
                for (place, data) in ours.iter().enumerate() {
                    requests.push(world.isend(scope, data, partner, tag(place))?);
                }
                meet(world, partner)?;
                reach(Moment::Filled)?;
                for (place, room) in theirs.iter_mut().enumerate().rev() {
                    world.recv(room, partner, tag(place))?;
                }
            }
        }
        wait_for(requests)?;
        reach(Moment::Drained)
    })?;
    (0..depth).try_for_each(|place| expect(format_args!("message {place}"), theirs[place], ours[place]))
}

fn past(sampler: &mut Sampler, point: &Point, queue: Queue) -> Samples {
    sampler.afford(point.count * ENTRY_BYTES)?;
    let (world, small, mut samples) = (sampler.world, Point { bytes: 8, ..*point }, None);
    let Some(partner) = partner(world, 1) else { return latency(sampler, &small) };
    fill_and_drain(world, partner, queue, point.count, 0, |moment| {
        if let Moment::Filled = moment {
            samples = Some(latency(sampler, &small)?);
        }
        Ok(())
    })?;
    Ok(samples.expect("the queues were filled"))
}

fn drain(sampler: &mut Sampler, point: &Point, queue: Queue) -> Samples {
    sampler.afford(point.count * ENTRY_BYTES)?;
    let world = sampler.world;
    sampler.measure(point.count, |watch| {
        let Some(partner) = partner(world, 1) else { return Ok(()) };
        fill_and_drain(world, partner, queue, point.count, watch.turn.serial, |moment| {
            match moment {
                Moment::Filled => watch.start(),
                Moment::Drained => watch.stop(),
            }
            Ok(())
        })
    })
}
