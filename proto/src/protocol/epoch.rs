//! From one tree to the next, when a node has died or another job has been met.
//!
//! An epoch is one state of the [`Universe`], and frames of any other are dropped. A node that learns more
//! tells its old and new neighbours, so all come to the same one. It begins with a [`Repair`]; until that has
//! ended here, ranks are heard but told nothing. All protocols then start again from what this node's own
//! ranks have submitted. A repair can end only once every live node is in its epoch.

use std::collections::{BTreeMap, BTreeSet};

use super::departures::{Departure, Departures};
use super::frame::{FlushOutput, Frame};
use super::history::History;
use super::repair::{Digest, Repair};
use super::tree::{Peer, Tree};
use super::{Output, Protocol, Violation};
use crate::control::Completion;
use crate::universe::Contact;
use crate::{Members, Node, Placement, Proc, Universe};

#[derive(Debug)]
pub(super) struct Epoch {
    node: Node,
    universe: Universe,
    degree: u32,
    /// The fingerprint of `universe`.
    latest: u64,
    /// The fingerprint that the tree in use was built from. It catches up with `latest` in a flush.
    number: u64,
    repair: Option<Repair>,
    /// The digests that have come for `latest` before that flush.
    early: BTreeMap<Node, Digest>,
    /// Those who are to be told of the universe.
    uninformed: BTreeSet<Node>,
    /// The other jobs that the ranks have been told of, by their first processes.
    met: BTreeSet<Proc>,
    /// The jobs that they will be told of when the repair ends.
    newcomers: Vec<Placement>,
    unsent: Vec<(Node, Digest)>,
    /// Departures during the repair. All nodes must start again from the same ones.
    deferred: Vec<(Proc, Departure)>,
    /// What the ranks are to be told after the next news of deaths, such as the outcomes that a repair has brought.
    owed: Vec<(Proc, Completion)>,
}

