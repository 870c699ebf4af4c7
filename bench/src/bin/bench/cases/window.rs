//! One-sided operations, by the first rank on the last, in allocated and in private memory.

use std::ops::Deref;

use outrigger::request::Chosen;
use outrigger::window::{LockMode, Part};
use outrigger::{Comm, Info, Op, Window};

use super::Axis::{Items, Layouts, Memories, Sizes};
use super::lifecycle::finish;
use super::message::burst_length;
use super::{Axis, Case, Point, Samples, case};
use crate::payload::{Payload, expect};
use crate::sampler::{Outcome, Sampler};
use crate::watch::Watch;

const WORD: &[Axis] = &[Memories];

pub const CASES: &[Case] = &[
    case("put", &[Memories, Layouts, Sizes], "A put and a flush", |sampler, point| put(sampler, point, 1)),
    case("put-burst", &[Memories, Sizes], "Each put of a burst that one flush ends", |sampler, point| {
        put(sampler, point, burst_length(point.bytes))
    }),
    case("get", &[Memories, Layouts, Sizes], "A get, until its data is there", get),
    case(
        "accumulate",
        &[Memories, Items(size_of::<f64>())],
        "A sum of doubles into the target, and a flush",
        accumulate,
    ),
    case("fetch-add", WORD, "A fetch-and-add of 8 bytes", |sampler, point| {
        counting(sampler, point, |window, last, _| add_one(window, last))
    }),
    case("compare-swap", WORD, "A compare-and-swap of 8 bytes", |sampler, point| {
        counting(sampler, point, |window, last, count| {
            Ok(window.compare_and_swap(count, count + 1, (last, 0))?)
        })
    }),
    case("lock", WORD, "An exclusive lock, a fetch-and-add and an unlock", |sampler, point| {
        locking(sampler, point, |_| Ok(()))
    }),
    case("fence", WORD, "Each rank's put to the next, and a fence", |sampler, point| {
        epochs(sampler, point, true)
    }),
    case(
        "post-start",
        WORD,
        "Each rank's put to the next, between post and start, and complete and wait",
        |sampler, point| epochs(sampler, point, false),
    ),
];

/// A window of bytes, with the private memory that it may lie in.
pub struct Exposure {
    /// First, so that it is dropped before its memory.
    window: Window,
    memory: Vec<u64>,
}

impl Exposure {
    fn new(comm: &Comm, bytes: usize, is_private: bool) -> Outcome<Exposure> {
        Exposure::on(comm, Chosen::Blocking, bytes, is_private.then(|| vec![0; bytes.div_ceil(8)]))
    }

    /// Without private `memory`, the window allocates its own.
    pub fn on(comm: &Comm, form: Chosen, bytes: usize, mut memory: Option<Vec<u64>>) -> Outcome<Exposure> {
        let started = match &mut memory {
            Some(memory) => {
                let part = Part { base: memory[..bytes.div_ceil(8)].as_mut_ptr().cast(), bytes, unit: 1 };
                // SAFETY: the memory outlives the window, and nothing else touches it.
                unsafe { Window::icreate(form, comm, part, &Info::new()) }
            }
            None => Window::iallocate(form, comm, bytes, 1, &Info::new()),
        };
        Ok(Exposure { window: finish(started)?, memory: memory.unwrap_or_default() })
    }

    /// Hands the private memory back.
    pub fn free(self, form: Chosen) -> Outcome<Vec<u64>> {
        finish(self.window.ifree(form))?;
        Ok(self.memory)
    }
}

