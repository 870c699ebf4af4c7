//! The daemons' control protocols, as one state machine with no socket, clock or thread.
//!
//! Input is only checked and recorded; all that follows from it happens in [`Protocol::flush`], in
//! the order notices, departures, exchanges, ledger, history. Edges and rings keep their order, so
//! nothing that a rank submitted is overtaken by its own departure or by its freeing of the object.
//! The death of a node, or a meeting with another job, starts a new epoch.
//! `docs/protocols.md` gives the rules.

mod departures;
mod epoch;
mod exchanges;
mod frame;
mod history;
mod ledger;
mod notices;
mod repair;
mod serials;
mod tree;
mod violation;

pub use departures::Departure;
pub use frame::Frame;
pub use violation::Violation;

use self::departures::Departures;
use self::epoch::Epoch;
use self::exchanges::Exchanges;
use self::frame::FlushOutput;
use self::history::{History, HistoryEntry};
use self::ledger::Ledger;
use self::notices::Notices;
use self::tree::{Peer, Tree, admit_procs};
use crate::control::{Completion, Submission};
use crate::restart::Verdict;
use crate::{Members, Node, Placement, Proc, Universe};

/// Where a flush puts its results. None may be lost, and each destination must get them in order, with the one
/// exception that [`Output::share_result`] names.
pub trait Output {
    /// Sends a frame on the control lane to a neighbour.
    fn send(&mut self, to: Node, frame: Frame);
    /// Passes a completion to a rank of this node.
    fn complete(&mut self, to: Proc, completion: &Completion);

    /// Passes the result of an exchange to some ranks of this node. It may be long, and a later revoke may pass it.
    fn share_result(&mut self, to: &mut dyn Iterator<Item = Proc>, result: &Completion) {
        to.for_each(|proc| self.complete(proc, result));
    }

    /// A process has died. This comes once for each, before any rank is told.
    fn died(&mut self, _proc: Proc) {}

    /// Nodes have joined the universe or died. No frame has been sent to a new one yet.
    fn universe_changed(&mut self, _universe: &Universe) {}
}

/// One node's share of one job. It relays for other nodes, so it must outlive its own ranks.
#[derive(Debug)]
pub struct Protocol {
    epoch: Epoch,
    tree: Tree,
    notices: Notices,
    departures: Departures,
    exchanges: Exchanges,
    ledger: Ledger,
    history: History,
    has_input: bool,
}

impl Protocol {
    /// The state of `node` as the job starts. Panics if the node is not one of the placement's.
    pub fn new(node: Node, placement: Placement) -> Protocol {
        Protocol::with_degree(node, placement, Node::DEFAULT_DEGREE)
    }

    /// As [`Protocol::new`], with a tree in which a node has up to `degree` children. All nodes of all jobs
    /// must use the same degree, of at least 1.
    pub fn with_degree(node: Node, placement: Placement, degree: u32) -> Protocol {
        let mut departures = Departures::default();
        departures.add_spares(&placement);
        let epoch = Epoch::new(node, placement, degree);
        let tree = epoch.tree();
        Protocol {
            history: History::new(&tree),
            epoch,
            tree,
            notices: Notices::default(),
            departures,
            exchanges: Exchanges::default(),
            ledger: Ledger::default(),
            has_input: false,
        }
    }

