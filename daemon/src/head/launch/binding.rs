//! Which CPUs each rank and daemon runs on.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outrigger_proto::attach::Crowding;
use outrigger_proto::{Node, Placement, Proc};

use super::rankfile::Pin;
use super::shares::{listed, narrowed, pinned, shares};
use crate::options::{BindTo, Core, PlaceOptions};
use crate::os::{Cpus, Machine};

/// Of one node.
#[derive(Clone, Default)]
pub struct Binding {
    pub crowding: Crowding,
    pub ranks: Arc<[Cpus]>,
    pub daemon: Cpus,
}

/// Takes each node's machine, and each rank's pin if there is a rank file. An error names a node on which the options can't be met.
pub fn bind(
    placement: &Placement,
    machines: &[&Machine],
    pins: &[Pin],
    options: &PlaceOptions,
) -> Result<Vec<Binding>, (Node, String)> {
    let mut sharing: HashMap<&Machine, Vec<Node>> = HashMap::new();
    (0..).zip(machines).for_each(|(node, machine)| sharing.entry(machine).or_default().push(Node(node)));
    let mut bindings = vec![Binding::default(); machines.len()];
    // Machines of one kind with as many ranks share their bindings.
    let mut known = HashMap::new();
    for (machine, nodes) in sharing {
        let counts: Vec<_> = nodes.iter().map(|&node| placement.procs_on(node).len()).collect();
        let procs = nodes.iter().filter(|_| !pins.is_empty()).flat_map(|&node| placement.procs_on(node));
        let pins: Vec<_> = procs.map(|proc| &pins[placement.rank_of(Proc(proc)) as usize]).collect();
        let divided = match known.entry((machine.kind(), counts.clone(), pins.clone())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(
                divide(machine, &counts, &pins, machines.len() > 1, options)
                    .map_err(|cause| (nodes[0], cause))?,
            ),
        };
        nodes.iter().zip(divided).for_each(|(node, binding)| bindings[node.0 as usize] = binding.clone());
    }
    // A spare node may come to be as crowded as the first.
    let crowding = bindings[0].crowding;
    bindings
        .iter_mut()
        .filter(|binding| binding.ranks.is_empty())
        .for_each(|binding| binding.crowding = crowding);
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
    pins: &[&Pin],
    busy: bool,
    options: &PlaceOptions,
) -> Result<Vec<Binding>, String> {
    let (map_by, mut cores) = (&options.map_by, machine.cores.to_vec());
    if let Some(list) = &map_by.core_list {
        let cpus = listed(&cores, list, map_by).map_err(|cause| format!("--cpu-set: {cause}"))?;
        cores = narrowed(&cores, &cpus);
    }
    let kept = options.daemon_core.map(|core| keep(&mut cores, core)).transpose()?;
    let (procs, cpus) = (counts.iter().sum::<usize>(), cores.concat());
    let daemons = if busy { counts.len() } else { 0 };
    let mut ranks = shares(machine, &cores, procs, options)?;
    let pins = pins.iter().filter(|_| options.bind_to != Some(BindTo::None));
    for (share, pin) in ranks.iter_mut().zip(pins).filter(|(_, pin)| !pin.is_empty()) {
        *share = pinned(machine, pin, map_by)?;
        if let Some(cpu) = share.iter().find(|cpu| map_by.core_list.is_some() && !cpus.contains(cpu)) {
            return Err(format!("the rank file needs CPU {cpu}, which --cpu-set leaves out"));
        }
    }
    // The user's own lists may put several ranks on a CPU while others are idle.
    let taken =
        BTreeSet::from_iter(ranks.iter().flat_map(|share| if share.is_empty() { &cpus } else { share }));
    let crowding = match kept.as_ref().map_or(cpus.len().saturating_sub(procs), Vec::len) {
        _ if procs > taken.len() => Crowding::Ranks,
        spare if daemons > spare => Crowding::Daemons,
        _ => Crowding::None,
    };
    let crowded = crowding != Crowding::None;
    if kept.is_some() || map_by.core_list.is_some() {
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
            None if crowded && ranks.first().is_some_and(|share| !share.is_empty()) => {
                [ranks.concat(), spare.clone()].concat()
            }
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
            l2_caches: [].into(),
            l3_caches: [vec![0, 1], vec![2, 3], vec![4, 5, 6, 7]].into(),
            sockets: sockets.clone().into(),
            memories: [sockets.concat()].into(),
        };
        let machines: Vec<_> = boots.iter().map(machine).collect();
        bind(&Placement::even(ranks, boots.len() as u32), &Vec::from_iter(&machines), &[], &options.place)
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
    fn caches_are_units_too() {
        assert_eq!(ranks(3, "--map-by l3cache"), [vec![0, 1], vec![2, 3], vec![4, 5, 6, 7]]);
        assert_eq!(ranks(4, "--bind-to l3cache")[1..], [vec![2, 3], vec![4, 5, 6, 7], vec![4, 5, 6, 7]]);
        assert_eq!(ranks(2, "--bind-to l2cache"), [[0, 1], [4, 5]]);
    }

    #[test]
    fn shorthands_stand_for_a_mapping() {
        assert_eq!(ranks(3, "--npersocket 2"), [[0, 1, 2, 3], [0, 1, 2, 3], [4, 5, 6, 7]]);
        assert_eq!(ranks(2, "--cpus-per-proc 1"), [[0, 1], [2, 3]]);
    }

    #[test]
    fn hardware_threads_can_be_counted_in_place_of_cores() {
        assert_eq!(ranks(2, "--map-by core:HWTCPUS"), [[0], [2]]);
        assert_eq!(ranks(2, "--map-by socket:PE=3 --use-hwthread-cpus"), [[0, 1, 2], [4, 5, 6]]);
        assert_eq!(ranks(2, "--map-by pe-list=1,6:hwtcpus"), [[1], [6]]);
    }

    #[test]
    fn ranks_are_numbered_after_they_are_mapped() {
        assert_eq!(ranks(4, "--map-by socket:PE=1 --rank-by core"), [[0, 1], [2, 3], [4, 5], [6, 7]]);
        assert_eq!(ranks(4, "--map-by core --rank-by socket"), [[0, 1], [4, 5], [2, 3], [6, 7]]);
    }

    #[test]
    fn a_set_of_cores_confines_even_ranks_that_are_not_bound() {
        assert_eq!(ranks(2, "--cpu-set 1,3"), [[2, 3], [6, 7]]);
        assert_eq!(ranks(2, "--cpu-set 1-2 --bind-to none"), [[2, 3, 4, 5]; 2]);
        assert!(bind_on(&["a"], 1, "--cpu-set 4").is_err_and(|(_, cause)| cause.contains("no core 4")));
    }

    #[test]
    fn hydras_counts_and_lists_go_round() {
        assert_eq!(ranks(2, "-bind-to core:1"), [[0, 1], [2, 3]]);
        assert_eq!(ranks(3, "-bind-to core:2"), [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 2, 3]]);
        assert_eq!(ranks(2, "-bind-to hwthread:2 -map-by socket"), [[0, 1], [4, 5]]);
        assert_eq!(ranks(3, "-bind-to user:5+7,2"), [vec![5, 7], vec![2], vec![5, 7]]);
        assert_eq!(ranks(3, "-bind-to rr"), [[0], [1], [2]]);
        assert!(bind_on(&["a"], 2, "-bind-to user:3").unwrap()[0].crowding == Crowding::Ranks);
        assert!(bind_on(&["a"], 1, "-bind-to user:8").is_err_and(|(_, cause)| cause.contains("CPU 8")));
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
