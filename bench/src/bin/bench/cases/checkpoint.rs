//! Checkpoints in the daemons, beside a plain copy of the same bytes. All ranks do the same at once.

use std::hint::black_box;

use outrigger::{Class, Immediate, checkpoint};

use super::Axis::Sizes;
use super::{Case, Point, Samples, case};
use crate::payload::{Layout, Payload};
use crate::sampler::{Outcome, Sampler, Stop};

pub const CASES: &[Case] = &[
    case(
        "checkpoint-isave",
        &[Sizes],
        "How long the call that starts a save holds the program up",
        |sampler, point| save(sampler, point, false),
    ),
    case("checkpoint-save", &[Sizes], "A save, until it has taken effect", |sampler, point| {
        save(sampler, point, true)
    }),
    case("checkpoint-load", &[Sizes], "Loading a rank's own part", load),
    case("checkpoint-memcpy", &[Sizes], "A copy of as many bytes within a rank, to compare with", memcpy),
];

const NAME: &str = "outrigger-bench";

/// Saves twice, so that the daemons have the memory that later saves use in turn.
fn prepare(sampler: &Sampler, point: &Point) -> Outcome<Payload> {
    sampler.afford(point.bytes.saturating_mul(3))?;
    let payload = Payload::new(1, point.bytes, Layout::Contiguous)?;
    for _ in 0..2 {
        match checkpoint::save(NAME, payload.data(), sampler.world) {
            Err(error) if error.class() == Class::NoMem => {
                checkpoint::delete(NAME, sampler.world)?;
                return Err(Stop::Skip(
                    "the daemons have no room; see --checkpoint-memory of mpiexec".into(),
                ));
            }
            saved => saved?,
        }
    }
    Ok(payload)
}

fn save(sampler: &mut Sampler, point: &Point, is_wait_timed: bool) -> Samples {
    let (world, mut payload) = (sampler.world, prepare(sampler, point)?);
    let samples = sampler.measure(1, |watch| {
        payload.write(0, world.rank(), watch.turn);
        world.barrier()?;
        let request = watch.time(|| checkpoint::isave(Immediate, NAME, payload.data(), world))?;
        request.wait()?;
        if is_wait_timed {
            watch.stop();
        }
        // It is overwritten first, so that a load that does nothing shows.
        payload.write(0, world.rank() + 1, watch.turn);
        checkpoint::load(NAME, world.rank(), payload.room())?;
        payload.verify(0, world.rank(), watch.turn)
    })?;
    Ok(checkpoint::delete(NAME, world).map(|()| samples)?)
}

fn load(sampler: &mut Sampler, point: &Point) -> Samples {
    let (world, mut payload) = (sampler.world, prepare(sampler, point)?);
    let samples = sampler.measure(1, |watch| {
        payload.write(0, world.rank(), watch.turn);
        checkpoint::save(NAME, payload.data(), world)?;
        payload.write(0, world.rank() + 1, watch.turn);
        world.barrier()?;
        watch.time(|| checkpoint::load(NAME, world.rank(), payload.room()))?;
        payload.verify(0, world.rank(), watch.turn)
    })?;
    Ok(checkpoint::delete(NAME, world).map(|()| samples)?)
}

fn memcpy(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(point.bytes.saturating_mul(2))?;
    let (world, from, mut to) = (sampler.world, vec![1_u8; point.bytes], vec![2_u8; point.bytes]);
    sampler.measure(1, |watch| {
        world.barrier()?;
        watch.time(|| black_box(&mut to).copy_from_slice(black_box(&from)));
        Ok(())
    })
}