    /// The nodes that this one shares an edge with. They change in the flush after the universe has.
    pub fn neighbours(&self) -> impl Iterator<Item = Node> + '_ {
        self.tree.edges().iter().map(|edge| edge.node).filter(|&node| !self.is_dead(node))
    }

    /// Takes what a rank of this node submitted. A submission that is refused has no effect.
    pub fn submit(&mut self, from: Proc, submission: Submission) -> Result<(), Violation> {
        let Protocol { tree, notices, departures, exchanges, ledger, has_input, epoch, .. } = self;
        if !tree.local().contains(from) || departures.is_gone(from) || epoch.has_left(from) {
            return Err(Violation::NotLive(from));
        }
        *has_input = true;
        let peer = Peer::Rank(from);
        match submission {
            Submission::Notices(batch) => {
                batch.iter().try_for_each(|notice| tree.admit(peer, &notice.members))?;
                batch.into_iter().for_each(|notice| notices.record(peer, notice));
                Ok(())
            }
            Submission::Freed { ids, members } => {
                tree.admit(peer, &members)?;
                ledger.record(peer, ids, members, tree, departures)
            }
            Submission::Post { key, members, value } => {
                tree.admit(peer, &members)?;
                let posts = vec![(value, Members::one(from))];
                exchanges.record(peer, key, members, posts, tree, departures)
            }
            Submission::Meet(other) if epoch.has_contact() => epoch.learn(&other),
            _ => Err(Violation::ForTheDaemon),
        }
    }

    /// Takes another node's frame. What follows a violation in it is dropped, so the lane is as good
    /// as broken.
    pub fn receive(&mut self, from: Node, frame: Frame) -> Result<(), Violation> {
        self.has_input = true;
        let Some(frame) = self.check_epoch(from, frame)? else { return Ok(()) };
        let Protocol { tree, notices, departures, exchanges, ledger, history, .. } = self;
        let edge = tree.edge_to(from)?;
        let peer = Peer::Node(from);
        for notice in frame.notices {
            tree.admit(peer, &notice.members)?;
            notices.record(peer, notice);
        }
        for report in frame.reports {
            tree.admit(peer, &report.members)?;
            for (_, posters) in &report.posts {
                edge.admit(posters)?;
                if posters.is_empty() || !report.members.includes(posters) {
                    return Err(Violation::NotMember);
                }
            }
            // The ledger keeps a neighbour's frees just until they are retired.
            let is_retired = report.after_freed && !ledger.has_heard(from, report.key.id);
            if !is_retired {
                exchanges.record(peer, report.key, report.members, report.posts, tree, departures)?;
            }
        }
        for (ids, members) in frame.freed {
            tree.admit(peer, &members)?;
            ledger.record(peer, ids, members, tree, departures)?;
        }
        frame.rounds.into_iter().for_each(|rounds| history.hear(from, rounds));
        admit_procs(tree.procs(), &frame.born)?;
        departures.record_births(peer, &frame.born);
        // Last, since nothing more is expected from a side whose members are gone.
        for (procs, how) in [(frame.died, Departure::Died), (frame.finished, Departure::Finished)] {
            edge.admit(&procs)?;
            departures.record_all(peer, &procs, how);
        }
        Ok(())
    }

    /// A rank of this node is gone, and all that it submitted has been passed in. Only the first
    /// call for a rank counts.
    pub fn depart(&mut self, proc: Proc, how: Departure) {
        if self.tree.local().contains(proc) && !self.departures.is_gone(proc) && !self.epoch.defer(proc, how)
        {
            self.departures.record(Peer::Rank(proc), &(proc.0..proc.0 + 1), how);
            self.has_input = true;
        }
    }

    /// A replacement starts on this node. It is told of all deaths so far.
    pub fn admit(&mut self, replacement: Proc) {
        self.departures.add_newborn(replacement);
        self.epoch.introduce(replacement);
        self.has_input = true;
    }

    /// Tells this node's part of a communicator how its repair has ended, no sooner than of the deaths that are known.
    pub fn take_verdict(&mut self, verdict: &Verdict) {
        let born: Members = verdict.replacements().iter().map(|replacement| replacement.proc).collect();
        self.departures.record_births(Peer::Job, &born);
        for proc in self.tree.local().among(&verdict.members) {
            self.epoch.owe(proc, Completion::Repaired(verdict.repair, verdict.outcome.clone()));
        }
        self.has_input = true;
    }

    /// Some time has passed. What was kept in case a node died is then cleared away.
    pub fn tick(&mut self) {
        self.has_input |= self.history.hurry();
    }

    /// Acts on all input since the last call, with at most one frame for each neighbour.
    #[inline]
    pub fn flush(&mut self, out: &mut impl Output) {
        if std::mem::take(&mut self.has_input) {
            self.flush_input(out);
        }
    }

    fn flush_input(&mut self, output: &mut dyn Output) {
        self.change_epoch(output);
        let mut out = FlushOutput::new(output);
        if self.advance_repair(&mut out) {
            self.advance(&mut out);
        }
        out.send_frames(self.epoch.number());
    }

    fn advance(&mut self, out: &mut FlushOutput) {
        let Protocol { epoch, tree, notices, departures, exchanges, ledger, history, .. } = self;
        notices.spread(tree, departures, out);
        if departures.spread(tree, out) {
            // No one will report an object freed that has no live member.
            notices.retain(|members| departures.any_live(members));
            exchanges.drop_departed(tree, departures);
            ledger.drop_departed(tree, departures);
        }
        epoch.deliver_owed(departures, out);
        exchanges.advance(tree, departures, ledger, history, out);
        ledger.advance(out, |ids, members| {
            exchanges.retire(ids);
            if tree.shares(members) {
                history.record(HistoryEntry::Retired { ids, members: members.clone() });
            } else {
                notices.retire(ids);
            }
        });
        history.advance(out, |entry| {
            if let HistoryEntry::Retired { ids, .. } = entry {
                notices.retire(ids);
            }
        });
    }

    /// Whether this node holds nothing about any object.
    pub fn is_settled(&self) -> bool {
        let is_idle = self.notices.is_empty() && self.exchanges.is_empty() && self.ledger.is_empty();
        is_idle && self.history.entries().next().is_none() && self.epoch.is_settled()
    }
}
