//! Memory and time while many objects are alive, or being built.

use outrigger::{Comm, Immediate, Info, Result, Window, wait_all};

use crate::churn::idup;
use crate::measure::{median, now, report, resident};

/// The one-way time of an 8-byte message between the first rank and the last. Each round trip takes
/// the next of `comms`.
fn latency(world: &Comm, comms: &[Comm]) -> Result<f64> {
    const ROUND_TRIPS: usize = 5000;

    let (last, mut comms) = (world.size() - 1, comms.iter().cycle());
    median(world, || {
        let (start, mut word) = (now(), 0u64);
        for comm in comms.by_ref().take(ROUND_TRIPS) {
            if world.rank() == 0 {
                comm.send(&word, last, 0)?;
                comm.recv(&mut word, last, 0)?;
            } else if world.rank() == last {
                comm.recv(&mut word, 0, 0)?;
                comm.send(&word, 0, 0)?;
            }
        }
        Ok((now() - start) / (2 * ROUND_TRIPS) as f64)
    })
}

/// Makes `count` objects, and reports what each has cost.
fn make<T>(world: &Comm, name: &str, count: usize, one: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    let (before, start) = (resident()[0], now());
    let objects = (0..count).map(one).collect::<Result<Vec<_>>>()?;
    report(world, &format!("{count} {name}: time to make one"), (now() - start) / count as f64, "us")?;
    report(world, "  memory of one, in a rank", (resident()[0] - before) * 1024.0 / count as f64, "B")?;
    Ok(objects)
}

pub fn communicators(world: &Comm) -> Result<()> {
    let alone = latency(world, &[world.dup()?])?;
    let comms = make(world, "live communicators", 1_000_000, |_| idup(world))?;
    report(world, "  latency on one, before they were made", alone, "us")?;
    report(world, "  latency on one, among them", latency(world, &comms[comms.len() / 2..][..1])?, "us")?;
    report(world, "  latency on each in turn", latency(world, &comms)?, "us")
}

pub fn windows(world: &Comm) -> Result<()> {
    let windows =
        make(world, "live windows of 8 bytes", 10_000, |_| Window::allocate(world, 8, 8, &Info::new()))?;
    let (start, count) = (now(), windows.len());
    for (number, window) in windows.into_iter().enumerate() {
        let mut received = usize::MAX;
        window.fence(false)?;
        window.put(&number, ((world.rank() + 1) % world.size(), 0))?;
        window.fence(false)?;
        window.get(&mut received, (world.rank(), 0))?;
        assert_eq!(received, number);
        window.free()?;
    }
    report(world, "  time to use and free one", (now() - start) / count as f64, "us")
}

/// Splits of as many parents. Rank 0 starts all of them before any other rank starts one.
pub fn pending_constructors(world: &Comm) -> Result<()> {
    let parents = (0..10_000).map(|_| world.dup()).collect::<Result<Vec<_>>>()?;
    let start = now();
    if world.rank() != 0 {
        world.barrier()?;
    }
    let mut splits =
        parents.iter().map(|parent| parent.isplit(Immediate, Some(0), 0)).collect::<Result<Vec<_>>>()?;
    if world.rank() == 0 {
        world.barrier()?;
    }
    let children = wait_all(&mut splits).into_iter().collect::<Result<Vec<_>>>()?;
    let time = (now() - start) / parents.len() as f64;
    assert!(children.iter().all(|child| child.as_ref().is_some_and(|child| child.size() == world.size())));
    report(world, &format!("{} pending splits: time of one", parents.len()), time, "us")
}
