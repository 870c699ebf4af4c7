//! What is done to one job and when, all drawn from a seed, and who must die of it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use outrigger_proto::{Node, Placement};

/// The lease of a job in which one is to run out, or might. The others keep the default.
pub const SHORT_LEASE: Duration = Duration::from_secs(3);

/// The most nodes of a job that runs in network namespaces.
pub const HOSTS: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Rank(u32),
    Daemon(u32),
    Head,
    Everyone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Far {
    Node(u32),
    Head,
    Everyone,
}

/// Which of a node's packets are dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    In,
    Out,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Target),
    Stop(Target),
    /// One of the connections between two daemons is shut down.
    Break(u32, u32),
    /// A connection that libfabric has made for a rank is shut down, if there is one.
    CutDevice(u32),
    Partition(u32, Far, Way),
    /// Many more threads spin than there are cores.
    Load,
}

/// Blows are timed from what the job does, so that they hit the same places on a fast and a slow machine.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    /// From the start of the plan's first round.
    Work,
    /// From the next sign that a rank has met an error.
    Recovery,
    /// From the first call of finalize, after all has been recovered from.
    Ending,
}

#[derive(Clone, Copy, Debug)]
pub struct Blow {
    pub fault: Fault,
    pub phase: Phase,
    pub at: Duration,
    /// `None`: until the survivors have gone on without its victims.
    pub lasts: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub ranks: u32,
    pub nodes: u32,
    /// If not, any death ends the job.
    pub is_fault_tolerant: bool,
    /// In round 0, the ranks have yet to start MPI.
    pub first_round: u64,
    pub blows: Vec<Blow>,
}

/// From a microsecond to `2^log` of them, each order of magnitude as likely as any other.
fn moment(rng: &mut Rng, log: u32) -> Duration {
    let magnitude = rng.u32(4..=log);
    Duration::from_micros(rng.u64(1..1 << magnitude))
}

impl Plan {
    pub fn random(seed: u64) -> Plan {
        let rng = &mut Rng::with_seed(seed);
        // With more than 17 nodes, the tree has relays that are not its root.
        let nodes = if rng.u8(..40) == 0 { rng.u32(18..22) } else { rng.u32(1..=HOSTS) };
        let ranks = if nodes > HOSTS { nodes } else { nodes + rng.u32(1..5) };
        let mut plan = Plan {
            seed,
            ranks,
            nodes,
            is_fault_tolerant: true,
            first_round: rng.u64(..5),
            blows: Vec::new(),
        };
        // The first of these keeps a rank alive. A fault between nodes has the next two to itself.
        let mut order = Vec::from_iter(0..nodes);
        rng.shuffle(&mut order);
        let keeper = plan.ranks_on(order.remove(0)).start;
        let between = (order.len() >= 2 && rng.u8(..3) == 0).then(|| [order.remove(0), order.remove(0)]);
        let is_spared = |rank: &u32| {
            *rank == keeper || between.iter().flatten().any(|&node| plan.ranks_on(node).contains(rank))
        };
        let mortals = Vec::from_iter((0..ranks).filter(|rank| !is_spared(rank)));

        let mut faults = Vec::from_iter(between.map(|[node, other]| {
            let way = rng.choice([Way::In, Way::Out, Way::Both]).unwrap();
            let far = rng.choice([Far::Node(other), Far::Head, Far::Everyone]).unwrap();
            match rng.u8(..5) {
                kind if kind < 2 || nodes > HOSTS => (Fault::Break(node, other), None),
                2 => (Fault::Partition(node, far, way), Some(moment(rng, 21))),
                _ => (Fault::Partition(node, far, way), None),
            }
        }));
        let count = faults.len() + rng.usize(1..5);
        while faults.len() < count {
            let anyone = [Target::Rank(rng.u32(..ranks)), Target::Daemon(rng.u32(..nodes)), Target::Head];
            faults.extend(match rng.u8(..20) {
                0..7 => rng.choice(&mortals).map(|&rank| (Fault::Kill(Target::Rank(rank)), None)),
                7..14 => rng.choice(&order).map(|&node| (Fault::Kill(Target::Daemon(node)), None)),
                14 => rng.choice(&order).map(|&node| (Fault::Stop(Target::Daemon(node)), None)),
                _ => rng.choice(anyone).map(|target| (Fault::Stop(target), Some(moment(rng, 15)))),
            });
        }
        rng.shuffle(&mut faults);
        let (mut phase, mut at) = (Phase::Work, Duration::from_micros(rng.u64(..20_000)));
        for (fault, lasts) in faults {
            at += moment(rng, 14);
            plan.blows.push(Blow { fault, phase, at, lasts });
            if phase == Phase::Work && lasts.is_none() && rng.bool() {
                (phase, at) = (Phase::Recovery, Duration::ZERO);
            }
        }
        let last = match rng.u8(..16) {
            0..3 => rng.choice(mortals).map(|rank| Fault::Kill(Target::Rank(rank))),
            3..6 => rng.choice(order).map(|node| Fault::Kill(Target::Daemon(node))),
            6 => rng.choice(order).map(|node| Fault::Stop(Target::Daemon(node))),
            7 if nodes <= HOSTS => {
                rng.choice(order).map(|node| Fault::Partition(node, Far::Everyone, Way::Both))
            }
            _ => None,
        };
        let (phase, at) = (Phase::Ending, moment(rng, 10));
        plan.blows.extend(last.map(|fault| Blow { fault, phase, at, lasts: None }));
        plan
    }

