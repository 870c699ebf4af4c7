//! An endpoint of a fabric, with the jobs that use it.
//!
//! It counts the jobs that need each peer, sorts records and lost peers by job, and has the jobs take turns
//! on a lane that is backed up.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use mio::event::Event;
use mio::{Registry, Token};
use outrigger_fabric::{Fabric, FabricKind, Key, Lane, Name, Peer, Selection};
use outrigger_proto::Node;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::job_id::JobId;
use super::queue::Queue;
use crate::error::{Context, explain};
use crate::log::complain;
use crate::os;

/// On a standing daemon's endpoint, a job's records wait their turn once a lane has this much queued.
const BACKLOG: usize = 512 << 10;

/// How many bytes a job passes on in one turn.
const TURN: usize = 64 << 10;

/// How to reach a node's daemon.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeAddress {
    pub endpoint: outrigger_fabric::Address,
    /// A standing daemon's half of the key that it shares with each other one.
    pub key_share: Option<Key>,
}

/// Tells one of a job's sockets from its others.
pub type SocketName = [u8; 16];

/// What the endpoint keeps for one job.
#[derive(Default)]
pub(super) struct JobState {
    /// By node: `None` for this one, and for one that is forgotten. It is empty until the job has the
    /// addresses.
    pub peers: Vec<Option<Peer>>,
    /// The nodes of other jobs, each with the id that records for it must carry.
    pub foreign: FxHashMap<Node, (Peer, JobId)>,
    /// By peer.
    pub nodes: Vec<Option<Node>>,
    /// By lane.
    pub inboxes: [Vec<(Peer, Queue)>; 2],
    pub lost: Vec<(Node, io::Error)>,
    pub sockets: Vec<(Node, SocketName, io::Result<OwnedFd>)>,
}

impl JobState {
    pub fn node(&self, peer: Peer) -> Option<Node> {
        *self.nodes.get(peer.index())?
    }

    /// The peer that is `node`, and the id of the node's job unless that is this one.
    #[inline]
    pub fn peer(&self, node: Node) -> Option<(Peer, Option<JobId>)> {
        match self.peers.get(node.0 as usize) {
            Some(peer) => Some(((*peer)?, None)),
            None => self.foreign.get(&node).map(|&(peer, job)| (peer, Some(job))),
        }
    }

    pub fn name(&mut self, peer: Peer, node: Node) {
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

    /// Forgets a peer and its records. Returns whether it was one of the job's nodes.
    fn drop_peer(&mut self, peer: Peer) -> bool {
        self.inboxes.iter_mut().for_each(|inbox| inbox.retain(|(other, _)| *other != peer));
        let node = self.nodes.get_mut(peer.index()).and_then(Option::take);
        let Some(node) = node else { return false };
        self.peers.get_mut(node.0 as usize).map(Option::take);
        self.foreign.remove(&node);
        true
    }
}

struct PeerUse {
    name: Name,
    /// How many jobs use it.
    jobs: usize,
    /// Both ends are standing daemons, so it stays when no job uses it.
    is_standing: bool,
    is_lost: bool,
}

pub(super) struct Multiplexer {
    pub fabric: Box<dyn Fabric>,
    key_share: Option<Key>,
    known: FxHashMap<Peer, PeerUse>,
    by_name: FxHashMap<Name, Peer>,
    pub jobs_by_id: FxHashMap<JobId, JobState>,
    /// For each lane that is backed up, the jobs that have records for it, in turn.
    held: FxHashMap<(Peer, Lane), VecDeque<(JobId, Queue)>>,
}

/// A handle on an endpoint. Each job reaches that through its [`Lanes`](super::Lanes).
#[derive(Clone)]
pub struct SharedEndpoint(pub(super) Rc<RefCell<Multiplexer>>);

impl SharedEndpoint {
    /// Opens an endpoint for one job. It uses the tokens from `first` on.
    pub fn private(
        (kind, host): (FabricKind, IpAddr),
        registry: &Registry,
        first: Token,
    ) -> io::Result<SharedEndpoint> {
        let (fabric, selection) = kind.open(host, registry, first).context("can't open the fabric")?;
        if let Selection::Fallback(cause) = selection {
            complain(format_args!(
                "on {}: using TCP, since {cause}; --fabric tcp silences this",
                os::host_name()
            ));
        }
        let (known, by_name, jobs_by_id, held) = Default::default();
        Ok(SharedEndpoint(Rc::new(RefCell::new(Multiplexer {
            fabric,
            key_share: None,
            known,
            by_name,
            jobs_by_id,
            held,
        }))))
    }

    /// Opens an endpoint for any number of jobs, one after another or at once.
    pub fn standing(
        fabric: (FabricKind, IpAddr),
        registry: &Registry,
        first: Token,
    ) -> io::Result<SharedEndpoint> {
        let endpoint = SharedEndpoint::private(fabric, registry, first)?;
        endpoint.0.borrow_mut().key_share = Some(os::random()?);
        Ok(endpoint)
    }

    pub fn address(&self) -> NodeAddress {
        let mux = self.0.borrow();
        NodeAddress { endpoint: mux.fabric.address(), key_share: mux.key_share }
    }