impl Deref for Exposure {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

/// Runs `step` in the first rank, which holds a shared lock on `bytes` bytes of zeros in the last.
fn passive(
    sampler: &mut Sampler,
    point: &Point,
    (bytes, operations): (usize, usize),
    mut step: impl FnMut(&Window, usize, &mut Watch) -> Outcome,
) -> Samples {
    let (rank, last) = (sampler.world.rank(), sampler.world.size() - 1);
    let window = Exposure::new(sampler.world, if rank == last { bytes } else { 0 }, point.is_private)?;
    let samples = if rank == 0 {
        window.lock(last, LockMode::Shared)?;
        window.put(&vec![0u8; bytes], (last, 0))?;
        window.flush(last)?;
        let samples = sampler.measure(operations, |watch| step(&window, last, watch))?;
        window.unlock(last)?;
        samples
    } else {
        sampler.measure(operations, |_| Ok(()))?
    };
    window.free(Chosen::Blocking)?;
    Ok(samples)
}

/// So many blocks in the first rank, and none in the others.
fn payload(sampler: &Sampler, point: &Point, blocks: usize) -> Outcome<Payload> {
    Payload::new(if sampler.world.rank() == 0 { blocks } else { 0 }, point.bytes, point.layout)
}

fn put(sampler: &mut Sampler, point: &Point, length: usize) -> Samples {
    let extent = point.extent();
    sampler.afford(3 * length * extent)?;
    let (mut ours, mut copy) = (payload(sampler, point, length)?, payload(sampler, point, length)?);
    passive(sampler, point, (length * extent, length), |window, last, watch| {
        let turn = watch.turn;
        (0..length).for_each(|block| ours.write(block, block, turn));
        watch.start();
        ours.each_data()
            .enumerate()
            .try_for_each(|(block, data)| window.put(data, (last, block * extent)))?;
        window.flush(last)?;
        watch.stop();
        if turn.is_thorough {
            window.get(copy.room(), (last, 0))?;
            return (0..length).try_for_each(|block| copy.verify(block, block, turn));
        }
        let (block, mut found) = (turn.serial % length, 0);
        ours.probes(block, turn).try_for_each(|(offset, value)| {
            window.get(&mut found, (last, block * extent + offset))?;
            expect(format_args!("byte {offset} of block {block}"), found, value)
        })
    })
}

fn get(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(3 * point.extent())?;
    let (mut ours, mut copy) = (payload(sampler, point, 1)?, payload(sampler, point, 1)?);
    passive(sampler, point, (point.extent(), 1), |window, last, watch| {
        if watch.turn.is_thorough {
            ours.write(0, 0, watch.turn);
            window.put(ours.data(), (last, 0))?;
        } else {
            ours.probes(0, watch.turn).try_for_each(|(offset, value)| window.put(&value, (last, offset)))?;
        }
        window.flush(last)?;
        let room = copy.room();
        watch.time(|| window.get(room, (last, 0)))?;
        copy.verify(0, 0, watch.turn)
    })
}

fn accumulate(sampler: &mut Sampler, point: &Point) -> Samples {
    sampler.afford(3 * point.bytes)?;
    let items = if sampler.world.rank() == 0 { point.bytes / size_of::<f64>() } else { 0 };
    let terms = Vec::from_iter((0..items).map(|index| (index % 251 + 1) as f64));
    let (mut sums, mut steps) = (vec![0.0; items], 0.0);
    passive(sampler, point, (point.bytes, 1), |window, last, watch| {
        watch.time(|| window.accumulate(&terms, (last, 0), &Op::SUM).and_then(|()| window.flush(last)))?;
        steps += 1.0;
        let first = if watch.turn.is_thorough { 0 } else { items - 1 };
        window.get(&mut sums[first..], (last, first * size_of::<f64>()))?;
        (first..items)
            .try_for_each(|index| expect(format_args!("item {index}"), sums[index], steps * terms[index]))
    })
}

fn add_one(window: &Window, rank: usize) -> Outcome<u64> {
    let mut former = 0;
    window.fetch(&1u64, &mut former, (rank, 0), &Op::SUM)?;
    Ok(former)
}

/// `raise` adds one to a counter whose value it is told, and returns what it found.
fn counting(
    sampler: &mut Sampler,
    point: &Point,
    raise: impl Fn(&Window, usize, u64) -> Outcome<u64>,
) -> Samples {
    let mut count = 0;
    passive(sampler, point, (8, 1), |window, last, watch| {
        let former = watch.time(|| raise(window, last, count))?;
        count += 1;
        expect("the counter", former, count - 1)
    })
}

/// All ranks run `before` ahead of each sample.
pub fn locking(sampler: &mut Sampler, point: &Point, before: impl Fn(&Comm) -> Outcome) -> Samples {
    let (world, last, mut expected) = (sampler.world, sampler.world.size() - 1, None);
    let window = Exposure::new(world, 8, point.is_private)?;
    let samples = sampler.measure(1, |watch| {
        before(world)?;
        if world.rank() > 0 {
            return Ok(());
        }
        watch.start();
        window.lock(last, LockMode::Exclusive)?;
        let former = add_one(&window, last)?;
        window.unlock(last)?;
        watch.stop();
        expect("the counter", former, expected.replace(former.wrapping_add(1)).unwrap_or(former))
    })?;
    window.free(Chosen::Blocking)?;
    Ok(samples)
}

/// Steps use two words in turn. In a thorough one, a rank also reads back its word of the step before.
fn epochs(sampler: &mut Sampler, point: &Point, by_fence: bool) -> Samples {
    let (world, rank, size) = (sampler.world, sampler.world.rank(), sampler.world.size());
    let (next, mut is_first) = ((rank + 1) % size, true);
    let (origins, targets) = (world.group().incl(&[(rank + size - 1) % size])?, world.group().incl(&[next])?);
    let window = Exposure::new(world, 16, point.is_private)?;
    if by_fence {
        window.fence(false)?;
    }
    let samples = sampler.measure(1, |watch| {
        let (serial, mut former) = (watch.turn.serial, 0usize);
        watch.start();
        if !by_fence {
            window.post(&origins)?;
            window.start(&targets)?;
        }
        window.put(&serial, (next, serial % 2 * 8))?;
        if watch.turn.is_thorough && !is_first {
            window.get(&mut former, (next, (serial - 1) % 2 * 8))?;
            expect("the word of the epoch before", former, serial - 1)?;
        }
        if by_fence { window.fence(false) } else { window.complete().and_then(|()| window.wait()) }?;
        watch.stop();
        is_first = false;
        Ok(())
    })?;
    window.free(Chosen::Blocking)?;
    Ok(samples)
}
