//! An endpoint as the jobs of one daemon share it. Each sees it through its [`Lanes`].
//!
//! Every record starts with its job's tag. Whichever job reads a lane takes its own records where they
//! lie, and leaves copies of the others' in their inboxes; the ranks' credit bounds those.
//!
//! Two standing daemons keep their lanes from job to job, under a key made of both their passes. Any other
//! peer serves one job, proves that job's key, and is forgotten with it.

mod lanes;
mod queue;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use mio::event::Event;
use outrigger_proto::Node;
use rustc_hash::FxHashMap;

pub use self::lanes::{Counts, Lanes};
use self::queue::Queue;
use super::{Address, Fabric, JobId, Key, Lane, Name, Peer};
use crate::os;

/// On a standing daemon's endpoint, a job's records wait their turn once a lane has this much queued.
const BACKLOG: usize = 512 << 10;

/// How many bytes a job passes on in one turn.
const TURN: usize = 64 << 10;

/// A job at the endpoint.
#[derive(Default)]
struct Tenant {
    /// By node. We have none, nor has a node that is forgotten. Empty until the job has the addresses.
    peers: Vec<Option<Peer>>,
    /// The nodes of other jobs, each with the tag that its records need.
    foreign: FxHashMap<Node, (Peer, JobId)>,
    /// By peer.
    nodes: Vec<Option<Node>>,
    /// By lane.
    inboxes: [Vec<(Peer, Queue)>; 2],
    lost: Vec<(Node, io::Error)>,
}

impl Tenant {
    fn node(&self, peer: Peer) -> Option<Node> {
        *self.nodes.get(peer.index())?
    }

    /// With the tag of the node's job, unless that is this one.
    #[inline]
    fn peer(&self, node: Node) -> Option<(Peer, Option<JobId>)> {
        match self.peers.get(node.0 as usize) {
            Some(peer) => Some(((*peer)?, None)),
            None => self.foreign.get(&node).map(|&(peer, job)| (peer, Some(job))),
        }
    }

    fn name(&mut self, peer: Peer, node: Node) {
        self.nodes.resize(self.nodes.len().max(peer.index() + 1), None);
        self.nodes[peer.index()] = Some(node);
    }

    fn keep(&mut self, from: Peer, lane: Lane, record: &[u8]) {
        let inbox = &mut self.inboxes[lane as usize];
        match inbox.last_mut() {
            Some((peer, queue)) if *peer == from => queue.push(&[record]),
            _ => inbox.push_mut((from, Queue::default())).1.push(&[record]),
        }
    }

    /// True if the peer was one of its nodes.
    fn drop_peer(&mut self, peer: Peer) -> bool {
        self.inboxes.iter_mut().for_each(|inbox| inbox.retain(|(other, _)| *other != peer));
        let node = self.nodes.get_mut(peer.index()).and_then(Option::take);
        let Some(node) = node else { return false };
        self.peers.get_mut(node.0 as usize).map(Option::take);
        self.foreign.remove(&node);
        true
    }
}

struct Known {
    name: Name,
    jobs: usize,
    /// It stays when no job has a use for it.
    is_standing: bool,
    is_lost: bool,
}

struct Hub {
    fabric: Box<dyn Fabric>,
    pass: Option<Key>,
    known: FxHashMap<Peer, Known>,
    by_name: FxHashMap<Name, Peer>,
    tenants: FxHashMap<JobId, Tenant>,
    /// For each lane that is backed up, the jobs that have records for it, in turn.
    held: FxHashMap<(Peer, Lane), VecDeque<(JobId, Queue)>>,
}

#[derive(Clone)]
pub struct Endpoint(Rc<RefCell<Hub>>);

impl Endpoint {
    /// For one job.
    pub fn private(fabric: Box<dyn Fabric>) -> Endpoint {
        let (known, by_name, tenants, held) = Default::default();
        Endpoint(Rc::new(RefCell::new(Hub { fabric, pass: None, known, by_name, tenants, held })))
    }

    /// For any number of jobs, one after another or at once.
    pub fn standing(fabric: Box<dyn Fabric>) -> io::Result<Endpoint> {
        let endpoint = Endpoint::private(fabric);
        endpoint.0.borrow_mut().pass = Some(os::random()?);
        Ok(endpoint)
    }

    pub fn address(&self) -> Address {
        let hub = self.0.borrow();
        Address { pass: hub.pass, ..hub.fabric.address() }
    }

    /// How many other endpoints it knows.
    pub fn peers(&self) -> usize {
        self.0.borrow().known.len()
    }

    pub fn notify(&self, event: &Event) {
        self.0.borrow_mut().fabric.notify(event);
    }

    /// A duty cycle for an endpoint whose jobs are all asleep, or which has none. Returns the work done.
    pub fn tend(&self) -> usize {
        let mut hub = self.0.borrow_mut();
        let Hub { fabric, tenants, .. } = &mut *hub;
        let mut read = |lane| fabric.receive(lane, &mut |from, record| leave(tenants, from, lane, record));
        let work = read(Lane::Data) + read(Lane::Control) + hub.flush();
        hub.take_losses();
        work
    }

