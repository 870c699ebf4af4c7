//! The lanes to the nodes of other jobs, and when to give up on one that is out of reach.
//!
//! Only a job's own head declares one of its nodes dead, and that news comes along the tree. If a node stays
//! silent and no such news comes, its whole job is *severed*: all of it counts as dead here.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use mio::Registry;
use outrigger_fabric::{FIRST_TOKEN, FabricKind, Key};
use outrigger_proto::universe::{Contact, JobEntry};
use outrigger_proto::{Node, Proc, Universe};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::error::{explain, invalid};
use crate::job::Timeouts;
use crate::lanes::{JobId, Lanes, NodeAddress, SharedEndpoint};
use crate::os;

/// For how many ticks a broken lane may yet be explained by a death.
const BROKEN_AGE: u32 = 3;

/// How to reach a job's daemons.
#[derive(Serialize, Deserialize)]
struct ContactDetails {
    addresses: Vec<NodeAddress>,
    job: JobId,
    /// The job's half of the key that it shares with each other one.
    key_share: Key,
    lease: Duration,
}

pub struct OtherJobs {
    ours: ContactDetails,
    fabric: (FabricKind, IpAddr),
    /// For a job of one node, which opens its fabric only when it is needed.
    registry: Registry,
    timeouts: Timeouts,
    /// The other jobs that the lanes know, by their first processes.
    introduced: FxHashSet<Proc>,
    /// How long a silent node is waited for: twice the longest lease, so that its own head declares it dead
    /// first.
    patience: Duration,
    /// For each overdue node, how many more ticks it is given, and whether a lane to it has broken for good.
    overdue: FxHashMap<Node, (u32, bool)>,
}

impl OtherJobs {
    pub fn new(
        key: &Key,
        addresses: &[NodeAddress],
        fabric: (FabricKind, IpAddr),
        timeouts: Timeouts,
        registry: &Registry,
    ) -> io::Result<OtherJobs> {
        let key_share = blake3::derive_key("outrigger pass for other jobs", key);
        Ok(OtherJobs {
            ours: ContactDetails {
                addresses: addresses.into(),
                job: JobId::of(key),
                key_share,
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

    /// Opens the fabric of a job of one node.
    pub fn open(&mut self) -> io::Result<Lanes> {
        let endpoint = SharedEndpoint::private(self.fabric, &self.registry, FIRST_TOKEN)?;
        self.ours.addresses = vec![endpoint.address()];
        let mut lanes = Lanes::reserve(&endpoint, self.ours.job)?;
        lanes.introduce(Node(0), &self.ours.addresses, &Key::default()).map(|()| lanes)
    }

    /// How other jobs reach this one. It is the same on every node of the job.
    pub fn contact(&self) -> Contact {
        let ContactDetails { addresses, .. } = &self.ours;
        let is_shared = addresses.iter().any(|address| address.key_share.is_some());
        let addresses =
            addresses.iter().map(|address| NodeAddress { key_share: None, ..address.clone() }).collect();
        let details = ContactDetails { addresses, ..self.ours };
        Contact {
            network: match self.fabric.1.is_loopback() {
                true => format!("the loopback interface of {}", os::host_name()),
                false => "the network".into(),
            },
            is_shared,
            details: postcard::to_stdvec(&details).expect("directions can be serialized"),
        }
    }

    /// Connects to the jobs that are new in the universe, and forgets the nodes that are dead.
    pub fn universe_changed(&mut self, lanes: &mut Lanes, universe: &Universe) {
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

    fn introduce(&mut self, lanes: &mut Lanes, universe: &Universe, job: &JobEntry) -> io::Result<()> {
        let details = job.contact.as_ref().map_or(&[][..], |contact| &contact.details);
        let theirs: ContactDetails = postcard::from_bytes(details).map_err(invalid)?;
        let (low, high) =
            (self.ours.key_share.min(theirs.key_share), self.ours.key_share.max(theirs.key_share));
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

    /// The address on which this node's fabric listens.
    pub fn host(&self) -> IpAddr {
        self.fabric.1
    }

    pub fn is_empty(&self) -> bool {
        self.introduced.is_empty()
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
