//! Which CPUs each rank and daemon runs on.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use outrigger_proto::attach::Crowding;
use outrigger_proto::{Node, Placement};

use crate::options::{BindTo, Core, PlaceOptions, Unit};
use crate::os::{Cpus, Machine};

/// Of one node.
#[derive(Clone, Default)]
pub struct Binding {
    pub crowding: Crowding,
    pub ranks: Arc<[Cpus]>,
    pub daemon: Cpus,
}

/// Takes each node's machine. An error names a node on which the options can't be met.
pub fn bind(
    placement: &Placement,
    machines: &[&Machine],
    options: &PlaceOptions,
) -> Result<Vec<Binding>, (Node, String)> {
    let mut sharing: HashMap<&Machine, Vec<Node>> = HashMap::new();
    (0..).zip(machines).for_each(|(node, machine)| sharing.entry(machine).or_default().push(Node(node)));
    let mut bindings = vec![Binding::default(); machines.len()];
    // Machines of one kind with as many ranks share their bindings.
    let mut known = HashMap::new();
    for (machine, nodes) in sharing {
        let counts: Vec<_> = nodes.iter().map(|&node| placement.procs_on(node).len()).collect();
        let divided = match known.entry((machine.kind(), counts.clone())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(
                divide(machine, &counts, machines.len() > 1, options).map_err(|cause| (nodes[0], cause))?,
            ),
        };
        nodes.iter().zip(divided).for_each(|(node, binding)| bindings[node.0 as usize] = binding.clone());
    }
    Ok(bindings)
}

/// As the kernel writes it, such as `0-3,8`.
pub fn describe(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let show = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    match cpus.chunk_by(|a, b| a + 1 == *b).map(show).collect::<Vec<_>>().join(",") {
        list if list.is_empty() => "not bound".into(),
        list => format!("bound to CPU{} {list}", if cpus.len() > 1 { "s" } else { "" }),
    }
}

/// Divides a machine among nodes that have `counts` ranks. Daemons need CPUs only if they are `busy`.
fn divide(
    machine: &Machine,
    counts: &[usize],
    busy: bool,
    options: &PlaceOptions,
) -> Result<Vec<Binding>, String> {
    let mut cores = machine.cores.to_vec();
    let kept = options.daemon_core.map(|core| keep(&mut cores, core)).transpose()?;
    let (procs, cpus) = (counts.iter().sum::<usize>(), cores.concat());
    let daemons = if busy { counts.len() } else { 0 };
    let crowding = match kept.as_ref().map_or(cpus.len().saturating_sub(procs), Vec::len) {
        _ if procs > cpus.len() => Crowding::Ranks,
        spare if daemons > spare => Crowding::Daemons,
        _ => Crowding::None,
    };
    let crowded = crowding != Crowding::None;
    let mut ranks = shares(machine, &cores, procs, options)?;
    if kept.is_some() {
        ranks.iter_mut().filter(|share| share.is_empty()).for_each(|share| share.clone_from(&cpus));
    }
    let is_spare = |cpu: &usize| !ranks.iter().any(|taken| taken.contains(cpu));
    let spare: Cpus = if crowded { cpus.into_iter().filter(is_spare).collect() } else { Cpus::new() };
    let mut ranks = ranks.into_iter();
    let node = |&count| {
        let ranks: Arc<[_]> = ranks.by_ref().take(count).collect();
        let daemon = match &kept {
            Some(kept) => kept.clone(),
            // A daemon that must take turns does so with its own ranks, which wait for it anyway.
            None if crowded && !ranks[0].is_empty() => [ranks.concat(), spare.clone()].concat(),
            None => Cpus::new(),
        };
        Binding { crowding, ranks, daemon }
    };
    Ok(counts.iter().map(node).collect())
}

