//! Point-to-point messages. The first rank and the last are the pair, so they cross nodes if there are any.

use outrigger::{Comm, Request, Status, scope};

use super::Axis::{Layouts, Sizes};
use super::{Case, Point, Samples, case};
use crate::payload::Payload;
use crate::sampler::{Outcome, Sampler};

pub const CASES: &[Case] = &[
    case("latency", &[Layouts, Sizes], "A message one way: half of a round trip", latency),
    case("bandwidth", &[Layouts, Sizes], "Each message of a burst one way", |sampler, point| {
        bursts(sampler, point, 1, false)
    }),
    case(
        "bandwidth-both",
        &[Layouts, Sizes],
        "Each message of bursts both ways at once",
        |sampler, point| bursts(sampler, point, 1, true),
    ),
    case(
        "message-rate",
        &[Sizes],
        "Each message, while one half of the ranks sends bursts to the other",
        |sampler, point| bursts(sampler, point, sampler.world.size() / 2, false),
    ),
];

const DATA: i32 = 0;
const RECEIPT: i32 = 1;

/// How many operations a burst has: up to 64, and 4 MiB of data.
pub fn burst_length(bytes: usize) -> usize {
    ((4 << 20) / bytes.max(1)).clamp(1, 64)
}

/// This rank's partner, if the first `pairs` ranks are paired with the last.
pub fn partner(comm: &Comm, pairs: usize) -> Option<usize> {
    let (rank, distance) = (comm.rank(), comm.size() - pairs);
    if rank < pairs { Some(rank + distance) } else { rank.checked_sub(distance) }
}

pub fn latency(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(2 * point.extent())?;
    let (world, rank) = (sampler.world, sampler.world.rank());
    let Some(partner) = partner(world, 1) else { return sampler.measure(2, |_| Ok(())) };
    let (mut ours, mut theirs) =
        (Payload::new(1, point.bytes, point.layout)?, Payload::new(1, point.bytes, point.layout)?);
    sampler.measure(2, |watch| {
        ours.write(0, rank, watch.turn);
        let (data, room) = (ours.data(), theirs.room());
        if rank == 0 {
            watch.time(|| world.send(data, partner, DATA).and_then(|()| world.recv(room, partner, DATA)))?;
        } else {
            world.recv(room, partner, DATA)?;
            world.send(data, partner, DATA)?;
        }
        theirs.verify(0, partner, watch.turn)
    })
}

pub fn wait_for<'a>(requests: impl IntoIterator<Item = Request<'a, Status>>) -> Outcome {
    Ok(requests.into_iter().try_for_each(|request| request.wait().map(drop))?)
}

/// A burst ends when the lower rank of a pair has the other's acknowledgement.
fn bursts(sampler: &mut Sampler, point: &Point, pairs: usize, is_mutual: bool) -> Samples {
    let (length, ways) = (burst_length(point.bytes), 1 + usize::from(is_mutual));
    sampler.afford(ways * length * point.extent())?;
    let (world, rank, operations) = (sampler.world, sampler.world.rank(), pairs * ways * length);
    let Some(partner) = partner(world, pairs) else { return sampler.measure(operations, |_| Ok(())) };
    let leads = rank < partner;
    let (sends, receives) = (leads || is_mutual, !leads || is_mutual);
    let mut ours = Payload::new(if sends { length } else { 0 }, point.bytes, point.layout)?;
    let mut theirs = Payload::new(if receives { length } else { 0 }, point.bytes, point.layout)?;
    sampler.measure(operations, |watch| {
        let turn = watch.turn;
        let mut verified =
            if turn.is_thorough { 0..length } else { turn.serial % length..turn.serial % length + 1 };
        verified.clone().filter(|_| sends).for_each(|block| ours.write(block, rank + block, turn));
        scope(|scope| {
            let mut requests = Vec::with_capacity(ways * length);
            if leads {
                watch.start();
            }
            for room in theirs.each_room() {
                requests.push(world.irecv(scope, room, partner, DATA)?);
            }
            for data in ours.each_data() {
                requests.push(world.isend(scope, data, partner, DATA)?);
            }
            wait_for(requests)?;
            if leads {
                world.recv(&mut [0u8; 0], partner, RECEIPT)?;
                watch.stop();
            } else {
                world.send(&[0u8; 0], partner, RECEIPT)?;
            }
            Outcome::Ok(())
        })?;
        verified
            .try_for_each(|block| if receives { theirs.verify(block, partner + block, turn) } else { Ok(()) })
    })
}
