//! Which node runs each rank, and of which program.
//!
//! Ranks fill the hosts' slots in order, and go round again when all are full. Unless they are to take turns on the
//! hosts, the ranks that one program gets on one host are then numbered consecutively. A rank file replaces all this.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::path::Path;

use outrigger_proto::{Node, Placement};

use super::allocation::{Allocation, label};
use super::hosts::{Host, Hosts};
use super::rankfile::{Pin, RankFile};
use super::shares::domains;
use crate::options::{
    Launcher, MAX_RANKS, MAX_RANKS_ON_HOST, PlaceOptions, RankBy, ReachOptions, RunOptions, Scheduler, Unit,
    text_file,
};
use crate::os::{self, Machine};

/// How a node's daemon is started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartMethod {
    Here,
    Shell,
    Scheduler,
}

pub struct Layout {
    pub placement: Placement,
    /// For each node, its host.
    pub hosts: Vec<(String, StartMethod)>,
    /// For each program, the first rank after its own.
    pub ends: Vec<u32>,
    /// The hosts that the job names or has been allocated, with their slots, whether they get a rank or not.
    pub pool: Vec<(String, u32)>,
    /// Those that get no rank, and the idle nodes of this machine.
    pub idle: Vec<IdleHost>,
    /// For each rank, if there is a rank file.
    pub pins: Vec<Pin>,
}

#[derive(Clone)]
pub struct IdleHost {
    pub name: String,
    pub method: StartMethod,
    /// None for a further node on this machine.
    pub slots: u32,
}

/// The hosts that one program may use, each with its number in the job's [`Mapper`].
type HostPool = Vec<(usize, Host)>;

impl Layout {
    /// An error says what is wrong with the options.
    pub fn of(options: &RunOptions) -> Result<Layout, String> {
        let (place, reach) = (&options.place, &options.reach);
        // `--nodes` can split the slots of this machine alone. Slurm's count of tasks is 1 unless the user gives it.
        let is_all_here = |hosts: Hosts| hosts.list.iter().all(|host| is_here(&host.name, &os::host_name()));
        let allocation = Allocation::find(reach)?.filter(|allocation| {
            place.nodes.is_none()
                || allocation.scheduler != Scheduler::Slurm && allocation.hosts().is_ok_and(is_all_here)
        });
        let common = match (listed(&options.first.hosts)?, &place.hostfile) {
            (Some(hosts), _) => Some(hosts),
            (None, Some(path)) => Some(
                Hosts::from_file(path).map_err(|cause| format!("hostfile {}: {cause}", path.display()))?,
            ),
            (None, None) => {
                let wanted = allocation.as_ref().filter(|_| reach.rmk != Some(Scheduler::User));
                wanted.map(Allocation::hosts).transpose()?
            }
        };
        let mut mapper = Mapper::default();
        match &place.map_by.rankfile {
            Some(path) => mapper
                .follow(path, common, options)
                .map_err(|cause| format!("rank file {}: {cause}", path.display()))?,
            None => mapper.map(common, options)?,
        }
        if let Some(rank) = options.output.stdin.filter(|&rank| rank as usize >= mapper.dealt.len()) {
            return Err(format!("--stdin is {rank}, but the last rank is {}", mapper.dealt.len() - 1));
        }
        mapper.finish(allocation.as_ref(), reach)
    }

    /// Of all hosts that the job may use. `None` if it names none, and so has this machine's cores.
    pub fn slots(&self) -> Option<u32> {
        self.pool.iter().map(|(_, slots)| *slots).reduce(u32::saturating_add)
    }

    pub fn spans_hosts(&self) -> bool {
        self.hosts.iter().any(|(_, method)| *method != StartMethod::Here)
    }

    /// For each node, what messages call it.
    pub fn places(&self) -> Vec<String> {
        let here = self.hosts.iter().filter(|(_, method)| *method == StartMethod::Here).count();
        let name = |(node, (host, method)): (usize, &(String, StartMethod))| match method {
            StartMethod::Here if here > 1 => format!("{host} (node {node})"),
            _ => host.clone(),
        };
        self.hosts.iter().enumerate().map(name).collect()
    }
}

