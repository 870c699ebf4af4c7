//! What a job finds out about where it runs.

use std::env;

use outrigger::comm::SplitType;
use outrigger::{Comm, Info, Op, Result};
use outrigger_bench::results::Machine;
use procfs::{CpuInfo, Current, LoadAverage};
use rustix::system::{sysinfo, uname};

use crate::clock::Clock;

/// Collective. It also tells the memory that each rank may take: its share of a quarter of its host's.
pub fn survey(world: &Comm) -> Result<(Machine, u64)> {
    let system = uname();
    let mut name = system.nodename().to_bytes().iter();
    let (name, mut names) =
        ([(); 64].map(|()| name.next().copied().unwrap_or(0)), vec![[0; 64]; world.size()]);
    world.allgather(&name, &mut names)?;
    let memory_bytes = sysinfo().totalram * u64::from(sysinfo().mem_unit);
    let (share, mut least) =
        (memory_bytes / 4 / names.iter().filter(|&other| *other == name).count() as u64, 0);
    world.allreduce(&(share >> 20 << 20), &mut least, &Op::MIN)?;
    names.dedup();

    let node = world.split_type(Some(SplitType::Shared), 0, &Info::new())?;
    let mut nodes = 0;
    world.allreduce(&usize::from(node.is_some_and(|node| node.rank() == 0)), &mut nodes, &Op::SUM)?;

    // Reading these takes a while on a large host.
    let cpus = (world.rank() == 0).then(CpuInfo::current).and_then(|cpus| cpus.ok());
    let model = cpus.as_ref().and_then(|cpus| cpus.model_name(0).map(String::from));
    let machine = Machine {
        ranks: world.size(),
        nodes,
        hosts: names.iter().map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').into()).collect(),
        fabric: env::var("OUTRIGGER_FABRIC").ok().filter(|_| nodes > 1),
        processor: model.unwrap_or(env::consts::ARCH.into()),
        cpus: cpus.map_or(0, |cpus| cpus.num_cores()),
        memory_bytes,
        kernel: format!("{} {}", system.sysname().to_string_lossy(), system.release().to_string_lossy()),
        optimised: !cfg!(debug_assertions),
        load: LoadAverage::current().map_or(0.0, |load| load.one),
        busy_cpus: None,
        clock_ns: Clock::default().cost() as f64,
    };
    Ok((machine, least))
}