fn keep(cores: &mut Vec<Cpus>, core: Core) -> Result<Cpus, String> {
    match (core, cores.len()) {
        (_, 1) => Err("--daemon-core would take the only core that the job may use".into()),
        (Core::Nth(nth), count) if nth >= count => {
            Err(format!("--daemon-core is {nth}, but the job may use only cores 0 to {}", count - 1))
        }
        (Core::Nth(nth), _) => Ok(cores.remove(nth)),
        (Core::Last, count) => Ok(cores.remove(count - 1)),
    }
}

/// The CPUs of each of a machine's ranks, out of `cores`.
fn shares(
    machine: &Machine,
    cores: &[Cpus],
    ranks: usize,
    options: &PlaceOptions,
) -> Result<Vec<Cpus>, String> {
    let (map_by, cpus) = (options.map_by, cores.concat());
    if options.bind_to == BindTo::None || ranks > cpus.len() && map_by.cores.is_none() {
        return Ok(vec![Cpus::new(); ranks]);
    }
    let domains = match map_by.unit {
        Unit::Socket => &machine.sockets[..],
        Unit::Numa => &machine.memories[..],
        Unit::Core if map_by.per_unit.is_some() => cores,
        _ => std::slice::from_ref(&cpus),
    };
    let within = |domain: &Cpus| match map_by.unit {
        Unit::Hwthread => domain.iter().map(|&cpu| vec![cpu]).collect(),
        _ => cores.iter().filter(|core| domain.contains(&core[0])).cloned().collect::<Vec<_>>(),
    };
    let domains: Vec<_> = domains.iter().map(within).filter(|cores| !cores.is_empty()).collect();
    let run = map_by.per_unit.map_or(1, |each| each.get() as usize);
    let mut shares = vec![Cpus::new(); ranks];
    for (number, cores) in domains.iter().enumerate() {
        let own: Vec<_> = (0..ranks).filter(|rank| rank / run % domains.len() == number).collect();
        let width = match map_by.cores.map(|width| width.get() as usize) {
            Some(width) if width * own.len() > cores.len() => {
                return Err(format!(
                    "PE={width} needs {} cores where there are {}",
                    width * own.len(),
                    cores.len()
                ));
            }
            None if matches!(map_by.unit, Unit::Core | Unit::Hwthread) => 1,
            width => width.unwrap_or(cores.len() / own.len().max(1)).max(1),
        };
        own.iter().zip(deal(cores, own.len(), width)).for_each(|(&rank, share)| shares[rank] = share);
    }
    let widen = |share: &mut Cpus, domains: &[Cpus]| {
        let touched = domains.iter().filter(|domain| share.first().is_some_and(|cpu| domain.contains(cpu)));
        *share = touched.flatten().copied().filter(|cpu| cpus.contains(cpu)).collect();
    };
    shares.iter_mut().for_each(|share| match options.bind_to {
        BindTo::Hwthread if map_by.cores.is_none() => share.truncate(1),
        BindTo::Socket => widen(share, &machine.sockets),
        BindTo::Numa => widen(share, &machine.memories),
        _ => {}
    });
    Ok(shares)
}

