//! One job's view of an endpoint, in which peers go by their node numbers.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

use mio::event::Event;
use outrigger_fabric::{Key, Lane, MAX_RECORD, Peer, Rdma, Transfer, TransferStatus};
use outrigger_proto::Node;
use outrigger_proto::detector::HeartbeatMonitor;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::endpoint::{JobState, Multiplexer, NodeAddress, SharedEndpoint, SocketName, stash};
use super::job_id::JobId;

/// What has crossed a job's lanes in one direction, or a link.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub records: u64,
    pub bytes: u64,
}

impl Counts {
    pub fn add(&mut self, bytes: usize) {
        self.records += 1;
        self.bytes += bytes as u64;
    }
}

pub struct Lanes {
    endpoint: SharedEndpoint,
    job: JobId,
    pub sent: Counts,
    pub received: Counts,
    /// It is told of each record on a data lane, so that it can find a lane that is stuck.
    pub monitor: HeartbeatMonitor,
    /// The job's RDMA transfers whose completion it has not seen yet.
    statuses: Vec<TransferStatus>,
}

impl Lanes {
    /// The most bytes in one record of a job.
    pub const MAX_RECORD: usize = MAX_RECORD - size_of::<JobId>();

    /// From now on, what comes for the job is kept. Do this before its other nodes can learn the address.
    pub fn reserve(endpoint: &SharedEndpoint, job: JobId) -> io::Result<Lanes> {
        let jobs_by_id = &mut endpoint.0.borrow_mut().jobs_by_id;
        if jobs_by_id.contains_key(&job) {
            return Err(io::Error::new(
                ErrorKind::AlreadyExists,
                "the endpoint serves another node of the job",
            ));
        }
        jobs_by_id.insert(job, JobState::default());
        Ok(Lanes {
            endpoint: endpoint.clone(),
            job,
            sent: Counts::default(),
            received: Counts::default(),
            monitor: HeartbeatMonitor::default(),
            statuses: Vec::new(),
        })
    }

    /// Takes every node's address, our own included. Comes once, before any use.
    pub fn introduce(&mut self, us: Node, addresses: &[NodeAddress], key: &Key) -> io::Result<()> {
        let mux = &mut *self.endpoint.0.borrow_mut();
        self.job_state(mux).peers = vec![None; addresses.len()];
        for (node, address) in (0..).map(Node).zip(addresses).filter(|(node, _)| *node != us) {
            let peer = mux.acquire_peer(address, key)?;
            self.job_state(mux).peers[node.0 as usize] = Some(peer);
            self.job_state(mux).name(peer, node);
        }
        Ok(())
    }

    /// Takes a node of another `job`, which does the same for us with the same key.
    pub fn introduce_foreign(
        &mut self,
        node: Node,
        address: &NodeAddress,
        key: &Key,
        job: JobId,
    ) -> io::Result<()> {
        let mux = &mut *self.endpoint.0.borrow_mut();
        let peer = mux.acquire_peer(address, key)?;
        self.job_state(mux).foreign.insert(node, (peer, job));
        self.job_state(mux).name(peer, node);
        Ok(())
    }

