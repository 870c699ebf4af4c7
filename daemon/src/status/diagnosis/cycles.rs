//! Ranks that wait for each other.
//!
//! In the graph of waits, a vertex needs either all or any one of its successors to go on. Whatever can go on is taken out,
//! and each vertex that is left has a successor that is left. So a walk from any of them runs into a cycle.

use std::rc::Rc;

use outrigger_proto::snapshot::Awaits;
use rustc_hash::FxHashMap;

use super::{LINES, LONG, details};
use crate::status::lines;
use crate::status::overview::{Finding, JobStatus, Operation, RankStatus, Wait};
use crate::status::rank_set::RankSet;
use crate::status::words::count;

/// So many ranks of a cycle are named.
const NAMED: usize = 8;

#[derive(Default)]
struct Vertex {
    successors: Vec<usize>,
    /// How many of them must go on before it can.
    lacks: usize,
}

impl Vertex {
    /// `None` stands for a successor that can go on.
    fn needing(successors: impl Iterator<Item = Option<usize>>, is_any: bool) -> Vertex {
        let successors: Vec<_> = successors.collect();
        if is_any && successors.contains(&None) {
            return Vertex::default();
        }
        let successors: Vec<_> = successors.into_iter().flatten().collect();
        Vertex { lacks: if is_any { successors.len().min(1) } else { successors.len() }, successors }
    }
}

struct WaitGraph<'a> {
    job: &'a JobStatus,
    /// The first are the job's ranks, in order. The others are waits, and sets of peers.
    vertices: Vec<Vertex>,
    /// Ranks share the vertex of a set of peers, so that a collective has no more edges than members.
    sets: FxHashMap<(*const RankSet, bool), usize>,
}

impl<'a> WaitGraph<'a> {
    fn of(job: &'a JobStatus) -> WaitGraph<'a> {
        let vertices = job.ranks.iter().map(|_| Vertex::default()).collect();
        let mut graph = WaitGraph { job, vertices, sets: FxHashMap::default() };
        for (index, rank) in job.ranks.iter().enumerate() {
            let Some(details) = rank.details.as_ref().filter(|details| !details.is_computing) else {
                continue;
            };
            // That is how a rank at work looks out for requests, which need never come.
            if details.polls.iter().flat_map(|poll| &poll.on.operations).any(|it| it.any_peer) {
                continue;
            }
            if details.waits.is_empty() || details.quiet >= LONG {
                let waits = details.waits.iter().chain(&details.polls).map(|wait| Some(graph.add_wait(wait)));
                graph.vertices[index] = Vertex::needing(waits, true);
            }
        }
        graph
    }

    fn add(&mut self, vertex: Vertex) -> usize {
        self.vertices.push(vertex);
        self.vertices.len() - 1
    }

    fn add_wait(&mut self, wait: &Wait) -> usize {
        let untold = (wait.on.count > wait.on.operations.len() as u64).then_some(None);
        let operations = wait.on.operations.iter().map(|operation| self.add_peers(operation)).chain(untold);
        let vertex = Vertex::needing(operations, wait.is_any);
        self.add(vertex)
    }

    fn add_peers(&mut self, operation: &Operation) -> Option<usize> {
        matches!(operation.awaits, Awaits::Call | Awaits::Receive).then_some(())?;
        let (peers, ranks) = (&operation.peers.all, &self.job.ranks);
        let key = (Rc::as_ptr(peers), operation.any_peer);
        if !self.sets.contains_key(&key) {
            let indices = peers.iter().map(|peer| ranks.binary_search_by_key(&peer, |rank| rank.rank).ok());
            let index = self.add(Vertex::needing(indices, operation.any_peer));
            self.sets.insert(key, index);
        }
        Some(self.sets[&key])
    }

    /// Leaves only those vertices lacking anything that can never go on.
    fn reduce(&mut self) {
        let mut predecessors = vec![Vec::new(); self.vertices.len()];
        for (index, vertex) in self.vertices.iter().enumerate() {
            vertex.successors.iter().for_each(|&successor| predecessors[successor].push(index));
        }
        let mut freed: Vec<_> =
            (0..self.vertices.len()).filter(|&index| self.vertices[index].lacks == 0).collect();
        while let Some(index) = freed.pop() {
            for &predecessor in &predecessors[index] {
                let lacks = &mut self.vertices[predecessor].lacks;
                freed.extend((*lacks == 1).then_some(predecessor));
                *lacks = lacks.saturating_sub(1);
            }
        }
    }

    /// Cycles that share no rank, each as the indices of its ranks.
    fn cycles(&self) -> Vec<Vec<usize>> {
        let ranks = self.job.ranks.len();
        let is_stuck = |index: &usize| self.vertices[*index].lacks > 0;
        let stuck_successors =
            |index: usize| self.vertices[index].successors.iter().copied().filter(is_stuck);
        // Two of each set are enough to find one that is not the rank itself.
        let firsts: Vec<Vec<_>> =
            (0..self.vertices.len()).map(|index| stuck_successors(index).take(2).collect()).collect();
        let next_rank = |rank: usize| {
            let peers = &firsts[firsts[firsts[rank][0]][0]];
            peers.iter().copied().find(|&peer| peer != rank).unwrap_or(rank)
        };
        let (mut is_seen, mut cycles) = (vec![false; ranks], Vec::new());
        for start in (0..ranks).filter(is_stuck) {
            let (mut path, mut rank) = (Vec::new(), start);
            while !std::mem::replace(&mut is_seen[rank], true) {
                path.push(rank);
                rank = next_rank(rank);
            }
            cycles.extend(path.iter().position(|&other| other == rank).map(|first| path.split_off(first)));
        }
        cycles
    }
}

pub fn find(job: &JobStatus) -> Option<Finding> {
    let mut graph = WaitGraph::of(job);
    graph.reduce();
    let cycles = graph.cycles();
    let mut cycle: Vec<&RankStatus> = cycles.first()?.iter().map(|&index| &job.ranks[index]).collect();
    let lowest = (0..cycle.len()).min_by_key(|&place| cycle[place].rank)?;
    cycle.rotate_left(lowest);
    let mut steps: Vec<_> = cycle.iter().chain([&cycle[0]]).map(|rank| rank.rank.to_string()).collect();
    if cycle.len() > NAMED {
        steps.splice(NAMED / 2..cycle.len() - 1, ["...".to_owned()]);
    }
    // A rank that polls may give up.
    let polls = cycle.iter().flat_map(|rank| &rank.details).any(|details| !details.polls.is_empty());
    let title = if polls { "deadlock, unless a rank stops testing" } else { "deadlock" };
    let summary = match cycle[..] {
        [rank] => format!("{title}: rank {} waits for itself", rank.rank),
        _ => format!("{title}: {} ranks wait for each other in a cycle: {}", cycle.len(), steps.join(" -> ")),
    };
    let mut lines = if cycle.len() <= LINES {
        cycle.iter().flat_map(|&rank| lines::of(job, [rank], 1)).collect()
    } else {
        details(job, &[&cycle.iter().map(|rank| rank.rank).collect()])
    };
    let ranks_of =
        |cycles: &[Vec<usize>]| RankSet::from_iter(cycles.iter().flatten().map(|&it| job.ranks[it].rank));
    if let [_, others @ ..] = &cycles[..]
        && !others.is_empty()
    {
        let cycles = count(others.len() as u64, "more cycle");
        lines.push(format!("(and {cycles}, among {})", ranks_of(others).named()));
    }
    Some(Finding { kind: "cycle", ranks: ranks_of(&cycles), summary, details: lines })
}