fn listed(lists: &[String]) -> Result<Option<Hosts>, String> {
    let hosts = (!lists.is_empty()).then(|| Hosts::from_list(&lists.join(",")));
    hosts.transpose().map_err(|cause| format!("--host: {cause}"))
}

/// Counts the sockets or cores of this machine, and takes the others to be like it.
fn units_of_host(unit: Unit) -> Result<u32, String> {
    if matches!(unit, Unit::Slot | Unit::Node) {
        return Ok(1);
    }
    Ok(domains(&Machine::here().map_err(|error| error.to_string())?, unit).len() as u32)
}

/// How many ranks a host gets before it is the next one's turn: as they are mapped, and as they are numbered. `None`
/// is for as many as it has room for.
#[derive(Clone, Copy)]
struct Turns {
    mapped: Option<u32>,
    numbered: Option<u32>,
}

impl Turns {
    fn of(place: &PlaceOptions) -> Result<Turns, String> {
        let map_by = &place.map_by;
        let takes_turns = map_by.per_unit.is_none() && (map_by.spans_hosts || map_by.unit == Unit::Node);
        let mapped = takes_turns.then(|| units_of_host(map_by.unit)).transpose()?;
        let numbered = match place.rank_by {
            None => mapped,
            Some(RankBy::Span) => Some(units_of_host(map_by.unit)?),
            Some(RankBy::Unit(unit)) => (unit == Unit::Node).then_some(1),
        };
        Ok(Turns { mapped, numbered })
    }
}

/// Deals ranks out to hosts, one program after another.
#[derive(Default)]
struct Mapper {
    /// Each host's name, and the ranks that it has so far.
    hosts: Vec<(String, u32)>,
    numbers: HashMap<String, usize>,
    /// By the number of each host that has been named.
    slots: BTreeMap<usize, u32>,
    /// The host of each rank.
    dealt: Vec<usize>,
    ends: Vec<u32>,
    pins: Vec<Pin>,
    local_spares: usize,
}

impl Mapper {
    /// `common` are the hosts of the programs that name none.
    fn map(&mut self, common: Option<Hosts>, options: &RunOptions) -> Result<(), String> {
        let (place, turns) = (&options.place, Turns::of(&options.place)?);
        let per_node = match place.map_by.per_unit {
            Some(each) => Some(each.get().saturating_mul(units_of_host(place.map_by.unit)?)),
            None => place.ppn.map(NonZeroU32::get),
        };
        let spares = options.repair.spare_nodes.unwrap_or(0) as usize;
        let common = match common {
            Some(hosts) if place.nodes.is_none() => {
                let mut pool = self.pool(hosts, per_node);
                if spares >= pool.len() {
                    return Err(format!(
                        "--spare-nodes {spares} leaves none of the {} hosts for the ranks",
                        pool.len()
                    ));
                }
                pool.truncate(pool.len() - spares);
                pool
            }
            hosts => {
                self.local_spares = spares;
                self.local_pool(options, hosts, per_node)?
            }
        };
        for (number, part) in options.parts().enumerate() {
            // The first program's hosts are the common ones, which are without the spares.
            let own = if number == 0 { None } else { listed(&part.hosts)? };
            let own = own.map(|hosts| self.pool(hosts, per_node));
            let pool = own.as_ref().unwrap_or(&common);
            let slots = pool.iter().fold(0u32, |sum, (_, host)| sum.saturating_add(host.slots));
            let names_hosts = own.is_some() || !part.hosts.is_empty() && place.nodes.is_none();
            let ranks = part.ranks.unwrap_or(if names_hosts || options.more.is_empty() { slots } else { 1 });
            self.deal(pool, ranks, turns)?;
            self.ends.push(self.dealt.len() as u32);
        }
        if place.map_by.keeps_to_slots {
            let cores = units_of_host(if place.map_by.counts_threads { Unit::Hwthread } else { Unit::Core })?;
            self.check_slots(cores, place.nodes.is_some())?;
        }
        Ok(())
    }

