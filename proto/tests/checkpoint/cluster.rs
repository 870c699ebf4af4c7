//! Daemons with their memory, and lanes that keep their order but not their pace.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::rc::Rc;

use outrigger_proto::checkpoint::{
    CheckpointAction, CheckpointFrame, CheckpointLimits, CheckpointReply, Checkpoints, Region, RegionAddress,
    RequestId,
};
use outrigger_proto::{Node, Proc};

/// A node's regions, by position.
pub type Memory = Rc<RefCell<BTreeMap<u64, Vec<u8>>>>;

struct Bytes(Memory, RegionAddress);

impl Region for Bytes {
    fn address(&self) -> RegionAddress {
        self.1
    }

    fn read(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        out.copy_from_slice(&self.0.borrow()[&self.1.position][at as usize..][..out.len()]);
        Ok(())
    }

    fn write(&self, at: u64, data: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().get_mut(&self.1.position).unwrap()[at as usize..][..data.len()]
            .copy_from_slice(data);
        Ok(())
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        self.0.borrow_mut().remove(&self.1.position);
    }
}

enum Record {
    Frame(CheckpointFrame),
    Bytes(u64, Vec<u8>),
    /// From the head.
    Dead(Node),
}

/// Receiver, sender, and which of their lanes.
pub type Lane = (Node, Node, u8);

pub struct Cluster {
    pub daemons: BTreeMap<Node, Checkpoints>,
    pub memory: Vec<Memory>,
    limits: CheckpointLimits,
    lanes: BTreeMap<Lane, VecDeque<Record>>,
}

impl Cluster {
    pub fn new(nodes: u32, limits: CheckpointLimits) -> Cluster {
        let memory: Vec<Memory> = (0..nodes).map(|_| Memory::default()).collect();
        let daemon = |node: u32| {
            let (memory, mut position) = (memory[node as usize].clone(), 0);
            let allocate = Box::new(move |bytes| {
                position += 1;
                memory.borrow_mut().insert(position, vec![0; bytes as usize]);
                Some(Box::new(Bytes(memory.clone(), RegionAddress { position, bytes })) as Box<dyn Region>)
            });
            (Node(node), Checkpoints::new(Node(node), nodes, limits, allocate))
        };
        Cluster { daemons: (0..nodes).map(daemon).collect(), memory, limits, lanes: BTreeMap::new() }
    }

    pub fn daemon(&mut self, node: Node) -> &mut Checkpoints {
        self.daemons.get_mut(&node).unwrap()
    }

    pub fn busy_lanes(&self) -> impl Iterator<Item = Lane> {
        self.lanes.keys().copied()
    }

    fn send(&mut self, lane: Lane, record: Record) {
        if self.daemons.contains_key(&lane.0) {
            self.lanes.entry(lane).or_default().push_back(record);
        }
    }

    /// Returns the replies to the node's ranks.
    pub fn flush(&mut self, node: Node) -> Vec<(Proc, RequestId, CheckpointReply)> {
        let mut replies = Vec::new();
        for action in self.daemon(node).flush() {
            match action {
                CheckpointAction::Reply(proc, id, reply) => replies.push((proc, id, reply)),
                CheckpointAction::Send(to, frame) => self.send((to, node, 0), Record::Frame(frame)),
                CheckpointAction::SendBytes(to, transfer, region, bytes) => {
                    let mut data = vec![0; (bytes.end - bytes.start) as usize];
                    assert!(data.len() as u64 <= self.limits.window, "more than a window is sent at once");
                    region.read(bytes.start, &mut data).unwrap();
                    data.chunks(24)
                        .for_each(|data| self.send((to, node, 1), Record::Bytes(transfer, data.into())));
                }
            }
        }
        assert!(self.daemon(node).usage()[0] <= self.limits.memory, "the limit is passed");
        replies
    }

    pub fn deliver(&mut self, lane: Lane) {
        let (queue, (to, from, _)) = (self.lanes.get_mut(&lane).unwrap(), lane);
        let record = queue.pop_front().unwrap();
        if queue.is_empty() {
            self.lanes.remove(&lane);
        }
        match record {
            Record::Frame(frame) => self.daemon(to).receive(from, frame).unwrap(),
            Record::Bytes(transfer, data) => self.daemon(to).receive_bytes(from, transfer, &data).unwrap(),
            Record::Dead(node) => self.daemon(to).mark_dead(node),
        }
    }

    /// Of what the node has sent, some still arrives, even after the news of its death.
    pub fn kill(&mut self, node: Node, rng: &mut fastrand::Rng) {
        self.daemons.remove(&node);
        self.lanes.retain(|&(to, from, lane), queue| {
            if from == node && lane < 2 {
                queue.truncate(rng.usize(..=queue.len()));
            }
            to != node && !queue.is_empty()
        });
        for to in self.daemons.keys().copied().collect::<Vec<_>>() {
            self.send((to, to, 2), Record::Dead(node));
        }
    }
}
