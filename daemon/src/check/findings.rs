//! What has been found about hosts and pairs, and which of it is a problem.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::messages::{HostFacts, Speed};
use crate::link;

/// A pair is slow with so many times the median latency, or such a part of the median bandwidth.
const SLOW_LATENCY: f64 = 3.0;
const SLOW_BANDWIDTH: f64 = 0.5;

/// Two hosts. As a key, the lower comes first.
pub type Pair = (usize, usize);

pub fn ordered(one: usize, other: usize) -> Pair {
    (one.min(other), one.max(other))
}

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    Unreachable,
    Missing,
    Version,
    Callback,
    Interface,
    Tree,
    Fabric,
    Lost,
    UnusedCard,
    OtherFabric,
    Descriptors,
    Connection,
    Stall,
    Fallback,
    Slow,
}

impl Problem {
    /// What is wrong, and how to mend it.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Problem::Unreachable => (
                "can't be reached",
                "See that the host is up, and that `ssh HOST true` or srun works there without a prompt.",
            ),
            Problem::Missing => (
                "can't run outrigger",
                "Install it at the same path as here, or give its place there with --prefix.",
            ),
            Problem::Version => {
                ("can't join with another version", "Install this version there, or point --prefix at it.")
            }
            Problem::Callback => (
                "can't call this host back",
                "Let the hosts reach all TCP ports of this one, or name a network that they share with --interface.",
            ),
            Problem::Interface => (
                "can't use the interface",
                "Bring it up. If its name differs between hosts, give --interface a subnet, such as 10.1.0.0/16.",
            ),
            Problem::Tree => (
                "can't be started by another host, as in a job this large",
                "Let the hosts reach each other by ssh without a prompt, or raise --fan-out to the number of hosts.",
            ),
            Problem::Fabric => (
                "can't open the fabric",
                "`outrigger info` there lists the devices, and why each fails. --fabric tcp needs none.",
            ),
            Problem::Lost => (
                "stopped answering",
                "Look at the host's load and kernel log. If it is only slow, raise --pair-timeout.",
            ),
            Problem::UnusedCard => (
                "can't use an RDMA card, and would use TCP",
                "See `outrigger info` there, the cable and the subnet manager. If TCP is meant, pass --fabric tcp.",
            ),
            Problem::OtherFabric => (
                "would reach the other hosts by TCP, for lack of their fabric",
                "Give all hosts the same kind of card, libraries and settings; compare `outrigger info`.",
            ),
            Problem::Descriptors => (
                "may open too few files",
                "Raise the hard limit of `ulimit -n` (nofile in limits.conf, LimitNOFILE under systemd).",
            ),
            Problem::Connection => (
                "can't connect",
                "Open all TCP ports between the hosts, both ways. If the address is wrong, pick --interface.\n  \
                 If --fabric tcp works, the fault is in the RDMA network or its settings.",
            ),
            Problem::Stall => (
                "can pass short messages, but not long ones",
                "Set the same MTU on both hosts, and one at least as large on the switches between them.",
            ),
            Problem::Fallback => (
                "fell back to TCP, though both ends have a card",
                "See that the cards are on one network and partition, and which card each host picks.",
            ),
            Problem::Slow => (
                "ran far slower than the others",
                "Look at the link's rate, cable and error counters, and for other work on the hosts.",
            ),
        }
    }
}

pub struct Findings {
    /// Of all hosts, by number.
    pub names: Vec<String>,
    /// Of the hosts that have opened a fabric.
    pub facts: BTreeMap<usize, HostFacts>,
    pub speeds: BTreeMap<Pair, Speed>,
    /// For each problem, its hosts, each with the cause.
    pub hosts: BTreeMap<Problem, BTreeMap<usize, String>>,
    /// For each pair that has one, its first problem and the cause.
    pub pairs: BTreeMap<Pair, (Problem, String)>,
}

impl Findings {
    pub fn new(names: Vec<String>) -> Findings {
        let (facts, speeds, hosts, pairs) = Default::default();
        Findings { names, facts, speeds, hosts, pairs }
    }

    pub fn has_problems(&self) -> bool {
        !self.hosts.is_empty() || !self.pairs.is_empty()
    }

    pub fn blame_host(&mut self, problem: Problem, host: usize, cause: impl Display) {
        self.hosts.entry(problem).or_default().insert(host, cause.to_string());
    }

