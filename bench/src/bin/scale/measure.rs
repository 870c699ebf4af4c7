//! Clocks, memory readings, and the printing of figures.

use std::os::unix::process::parent_id;

use outrigger::{Comm, Op, Result};
use procfs::process::Process;
use rustix::time::{ClockId, clock_gettime};

/// In microseconds, on a clock that all processes of this machine share.
pub fn now() -> f64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

/// The resident KiB of this rank and of its daemon, which is its parent. Shared memory counts in both.
pub fn resident() -> [f64; 2] {
    [std::process::id(), parent_id()].map(|pid| {
        let status = Process::new(pid as i32).and_then(|process| process.status());
        status.ok().and_then(|status| status.vmrss).expect("/proc tells a process's size") as f64
    })
}

pub fn worst(comm: &Comm, value: f64) -> Result<f64> {
    let mut worst = 0.0;
    comm.allreduce(&value, &mut worst, &Op::MAX)?;
    Ok(worst)
}

/// The median of a trial that times itself.
pub fn median(comm: &Comm, mut trial: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut samples = (0..31).map(|_| worst(comm, trial()?)).collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}

pub fn report(comm: &Comm, what: &str, value: f64, unit: &str) -> Result<()> {
    let value = worst(comm, value)?;
    if comm.rank() == 0 {
        println!("{what:<68}{value:>12.3} {unit}");
    }
    Ok(())
}

/// Reports the median and the largest of samples that all ranks have alike.
pub fn spread(comm: &Comm, what: &str, mut samples: Vec<f64>, unit: &str) -> Result<()> {
    samples.sort_by(f64::total_cmp);
    let Some(&largest) = samples.last() else { return Ok(()) };
    report(comm, &format!("{what}: median"), samples[samples.len() / 2], unit)?;
    report(comm, &format!("  largest of {}", samples.len()), largest, unit)
}
