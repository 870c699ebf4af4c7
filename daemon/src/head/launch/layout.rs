//! Which node runs each rank, and of which program.
//!
//! Ranks fill the hosts' slots in order, and go round again when all are full. Unless they are mapped by
//! node, the ranks that one program gets on one host are then numbered consecutively.

use std::collections::HashMap;
use std::num::NonZeroU32;

use outrigger_proto::{Node, Placement};

use super::allocation;
use super::hosts::{Host, Hosts};
use crate::options::{MAX_RANKS, MAX_RANKS_ON_HOST, RunOptions, Unit};
use crate::os::{self, Machine};

/// How a node's daemon is started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartMethod {
    Here,
    Shell,
    Slurm,
}

pub struct Layout {
    pub placement: Placement,
    /// For each node, its host.
    pub hosts: Vec<(String, StartMethod)>,
    /// For each program, the first rank after its own.
    pub ends: Vec<u32>,
    /// Of all hosts that the job may use. `None` if it names none, and so has this machine's cores.
    pub slots: Option<u32>,
}

/// The hosts that one program may use, each with its number in the job's [`Mapper`].
type HostPool = Vec<(usize, Host)>;

impl Layout {
    /// An error says what is wrong with the options.
    pub fn of(options: &RunOptions) -> Result<Layout, String> {
        let allocation = if options.place.nodes.is_none() { allocation::hosts()? } else { None };
        let by_slurm = allocation.is_some() && options.reach.remote_shell.is_none();
        let per_node = per_node(options)?;
        let mut mapper = Mapper::default();
        let common = match (listed(&options.first.hosts)?, &options.place.hostfile) {
            (Some(hosts), _) => Some(hosts),
            (None, Some(path)) => Some(
                Hosts::from_file(path).map_err(|cause| format!("hostfile {}: {cause}", path.display()))?,
            ),
            (None, None) => allocation,
        };
        let names_hosts = common.is_some() || options.parts().any(|part| !part.hosts.is_empty());
        let common = match common {
            Some(hosts) if options.place.nodes.is_none() => mapper.pool(hosts, per_node),
            hosts => mapper.local_pool(options, hosts, per_node)?,
        };
        let map_by = options.place.map_by;
        let cyclic = map_by.unit == Unit::Node && map_by.per_unit.is_none();
        let mut ends = Vec::new();
        for part in options.parts() {
            let own = listed(&part.hosts)?.filter(|_| options.place.nodes.is_none() || !ends.is_empty());
            let own = own.map(|hosts| mapper.pool(hosts, per_node));
            let pool = own.as_ref().unwrap_or(&common);
            let slots = pool.iter().fold(0u32, |sum, (_, host)| sum.saturating_add(host.slots));
            let ranks =
                part.ranks.unwrap_or(if own.is_some() || options.more.is_empty() { slots } else { 1 });
            mapper.deal(pool, ranks, cyclic)?;
            ends.push(mapper.dealt.len() as u32);
        }
        let slots = mapper.slots.values().fold(0, |sum: u32, &slots| sum.saturating_add(slots));
        mapper.finish(ends, names_hosts.then_some(slots), by_slurm)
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

/// `ppr` counts the sockets or cores of this machine, and takes the others to be like it.
fn per_node(options: &RunOptions) -> Result<Option<u32>, String> {
    let map_by = options.place.map_by;
    let Some(each) = map_by.per_unit else { return Ok(options.place.ppn.map(NonZeroU32::get)) };
    let machine = Machine::here().map_err(|error| error.to_string())?;
    let units = match map_by.unit {
        Unit::Slot | Unit::Node => 1,
        Unit::Hwthread => machine.cores.concat().len(),
        Unit::Core => machine.cores.len(),
        Unit::Socket => machine.sockets.len(),
        Unit::Numa => machine.memories.len(),
    };
    Ok(Some(each.get().saturating_mul(units as u32)))
}

/// Deals ranks out to hosts, one program after another.
#[derive(Default)]
struct Mapper {
    /// Each host's name, and the ranks that it has so far.
    hosts: Vec<(String, u32)>,
    numbers: HashMap<String, usize>,
    /// By the number of each host that has been named.
    slots: HashMap<usize, u32>,
    /// The host of each rank.
    dealt: Vec<usize>,
}

impl Mapper {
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

    /// The nodes of `--nodes`, which come first and share the ranks evenly. If this machine is named as a host,
    /// they share its slots, and like any host, one that gets no rank is not used.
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
        if let Some(slots) = slots {
            nodes = nodes.min(ranks).max(1);
            self.slots.insert(0, slots);
        }
        if ranks < nodes {
            return Err(format!("--nodes {nodes} needs at least {nodes} ranks, but -n is {ranks}"));
        }
        let even = Placement::even(ranks, nodes);
        self.hosts = vec![(name.clone(), 0); nodes as usize];
        let slots = |node| per_node.unwrap_or(even.procs_on(Node(node)).len() as u32);
        let host = |node| (node as usize, Host { name: name.clone(), slots: slots(node), max_slots: None });
        Ok((0..nodes).map(host).collect())
    }

    fn deal(&mut self, pool: &HostPool, ranks: u32, cyclic: bool) -> Result<(), String> {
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
                let taken = free.min(if cyclic { 1 } else { free }).min(ranks - turns.len() as u32);
                *used += taken;
                turns.extend(std::iter::repeat_n(turn, taken as usize));
            }
            if !has_room {
                return Err(format!("the hosts' max_slots leave room for {before} ranks, not {ranks}"));
            }
            round += u32::from(turns.len() == before);
        }
        if !cyclic {
            turns.sort_unstable();
        }
        self.dealt.extend(turns.into_iter().map(|turn| pool[turn].0));
        Ok(())
    }

    /// Hosts that have a rank become nodes, in the order of their first ranks.
    fn finish(self, ends: Vec<u32>, slots: Option<u32>, by_slurm: bool) -> Result<Layout, String> {
        let (mut nodes, mut used) = (vec![None; self.hosts.len()], Vec::new());
        let mut node_of = |&host: &usize| {
            *nodes[host].get_or_insert_with(|| {
                used.push(&self.hosts[host]);
                Node(used.len() as u32 - 1)
            })
        };
        let placement = Placement::of_ranks(&self.dealt.iter().map(&mut node_of).collect::<Vec<_>>());
        // Slurm gives a step the job's CPUs and counts its use, on this host too.
        let (own_name, several) = (os::host_name(), used.len() > 1);
        let method = |name: &str| match is_here(name, &own_name) {
            true if !(by_slurm && several) => StartMethod::Here,
            _ if by_slurm => StartMethod::Slurm,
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
            None => Ok(Layout { placement, hosts, ends, slots }),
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
    fn nodes_split_the_slots_of_this_machine_alone() {
        let layout = |words: &str| {
            let words = Vec::from_iter(words.split(' ').map(Into::into));
            let layout = Layout::of(&RunOptions::read("mpiexec", &words).unwrap())?;
            Ok::<_, String>((layout.placement.procs(), layout.placement.nodes(), layout.slots))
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
    fn a_later_program_takes_the_free_slots_or_hosts_of_its_own() {
        assert_eq!(hosts("-H a:2,b:2 -n 1 p : -n 3 q"), "aabb");
        assert_eq!(hosts("-H a p : -host b:2 q : -n 1 r"), "abba");
    }
}