    pub fn note_speed(&mut self, pair: Pair, speed: Speed) {
        let best = self.speeds.entry(pair).or_insert(speed);
        (best.latency, best.bandwidth) =
            (best.latency.min(speed.latency), best.bandwidth.max(speed.bandwidth));
    }

    /// The fabric that has carried a pair's records.
    pub fn fabric_of(&self, pair: Pair) -> &str {
        if self.speeds[&pair].is_rdma { self.facts[&pair.0].fabric() } else { "tcp" }
    }

    /// The pairs that have been timed, by their fabric.
    pub fn by_fabric(&self) -> BTreeMap<&str, Vec<(Pair, Speed)>> {
        grouped(self.speeds.iter().map(|(&pair, &speed)| (self.fabric_of(pair), (pair, speed))))
    }

    /// Those that are far slower than the median of their fabric, each with its figures.
    pub fn slow_pairs(&self) -> BTreeMap<Pair, String> {
        let mut slow = BTreeMap::new();
        for mut pairs in self.by_fabric().into_values() {
            // Nodes at one address have no network between them, and take each other's cores.
            pairs.retain(|((one, other), _)| self.facts[one].address != self.facts[other].address);
            let Some([_, latency, _]) = spread(pairs.iter().map(|(_, speed)| speed.latency)) else {
                continue;
            };
            let Some([_, bandwidth, _]) = spread(pairs.iter().map(|(_, speed)| speed.bandwidth)) else {
                continue;
            };
            for (pair, speed) in pairs {
                let against = |own, median, unit| format!("{own:.2} {unit}, where the median is {median:.2}");
                if speed.bandwidth < SLOW_BANDWIDTH * bandwidth {
                    slow.insert(pair, against(speed.bandwidth / 1e9, bandwidth / 1e9, "GB/s"));
                } else if speed.latency > SLOW_LATENCY * latency {
                    slow.insert(pair, against(speed.latency * 1e6, latency * 1e6, "µs"));
                }
            }
        }
        slow
    }

    /// Adds the problems that follow from the facts and the speeds.
    pub fn conclude(&mut self) {
        let cards = self.facts.values().filter_map(|facts| Some((facts.endpoint.network.clone()?, ())));
        let usual = grouped(cards).into_iter().max_by_key(|(_, hosts)| hosts.len()).map(|(fabric, _)| fabric);
        for (host, facts) in self.facts.clone() {
            if facts.version != link::version() {
                let cause = format!("it has {}, and this host {}", facts.version, link::version());
                self.blame_host(Problem::Version, host, cause);
            }
            if let Some(cause) = &facts.unused_card {
                self.blame_host(Problem::UnusedCard, host, cause);
            } else if let Some(usual) = usual.as_ref().filter(|&usual| usual != facts.fabric()) {
                self.blame_host(Problem::OtherFabric, host, format!("{}, and not {usual}", facts.fabric()));
            }
            let needed = descriptors_needed(facts.cores, self.names.len() as u64);
            if let Some(limit) = facts.descriptors.filter(|&limit| limit < needed) {
                let cause = format!("the limit is {limit}, and a rank on each core needs {needed}");
                self.blame_host(Problem::Descriptors, host, cause);
            }
        }
        for (&(one, other), speed) in &self.speeds {
            let [ours, theirs] = [one, other].map(|host| &self.facts[&host]);
            if !speed.is_rdma && ours.endpoint.network.is_some() && ours.fabric() == theirs.fabric() {
                let cause = format!("{} and {}", ours.card, theirs.card);
                self.pairs.entry((one, other)).or_insert((Problem::Fallback, cause));
            }
        }
        for (pair, figures) in self.slow_pairs() {
            self.pairs.entry(pair).or_insert((Problem::Slow, figures));
        }
        // The pairs of a host that has died tell nothing more.
        let lost = BTreeSet::from_iter(self.hosts.get(&Problem::Lost).into_iter().flat_map(BTreeMap::keys));
        self.pairs.retain(|(one, other), _| !lost.contains(one) && !lost.contains(other));
    }
}

/// By a daemon with so many ranks, in a job of so many nodes. It grants direct lanes only as far as it has more.
fn descriptors_needed(ranks: u64, nodes: u64) -> u64 {
    64 + 4 * ranks + 2 * nodes
}

pub fn grouped<K: Ord, V>(entries: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    entries.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

/// The least, the median and the greatest.
pub fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some([*values.first()?, values[values.len() / 2], *values.last()?])
}