    /// See [`Fabric::arm`].
    pub fn arm(&self) -> Option<Duration> {
        let hub = &mut *self.0.borrow_mut();
        let has_room = hub.held.keys().any(|&(peer, lane)| hub.fabric.backlog(peer, lane) < BACKLOG);
        if has_room { Some(Duration::ZERO) } else { hub.fabric.arm() }
    }
}

/// Puts a record in its job's inbox. One for a job that has ended here is dropped.
fn leave(tenants: &mut FxHashMap<JobId, Tenant>, from: Peer, lane: Lane, record: &[u8]) {
    if let Some((tag, body)) = record.split_first_chunk()
        && let Some(tenant) = tenants.get_mut(&JobId(*tag))
        && (tenant.peers.is_empty() || tenant.node(from).is_some())
    {
        tenant.keep(from, lane, body);
    }
}

impl Hub {
    /// Counts one more job that uses the endpoint at `address`.
    fn meet(&mut self, address: &Address, key: &Key) -> io::Result<Peer> {
        self.take_losses();
        match self.by_name.get(&address.name).map(|peer| (*peer, self.known.get_mut(peer))) {
            Some((peer, Some(known))) if known.is_standing && !known.is_lost => {
                known.jobs += 1;
                return Ok(peer);
            }
            // The jobs that knew it have been told.
            Some((peer, Some(known))) if known.is_lost => self.forget(peer),
            _ => {}
        }
        let common = self
            .pass
            .zip(address.pass)
            .map(|(ours, theirs)| *blake3::keyed_hash(&ours.min(theirs), &ours.max(theirs)).as_bytes());
        let peer = self.fabric.introduce(address, &common.unwrap_or(*key))?;
        self.known.insert(
            peer,
            Known { name: address.name, jobs: 1, is_standing: common.is_some(), is_lost: false },
        );
        self.by_name.insert(address.name, peer);
        Ok(peer)
    }

    /// The job has no more use for the peer.
    fn part(&mut self, job: JobId, peer: Peer) {
        if !self.tenants.get_mut(&job).is_some_and(|tenant| tenant.drop_peer(peer)) {
            return;
        }
        for lane in [Lane::Control, Lane::Data] {
            self.held.entry((peer, lane)).and_modify(|turns| turns.retain(|(other, _)| *other != job));
        }
        let known = self.known.get_mut(&peer).expect("a job's peer is known");
        known.jobs -= 1;
        if known.jobs == 0 && (known.is_lost || !known.is_standing) {
            self.forget(peer);
        }
    }

    fn forget(&mut self, peer: Peer) {
        self.fabric.forget(peer);
        self.known.remove(&peer).and_then(|known| self.by_name.remove(&known.name));
        self.held.retain(|(other, _), _| *other != peer);
        for tenant in self.tenants.values_mut() {
            tenant.drop_peer(peer);
        }
    }

    /// Tells each job of the peers of its own that are lost.
    fn take_losses(&mut self) {
        while let Some((peer, error)) = self.fabric.take_lost() {
            let cause = crate::explain(&error);
            for tenant in self.tenants.values_mut() {
                tenant
                    .lost
                    .extend(tenant.node(peer).map(|node| (node, io::Error::new(error.kind(), &*cause))));
            }
            match self.known.get_mut(&peer) {
                Some(known) if known.jobs > 0 => known.is_lost = true,
                _ => self.forget(peer),
            }
        }
    }

    /// `parts` start with the job's tag.
    fn send(&mut self, job: JobId, to: Peer, lane: Lane, parts: &[&[u8]]) {
        if self.pass.is_none()
            || !self.held.contains_key(&(to, lane)) && self.fabric.backlog(to, lane) < BACKLOG
        {
            return self.fabric.send(to, lane, parts);
        }
        let turns = self.held.entry((to, lane)).or_default();
        match turns.iter_mut().find(|(other, _)| *other == job) {
            Some((_, queue)) => queue.push(parts),
            None => turns.push_back_mut((job, Queue::default())).1.push(parts),
        }
    }

    fn send_all(&mut self, job: JobId, to: Peer, lane: Lane, records: &[[&[u8]; 3]]) {
        match self.pass {
            None => self.fabric.send_all(to, lane, records),
            Some(_) => records.iter().for_each(|parts| self.send(job, to, lane, parts)),
        }
    }

    fn flush(&mut self) -> usize {
        let mut work = 0;
        self.held.retain(|&(peer, lane), turns| {
            // A lane that takes all it gets must not keep us from the rest of the cycle.
            for _ in 0..BACKLOG / TURN {
                let has_room = self.fabric.backlog(peer, lane) < BACKLOG;
                let Some((job, mut queue)) = turns.pop_front_if(|_| has_room) else { break };
                queue.take(TURN, |record| self.fabric.send(peer, lane, &[record]));
                turns.extend((!queue.is_empty()).then_some((job, queue)));
                work += 1;
            }
            !turns.is_empty()
        });
        work + self.fabric.flush()
    }
}
