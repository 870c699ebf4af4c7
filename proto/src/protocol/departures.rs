//! Which processes are gone. Each departure floods the whole tree, and is remembered for good.
//!
//! A departure crosses an edge no earlier than all that its process submitted. So once a side's
//! members are known to be gone, that side has nothing more to say about their objects.

use std::ops::Range;

use rangemap::RangeSet;

use super::frame::FlushOutput;
use super::tree::{Edge, Peer, Tree};
use crate::control::Completion;
use crate::{Members, Proc};

/// How a rank left the job. Either way it is absent from exchanges, and has freed everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Departure {
    /// Every live rank is told.
    Died,
    /// No rank is told.
    Finished,
}

#[derive(Debug, Default)]
pub(super) struct Departures {
    gone: RangeSet<u32>,
    /// A finished process is among them once its node is dead, as not all may have heard that it finished.
    died: RangeSet<u32>,
    /// Those learnt since the last flush, and from whom.
    fresh: Vec<(Peer, Range<u32>, Departure)>,
}

impl Departures {
    pub fn record(&mut self, from: Peer, procs: &Range<u32>, how: Departure) {
        let known = if how == Departure::Died { &mut self.died } else { &mut self.gone };
        self.fresh.extend(known.gaps(procs).map(|new| (from, new, how)));
        known.insert(procs.clone());
        self.gone.insert(procs.clone());
    }

    pub fn record_all(&mut self, from: Peer, procs: &Members, how: Departure) {
        procs.runs().for_each(|run| self.record(from, &run, how));
    }

    pub fn gone(&self) -> Members {
        Members::from_runs(self.gone.iter().cloned())
    }

    pub fn died(&self) -> Members {
        Members::from_runs(self.died.iter().cloned())
    }

    pub fn is_gone(&self, proc: Proc) -> bool {
        self.gone.contains(&proc.0)
    }

    pub fn any_live(&self, members: &Members) -> bool {
        self.any_live_in(members, &members.hull())
    }

    pub fn any_live_beyond(&self, edge: &Edge, members: &Members) -> bool {
        edge.side().runs().any(|part| self.any_live_in(members, &part))
    }

    /// It skips from one run of departures to the next, however many runs of members lie in each.
    fn any_live_in(&self, members: &Members, range: &Range<u32>) -> bool {
        let mut from = range.start;
        while let Some(Proc(next)) = members.within(from..range.end).next() {
            let Some(gone) = self.gone.get(&next) else { return true };
            from = gone.end;
        }
        false
    }

    /// The live members on this node, in order.
    pub fn live_here<'a>(&'a self, tree: &Tree, members: &'a Members) -> impl Iterator<Item = Proc> + 'a {
        members.within(tree.local()).filter(|&proc| !self.is_gone(proc))
    }

    /// Passes on the fresh departures, and says whether there were any.
    pub fn spread(&mut self, tree: &Tree, out: &mut FlushOutput) -> bool {
        if self.fresh.is_empty() {
            return false;
        }
        for edge in tree.edges() {
            let [died, finished] = [Departure::Died, Departure::Finished]
                .map(|how| self.fresh_procs(how, &[Peer::Node(edge.node), Peer::Job]));
            if !(died.is_empty() && finished.is_empty()) {
                let frame = out.frame(edge.node);
                (frame.died, frame.finished) = (died, finished);
            }
        }
        for dead in self.fresh_procs(Departure::Died, &[]).iter() {
            for rank in self.gone.gaps(&tree.local()).flatten() {
                out.complete(Proc(rank), &Completion::Died(dead));
            }
        }
        self.fresh.clear();
        true
    }

    fn fresh_procs(&self, wanted: Departure, except: &[Peer]) -> Members {
        let fresh = self.fresh.iter().filter(|(from, _, how)| *how == wanted && !except.contains(from));
        Members::from_runs(fresh.map(|(_, procs, _)| procs.clone()))
    }
}
