//! One node's share of a job's checkpoints, as a state machine with no socket, clock or thread.
//!
//! | module | job |
//! | --- | --- |
//! | `saves` | Votes for this node's members, and applies the decisions |
//! | `log` | Decides, the same for all nodes |
//! | `copies` | Keeps each part on the first two live nodes from its *home*, the node that it was saved on |
//! | `reads` | Probes and loads |
//! | `transfers` | Moves parts between nodes, a little at a time |
//!
//! Input is followed by [`Checkpoints::flush`], which gives all that the daemon must do. `docs/protocols.md` has the rules.

mod copies;
mod log;
mod membership;
mod memory;
mod messages;
mod reads;
mod saves;
mod transfers;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use self::copies::Part;
use self::log::CommitLog;
use self::membership::LiveNodes;
use self::memory::Budget;
pub use self::memory::{Allocation, Allocator, Region};
pub use self::messages::{
    CheckpointFrame, CheckpointReply, CheckpointRequest, Contribution, NAME_LIMIT, PartId, RegionAddress,
    RequestId, SaveId, SaveVerdict,
};
use self::messages::{FrameBody, Tally};
use self::reads::PendingRead;
use self::saves::Voter;
use self::transfers::PartTransfers;
use crate::{Members, Node, Proc};

/// With so many requests open on a node, new ones get no room. Twice as many are a breach.
const REQUEST_LIMIT: usize = 1 << 17;

