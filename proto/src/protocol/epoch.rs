//! From one tree to the next, when the head declares a node dead.
//!
//! An epoch is the count of the dead nodes, which all daemons learn in one order. Frames of an earlier
//! epoch are dropped. A new one begins with a [`Repair`]; until that has ended here, ranks are heard but
//! told nothing. All protocols then start again from what this node's own ranks have submitted.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::departures::{Departure, Departures};
use super::frame::{Frame, Outbox};
use super::history::History;
use super::repair::{Digest, Repair};
use super::tree::{Peer, Tree};
use super::{Output, Protocol, Violation};
use crate::control::Completion;
use crate::{Members, Node, Placement, Proc};

#[derive(Debug)]
pub(super) struct Epoch {
    node: Node,
    placement: Placement,
    degree: u32,
    dead: RangeSet<u32>,
    deaths: u32,
    /// That of the tree in use. It catches up with `deaths` in a flush.
    number: u32,
    repair: Option<Repair>,
    /// From nodes that have heard of a death before we did: the epoch and digest that each sent last.
    early: BTreeMap<Node, (u32, Digest)>,
    unsent: Vec<(Node, Digest)>,
    /// Departures during the repair. All nodes must start again from the same ones.
    deferred: Vec<(Proc, Departure)>,
    /// Outcomes and retirements that the repair has brought.
    owed: Vec<(Proc, Completion)>,
}

impl Epoch {
    pub fn new(node: Node, placement: Placement, degree: u32) -> Epoch {
        Epoch {
            node,
            placement,
            degree,
            dead: RangeSet::new(),
            deaths: 0,
            number: 0,
            repair: None,
            early: BTreeMap::new(),
            unsent: Vec::new(),
            deferred: Vec::new(),
            owed: Vec::new(),
        }
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn tree(&self) -> Tree {
        Tree::new(self.node, &self.placement, self.degree, &self.dead)
    }

    /// Holds a departure back until the repair has ended. False if there is none.
    pub fn defer(&mut self, proc: Proc, how: Departure) -> bool {
        if self.repair.is_some() && !self.has_left(proc) {
            self.deferred.push((proc, how));
        }
        self.repair.is_some()
    }

    pub fn has_left(&self, proc: Proc) -> bool {
        self.deferred.iter().any(|&(other, _)| other == proc)
    }

    pub fn pay(&mut self, departures: &Departures, out: &mut Outbox) {
        for (proc, completion) in std::mem::take(&mut self.owed) {
            if !departures.is_gone(proc) {
                out.complete(proc, &completion);
            }
        }
    }

    pub fn is_settled(&self) -> bool {
        self.repair.is_none() && self.early.is_empty()
    }
}

impl Protocol {
    /// The head has declared another node dead, with all its ranks. Every daemon must be told of the
    /// same nodes in the same order.
    pub fn bury(&mut self, node: Node) {
        let epoch = &mut self.epoch;
        if node != epoch.node && node.0 < epoch.placement.nodes() && !epoch.dead.contains(&node.0) {
            epoch.dead.insert(node.0..node.0 + 1);
            epoch.deaths += 1;
            epoch.early.remove(&node);
            self.has_input = true;
        }
    }

    pub fn is_buried(&self, node: Node) -> bool {
        self.epoch.dead.contains(&node.0)
    }

    /// Takes a frame's digest, and returns the frame if the rest of it counts.
    pub(super) fn screen(&mut self, from: Node, mut frame: Frame) -> Result<Option<Frame>, Violation> {
        if frame.epoch < self.epoch.number || self.is_buried(from) {
            return Ok(None);
        }
        let is_early = frame.epoch > self.epoch.number;
        if let Some(digest) = frame.digest.take() {
            digest.check(&self.tree)?;
            if is_early {
                self.epoch.early.insert(from, (frame.epoch, *digest));
            } else {
                self.epoch.repair.as_mut().ok_or(Violation::OutOfTurn(from))?.hear(from, *digest)?;
                self.push_repair();
            }
        }
        if !is_early && self.epoch.repair.is_none() {
            return Ok(Some(frame));
        }
        // The sender can't have ended its repair without us.
        let is_empty = frame == Frame { epoch: frame.epoch, ..Frame::default() };
        is_empty.then_some(None).ok_or(Violation::OutOfTurn(from))
    }

    /// Moves to the latest tree, if a node has died since the last flush.
    pub(super) fn change_epoch(&mut self, output: &mut dyn Output) {
        if self.epoch.number == self.epoch.deaths {
            return;
        }
        if self.epoch.repair.is_none() {
            // The ranks get what is due to them. The frames are for the old tree, and are dropped.
            self.advance(&mut Outbox::new(output));
        }
        let Protocol { epoch, tree, notices, departures, history, .. } = self;
        (epoch.number, *tree) = (epoch.deaths, epoch.tree());
        epoch.unsent.clear();
        // What this node has only relayed, its members' nodes have too. It may now be off their tree.
        notices.retain(|members| tree.has_any_of(members));
        let history = history.entries().cloned().collect();
        let own =
            Digest { notices: notices.all(), history, died: departures.died(), gone: departures.gone() };
        let repair = epoch.repair.insert(Repair::new(tree, own));
        for (from, (number, digest)) in epoch.early.extract_if(.., |_, (number, _)| *number <= epoch.number) {
            if number == epoch.number {
                // One that is no neighbour had no right to send it, and loses nothing.
                let _ = repair.hear(from, digest);
            }
        }
        self.push_repair();
    }

    /// Sends the digests that are due. True unless a repair is going on.
    pub(super) fn advance_repair(&mut self, out: &mut Outbox) -> bool {
        for (node, digest) in self.epoch.unsent.drain(..) {
            out.frame(node).digest = Some(Box::new(digest));
        }
        self.epoch.repair.is_none()
    }

    fn push_repair(&mut self) {
        let Protocol { epoch, tree, notices, departures, exchanges, ledger, history, .. } = self;
        epoch.unsent.extend(epoch.repair.iter_mut().flat_map(|repair| repair.due(tree)));
        let Some(repair) = epoch.repair.take_if(|repair| repair.has_heard_all()) else { return };
        let known = repair.into_knowledge();

        departures.record_all(Peer::Job, &known.died.union(tree.lost()), Departure::Died);
        departures.record_all(Peer::Job, &known.gone, Departure::Finished);
        exchanges.restart(&known, tree, departures, &mut epoch.owed);
        let forgotten = ledger.restart(&known, tree, departures, &mut epoch.owed);
        let ours = known.digest(|members: &Members| tree.has_any_of(members));
        for notice in ours.notices.iter().filter(|notice| departures.any_live(&notice.members)) {
            notices.adopt(tree, notice, &forgotten);
        }
        *history = History::new(tree);
        ours.history.into_iter().for_each(|entry| history.record(entry));
        for (proc, how) in epoch.deferred.drain(..) {
            departures.record(Peer::Rank(proc), &(proc.0..proc.0 + 1), how);
        }
    }
}