    /// This machine has a slot for each of its `cores`, unless it is named with others.
    fn check_slots(&self, cores: u32, is_split: bool) -> Result<(), String> {
        let load = |(number, (name, ranks)): (usize, &(String, u32))| {
            let ranks = if is_split { self.dealt.len() as u32 } else { *ranks };
            (name.clone(), ranks, self.slots.get(&number).copied().unwrap_or(cores))
        };
        let mut loads = self.hosts.iter().enumerate().map(load).take(if is_split { 1 } else { usize::MAX });
        match loads.find(|(_, ranks, slots)| ranks > slots) {
            Some((name, ranks, slots)) => Err(format!(
                "{name} would get {ranks} ranks for {slots} slots, which NOOVERSUBSCRIBE forbids"
            )),
            None => Ok(()),
        }
    }

    /// The job has the file's first ranks, or all of them.
    fn follow(&mut self, path: &Path, given: Option<Hosts>, options: &RunOptions) -> Result<(), String> {
        if options.place.nodes.is_some() {
            return Err("it does not go with --nodes".into());
        }
        let given = given.map_or_else(|| Hosts::from_list("localhost"), Ok)?;
        let RankFile { hosts, mut ranks } = RankFile::parse(&text_file::read(path)?, &given.list)?;
        let mut end = 0u32;
        for part in options.parts() {
            end = end.saturating_add(part.ranks.unwrap_or(if options.more.is_empty() {
                ranks.len() as u32
            } else {
                1
            }));
            self.ends.push(end);
        }
        if end as usize > ranks.len() {
            return Err(format!("it places {} ranks, and the job has {end}", ranks.len()));
        }
        ranks.truncate(end as usize);
        let pool = self.pool(hosts, None);
        (self.dealt, self.pins) = ranks.into_iter().map(|(host, pin)| (pool[host].0, pin)).unzip();
        self.dealt.iter().for_each(|&host| self.hosts[host].1 += 1);
        Ok(())
    }

    fn pool(&mut self, hosts: Hosts, per_node: Option<u32>) -> HostPool {
        let enrol = |host: Host| {
            let number = *self.numbers.entry(host.name.to_ascii_lowercase()).or_insert_with(|| {
                self.hosts.push((host.name.clone(), 0));
                self.hosts.len() - 1
            });
            let slots = per_node.unwrap_or(host.slots);
            self.slots.entry(number).and_modify(|most| *most = slots.max(*most)).or_insert(slots);
            (number, Host { slots, ..host })
        };
        hosts.list.into_iter().map(enrol).collect()
    }

    /// The nodes of `--nodes`, which come first and share the ranks evenly. Like any host, one that gets no rank is
    /// not used. If this machine is named as a host, they share its slots.
    fn local_pool(
        &mut self,
        options: &RunOptions,
        hosts: Option<Hosts>,
        per_node: Option<u32>,
    ) -> Result<HostPool, String> {
        let (mut nodes, name) = (options.place.nodes.unwrap_or(1), os::host_name());
        let mut named = hosts.iter().flat_map(|hosts| &hosts.list);
        let slots = named.clone().map(|host| host.slots).reduce(u32::saturating_add);
        if let Some(other) = named.find(|host| !is_here(&host.name, &name)) {
            return Err(format!("--nodes splits this machine, and does not go with the host {}", other.name));
        }
        let ranks = match &options.more[..] {
            [] => options.first.ranks.or(slots).unwrap_or(nodes),
            _ => options.parts().fold(0u32, |sum, part| sum.saturating_add(part.ranks.unwrap_or(1))),
        };
        self.slots.extend(slots.map(|slots| (0, slots)));
        nodes = nodes.min(ranks).max(1);
        let even = Placement::even(ranks, nodes);
        self.hosts = vec![(name.clone(), 0); nodes as usize];
        let slots = |node| per_node.unwrap_or(even.procs_on(Node(node)).len() as u32);
        let host = |node| (node as usize, Host { name: name.clone(), slots: slots(node), max_slots: None });
        Ok((0..nodes).map(host).collect())
    }

