//! One job's view of an endpoint, in which peers go by their node numbers.

use std::io::{self, ErrorKind};
use std::time::Duration;

use mio::event::Event;
use outrigger_proto::Node;
use outrigger_proto::detector::Watch;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Endpoint, Hub, Tenant, leave};
use crate::fabric::{Address, Direct, Ending, Fabric, JobId, Key, Lane, MAX_RECORD, Peer, Transfer};

/// What has crossed a job's lanes in one direction.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub records: u64,
    pub bytes: u64,
}

impl Counts {
    fn add(&mut self, bytes: usize) {
        self.records += 1;
        self.bytes += bytes as u64;
    }
}

pub struct Lanes {
    endpoint: Endpoint,
    job: JobId,
    pub sent: Counts,
    pub received: Counts,
    /// It is told of each record on a data lane, and so finds one that is stuck.
    pub watch: Watch,
    /// Of the transfers whose end the job has not noted yet.
    endings: Vec<Ending>,
}

impl Lanes {
    /// The most bytes in one record of a job.
    pub const MAX_RECORD: usize = MAX_RECORD - size_of::<JobId>();

    /// For a job that has an endpoint to itself. Takes every node's address, our own included.
    pub fn new(fabric: Box<dyn Fabric>, us: Node, addresses: &[Address], key: &Key) -> io::Result<Lanes> {
        let mut lanes = Lanes::reserve(&Endpoint::private(fabric), JobId::of(key))?;
        lanes.introduce(us, addresses, key).map(|()| lanes)
    }

    /// From now on, what comes for the job is kept. Do this before its other nodes can learn the address.
    pub fn reserve(endpoint: &Endpoint, job: JobId) -> io::Result<Lanes> {
        let tenants = &mut endpoint.0.borrow_mut().tenants;
        if tenants.contains_key(&job) {
            return Err(io::Error::new(
                ErrorKind::AlreadyExists,
                "the endpoint serves another node of the job",
            ));
        }
        tenants.insert(job, Tenant::default());
        Ok(Lanes {
            endpoint: endpoint.clone(),
            job,
            sent: Counts::default(),
            received: Counts::default(),
            watch: Watch::default(),
            endings: Vec::new(),
        })
    }

    /// Takes every node's address, our own included. Comes once, before any use.
    pub fn introduce(&mut self, us: Node, addresses: &[Address], key: &Key) -> io::Result<()> {
        let hub = &mut *self.endpoint.0.borrow_mut();
        self.tenant(hub).peers = vec![None; addresses.len()];
        for (node, address) in (0..).map(Node).zip(addresses).filter(|(node, _)| *node != us) {
            let peer = hub.meet(address, key)?;
            self.tenant(hub).peers[node.0 as usize] = Some(peer);
            self.tenant(hub).name(peer, node);
        }
        Ok(())
    }

    /// Takes a node of another `job`, which does the same for us with the same key.
    pub fn introduce_foreign(
        &mut self,
        node: Node,
        address: &Address,
        key: &Key,
        job: JobId,
    ) -> io::Result<()> {
        let hub = &mut *self.endpoint.0.borrow_mut();
        let peer = hub.meet(address, key)?;
        self.tenant(hub).foreign.insert(node, (peer, job));
        self.tenant(hub).name(peer, node);
        Ok(())
    }

    /// Forgets all other nodes.
    pub fn retain(&mut self, is_wanted: impl Fn(Node) -> bool) {
        let known = self.tenant(&mut self.endpoint.0.borrow_mut()).nodes.clone();
        known.into_iter().flatten().filter(|&node| !is_wanted(node)).for_each(|node| self.forget(node));
    }