/// How a rank or a node has broken the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in the protocol of checkpoints, {0}")]
pub struct Breach(pub &'static str);

/// What the daemon must do. Each destination must get its share in order.
pub enum CheckpointAction {
    /// Reply to a live rank of this node.
    Reply(Proc, RequestId, CheckpointReply),
    /// Send a frame on the control lane.
    Send(Node, CheckpointFrame),
    /// Send these bytes on the data lane, for [`Checkpoints::receive_bytes`] with this number of a transfer.
    SendBytes(Node, u64, Rc<Allocation>, Range<u64>),
}

/// The sizes that a node works with.
#[derive(Clone, Copy, Debug)]
pub struct CheckpointLimits {
    /// The most bytes that the node holds.
    pub memory: u64,
    /// The most bytes on their way to it, and so the most that a message can find ahead of it on a lane.
    pub window: u64,
    /// The most children that it has in the tree. All nodes must have the same degree and window.
    pub degree: u32,
}

impl CheckpointLimits {
    /// What daemons use.
    pub fn with_memory(memory: u64) -> CheckpointLimits {
        CheckpointLimits { memory, window: 512 << 10, degree: Node::DEFAULT_DEGREE }
    }
}

/// A rank, and its number for a request.
type Requester = (Proc, RequestId);

/// One node's share of one job's checkpoints.
pub struct Checkpoints {
    nodes: LiveNodes,
    log: CommitLog,
    budget: Budget,
    /// The newest version of each name. Every node has all of them.
    versions: BTreeMap<String, (SaveId, Tally)>,
    /// The whole parts on this node, of those versions and of undecided saves.
    parts: BTreeMap<PartId, Part>,
    /// Those for which this node has yet to ask for a second copy, and those whose copy has been refused.
    uncopied: BTreeSet<PartId>,
    refused: BTreeSet<PartId>,
    /// This node's members of undecided saves.
    voters: BTreeMap<PartId, Voter>,
    /// Saves of which this node had a copy when that copy's home died.
    orphans: BTreeSet<SaveId>,
    /// The regions that ranks are writing or reading, each with the length of its part.
    loans: BTreeMap<Requester, (Rc<Allocation>, u64)>,
    reads: Vec<PendingRead>,
    transfers: PartTransfers,
    actions: Vec<CheckpointAction>,
    has_input: bool,
}

impl Checkpoints {
    /// The state of `node`, in a job of so many `nodes`, as that starts.
    pub fn new(node: Node, nodes: u32, limits: CheckpointLimits, allocate: Allocator) -> Checkpoints {
        let nodes = LiveNodes::new(node, nodes, limits.degree);
        Checkpoints {
            log: CommitLog::new(&nodes),
            nodes,
            budget: Budget::new(limits.memory, allocate),
            versions: BTreeMap::new(),
            parts: BTreeMap::new(),
            uncopied: BTreeSet::new(),
            refused: BTreeSet::new(),
            voters: BTreeMap::new(),
            orphans: BTreeSet::new(),
            loans: BTreeMap::new(),
            reads: Vec::new(),
            transfers: PartTransfers::new(limits.window),
            actions: Vec::new(),
            has_input: false,
        }
    }

    /// Takes what a live rank of this node has submitted.
    pub fn submit(&mut self, from: Proc, id: RequestId, request: CheckpointRequest) -> Result<(), Breach> {
        use CheckpointRequest::{Cancel, Join, Read, Release, Reserve};

        self.has_input = true;
        let requester = (from, id);
        let open = self.loans.len() + self.voters.len() + self.reads.len() + self.transfers.len();
        match request {
            Reserve { name, .. } | Join { name, .. } | Read { name, .. } if name.len() > NAME_LIMIT => {
                return Err(Breach("a name is too long"));
            }
            Reserve { .. } | Read { .. } if open >= REQUEST_LIMIT => {
                self.reply(requester, CheckpointReply::NoRoom)
            }
            Join { .. } if open >= 2 * REQUEST_LIMIT => return Err(Breach("too many saves are pending")),
            Reserve { name, rank, bytes } => match self.budget.reserve(&name, rank, bytes) {
                Some(region) => {
                    self.reply(requester, CheckpointReply::Reserved(region.address()));
                    self.loans.insert(requester, (region, bytes));
                }
                None => self.reply(requester, CheckpointReply::NoRoom),
            },
            Join { name, part, size, contribution } => {
                self.join(requester, name, part, size, contribution)?
            }
            Cancel(part) => self.cancel(from, part),
            Read { name, rank, room, settles } => {
                self.reads.push(PendingRead::new(requester, name, rank, room, settles))
            }
            Release => _ = self.loans.remove(&requester),
        }
        Ok(())
    }

    /// Takes another node's frame.
    pub fn receive(&mut self, from: Node, frame: CheckpointFrame) -> Result<(), Breach> {
        let CheckpointFrame { dead, applied, body } = frame;
        if from.0 >= self.nodes.nodes || dead.hull().end > self.nodes.nodes {
            return Err(Breach("a node is not of this job"));
        }
        if self.nodes.is_dead(from) || dead.contains(Proc(self.nodes.me.0)) {
            return Ok(());
        }
        self.has_input = true;
        self.learn_of_deaths(&dead);
        // So what the sender has seen freed is free here too, and what it has seen saved is known.
        self.log.apply_up_to(applied);
        self.apply_decided();
        match body {
            FrameBody::Log(message) if dead.len() == self.nodes.dead.len() => {
                self.log.receive(from, message)?
            }
            // It is of an older tree.
            FrameBody::Log(_) => {}
            FrameBody::Keep { part, name, home, is_saved } => self.keep(from, part, name, home, is_saved),
            FrameBody::Kept { part, had_room } => self.take_kept(from, part, had_room),
            FrameBody::Discard(part) => self.discard_copy(part),
            FrameBody::Open { transfer, part } => self.open(from, transfer, part),
            FrameBody::Opened { transfer, bytes } => self.take_opened(from, transfer, bytes)?,
            FrameBody::Pull { transfer, bytes } => self.serve_pull(from, transfer, bytes)?,
            FrameBody::Close(transfer) => self.transfers.close(from, transfer),
        }
        self.apply_decided();
        Ok(())
    }

    /// A rank of this node is gone, and all that it submitted has been passed in.
    pub fn depart(&mut self, proc: Proc, has_died: bool) {
        self.has_input = true;
        self.loans.retain(|&(borrower, _), _| borrower != proc);
        self.drop_reads_of(proc);
        self.voters.values_mut().for_each(|voter| voter.depart(proc, has_died));
    }

    /// The head has declared another node of the job dead.
    pub fn mark_dead(&mut self, node: Node) {
        if node != self.nodes.me && node.0 < self.nodes.nodes {
            self.has_input = true;
            self.learn_of_deaths(&Members::one(Proc(node.0)));
        }
    }

    fn learn_of_deaths(&mut self, dead: &Members) {
        if !self.nodes.dead.includes(dead) {
            // These belong to the old tree, and must say so.
            self.send_log_messages();
            self.nodes.dead = self.nodes.dead.union(dead);
            self.log.recover(&self.nodes);
            self.voters.values_mut().for_each(Voter::vote_again);
            self.end_transfers_with_the_dead();
            self.reads.iter_mut().for_each(PendingRead::settle_again);
            self.find_lost_copies();
        }
    }

    /// Whether a flush has anything to do.
    #[inline]
    pub fn has_input(&self) -> bool {
        self.has_input
    }

    /// Acts on all input since the last call.
    pub fn flush(&mut self) -> Vec<CheckpointAction> {
        let mut must_look = std::mem::take(&mut self.has_input);
        while must_look {
            self.apply_decided();
            if self.log.is_open {
                self.ask_for_copies();
                self.vote();
            }
            self.serve_reads();
            must_look = self.log.advance();
            self.send_log_messages();
        }
        self.pull();
        std::mem::take(&mut self.actions)
    }

    /// How many bytes count against the limit, the limit, and how many parts and copies this node holds.
    pub fn usage(&self) -> [u64; 3] {
        [self.budget.used(), self.budget.limit, self.parts.len() as u64]
    }

    /// Whether nothing is going on, and this node holds only what the newest versions need.
    pub fn is_settled(&self) -> bool {
        let is_idle = self.voters.is_empty() && self.reads.is_empty() && self.loans.is_empty();
        let is_needed = |(id, part): (&PartId, &Part)| self.is_newest(&part.name, id.save);
        is_idle && self.log.is_settled() && self.transfers.is_empty() && self.parts.iter().all(is_needed)
    }

    fn is_newest(&self, name: &str, save: SaveId) -> bool {
        self.versions.get(name).is_some_and(|(newest, _)| *newest == save)
    }

    fn reply(&mut self, (proc, id): Requester, reply: CheckpointReply) {
        self.actions.push(CheckpointAction::Reply(proc, id, reply));
    }

    fn send(&mut self, to: Node, body: FrameBody) {
        if !self.nodes.is_dead(to) {
            let frame = CheckpointFrame { dead: self.nodes.dead.clone(), applied: self.log.applied, body };
            self.actions.push(CheckpointAction::Send(to, frame));
        }
    }

    fn send_log_messages(&mut self) {
        for (to, message) in std::mem::take(&mut self.log.outbox) {
            self.send(to, FrameBody::Log(message));
        }
    }
}
