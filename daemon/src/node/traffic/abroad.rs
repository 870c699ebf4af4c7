//! This node's dealings with other jobs: the lanes to their nodes, and giving up on one that is out of reach.
//!
//! Only a job's own head declares one of its nodes dead, and that news comes along the tree. If it does not
//! come although a node is silent, the node's whole job is severed.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use mio::Registry;
use outrigger_proto::control::Completion;
use outrigger_proto::universe::{Card, Roster};
use outrigger_proto::{Node, Proc, Universe};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Traffic;
use crate::fabric::{Address, Endpoint, FIRST_TOKEN, FabricKind, JobId, Key, Lanes};
use crate::timeouts::Timeouts;
use crate::{Context, explain, invalid, os};

/// For how many ticks a broken lane may yet be explained by a death.
const BROKEN_AGE: u32 = 3;

/// How to reach a job's daemons.
#[derive(Serialize, Deserialize)]
struct Directions {
    addresses: Vec<Address>,
    job: JobId,
    /// The job's half of the key that it shares with each other one.
    pass: Key,
    lease: Duration,
}

pub struct Abroad {
    ours: Directions,
    fabric: (FabricKind, IpAddr),
    /// For a job of one node, which opens its fabric only when it is needed.
    registry: Registry,
    pub timeouts: Timeouts,
    /// The other jobs that the lanes know, by their first processes.
    introduced: FxHashSet<Proc>,
    /// Twice the longest lease, so that a silent node's own head speaks first.
    patience: Duration,
    /// For how many more ticks each overdue node is given. A broken lane never mends.
    overdue: FxHashMap<Node, (u32, bool)>,
}

impl Abroad {
    pub fn new(
        key: &Key,
        addresses: &[Address],
        fabric: (FabricKind, IpAddr),
        timeouts: Timeouts,
        registry: &Registry,
    ) -> io::Result<Abroad> {
        let pass = blake3::derive_key("outrigger pass for other jobs", key);
        Ok(Abroad {
            ours: Directions {
                addresses: addresses.into(),
                job: JobId::of(key),
                pass,
                lease: timeouts.lease,
            },
            fabric,
            registry: registry.try_clone()?,
            timeouts,
            introduced: FxHashSet::default(),
            patience: 2 * timeouts.lease,
            overdue: FxHashMap::default(),
        })
    }

    fn open(&mut self) -> io::Result<Lanes> {
        let (kind, host) = self.fabric;
        let fabric = kind.open(host, &self.registry, FIRST_TOKEN).context("can't open the fabric")?;
        let endpoint = Endpoint::private(fabric);
        self.ours.addresses = vec![endpoint.address()];
        let mut lanes = Lanes::reserve(&endpoint, self.ours.job)?;
        lanes.introduce(Node(0), &self.ours.addresses, &Key::default()).map(|()| lanes)
    }

    /// The same on every node of the job.
    fn card(&self) -> Card {
        let Directions { addresses, .. } = &self.ours;
        let is_shared = addresses.iter().any(|address| address.pass.is_some());
        let addresses = addresses.iter().map(|address| Address { pass: None, ..address.clone() }).collect();
        let directions = Directions { addresses, ..self.ours };
        Card {
            network: match self.fabric.1.is_loopback() {
                true => format!("the loopback interface of {}", os::host_name()),
                false => "the network".into(),
            },
            is_shared,
            directions: postcard::to_stdvec(&directions).expect("directions can be serialized"),
        }
    }

    /// Makes the lanes fit a universe that has changed.
    pub fn rearrange(&mut self, lanes: &mut Lanes, universe: &Universe) {
        lanes.retain(|node| !universe.is_dead(node));
        self.introduced.retain(|&first| !universe.is_severed(first));
        for job in universe.others() {
            if self.introduced.insert(job.placement.first())
                && let Err(error) = self.introduce(lanes, universe, job)
            {
                tracing::warn!("can't reach another job: {}", explain(&error));
                let nodes = (0..job.placement.nodes()).map(|node| universe.name(&job.placement, Node(node)));
                nodes.for_each(|node| self.lane_broke(node));
            }
        }
    }

    fn introduce(&mut self, lanes: &mut Lanes, universe: &Universe, job: &Roster) -> io::Result<()> {
        let directions = job.card.as_ref().map_or(&[][..], |card| &card.directions);
        let theirs: Directions = postcard::from_bytes(directions).map_err(invalid)?;
        let (low, high) = (self.ours.pass.min(theirs.pass), self.ours.pass.max(theirs.pass));
        let key = *blake3::keyed_hash(&low, &high).as_bytes();
        self.patience = self.patience.max(theirs.lease.saturating_mul(2));
        for (node, address) in (0..job.placement.nodes()).zip(&theirs.addresses) {
            let node = universe.name(&job.placement, Node(node));
            if !universe.is_dead(node) {
                lanes.introduce_foreign(node, address, &key, theirs.job)?;
            }
        }
        Ok(())
    }

    pub fn lane_broke(&mut self, node: Node) {
        let (left, is_broken) = self.overdue.entry(node).or_insert((BROKEN_AGE, true));
        (*left, *is_broken) = (BROKEN_AGE.min(*left), true);
    }

    /// Takes the nodes of other jobs that are suspected at this tick, and returns those to give up on.
    pub fn tick(&mut self, suspects: &[Node]) -> Vec<Node> {
        let ticks = self.patience.div_duration_f64(self.timeouts.heartbeat()) as u32;
        self.overdue.retain(|node, (_, is_broken)| *is_broken || suspects.contains(node));
        for &node in suspects {
            self.overdue.entry(node).or_insert((ticks, false));
        }
        let has_run_out = |_: &Node, (left, _): &mut (u32, bool)| {
            *left = left.saturating_sub(1);
            *left == 0
        };
        self.overdue.extract_if(has_run_out).map(|(node, _)| node).collect()
    }
}

impl Traffic {
    /// Answers a rank that wants to connect with another job.
    pub(super) fn introduce(&mut self, local: usize) {
        let mut prepare = || {
            if self.fabric.is_none() {
                self.fabric = Some(self.abroad.open()?);
            }
            self.protocol.set_card(self.abroad.card());
            Ok((self.abroad.fabric.1, Box::new(self.protocol.universe().clone())))
        };
        let answer = prepare().map_err(|error| explain(&error));
        self.ports[local].complete(&Completion::Introduced(answer));
    }

    /// A lane to a node of another job has broken. If that is its only one, no news of it can come.
    pub(super) fn lose_foreign(&mut self, node: Node) {
        match self.protocol.universe().locate(node) {
            Some((job, _)) if job.placement.nodes() > 1 => self.abroad.lane_broke(node),
            _ => self.protocol.bury(node),
        }
        self.unfinished = true;
    }

    /// Whether this is the only node of its job, and so has no lease to tick for, yet has others to watch.
    pub fn watches_alone(&self) -> bool {
        self.placement.nodes() == 1 && !self.abroad.introduced.is_empty()
    }
}
