//! Which processes are gone. Each departure floods the whole tree, and is remembered for good.
//!
//! A departure crosses an edge no earlier than all that its process submitted. So once a side's
//! members are known to be gone, that side has nothing more to say about their objects.
//!
//! A dead node takes all its spare numbers with it, but ranks are told only of those that a replacement has had. So the
//! *birth* of a replacement floods the tree too.

use std::ops::Range;

use rangemap::RangeSet;

use super::frame::FlushOutput;
use super::tree::{Edge, Peer, Tree};
use crate::control::Completion;
use crate::{Members, Placement, Proc};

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
    /// The spare numbers of all jobs that have been known, and those of them that have been given out.
    spares: RangeSet<u32>,
    born: RangeSet<u32>,
    fresh_births: Vec<(Peer, Range<u32>)>,
    /// This node's replacements that have yet to be told of the deaths before their births.
    newborns: Vec<Proc>,
}

impl Departures {
    pub fn add_spares(&mut self, job: &Placement) {
        self.spares.extend(Some(job.spares_on_all(0..job.nodes())).filter(|spares| !spares.is_empty()));
    }

    pub fn record_births(&mut self, from: Peer, procs: &Members) {
        for run in procs.runs() {
            self.fresh_births.extend(self.born.gaps(&run).map(|new| (from, new)));
            self.born.insert(run);
        }
    }

    pub fn add_newborn(&mut self, proc: Proc) {
        self.record_births(Peer::Rank(proc), &Members::one(proc));
        self.newborns.push(proc);
    }

    pub fn born(&self) -> Members {
        Members::from_runs(self.born.iter().cloned())
    }

    /// Those of `numbers` that a process has had.
    fn processes(&self, numbers: Range<u32>) -> Vec<Proc> {
        let born = self
            .born
            .overlapping(&numbers)
            .map(|born| born.start.max(numbers.start)..born.end.min(numbers.end));
        self.spares.gaps(&numbers).chain(born).flatten().map(Proc).collect()
    }

    /// All live ranks of this node.
    pub fn live_ranks(&self, tree: &Tree) -> Vec<Proc> {
        let live = |numbers: &Range<u32>| {
            self.gone.gaps(numbers).flat_map(|run| self.processes(run)).collect::<Vec<_>>()
        };
        tree.local().ranges().iter().filter(|numbers| !numbers.is_empty()).flat_map(live).collect()
    }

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
        tree.local().among(members).filter(|&proc| !self.is_gone(proc))
    }

    /// Passes on the fresh births and departures, and says whether there were any of the latter.
    pub fn spread(&mut self, tree: &Tree, out: &mut FlushOutput) -> bool {
        if self.fresh.is_empty() && self.fresh_births.is_empty() && self.newborns.is_empty() {
            return false;
        }
        for edge in tree.edges() {
            let [died, finished] = [Departure::Died, Departure::Finished]
                .map(|how| self.fresh_procs(how, &[Peer::Node(edge.node), Peer::Job]));
            let born = self
                .fresh_births
                .iter()
                .filter(|(from, _)| ![Peer::Node(edge.node), Peer::Job].contains(from));
            let born = Members::from_runs(born.map(|(_, procs)| procs.clone()));
            if !(born.is_empty() && died.is_empty() && finished.is_empty()) {
                let frame = out.frame(edge.node);
                (frame.born, frame.died, frame.finished) = (born, died, finished);
            }
        }
        self.tell_of_deaths(tree, out);
        self.fresh_births.clear();
        self.newborns.clear();
        self.fresh.drain(..).count() > 0
    }

    fn tell_of_deaths(&self, tree: &Tree, out: &mut FlushOutput) {
        // The news of a birth may come after that of its node's death.
        let born_dead = self
            .fresh_births
            .iter()
            .flat_map(|(_, procs)| procs.clone())
            .filter(|proc| self.died.contains(proc));
        let fresh = self.fresh_procs(Departure::Died, &[]);
        let news: Members =
            fresh.runs().flat_map(|run| self.processes(run)).chain(born_dead.map(Proc)).collect();
        if news.is_empty() && self.newborns.is_empty() {
            return;
        }
        news.iter().for_each(|dead| out.died(dead));
        for rank in self.live_ranks(tree) {
            let all = || self.died.iter().flat_map(|run| self.processes(run.clone())).collect();
            let deaths: Vec<_> = if self.newborns.contains(&rank) { all() } else { news.iter().collect() };
            deaths.into_iter().for_each(|dead| out.complete(rank, &Completion::Died(dead)));
        }
    }

    fn fresh_procs(&self, wanted: Departure, except: &[Peer]) -> Members {
        let fresh = self.fresh.iter().filter(|(from, _, how)| *how == wanted && !except.contains(from));
        Members::from_runs(fresh.map(|(_, procs, _)| procs.clone()))
    }
}