impl Epoch {
    pub fn new(node: Node, placement: Placement, degree: u32) -> Epoch {
        Epoch {
            node,
            universe: Universe::of(placement),
            degree,
            latest: 0,
            number: 0,
            repair: None,
            early: BTreeMap::new(),
            uninformed: BTreeSet::new(),
            met: BTreeSet::new(),
            newcomers: Vec::new(),
            unsent: Vec::new(),
            deferred: Vec::new(),
            owed: Vec::new(),
        }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn tree(&self) -> Tree {
        Tree::new(self.node, &self.universe, self.degree)
    }

    /// Merges in what another daemon knows, unless that takes this node for dead.
    pub fn learn(&mut self, other: &Universe) -> Result<(), Violation> {
        let mut merged = self.universe.clone();
        merged.merge(other)?;
        (!merged.is_dead(self.node)).then_some(()).ok_or(Violation::NotNeighbour(self.node))?;
        self.universe = merged;
        self.note_change();
        Ok(())
    }

    pub fn has_contact(&self) -> bool {
        self.universe.own().contact.is_some()
    }

    fn note_change(&mut self) {
        if std::mem::replace(&mut self.latest, self.universe.fingerprint()) != self.latest {
            self.early.clear();
        }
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

    pub fn owe(&mut self, proc: Proc, completion: Completion) {
        self.owed.push((proc, completion));
    }

    /// Tells a replacement of the jobs that the others have been told of.
    pub fn introduce(&mut self, newborn: Proc) {
        let met =
            self.universe.others().map(|job| &job.placement).filter(|job| self.met.contains(&job.first()));
        self.owed.extend(met.map(|job| (newborn, Completion::Met(job.clone()))));
    }

    pub fn deliver_owed(&mut self, departures: &Departures, out: &mut FlushOutput) {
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
    /// Notes that the head has declared another node of this job dead, with all its ranks. If the node is of
    /// another job, it is out of reach, and all of that job counts as dead.
    pub fn mark_dead(&mut self, node: Node) {
        if node != self.epoch.node && !self.is_dead(node) {
            self.epoch.universe.mark_dead(node);
            self.epoch.note_change();
            self.has_input = true;
        }
    }

    /// Whether the node is known to be dead, or its job severed.
    pub fn is_dead(&self, node: Node) -> bool {
        self.epoch.universe.is_dead(node)
    }

    /// The connected jobs and dead nodes that this node knows of.
    #[inline]
    pub fn universe(&self) -> &Universe {
        &self.epoch.universe
    }

    /// Sets how other jobs reach this one. It must come before any [`Meet`](crate::control::Submission::Meet)
    /// of this node's ranks.
    pub fn set_contact(&mut self, contact: Contact) {
        self.epoch.universe.set_contact(contact);
    }

    /// The whole job is ending. Tells the neighbours in other jobs, which then need not wait to find that out.
    pub fn announce_end(&self, output: &mut impl Output) {
        let Epoch { universe, .. } = &self.epoch;
        for node in self.neighbours().filter(|node| node.0 >= universe.own().placement.nodes()) {
            output.send(node, Frame { universe: Some(Box::new(universe.ended())), ..Frame::default() });
        }
    }

    /// Takes a frame's universe and digest, and returns the frame if the rest of it counts.
    pub(super) fn check_epoch(&mut self, from: Node, mut frame: Frame) -> Result<Option<Frame>, Violation> {
        if self.is_dead(from) {
            return Ok(None);
        }
        let epoch = &mut self.epoch;
        if let Some(universe) = frame.universe.take() {
            epoch.learn(&universe)?;
            epoch.uninformed.extend((frame.epoch != epoch.latest).then_some(from));
        }
        let is_early = frame.epoch != epoch.number;
        if is_early && frame.epoch != epoch.latest || epoch.universe.is_dead(from) {
            return Ok(None);
        }
        if let Some(digest) = frame.digest.take() {
            digest.check(&epoch.universe.procs())?;
            if is_early {
                epoch.early.insert(from, *digest);
            } else {
                epoch.repair.as_mut().ok_or(Violation::OutOfTurn(from))?.hear(from, *digest)?;
                self.push_repair();
            }
        }
        // Former neighbours send the universe alone.
        if frame == (Frame { epoch: frame.epoch, ..Frame::default() }) {
            return Ok(None);
        }
        // The sender can't have ended its repair without us.
        (!is_early && self.epoch.repair.is_none()).then_some(Some(frame)).ok_or(Violation::OutOfTurn(from))
    }

    /// Moves to the latest tree, if the universe has changed since the last flush.
    pub(super) fn change_epoch(&mut self, output: &mut dyn Output) {
        if self.epoch.number == self.epoch.latest {
            return;
        }
        if self.epoch.repair.is_none() {
            // The ranks get what is due to them. The frames are for the old tree, and are dropped.
            self.advance(&mut FlushOutput::new(output));
        }
        let Protocol { epoch, tree, notices, departures, history, .. } = self;
        output.universe_changed(&epoch.universe);
        let former = std::mem::replace(tree, epoch.tree());
        epoch.number = epoch.latest;
        epoch.uninformed.extend(former.edges().iter().chain(tree.edges()).map(|edge| edge.node));
        epoch.unsent.clear();
        epoch.universe.jobs().for_each(|job| departures.add_spares(&job.placement));
        epoch.met.retain(|&first| !epoch.universe.is_severed(first));
        let others = epoch.universe.others().map(|job| &job.placement);
        epoch.newcomers = others.filter(|job| !epoch.met.contains(&job.first())).cloned().collect();
        // What this node has only relayed, its members' nodes have too. It may now be off their tree.
        notices.retain(|members| tree.has_any_of(members));
        let history = history.entries().cloned().collect();
        let own = Digest {
            notices: notices.all(),
            history,
            born: departures.born(),
            died: departures.died(),
            gone: departures.gone(),
        };
        let repair = epoch.repair.insert(Repair::new(tree, own));
        for (from, digest) in std::mem::take(&mut epoch.early) {
            // One that is no neighbour had no right to send it, and loses nothing.
            let _ = repair.hear(from, digest);
        }
        self.push_repair();
    }

    /// Sends the digests that are due. True unless a repair is going on.
    pub(super) fn advance_repair(&mut self, out: &mut FlushOutput) -> bool {
        let Epoch { universe, uninformed, .. } = &mut self.epoch;
        for node in std::mem::take(uninformed).into_iter().filter(|&node| !universe.is_dead(node)) {
            out.frame(node).universe = Some(Box::new(universe.news()));
        }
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

        departures.record_births(Peer::Job, &known.born);
        departures.record_all(Peer::Job, &known.died.union(tree.lost()), Departure::Died);
        departures.record_all(Peer::Job, &known.gone, Departure::Finished);
        for job in epoch.newcomers.drain(..) {
            epoch.met.insert(job.first());
            epoch.owed.extend(
                departures.live_ranks(tree).into_iter().map(|proc| (proc, Completion::Met(job.clone()))),
            );
        }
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
