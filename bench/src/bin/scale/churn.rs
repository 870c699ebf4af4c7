//! Memory while objects come and go.

use outrigger::{Comm, Immediate, Info, Result};

use crate::measure::{now, report, resident};

/// Unlike `dup`, it lets a rank run ahead of the others.
pub fn idup(world: &Comm) -> Result<Comm> {
    world.idup(Immediate, &Info::new())?.wait()
}

/// Reads the sizes after each tenth of the cycles, and reports the first reading and the largest.
fn churn(world: &Comm, name: &str, cycles: usize, cycle: impl Fn() -> Result<()>) -> Result<()> {
    let (start, mut readings) = (now(), Vec::new());
    for _ in 0..10 {
        (0..cycles / 10).try_for_each(|_| cycle())?;
        world.barrier()?;
        readings.push(resident());
    }
    report(world, &format!("{cycles} cycles of {name}: time of one"), (now() - start) / cycles as f64, "us")?;
    for (index, process) in ["rank", "daemon"].into_iter().enumerate() {
        let sizes = readings.iter().map(|sizes| sizes[index]);
        report(world, &format!("  {process} after the first tenth"), readings[0][index], "KiB")?;
        report(world, &format!("  {process} at its largest"), sizes.fold(0.0, f64::max), "KiB")?;
    }
    Ok(())
}

pub fn dup_and_free(world: &Comm) -> Result<()> {
    churn(world, "idup and free", 10_000_000, || idup(world)?.free())
}

pub fn dup_revoke_and_free(world: &Comm) -> Result<()> {
    churn(world, "idup, revoke and free", 100_000, || {
        let comm = idup(world)?;
        comm.revoke();
        comm.free()
    })
}