    fn deal(&mut self, pool: &HostPool, ranks: u32, Turns { mapped, numbered }: Turns) -> Result<(), String> {
        if ranks > MAX_RANKS - self.dealt.len() as u32 {
            return Err(format!("a job can have at most {MAX_RANKS} ranks"));
        }
        let mut turns = Vec::new();
        let mut round = 1;
        while turns.len() < ranks as usize {
            let (before, mut has_room) = (turns.len(), false);
            for (turn, (number, host)) in pool.iter().enumerate() {
                let (most, used) = (host.max_slots.unwrap_or(u32::MAX), &mut self.hosts[*number].1);
                has_room |= *used < most;
                let free = host.slots.saturating_mul(round).min(most).saturating_sub(*used);
                let taken = free.min(mapped.unwrap_or(free)).min(ranks - turns.len() as u32);
                *used += taken;
                turns.extend(std::iter::repeat_n(turn, taken as usize));
            }
            if !has_room {
                return Err(format!("the hosts' max_slots leave room for {before} ranks, not {ranks}"));
            }
            round += u32::from(turns.len() == before);
        }
        match numbered {
            None => turns.sort_unstable(),
            Some(_) if numbered == mapped => {}
            Some(run) => {
                let mut seen = vec![0; pool.len()];
                turns.sort_by_cached_key(|&turn| {
                    seen[turn] += 1;
                    ((seen[turn] - 1) / run, turn)
                });
            }
        }
        self.dealt.extend(turns.into_iter().map(|turn| pool[turn].0));
        Ok(())
    }

    /// Hosts that have a rank become nodes, in the order of their first ranks.
    fn finish(self, allocation: Option<&Allocation>, reach: &ReachOptions) -> Result<Layout, String> {
        let (mut nodes, mut used) = (vec![None; self.hosts.len()], Vec::new());
        let mut node_of = |&host: &usize| {
            *nodes[host].get_or_insert_with(|| {
                used.push(&self.hosts[host]);
                Node(used.len() as u32 - 1)
            })
        };
        let placement = Placement::of_ranks(&self.dealt.iter().map(&mut node_of).collect::<Vec<_>>());
        let (own_name, several) = (os::host_name(), used.len() > 1);
        let launching = allocation.filter(|allocation| allocation.launcher(reach).is_some());
        let by_slurm = launching.is_some_and(|allocation| allocation.scheduler == Scheduler::Slurm);
        let is_ours = |name: &str| {
            is_here(name, &own_name)
                || allocation.is_some_and(|all| all.has(name)) && label(name) == label(&own_name)
        };
        let method = |name: &str| match is_ours(name) {
            _ if reach.launcher == Some(Launcher::Fork) => StartMethod::Here,
            // Slurm gives a step the job's CPUs and counts its use, on this host too.
            true if !(by_slurm && several) => StartMethod::Here,
            _ if by_slurm || launching.is_some_and(|allocation| allocation.has(name)) => {
                StartMethod::Scheduler
            }
            _ => StartMethod::Shell,
        };
        let hosts: Vec<_> = used.iter().map(|(name, _)| (name.clone(), method(name))).collect();
        let here =
            used.iter().filter(|(name, _)| method(name) == StartMethod::Here).map(|(_, ranks)| ranks).sum();
        let mut loads = used.iter().map(|(name, ranks)| (name, *ranks)).chain([(&own_name, here)]);
        match loads.find(|(_, ranks)| *ranks > MAX_RANKS_ON_HOST) {
            Some((name, ranks)) => Err(format!(
                "{name} would get {ranks} ranks, and a host can have at most {MAX_RANKS_ON_HOST}"
            )),
            None => {
                let pool =
                    self.slots.iter().map(|(&host, &slots)| (self.hosts[host].0.clone(), slots)).collect();
                let host = |name: &str, slots| IdleHost { name: name.into(), method: method(name), slots };
                let unused = self.slots.iter().filter(|&(&number, _)| self.hosts[number].1 == 0);
                let mut idle: Vec<_> =
                    unused.map(|(&number, &slots)| host(&self.hosts[number].0, slots)).collect();
                idle.extend(vec![host(&own_name, 0); self.local_spares]);
                Ok(Layout { placement, hosts, idle, ends: self.ends, pool, pins: self.pins })
            }
        }
    }
}

