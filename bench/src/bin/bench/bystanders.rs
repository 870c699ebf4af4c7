//! How much processor time goes to processes that are not the job's, on the host of rank 0.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use outrigger::{Comm, Result};
use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};

/// The kernel counts in ticks of 10 ms, so a shorter time tells nothing.
const SHORTEST: Duration = Duration::from_millis(250);

pub struct Bystanders {
    /// The ranks and their parents, which are the daemons.
    own: BTreeSet<i32>,
    began: Instant,
    ticks: i64,
}

/// The host's busy ticks, with those that a hypervisor has taken, less those of the processes in `own`.
fn ticks(own: &BTreeSet<i32>) -> Option<i64> {
    let host = KernelStats::current().ok()?.total;
    let of_process =
        |&pid: &i32| Process::new(pid).and_then(|it| it.stat()).map(|it| it.utime + it.stime).ok();
    let busy = host.user + host.nice + host.system + host.steal.unwrap_or(0);
    Some(busy as i64 - own.iter().map(of_process).sum::<Option<u64>>()? as i64)
}

impl Bystanders {
    /// Collective. Only rank 0 watches.
    pub fn watch(world: &Comm) -> Result<Option<Bystanders>> {
        let host = rustix::system::uname().nodename().to_bytes().to_vec();
        let mut own_host = [0_u8; 64];
        own_host.iter_mut().zip(host).for_each(|(room, byte)| *room = byte);
        let mut first_host = own_host;
        world.broadcast(&mut first_host, 0)?;
        let pids = [std::process::id(), std::os::unix::process::parent_id()].map(|pid| pid as i32);
        let mut all = vec![0; 2 * world.size()];
        world.gather(&if own_host == first_host { pids } else { [0; 2] }, &mut all, 0)?;
        let own = BTreeSet::from_iter(all.into_iter().filter(|&pid| pid != 0));
        let ticks = (world.rank() == 0).then(|| ticks(&own)).flatten();
        Ok(ticks.map(|ticks| Bystanders { own, began: Instant::now(), ticks }))
    }

    /// How many CPUs they have kept busy so far, on average.
    pub fn busy_cpus(self) -> Option<f32> {
        let elapsed = Some(self.began.elapsed()).filter(|elapsed| *elapsed >= SHORTEST)?;
        let seconds = (ticks(&self.own)? - self.ticks).max(0) as f32 / procfs::ticks_per_second() as f32;
        Some(seconds / elapsed.as_secs_f32())
    }
}
