//! Blocking collectives. A size is that of one rank's block. A barrier that is not timed comes before each
//! sample, so that a rank which need not wait, such as a broadcast's root, does not run ahead.

use outrigger::{Comm, Data, Op, Result, Room};

use super::Axis::{Items, Layouts, Sizes};
use super::{Axis, Case, Point, Samples, case};
use crate::payload::{Numbers, Payload};
use crate::sampler::Sampler;

const BLOCKS: &[Axis] = &[Layouts, Sizes];
const FLOATS: &[Axis] = &[Items(size_of::<f32>())];

pub const CASES: &[Case] = &[
    case("barrier", &[], "A barrier", |sampler, _| {
        let world = sampler.world;
        sampler.measure(1, |watch| Ok(watch.time(|| world.barrier())?))
    }),
    case("broadcast", BLOCKS, "A broadcast from rank 0", broadcast),
    case("gather", BLOCKS, "A gather at rank 0", |sampler, point| {
        let senders = if sampler.world.rank() == 0 { sampler.world.size() } else { 0 };
        moving(sampler, point, 1, senders, |comm, data, room| comm.gather(data, room, 0))
    }),
    case("scatter", BLOCKS, "A scatter from rank 0", |sampler, point| {
        let blocks = if sampler.world.rank() == 0 { sampler.world.size() } else { 0 };
        moving(sampler, point, blocks, 1, |comm, data, room| comm.scatter(data, room, 0))
    }),
    case("allgather", BLOCKS, "An allgather", |sampler, point| {
        moving(sampler, point, 1, sampler.world.size(), |comm, data, room| comm.allgather(data, room))
    }),
    case("alltoall", BLOCKS, "An all-to-all", |sampler, point| {
        let size = sampler.world.size();
        moving(sampler, point, size, size, |comm, data, room| comm.alltoall(data, room))
    }),
    case("halo", BLOCKS, "A neighbourhood all-to-all on a ring", halo),
    case("reduce", FLOATS, "A sum of floats at rank 0", |sampler, point| {
        let ranks = if sampler.world.rank() == 0 { sampler.world.size() } else { 0 };
        summing(sampler, point, 1, ranks, |comm, data, total| comm.reduce(data, total, &Op::SUM, 0))
    }),
    case("allreduce", FLOATS, "A sum of floats at every rank", |sampler, point| {
        summing(sampler, point, 1, sampler.world.size(), |comm, data, total| {
            comm.allreduce(data, total, &Op::SUM)
        })
    }),
    case("reduce-scatter", FLOATS, "A sum of floats, of which each rank gets a block", |sampler, point| {
        let size = sampler.world.size();
        summing(sampler, point, size, size, |comm, data, total| {
            comm.reduce_scatter_block(data, total, &Op::SUM)
        })
    }),
    case("scan", FLOATS, "A prefix sum of floats", |sampler, point| {
        summing(sampler, point, 1, sampler.world.rank() + 1, |comm, data, total| {
            comm.scan(data, total, &Op::SUM)
        })
    }),
    case("exscan", FLOATS, "A prefix sum of floats that leaves out a rank's own", |sampler, point| {
        summing(sampler, point, 1, sampler.world.rank(), |comm, data, total| {
            comm.exscan(data, total, &Op::SUM)
        })
    }),
];

type Call = for<'a> fn(&Comm, Data<'a>, Room<'a>) -> Result<()>;

fn broadcast(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(point.extent())?;
    let (world, mut payload) = (sampler.world, Payload::new(1, point.bytes, point.layout)?);
    sampler.measure(1, |watch| {
        if world.rank() == 0 {
            payload.write(0, 0, watch.turn);
        }
        let room = payload.room();
        world.barrier()?;
        watch.time(|| world.broadcast(room, 0))?;
        payload.verify(0, 0, watch.turn)
    })
}

/// This rank gives so many `blocks`, and gets one from each of the first `senders`. A rank that gives
/// more than one gives each rank its own.
fn moving(sampler: &mut Sampler, point: &Point, blocks: usize, senders: usize, call: Call) -> Samples {
    sampler.afford(sampler.greatest((blocks + senders) as i64)? as usize * point.extent())?;
    let (world, rank) = (sampler.world, sampler.world.rank());
    let (mut ours, mut theirs) =
        (Payload::new(blocks, point.bytes, point.layout)?, Payload::new(senders, point.bytes, point.layout)?);
    let own_block = if blocks == 1 { 0 } else { rank };
    sampler.measure(1, |watch| {
        (0..blocks).for_each(|block| ours.write(block, rank + 101 * block, watch.turn));
        let (data, room) = (ours.data(), theirs.room());
        world.barrier()?;
        watch.time(|| call(world, data, room))?;
        (0..senders).try_for_each(|sender| theirs.verify(sender, sender + 101 * own_block, watch.turn))
    })
}

fn halo(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(4 * point.extent())?;
    let (rank, size) = (sampler.world.rank(), sampler.world.size());
    let ring = sampler.world.cart_create(&[size], &[true])?.expect("the ring has all ranks");
    let (mut ours, mut theirs) =
        (Payload::new(2, point.bytes, point.layout)?, Payload::new(2, point.bytes, point.layout)?);
    sampler.measure(1, |watch| {
        (0..2).for_each(|side| ours.write(side, 2 * rank + side, watch.turn));
        let (data, room) = (ours.data(), theirs.room());
        ring.barrier()?;
        watch.time(|| ring.neighbor_alltoall(data, room))?;
        theirs.verify(0, 2 * ((rank + size - 1) % size) + 1, watch.turn)?;
        theirs.verify(1, 2 * ((rank + 1) % size), watch.turn)
    })
}

/// Each rank gives so many `blocks`, and this one gets the sum of the first `ranks`, if there are any.
fn summing(sampler: &mut Sampler, point: &Point, blocks: usize, ranks: usize, call: Call) -> Samples {
    sampler.afford((blocks + 1) * point.bytes)?;
    let (world, rank) = (sampler.world, sampler.world.rank());
    let (mut operand, mut total) = (Numbers::new(blocks, point.bytes), Numbers::new(1, point.bytes));
    sampler.measure(1, |watch| {
        operand.write(rank, watch.turn);
        world.barrier()?;
        watch.time(|| call(world, (&operand.values).into(), (&mut total.values).into()))?;
        if ranks == 0 { Ok(()) } else { total.verify(rank % blocks, ranks, watch.turn) }
    })
}