fn is_here(name: &str, own_name: &str) -> bool {
    let short = own_name.split('.').next().unwrap_or_default();
    ["localhost", "127.0.0.1", "::1", own_name, short].iter().any(|ours| name.eq_ignore_ascii_case(ours))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hosts of the ranks, in order.
    fn hosts(words: &str) -> String {
        let words = Vec::from_iter(words.split(' ').map(Into::into));
        let options = RunOptions::read("mpiexec", &words).unwrap();
        let layout = Layout::of(&options).unwrap();
        let host = |proc| layout.hosts[layout.placement.node_of(proc).0 as usize].0.as_str();
        layout.placement.by_rank().map(host).collect()
    }

    #[test]
    fn slots_are_filled_in_order_and_then_again() {
        assert_eq!(hosts("-H a:2,b,c:3 p"), "aabccc");
        assert_eq!(hosts("-H a:2,b,c:3 -np 3 p"), "aab");
        assert_eq!(hosts("-hosts a,b -n 5 p"), "aaabb");
        assert_eq!(hosts("-H a:2,b -n 6 p"), "aaaabb");
    }

    #[test]
    fn the_last_hosts_are_kept_as_spares() {
        assert_eq!(hosts("--with-ft ulfm --spare-nodes 1 -H a:2,b,c p"), "aab");
        assert_eq!(hosts("--with-ft ulfm --spare-nodes 2 -H a,b,c -n 2 p : -n 1 q"), "aaa");
    }

    #[test]
    fn nodes_split_the_slots_of_this_machine_alone() {
        let layout = |words: &str| {
            let words = Vec::from_iter(words.split(' ').map(Into::into));
            let layout = Layout::of(&RunOptions::read("mpiexec", &words).unwrap())?;
            Ok::<_, String>((layout.placement.procs(), layout.placement.nodes(), layout.slots()))
        };
        assert_eq!(layout("--nodes 2 -H localhost:4 p"), Ok((4, 2, Some(4))));
        assert_eq!(layout("--nodes 2 -H localhost:4 -n 1 p"), Ok((1, 1, Some(4))));
        assert!(layout("--nodes 2 -H elsewhere p").is_err_and(|cause| cause.contains("elsewhere")));
    }

    #[test]
    fn ranks_for_each_node_replace_the_slots() {
        for flag in
            ["-ppn 2", "-N 2", "--npernode 2", "--map-by ppr:2:node", "-map-by PPR:2:node:oversubscribe"]
        {
            assert_eq!(hosts(&format!("-H a:9,b {flag} p")), "aabb");
        }
    }

    #[test]
    fn mapping_by_node_takes_turns_among_the_hosts_with_a_free_slot() {
        assert_eq!(hosts("-H a:3,b,c:2 --map-by node p"), "abcaca");
        assert_eq!(hosts("-H a,b --map-by node -n 5 p"), "ababa");
    }

    #[test]
    fn the_numbering_can_differ_from_the_mapping() {
        assert_eq!(hosts("-H a:3,b:3 -n 4 --bynode --rank-by slot p"), "aabb");
        assert_eq!(hosts("-H a:3,b:3 -n 4 --rank-by node p"), "abaa");
        assert_eq!(hosts("-H a:3,b:3 -n 4 --map-by ppr:2:node --rank-by span p"), "abab");
    }

    #[test]
    fn spanning_gives_each_unit_of_each_host_a_rank_in_turn() {
        let sockets = units_of_host(Unit::Socket).unwrap() as usize;
        let round = "a".repeat(sockets) + &"b".repeat(sockets);
        assert_eq!(
            hosts(&format!("-H a:99,b:99 -n {} --map-by socket:SPAN p", 4 * sockets)),
            round.repeat(2)
        );
    }

    #[test]
    fn a_later_program_takes_the_free_slots_or_hosts_of_its_own() {
        assert_eq!(hosts("-H a:2,b:2 -n 1 p : -n 3 q"), "aabb");
        assert_eq!(hosts("-H a p : -host b:2 q : -n 1 r"), "abba");
    }
}
