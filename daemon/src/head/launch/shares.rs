//! Divides the cores of one machine among its ranks: first they are mapped, then numbered, and then bound.

use super::rankfile::{CoreRange, Pin};
use crate::options::{BindTo, MapBy, NumberList, PlaceOptions, RankBy, Unit};
use crate::os::{Cpus, Machine};

/// The CPUs of each of the machine's units of one kind.
pub fn domains(machine: &Machine, unit: Unit) -> Vec<Cpus> {
    match unit {
        Unit::Slot | Unit::Node => vec![machine.cores.concat()],
        Unit::Hwthread => threads(&machine.cores),
        Unit::L2cache if !machine.l2_caches.is_empty() => machine.l2_caches.to_vec(),
        Unit::Core | Unit::L2cache => machine.cores.to_vec(),
        Unit::L3cache => machine.l3_caches.to_vec(),
        Unit::Numa => machine.memories.to_vec(),
        Unit::Socket => machine.sockets.to_vec(),
    }
}

fn threads(cores: &[Cpus]) -> Vec<Cpus> {
    cores.concat().into_iter().map(|cpu| vec![cpu]).collect()
}

/// The cores that `list` names, or the hardware threads if those are counted.
pub fn listed(cores: &[Cpus], list: &NumberList, map_by: &MapBy) -> Result<Cpus, String> {
    let (units, name) =
        if map_by.counts_threads { (threads(cores), "thread") } else { (cores.to_vec(), "core") };
    let unit = |number: usize| {
        let last = units.len() - 1;
        units.get(number).cloned().ok_or_else(|| format!("there is no {name} {number}; the last is {last}"))
    };
    Ok(list.numbers().map(unit).collect::<Result<Vec<_>, _>>()?.concat())
}

/// What is left of each of `domains` that has any of `cpus`.
pub fn narrowed(domains: &[Cpus], cpus: &[usize]) -> Vec<Cpus> {
    let narrow = |domain: &Cpus| domain.iter().copied().filter(|cpu| cpus.contains(cpu)).collect();
    domains.iter().map(narrow).filter(|domain: &Cpus| !domain.is_empty()).collect()
}

/// The CPUs that a rank file gives a rank.
pub fn pinned(machine: &Machine, pin: &Pin, map_by: &MapBy) -> Result<Cpus, String> {
    let range = |CoreRange { socket, cores: list }: &CoreRange| {
        let cores = match socket.map(|number| (number, machine.sockets.get(number))) {
            None => machine.cores.to_vec(),
            Some((_, Some(socket))) => narrowed(&machine.cores, socket),
            Some((number, None)) => return Err(format!("there is no socket {number}")),
        };
        list.as_ref().map_or(Ok(cores.concat()), |list| listed(&cores, list, map_by))
    };
    let ranges = pin.iter().map(range).collect::<Result<Vec<_>, _>>();
    let mut cpus = ranges.map_err(|cause| format!("the rank file can't be followed: {cause}"))?.concat();
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

/// The CPUs of each of a machine's ranks, out of `cores`.
pub fn shares(
    machine: &Machine,
    cores: &[Cpus],
    ranks: usize,
    options: &PlaceOptions,
) -> Result<Vec<Cpus>, String> {
    let (map_by, cpus) = (&options.map_by, cores.concat());
    let of = |unit| narrowed(&domains(machine, unit), &cpus);
    let in_turn = |lists: Vec<Cpus>| Ok(lists.into_iter().cycle().take(ranks).collect());
    let run = |units: &[Cpus], first: usize, count: usize| {
        units
            .iter()
            .cycle()
            .skip(first % units.len())
            .take(count.min(units.len()))
            .flatten()
            .copied()
            .collect()
    };
    match options.bind_to {
        Some(BindTo::None) => return in_turn(vec![Cpus::new()]),
        Some(BindTo::InTurn) => {
            let mut threads = threads(cores);
            threads.sort_unstable();
            return in_turn(threads);
        }
        Some(BindTo::User(ref lists)) => {
            let lists: Vec<Cpus> = lists.iter().take(ranks).map(|list| list.numbers().collect()).collect();
            return match lists.iter().flatten().find(|cpu| !cpus.contains(cpu)) {
                Some(cpu) => Err(format!("--bind-to names CPU {cpu}, which the job may not use")),
                None => in_turn(lists),
            };
        }
        Some(BindTo::Count(unit, count)) if [Unit::Slot, Unit::Node].contains(&map_by.unit) => {
            let (units, count) = (of(unit), count.get() as usize);
            return Ok((0..ranks).map(|rank| run(&units, rank * count, count)).collect());
        }
        _ if ranks > cpus.len() && map_by.cores.is_none() => return in_turn(vec![Cpus::new()]),
        _ => {}
    }
    let mut shares = match map_by.unit {
        Unit::Hwthread => mapped(&of(Unit::Slot), &threads(cores), ranks, map_by),
        Unit::Core if map_by.per_unit.is_none() && map_by.cores.is_none() => {
            mapped(&of(Unit::Slot), cores, ranks, map_by)
        }
        unit => {
            let unit = if unit == Unit::Core && map_by.per_unit.is_none() { Unit::Slot } else { unit };
            let units = if map_by.counts_threads && map_by.cores.is_some() { &threads(cores) } else { cores };
            mapped(&of(unit), units, ranks, map_by)
        }
    }?;
    if let Some(RankBy::Unit(unit)) = options.rank_by.filter(|by| *by != RankBy::Unit(Unit::Slot)) {
        shares.sort_by_cached_key(|share| cpus.iter().position(|cpu| share.first() == Some(cpu)));
        let domains = of(unit);
        let mut seen = vec![0; domains.len()];
        shares.sort_by_cached_key(|share| {
            let domain = place(&domains, share)?;
            seen[domain] += 1;
            Some(seen[domain])
        });
    }
    let one_thread =
        (map_by.counts_threads && map_by.unit == Unit::Core).then_some(BindTo::Unit(Unit::Hwthread));
    let (units, count) = match options.bind_to.clone().or(one_thread) {
        Some(BindTo::Unit(Unit::Hwthread)) if map_by.cores.is_some() => return Ok(shares),
        Some(BindTo::Unit(unit)) if unit != Unit::Core => (of(unit), 1),
        Some(BindTo::Count(unit, count)) => (of(unit), count.get() as usize),
        _ => return Ok(shares),
    };
    let bound = |share: Cpus| place(&units, &share).map_or(share, |first| run(&units, first, count));
    Ok(shares.into_iter().map(bound).collect())
}

/// Which of `domains` a share begins in.
fn place(domains: &[Cpus], share: &Cpus) -> Option<usize> {
    domains.iter().position(|domain| share.first().is_some_and(|cpu| domain.contains(cpu)))
}

/// Lets the ranks take turns on `domains`, and divides the `cores` of each among those that it gets.
fn mapped(domains: &[Cpus], cores: &[Cpus], ranks: usize, map_by: &MapBy) -> Result<Vec<Cpus>, String> {
    let run = map_by.per_unit.map_or(1, |each| each.get() as usize);
    let mut shares = vec![Cpus::new(); ranks];
    for (number, domain) in domains.iter().enumerate() {
        let cores = narrowed(cores, domain);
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
        own.iter().zip(deal(&cores, own.len(), width)).for_each(|(&rank, share)| shares[rank] = share);
    }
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
