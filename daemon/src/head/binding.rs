//! Which CPUs each rank and daemon runs on.

use std::io;

use outrigger_proto::{Node, Placement};
use rustix::thread::CpuSet;

use crate::cli::BindTo;
use crate::job::Cpus;

pub struct Binding {
    pub crowded: bool,
    pub ranks: Vec<Cpus>,
    pub daemons: Vec<Cpus>,
}

impl Binding {
    /// Divides the CPUs that this process is allowed to use.
    pub fn here(placement: &Placement, bind_to: BindTo) -> io::Result<Binding> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let bind = bind_to == BindTo::Core && placement.procs() <= allowed.count();
        let cores = if bind { physical_cores(cpus) } else { Vec::new() };
        Ok(Binding::new(placement, allowed.count(), &cores))
    }

    /// Binds to `cores`, each a list of SMT siblings; to nothing if there are none.
    fn new(placement: &Placement, cpus: u32, cores: &[Cpus]) -> Binding {
        let (procs, nodes) = (placement.procs(), placement.nodes());
        let crowded = procs + if nodes > 1 { nodes } else { 0 } > cpus;
        let ranks = deal(cores, procs as usize);
        let spare = cores.iter().flatten().filter(|cpu| !ranks.iter().any(|taken| taken.contains(cpu)));
        // A daemon that must take turns does so with its own ranks, which wait for it anyway.
        let beside_ranks = |node| {
            let own = placement.procs_on(Node(node)).flat_map(|proc| &ranks[proc as usize]);
            own.chain(spare.clone()).copied().collect()
        };
        let daemons = (0..nodes).map(|node| if crowded { beside_ranks(node) } else { Cpus::new() }).collect();
        Binding { crowded, ranks, daemons }
    }
}

fn deal(cores: &[Cpus], ranks: usize) -> Vec<Cpus> {
    if ranks <= cores.len() {
        return cores.chunks(cores.len() / ranks).take(ranks).map(<[Cpus]>::concat).collect();
    }
    let siblings = cores.iter().map(Vec::len).max().unwrap_or(0);
    let mut cpus = (0..siblings).flat_map(|nth| cores.iter().filter_map(move |core| core.get(nth).copied()));
    (0..ranks).map(|_| cpus.next().into_iter().collect()).collect()
}

/// Groups CPUs by core. One whose topology is hidden counts as a core of its own.
fn physical_cores(cpus: impl Iterator<Item = usize>) -> Vec<Cpus> {
    let mut cores: Vec<(Option<Vec<u8>>, Cpus)> = Vec::new();
    for cpu in cpus {
        let name =
            std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
        match cores.iter_mut().find(|(known, _)| name.is_some() && *known == name) {
            Some((_, siblings)) => siblings.push(cpu),
            None => cores.push((name, vec![cpu])),
        }
    }
    cores.into_iter().map(|(_, siblings)| siblings).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On four cores of two threads each.
    fn bind(ranks: u32, nodes: u32) -> Binding {
        Binding::new(&Placement::even(ranks, nodes), 8, &[vec![0, 1], vec![2, 3], vec![4, 5], vec![6, 7]])
    }

    #[test]
    fn few_ranks_get_equal_shares_of_whole_cores() {
        assert_eq!(bind(2, 1).ranks, [[0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(bind(3, 1).ranks, [[0, 1], [2, 3], [4, 5]]);
    }

    #[test]
    fn siblings_are_used_once_every_core_has_a_rank() {
        assert_eq!(bind(6, 1).ranks, [[0], [2], [4], [6], [1], [3]]);
    }

    #[test]
    fn daemons_count_only_with_several_nodes() {
        assert_eq!([bind(8, 1), bind(6, 2), bind(7, 2)].map(|binding| binding.crowded), [false, false, true]);
    }

    #[test]
    fn daemons_without_a_spare_core_join_their_ranks() {
        assert_eq!(bind(8, 2).daemons, [[0, 2, 4, 6], [1, 3, 5, 7]]);
        assert!(bind(6, 2).daemons.iter().all(Vec::is_empty));
    }

    #[test]
    fn without_cores_nothing_is_bound() {
        let binding = Binding::new(&Placement::even(5, 2), 2, &[]);
        assert!(binding.crowded && binding.ranks.iter().chain(&binding.daemons).all(Vec::is_empty));
    }
}