    fn tenant<'a>(&self, hub: &'a mut Hub) -> &'a mut Tenant {
        hub.tenants.get_mut(&self.job).expect("a job is a tenant for as long as it has lanes")
    }

    /// Nothing more is heard from `node`, not even that it is lost, and what is sent to it is dropped.
    pub fn forget(&mut self, node: Node) {
        let hub = &mut *self.endpoint.0.borrow_mut();
        self.watch.forget(node);
        self.tenant(hub).lost.retain(|(other, _)| *other != node);
        if let Some((peer, _)) = self.tenant(hub).peer(node) {
            hub.part(self.job, peer);
        }
    }

    pub fn notify(&mut self, event: &Event) {
        self.endpoint.notify(event);
    }

    /// Whether something has been left for this job while another drove the endpoint.
    pub fn has_mail(&self) -> bool {
        let hub = &mut *self.endpoint.0.borrow_mut();
        let Tenant { inboxes, lost, .. } = self.tenant(hub);
        !lost.is_empty()
            || inboxes.iter().any(|inbox| !inbox.is_empty())
            || self.endings.iter().any(|ending| ending.get().is_some())
    }

    /// See [`Fabric::receive`].
    pub fn receive(&mut self, lane: Lane, deliver: &mut dyn FnMut(Node, &[u8])) -> usize {
        let Hub { fabric, tenants, .. } = &mut *self.endpoint.0.borrow_mut();
        let mut take = |tenant: &Tenant, from, record: &[u8]| {
            if let Some(node) = tenant.node(from) {
                self.received.add(record.len());
                if lane == Lane::Data {
                    self.watch.received(node);
                }
                deliver(node, record);
            }
        };
        let Some(tenant) = tenants.get_mut(&self.job) else { return 0 };
        let mail = std::mem::take(&mut tenant.inboxes[lane as usize]);
        let work = mail.len();
        for (from, mut queue) in mail {
            queue.take(usize::MAX, |record| take(tenant, from, record));
        }
        work + fabric.receive(lane, &mut |from, record| match record.split_first_chunk() {
            Some((tag, body)) if *tag == self.job.0 => take(&tenants[&self.job], from, body),
            _ => leave(tenants, from, lane, record),
        })
    }

    /// Queues one record: `parts` end to end, at most [`Lanes::MAX_RECORD`] bytes in all.
    pub fn send(&mut self, to: Node, lane: Lane, parts: &[&[u8]]) {
        let hub = &mut *self.endpoint.0.borrow_mut();
        if let Some((peer, job)) = self.tenant(hub).peer(to) {
            let tag = job.unwrap_or(self.job);
            self.sent.add(parts.iter().map(|part| part.len()).sum());
            if lane == Lane::Data {
                self.watch.sent(to);
            }
            let mut tagged = SmallVec::<[&[u8]; 6]>::from_slice(&[&tag.0]);
            tagged.extend_from_slice(parts);
            hub.send(self.job, peer, lane, &tagged);
        }
    }

    /// Queues records of two parts each on the data lane.
    pub fn send_data<'a>(&mut self, to: Node, records: impl Iterator<Item = [&'a [u8]; 2]>) {
        let hub = &mut *self.endpoint.0.borrow_mut();
        if let Some((peer, job)) = self.tenant(hub).peer(to) {
            let (tag, mut tagged) = (job.unwrap_or(self.job), SmallVec::<[_; 8]>::new());
            for [front, back] in records {
                self.sent.add(front.len() + back.len());
                self.watch.sent(to);
                tagged.push([&tag.0, front, back]);
            }
            hub.send_all(self.job, peer, Lane::Data, &tagged);
        }
    }

    /// Acts on the device that reaches `node`. `None` if there is none, or the node is lost.
    pub fn direct<T>(&mut self, node: Node, act: impl FnOnce(&mut dyn Direct, Peer) -> T) -> Option<T> {
        let hub = &mut *self.endpoint.0.borrow_mut();
        let peer = (*self.tenant(hub).peers.get(node.0 as usize)?)?;
        hub.fabric.direct().filter(|direct| direct.reaches(peer)).map(|direct| act(direct, peer))
    }

    /// See [`Direct::transfer`]. Its end counts as mail until [`Lanes::note_endings`].
    pub fn transfer(&mut self, node: Node, transfer: Transfer) -> Option<Ending> {
        let bytes = transfer.bytes;
        let ending = self.direct(node, |direct, peer| direct.transfer(peer, transfer))?;
        self.sent.add(bytes);
        self.endings.push(ending.clone());
        Some(ending)
    }

    pub fn note_endings(&mut self) {
        self.endings.retain(|ending| ending.get().is_none());
    }

    pub fn flush(&mut self) -> usize {
        self.endpoint.0.borrow_mut().flush()
    }

    pub fn take_lost(&mut self) -> Option<(Node, io::Error)> {
        let hub = &mut *self.endpoint.0.borrow_mut();
        hub.take_losses();
        self.tenant(hub).lost.pop()
    }

    pub fn arm(&mut self) -> Option<Duration> {
        if self.has_mail() { Some(Duration::ZERO) } else { self.endpoint.arm() }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        let hub = &mut *self.endpoint.0.borrow_mut();
        let Tenant { peers, foreign, .. } = self.tenant(hub);
        let peers = peers.iter().flatten().copied().chain(foreign.values().map(|&(peer, _)| peer));
        for peer in peers.collect::<Vec<_>>() {
            hub.part(self.job, peer);
        }
        hub.tenants.remove(&self.job);
    }
}