    /// Forgets the nodes that are not wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(Node) -> bool) {
        let known = self.job_state(&mut self.endpoint.0.borrow_mut()).nodes.clone();
        known.into_iter().flatten().filter(|&node| !is_wanted(node)).for_each(|node| self.forget(node));
    }

    fn job_state<'a>(&self, mux: &'a mut Multiplexer) -> &'a mut JobState {
        mux.jobs_by_id.get_mut(&self.job).expect("a job is a tenant for as long as it has lanes")
    }

    /// Nothing more is heard from `node`, not even that it is lost, and what is sent to it is dropped.
    pub fn forget(&mut self, node: Node) {
        let mux = &mut *self.endpoint.0.borrow_mut();
        self.monitor.forget(node);
        self.job_state(mux).lost.retain(|(other, _)| *other != node);
        if let Some((peer, _)) = self.job_state(mux).peer(node) {
            mux.release_peer(self.job, peer);
        }
    }

    pub fn notify(&mut self, event: &Event) {
        self.endpoint.notify(event);
    }

    /// Whether records, losses or completions have arrived for this job while another drove the endpoint.
    pub fn has_pending(&self) -> bool {
        let mux = &mut *self.endpoint.0.borrow_mut();
        let JobState { inboxes, lost, sockets, .. } = self.job_state(mux);
        !lost.is_empty()
            || !sockets.is_empty()
            || inboxes.iter().any(|inbox| !inbox.is_empty())
            || self.statuses.iter().any(|status| status.get().is_some())
    }

    /// See [`Fabric::receive`](outrigger_fabric::Fabric::receive).
    pub fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Node, &[u8])) -> usize {
        let Multiplexer { fabric, jobs_by_id, .. } = &mut *self.endpoint.0.borrow_mut();
        let mut take = |job_state: &JobState, from, record: &[u8]| {
            if let Some(node) = job_state.node(from) {
                self.received.add(record.len());
                if lane == Lane::Data {
                    self.monitor.received(node);
                }
                deliver(node, record);
            }
        };
        let Some(job_state) = jobs_by_id.get_mut(&self.job) else { return 0 };
        let stashed = std::mem::take(&mut job_state.inboxes[lane as usize]);
        let work = stashed.len();
        for (from, mut queue) in stashed {
            queue.take(usize::MAX, |record| take(job_state, from, record));
        }
        work + fabric.receive(lane, &mut |from, record| match record.split_first_chunk() {
            Some((tag, body)) if *tag == self.job.0 => take(&jobs_by_id[&self.job], from, body),
            _ => stash(jobs_by_id, from, lane, record),
        })
    }

    /// Queues one record: `parts` end to end, at most [`Lanes::MAX_RECORD`] bytes in all.
    pub fn send(&mut self, to: Node, lane: Lane, parts: &[&[u8]]) {
        let mux = &mut *self.endpoint.0.borrow_mut();
        if let Some((peer, job)) = self.job_state(mux).peer(to) {
            let tag = job.unwrap_or(self.job);
            self.sent.add(parts.iter().map(|part| part.len()).sum());
            if lane == Lane::Data {
                self.monitor.sent(to);
            }
            let mut tagged = SmallVec::<[&[u8]; 6]>::from_slice(&[&tag.0]);
            tagged.extend_from_slice(parts);
            mux.send(self.job, peer, lane, &tagged);
        }
    }

    /// Queues records of two parts each on the data lane.
    pub fn send_data<'a>(&mut self, to: Node, records: impl Iterator<Item = [&'a [u8]; 2]>) {
        let mux = &mut *self.endpoint.0.borrow_mut();
        if let Some((peer, job)) = self.job_state(mux).peer(to) {
            let (tag, mut tagged) = (job.unwrap_or(self.job), SmallVec::<[_; 8]>::new());
            for [front, back] in records {
                self.sent.add(front.len() + back.len());
                self.monitor.sent(to);
                tagged.push([&tag.0, front, back]);
            }
            mux.send_all(self.job, peer, Lane::Data, &tagged);
        }
    }

    /// False if the node has been forgotten.
    pub fn knows(&self, node: Node) -> bool {
        self.job_state(&mut self.endpoint.0.borrow_mut()).peer(node).is_some()
    }

    /// Whether a node of this job is reached over TCP. False if it is lost.
    pub fn is_on_tcp(&self, node: Node) -> bool {
        let mux = &mut *self.endpoint.0.borrow_mut();
        self.job_state(mux).peer(node).is_some_and(|(peer, _)| mux.fabric.is_on_tcp(peer))
    }

    /// Makes a connection to a node of this job, which both ends get from [`Lanes::take_socket`].
    pub fn dial_socket(&mut self, to: Node, name: SocketName) {
        let mux = &mut *self.endpoint.0.borrow_mut();
        if let Some((peer, _)) = self.job_state(mux).peer(to) {
            let mut bytes = self.job.0.into_iter().chain(name);
            mux.fabric.dial_socket(peer, std::array::from_fn(|_| bytes.next().unwrap_or(0)));
        }
    }

    pub fn take_socket(&mut self) -> Option<(Node, SocketName, io::Result<OwnedFd>)> {
        let mux = &mut *self.endpoint.0.borrow_mut();
        mux.take_sockets();
        self.job_state(mux).sockets.pop()
    }

    /// Runs `act` on the RDMA device that reaches `node`. `None` if there is none, or the node is lost.
    pub fn rdma<T>(&mut self, node: Node, act: impl FnOnce(&mut dyn Rdma, Peer) -> T) -> Option<T> {
        let mux = &mut *self.endpoint.0.borrow_mut();
        let peer = (*self.job_state(mux).peers.get(node.0 as usize)?)?;
        mux.fabric.rdma().filter(|rdma| rdma.reaches(peer)).map(|rdma| act(rdma, peer))
    }

    /// See [`Rdma::transfer`]. Once it has completed, [`Lanes::has_pending`] is true until
    /// [`Lanes::forget_completed`].
    pub fn transfer(&mut self, node: Node, transfer: Transfer) -> Option<TransferStatus> {
        let bytes = transfer.bytes;
        let status = self.rdma(node, |rdma, peer| rdma.transfer(peer, transfer))?;
        self.sent.add(bytes);
        self.statuses.push(status.clone());
        Some(status)
    }

    pub fn forget_completed(&mut self) {
        self.statuses.retain(|status| status.get().is_none());
    }

    pub fn flush(&mut self) -> usize {
        self.endpoint.0.borrow_mut().flush()
    }

    pub fn take_lost(&mut self) -> Option<(Node, io::Error)> {
        let mux = &mut *self.endpoint.0.borrow_mut();
        mux.take_losses();
        self.job_state(mux).lost.pop()
    }

    pub fn arm(&mut self) -> Option<Duration> {
        if self.has_pending() { Some(Duration::ZERO) } else { self.endpoint.arm() }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        let mux = &mut *self.endpoint.0.borrow_mut();
        let JobState { peers, foreign, .. } = self.job_state(mux);
        let peers = peers.iter().flatten().copied().chain(foreign.values().map(|&(peer, _)| peer));
        for peer in peers.collect::<Vec<_>>() {
            mux.release_peer(self.job, peer);
        }
        mux.jobs_by_id.remove(&self.job);
    }
}
