//! The CPUs that this process may use, and how they share cores, caches, sockets and memory.

use std::sync::Arc;
use std::{fs, io};

use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

/// Numbers of CPUs, as the kernel counts them. Empty means unbound.
pub type Cpus = Vec<usize>;

/// Each list holds every allowed CPU once. Nodes whose machines are equal compete for the same CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine {
    /// Tells the running kernel from all others.
    pub boot: String,
    /// Neighbours are next to each other: they are in the order of their sockets, NUMA nodes and caches.
    pub cores: Arc<[Cpus]>,
    /// Empty where each core has its own.
    pub l2_caches: Arc<[Cpus]>,
    pub l3_caches: Arc<[Cpus]>,
    pub sockets: Arc<[Cpus]>,
    /// NUMA nodes.
    pub memories: Arc<[Cpus]>,
}

impl Machine {
    pub fn here() -> io::Result<Machine> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let cpus: Cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let folder = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}");
        let siblings =
            |cpu, kind| fs::read_to_string(format!("{}/topology/{kind}_siblings_list", folder(cpu)));
        let memory = |cpu| {
            let mut links = fs::read_dir(folder(cpu)).ok()?.flatten();
            let node = links.find(|link| link.file_name().as_encoded_bytes().starts_with(b"node"))?;
            fs::read_to_string(node.path().join("cpulist")).ok()
        };
        let caches = |level: &str| {
            let file =
                |cpu, index, name| fs::read_to_string(format!("{}/cache/index{index}/{name}", folder(cpu)));
            let mut levels = (0..).map_while(|index| file(cpus[0], index, "level").ok());
            let index = levels.position(|found| found.trim() == level)?;
            Some(group(&cpus, |cpu| file(cpu, index, "shared_cpu_list").ok()))
        };
        // Where the topology is hidden, each CPU is a core, and all are on one socket.
        let cores = group(&cpus, |cpu| Some(siblings(cpu, "thread").unwrap_or_default()));
        let (sockets, memories) = (group(&cpus, |cpu| siblings(cpu, "core").ok()), group(&cpus, memory));
        let l2_caches = caches("2").filter(|caches| *caches != cores).unwrap_or_default();
        let l3_caches = caches("3").unwrap_or_else(|| sockets.clone());
        Ok(Machine {
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name()),
            cores: in_order(&cores, [&sockets, &memories, &l3_caches, &l2_caches]),
            l2_caches,
            l3_caches,
            sockets,
            memories,
        })
    }

    /// What machines of one kind have in common. Its lists are shared with this one's.
    pub fn kind(&self) -> Machine {
        Machine { boot: String::new(), ..self.clone() }
    }
}

/// `mates` gives a list such as `0-3,8` of those that belong with a CPU, or `None` for all.
fn group(cpus: &[usize], mates: impl Fn(usize) -> Option<String>) -> Arc<[Cpus]> {
    let (mut groups, mut rest) = (Vec::new(), cpus.to_vec());
    while let Some(&first) = rest.first() {
        let list = mates(first);
        let belongs = |&&cpu: &&usize| cpu == first || list.as_ref().is_none_or(|list| is_listed(cpu, list));
        let (mine, others): (Cpus, Cpus) = rest.iter().partition(belongs);
        groups.push(mine);
        rest = others;
    }
    groups.into()
}

/// The kernel may number CPUs across the sockets. `domains` go from the largest to the smallest.
fn in_order(cores: &[Cpus], domains: [&[Cpus]; 4]) -> Arc<[Cpus]> {
    let mut cores = cores.to_vec();
    cores.sort_by_cached_key(|core| {
        domains.map(|domains| domains.iter().position(|cpus| cpus.contains(&core[0])))
    });
    cores.into()
}

fn is_listed(cpu: usize, list: &str) -> bool {
    list.trim().split(',').any(|range| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        low.parse().is_ok_and(|low: usize| low <= cpu) && high.parse().is_ok_and(|high: usize| cpu <= high)
    })
}

/// `None` for an empty list, which stands for no binding.
pub fn cpu_set(cpus: &[usize]) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    (!cpus.is_empty()).then_some(set)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_allowed_cpus_are_grouped() {
        let mates = |cpu| Some(if cpu < 2 { "0-1,4-5\n" } else { "2-3,6-7\n" }.into());
        assert_eq!(*group(&[1, 2, 3, 4, 7], mates), [vec![1, 4], vec![2, 3, 7]]);
        assert_eq!(*group(&[1, 2], |_| None), [[1, 2]]);
    }

    #[test]
    fn the_cores_of_a_socket_are_neighbours_however_the_kernel_numbers_them() {
        let (cores, sockets) = ([0, 1, 2, 3].map(|cpu| vec![cpu]), [vec![0, 2], vec![1, 3]]);
        assert_eq!(*in_order(&cores, [&sockets, &[], &[], &[]]), [[0], [2], [1], [3]]);
    }
}