/// Gives each rank `width` cores or, if they are too few, one hardware thread.
fn deal(cores: &[Cpus], ranks: usize, width: usize) -> Vec<Cpus> {
    if ranks <= cores.len() {
        return cores.chunks(width).take(ranks).map(<[Cpus]>::concat).collect();
    }
    let siblings = cores.iter().map(Vec::len).max().unwrap_or(0);
    let mut cpus = (0..siblings).flat_map(|nth| cores.iter().filter_map(move |core| core.get(nth).copied()));
    (0..ranks).map(|_| cpus.next().into_iter().collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::RunOptions;

    /// On machines with two sockets, each of two cores of two threads.
    fn bind_on(boots: &[&str], ranks: u32, flags: &str) -> Result<Vec<Binding>, (Node, String)> {
        let words = Vec::from_iter(format!("{flags} program").split_whitespace().map(Into::into));
        let options = RunOptions::read("mpiexec", &words).unwrap();
        let sockets = vec![vec![0, 1, 2, 3], vec![4, 5, 6, 7]];
        let machine = |boot: &&str| Machine {
            boot: boot.to_string(),
            cores: [vec![0, 1], vec![2, 3], vec![4, 5], vec![6, 7]].into(),
            sockets: sockets.clone().into(),
            memories: [sockets.concat()].into(),
        };
        let machines: Vec<_> = boots.iter().map(machine).collect();
        bind(&Placement::even(ranks, boots.len() as u32), &Vec::from_iter(&machines), &options.place)
    }

    fn ranks(count: u32, flags: &str) -> Vec<Cpus> {
        bind_on(&["a"], count, flags).unwrap().remove(0).ranks.to_vec()
    }

    #[test]
    fn few_ranks_get_equal_shares_of_whole_cores() {
        assert_eq!(ranks(2, ""), [[0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(ranks(3, ""), [[0, 1], [2, 3], [4, 5]]);
    }

    #[test]
    fn siblings_are_used_once_every_core_has_a_rank() {
        assert_eq!(ranks(6, ""), [[0], [2], [4], [6], [1], [3]]);
    }

    #[test]
    fn ranks_take_turns_on_the_unit_that_they_are_mapped_by() {
        assert_eq!(ranks(2, "--map-by core"), [[0, 1], [2, 3]]);
        assert_eq!(ranks(3, "--map-by hwthread"), [[0], [1], [2]]);
        assert_eq!(ranks(4, "--map-by socket"), [[0, 1], [4, 5], [2, 3], [6, 7]]);
        assert_eq!(ranks(4, "--map-by ppr:2:package"), [[0, 1], [2, 3], [4, 5], [6, 7]]);
        assert_eq!(ranks(1, "--map-by slot:PE=3"), [[0, 1, 2, 3, 4, 5]]);
        assert!(bind_on(&["a"], 2, "--map-by slot:PE=3").is_err_and(|(_, cause)| cause.contains("needs 6")));
    }

    #[test]
    fn a_share_is_narrowed_or_widened_to_the_unit_that_it_is_bound_to() {
        assert_eq!(ranks(2, "--bind-to hwthread"), [[0], [4]]);
        assert_eq!(ranks(3, "--bind-to socket"), [[0, 1, 2, 3], [0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(ranks(2, "--bind-to numa")[1].len(), 8);
    }

    #[test]
    fn daemons_count_only_with_several_nodes_and_only_on_their_own_machine() {
        let crowded = |boots, ranks| bind_on(boots, ranks, "").unwrap()[0].crowding != Crowding::None;
        assert!(!crowded(&["a"], 8) && !crowded(&["a", "a"], 6) && !crowded(&["a", "b"], 14));
        assert!(crowded(&["a", "a"], 7) && crowded(&["a", "b"], 16));
    }

    #[test]
    fn daemons_without_a_spare_core_join_their_ranks() {
        let daemons =
            |ranks| Vec::from_iter(bind_on(&["a", "a"], ranks, "").unwrap().into_iter().map(|b| b.daemon));
        assert_eq!(daemons(8), [[0, 2, 4, 6], [1, 3, 5, 7]]);
        assert!(daemons(6).iter().chain(&daemons(9)).all(Vec::is_empty));
    }

    #[test]
    fn ranks_keep_off_the_daemons_core() {
        let binding = bind_on(&["a"], 3, "--daemon-core 1").unwrap().remove(0);
        assert_eq!(
            (binding.daemon, binding.ranks.to_vec()),
            (vec![2, 3], vec![vec![0, 1], vec![4, 5], vec![6, 7]])
        );
        assert_eq!(ranks(1, "--daemon-core last --bind-to none"), [[0, 1, 2, 3, 4, 5]]);
        assert!(bind_on(&["a"], 1, "--daemon-core 4").is_err());
    }

    #[test]
    fn cpus_are_described_in_ranges() {
        assert_eq!(
            [&[8, 0, 1, 2][..], &[3], &[]].map(describe),
            ["bound to CPUs 0-2,8", "bound to CPU 3", "not bound"]
        );
    }
}