    /// How many other endpoints it knows.
    pub fn peers(&self) -> usize {
        self.0.borrow().known.len()
    }

    pub fn notify(&self, event: &Event) {
        self.0.borrow_mut().fabric.notify(event);
    }

    /// A duty cycle for an endpoint whose jobs are all asleep, or which has none. Returns the work done.
    pub fn poll_idle(&self) -> usize {
        let mut mux = self.0.borrow_mut();
        let Multiplexer { fabric, jobs_by_id, .. } = &mut *mux;
        let mut read = |lane| fabric.receive(lane, &mut |from, record| stash(jobs_by_id, from, lane, record));
        let work = read(Lane::Data) + read(Lane::Control) + mux.flush();
        mux.take_losses();
        mux.take_sockets();
        work
    }

    /// See [`Fabric::arm`].
    pub fn arm(&self) -> Option<Duration> {
        let mux = &mut *self.0.borrow_mut();
        let has_room = mux.held.keys().any(|&(peer, lane)| mux.fabric.backlog(peer, lane) < BACKLOG);
        if has_room { Some(Duration::ZERO) } else { mux.fabric.arm() }
    }
}

/// Puts a record in its job's inbox. One for a job that has ended here is dropped.
pub(super) fn stash(jobs_by_id: &mut FxHashMap<JobId, JobState>, from: Peer, lane: Lane, record: &[u8]) {
    if let Some((tag, body)) = record.split_first_chunk()
        && let Some(job_state) = jobs_by_id.get_mut(&JobId(*tag))
        && (job_state.peers.is_empty() || job_state.node(from).is_some())
    {
        job_state.keep(from, lane, body);
    }
}

impl Multiplexer {
    /// Counts one more job that uses the endpoint at `address`.
    pub fn acquire_peer(&mut self, address: &NodeAddress, key: &Key) -> io::Result<Peer> {
        self.take_losses();
        match self.by_name.get(&address.endpoint.name).map(|peer| (*peer, self.known.get_mut(peer))) {
            Some((peer, Some(known))) if known.is_standing && !known.is_lost => {
                known.jobs += 1;
                return Ok(peer);
            }
            // The jobs that knew it have been told.
            Some((peer, Some(known))) if known.is_lost => self.forget(peer),
            _ => {}
        }
        let common = self
            .key_share
            .zip(address.key_share)
            .map(|(ours, theirs)| *blake3::keyed_hash(&ours.min(theirs), &ours.max(theirs)).as_bytes());
        let peer = self.fabric.introduce(&address.endpoint, &common.unwrap_or(*key))?;
        self.known.insert(
            peer,
            PeerUse { name: address.endpoint.name, jobs: 1, is_standing: common.is_some(), is_lost: false },
        );
        self.by_name.insert(address.endpoint.name, peer);
        Ok(peer)
    }

    /// Counts one job less that uses the peer, and forgets the peer if none is left.
    pub fn release_peer(&mut self, job: JobId, peer: Peer) {
        if !self.jobs_by_id.get_mut(&job).is_some_and(|job_state| job_state.drop_peer(peer)) {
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
        for job_state in self.jobs_by_id.values_mut() {
            job_state.drop_peer(peer);
        }
    }

    /// Tells each job of the peers of its own that are lost, and the user of those that have moved to TCP.
    pub fn take_losses(&mut self) {
        if let Some(notice) = self.fabric.take_notice() {
            complain(format_args!("on {}: {notice}; --fabric tcp silences this", os::host_name()));
        }
        while let Some((peer, error)) = self.fabric.take_lost() {
            let cause = explain(&error);
            for job_state in self.jobs_by_id.values_mut() {
                job_state
                    .lost
                    .extend(job_state.node(peer).map(|node| (node, io::Error::new(error.kind(), &*cause))));
            }
            match self.known.get_mut(&peer) {
                Some(known) if known.jobs > 0 => known.is_lost = true,
                _ => self.forget(peer),
            }
        }
    }

    /// Gives each job the sockets that have been connected for it. One for a job that has ended here is closed.
    pub fn take_sockets(&mut self) {
        while let Some((peer, label, socket)) = self.fabric.take_socket() {
            let (job, name) = (std::array::from_fn(|at| label[at]), std::array::from_fn(|at| label[8 + at]));
            if let Some(job_state) = self.jobs_by_id.get_mut(&JobId(job)) {
                job_state.sockets.extend(job_state.node(peer).map(|node| (node, name, socket)));
            }
        }
    }

    /// Sends a record, or holds it for the job's turn if the lane is backed up. `parts` start with a job's
    /// id.
    pub fn send(&mut self, job: JobId, to: Peer, lane: Lane, parts: &[&[u8]]) {
        if self.key_share.is_none()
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

    pub fn send_all(&mut self, job: JobId, to: Peer, lane: Lane, records: &[[&[u8]; 3]]) {
        match self.key_share {
            None => self.fabric.send_all(to, lane, records),
            Some(_) => records.iter().for_each(|parts| self.send(job, to, lane, parts)),
        }
    }

    pub fn flush(&mut self) -> usize {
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