    /// Fits it to libfabric, which mends a broken connection unseen. So to cut one must cost no one's life.
    pub fn cut_devices(&mut self) {
        let rng = &mut Rng::with_seed(!self.seed);
        let mut cut = || Fault::CutDevice(rng.u32(..self.ranks));
        let is_broken = |blow: &Blow| matches!(blow.fault, Fault::Break(..));
        let first = self.blows.iter().position(is_broken);
        // Without that death there may be no recovery to wait for.
        for blow in self.blows.iter_mut().filter(|blow| first.is_some() && blow.phase == Phase::Recovery) {
            blow.phase = Phase::Work;
        }
        first.into_iter().for_each(|first| self.blows[first].fault = cut());
        let moments = [2, 10, 30, 100].map(Duration::from_millis);
        self.blows.extend(moments.map(|at| Blow { fault: cut(), phase: Phase::Work, at, lasts: None }));
    }

    pub fn ranks_on(&self, node: u32) -> Range<u32> {
        Placement::even(self.ranks, self.nodes).procs_on(Node(node))
    }

    pub fn has(&self, test: impl Fn(&Blow) -> bool) -> bool {
        self.blows.iter().any(test)
    }

    pub fn needs_network(&self) -> bool {
        self.has(|blow| matches!(blow.fault, Fault::Partition(..)))
    }

    pub fn needs_a_short_lease(&self) -> bool {
        self.has(|blow| {
            matches!(blow.fault, Fault::Stop(_) | Fault::Partition(..) | Fault::Load)
                && blow.lasts.is_none_or(|time| time > SHORT_LEASE / 4)
        })
    }

    /// The ranks that must be all that survive `phases`. A fault between two nodes allows two such sets.
    pub fn outcomes(&self, phases: &[Phase]) -> Vec<BTreeSet<u32>> {
        let mut outcomes = vec![BTreeSet::from_iter(0..self.ranks)];
        for blow in self.blows.iter().filter(|blow| blow.lasts.is_none() && phases.contains(&blow.phase)) {
            let choices = match blow.fault {
                Fault::Load | Fault::CutDevice(_) => continue,
                _ if !self.is_fault_tolerant => return vec![BTreeSet::new()],
                Fault::Break(one, other) | Fault::Partition(one, Far::Node(other), _) => {
                    vec![self.ranks_on(one), self.ranks_on(other)]
                }
                Fault::Partition(node, ..) => vec![self.ranks_on(node)],
                Fault::Kill(target) | Fault::Stop(target) => vec![match target {
                    Target::Rank(rank) => rank..rank + 1,
                    Target::Daemon(node) => self.ranks_on(node),
                    Target::Head | Target::Everyone => 0..self.ranks,
                }],
            };
            let less = |alive: &BTreeSet<u32>, dead: &Range<u32>| alive - &dead.clone().collect();
            outcomes =
                outcomes.iter().flat_map(|alive| choices.iter().map(|dead| less(alive, dead))).collect();
        }
        outcomes
    }
}
