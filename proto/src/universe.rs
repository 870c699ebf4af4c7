//! The jobs that are connected, and which of their nodes are dead, as one daemon knows it.
//!
//! Each job numbers its processes from a random start, so a process has the same number in all jobs. A
//! universe only grows: by a job, by a dead node, or by a job being *severed*, which is the death of all
//! its nodes. So two of them can always be merged, in any order, with the same result.
//!
//! The nodes of a daemon's own job are numbered from 0. Those of another are numbered from its first process.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::{Members, Node, NodeProcs, Placement, Proc};

/// Where the first process of a job is drawn from. It leaves room for the job, and for the nodes of another.
pub const FIRSTS: Range<u32> = 1 << 24..(1 << 31) - (1 << 24);

/// One of the connected jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEntry {
    /// Its processes and nodes.
    pub placement: Placement,
    /// How to reach it. A job has none until it first meets another.
    pub contact: Option<Contact>,
}

/// How other jobs reach a job's daemons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    /// Where they listen, in words. Only jobs that listen alike can reach each other.
    pub network: String,
    /// They are standing daemons, whose lanes to each other are not this job's to use.
    pub is_shared: bool,
    /// Their addresses and key, in a form that only daemons read.
    pub details: Vec<u8>,
}

/// What one daemon knows of the connected jobs and their dead nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Universe {
    /// The first process of the holder's own job.
    home: u32,
    /// By first process. None is severed.
    jobs: BTreeMap<u32, JobEntry>,
    /// Nodes, all numbered from their job's first process.
    dead: Members,
    /// The processes of severed jobs.
    severed: Members,
}

/// Why two universes can't be merged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// The processes of two jobs overlap, or one of the jobs has been severed.
    #[error("the jobs have lost touch before, or have drawn the same numbers for their processes")]
    Numbers,
    /// Two jobs listen on these different networks.
    #[error("one job listens on {0}, and another on {1}; start both with --interface")]
    Networks(String, String),
    /// More than one of the jobs runs on standing daemons.
    #[error("two of the jobs run on standing daemons; start one with private daemons")]
    Shared,
    /// The other universe is none that a daemon would send.
    #[error("the description of a job is malformed")]
    Malformed,
}

impl Universe {
    /// The universe of a job that has met no other.
    pub fn of(placement: Placement) -> Universe {
        let home = placement.first().0;
        let jobs = [(home, JobEntry { placement, contact: None })].into();
        Universe { home, jobs, dead: Members::default(), severed: Members::default() }
    }

    /// The first process of the holder's own job.
    pub fn home(&self) -> Proc {
        Proc(self.home)
    }

    /// The holder's own job.
    pub fn own(&self) -> &JobEntry {
        &self.jobs[&self.home]
    }

    /// Sets how other jobs reach the holder's.
    pub fn set_contact(&mut self, contact: Contact) {
        self.jobs.entry(self.home).and_modify(|own| own.contact = Some(contact));
    }

    /// All jobs that are not severed, in the order of their processes.
    pub fn jobs(&self) -> impl Iterator<Item = &JobEntry> {
        self.jobs.values()
    }

    /// As [`Universe::jobs`], without the holder's own.
    pub fn others(&self) -> impl Iterator<Item = &JobEntry> {
        self.jobs().filter(|job| job.placement.first() != self.home())
    }

    /// A hash that is the same in all daemons that know the same. It is 0 for a job alone with no dead node.
    pub fn fingerprint(&self) -> u64 {
        let Universe { jobs, dead, severed, .. } = self;
        let is_pristine = jobs.len() == 1 && dead.is_empty() && severed.is_empty();
        let firsts: Vec<_> = jobs.keys().collect();
        if is_pristine { 0 } else { Xxh3DefaultBuilder.hash_one((firsts, dead, severed)) }
    }

    /// The number by which the holder knows a job's node, given its number within that job.
    pub fn name(&self, job: &Placement, Node(place): Node) -> Node {
        Node(if job.first() == self.home() { place } else { job.first().0 + place })
    }

    /// A node's job, and its number there.
    pub fn locate(&self, node: Node) -> Option<(&JobEntry, Node)> {
        let own = self.own();
        if node.0 < own.placement.nodes() {
            return Some((own, node));
        }
        let (&first, job) = self.jobs.range(..=node.0).next_back()?;
        (first != self.home && node.0 - first < job.placement.nodes()).then(|| (job, Node(node.0 - first)))
    }

    /// `None` for a process of no job, or of a severed one.
    pub fn node_of(&self, proc: Proc) -> Option<Node> {
        let (_, JobEntry { placement, .. }) = self.jobs.range(..=proc.0).next_back()?;
        placement.contains(proc).then(|| self.name(placement, placement.node_of(proc)))
    }

    /// The processes of a node of any job. There are none for an unknown or severed one.
    pub fn procs_on(&self, node: Node) -> NodeProcs {
        self.locate(node).map(|(job, place)| job.placement.numbers_on(place)).unwrap_or_default()
    }

    /// Whether the node has been declared dead, or its job severed.
    pub fn is_dead(&self, node: Node) -> bool {
        let name = |(job, place): (&JobEntry, Node)| Proc(job.placement.first().0 + place.0);
        self.locate(node).map_or_else(|| self.is_severed(Proc(node.0)), |at| self.dead.contains(name(at)))
    }

    /// Whether the process is of a job that has been severed.
    pub fn is_severed(&self, proc: Proc) -> bool {
        self.severed.contains(proc)
    }

    /// The runs of a job's nodes that are dead, by their numbers there.
    pub fn dead_in<'a>(&'a self, job: &Placement) -> impl Iterator<Item = Range<u32>> + 'a {
        let (first, end) = (job.first().0, job.first().0 + job.nodes());
        self.dead.runs_within(first..end).map(move |run| run.start - first..run.end - first)
    }

    /// The numbers of dead nodes and severed jobs.
    pub fn lost(&self) -> Members {
        let jobs = self.jobs().map(|job| &job.placement);
        let dead = jobs.flat_map(|job| self.dead_in(job).flat_map(|nodes| job.numbers_on_all(nodes)));
        Members::from_runs(dead).union(&self.severed)
    }

    /// All processes, live or not.
    pub fn procs(&self) -> Members {
        Members::from_runs(self.jobs().map(|job| job.placement.range())).union(&self.severed)
    }

    /// The first of the `random` starts at which a new job of `size` processes would overlap no known one.
    pub fn vacancy(&self, size: u32, random: impl IntoIterator<Item = u32>) -> Option<Proc> {
        let taken = self.procs();
        let mut firsts = random.into_iter().map(first_from);
        firsts.find(|first| taken.within(first.0..first.0.saturating_add(size)).next().is_none())
    }

    /// Takes a node of the holder's own job for dead, or severs the whole job of any other.
    pub fn mark_dead(&mut self, node: Node) {
        match self.locate(node).map(|(job, _)| job.placement.range()) {
            Some(procs) if procs.start == self.home => self.dead.insert(Proc(self.home + node.0)),
            Some(procs) => {
                self.jobs.remove(&procs.start);
                self.severed = self.severed.union(&Members::from_runs([procs]));
            }
            None => {}
        }
    }

    /// The copy that a neighbour is sent. While the job is alone, that leaves out the placement, which all
    /// know.
    pub fn news(&self) -> Universe {
        let jobs = if self.jobs.len() > 1 { self.jobs.clone() } else { BTreeMap::new() };
        Universe { home: self.home, jobs, dead: self.dead.clone(), severed: self.severed.clone() }
    }

    /// What other jobs are sent when this one ends: that it is severed.
    pub fn ended(&self) -> Universe {
        let severed = Members::from_runs([self.own().placement.range()]);
        Universe { home: self.home, jobs: BTreeMap::new(), dead: Members::default(), severed }
    }

    /// Whether the jobs of two ranks' daemons can be connected.
    pub fn admits(&self, other: &Universe) -> Result<(), MergeError> {
        let has_own_job = other.jobs.contains_key(&other.home);
        has_own_job.then_some(()).ok_or(MergeError::Malformed)?;
        let mut merged = self.clone();
        merged.merge(other)?;
        merged.jobs.contains_key(&other.home).then_some(()).ok_or(MergeError::Numbers)?;
        let contacts: Vec<_> = merged.jobs().filter_map(|job| job.contact.as_ref()).collect();
        if let Some(pair) = contacts.windows(2).find(|pair| pair[0].network != pair[1].network) {
            return Err(MergeError::Networks(pair[0].network.clone(), pair[1].network.clone()));
        }
        (contacts.iter().filter(|contact| contact.is_shared).count() < 2)
            .then_some(())
            .ok_or(MergeError::Shared)
    }

    /// Adds what another knows. An error changes nothing.
    pub fn merge(&mut self, other: &Universe) -> Result<(), MergeError> {
        let severed = self.severed.union(&other.severed);
        let is_bounded = |set: &Members| set.hull().end <= 1 << 31;
        (is_bounded(&severed) && is_bounded(&other.dead)).then_some(()).ok_or(MergeError::Malformed)?;
        let mut jobs = self.jobs.clone();
        for (&first, theirs) in &other.jobs {
            let JobEntry { placement, contact } = theirs;
            let is_sound = FIRSTS.contains(&first) && placement.first().0 == first && placement.is_sound();
            (is_sound && contact.is_some()).then_some(()).ok_or(MergeError::Malformed)?;
            let ours = jobs.entry(first).or_insert_with(|| theirs.clone());
            ours.contact = ours.contact.take().or_else(|| contact.clone());
            (ours == theirs).then_some(()).ok_or(MergeError::Numbers)?;
        }
        jobs.retain(|_, job| severed.within(job.placement.range()).next().is_none());
        let ranges = jobs.values().map(|job| job.placement.range());
        if !jobs.contains_key(&self.home) || !ranges.is_sorted_by(|a, b| a.end <= b.start) {
            return Err(MergeError::Numbers);
        }
        *self = Universe { home: self.home, jobs, dead: self.dead.union(&other.dead), severed };
        Ok(())
    }
}

/// The first process of a job, from a random number.
pub fn first_from(random: u32) -> Proc {
    Proc(FIRSTS.start + random % (FIRSTS.end - FIRSTS.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(offset: u32, network: &str, is_shared: bool) -> Universe {
        let mut universe = Universe::of(Placement::even(4, 2).starting_at(first_from(offset)));
        universe.set_contact(Contact { network: network.into(), is_shared, details: vec![offset as u8] });
        universe
    }

    #[test]
    fn merging_in_any_order_gives_the_same_fingerprint() {
        let [mut a, mut b, mut c] = [0, 4, 100].map(|offset| job(offset, "any", false));
        b.mark_dead(Node(1));
        a.merge(&b).and_then(|()| a.merge(&c)).and_then(|()| c.merge(&b)).and_then(|()| c.merge(&a)).unwrap();
        assert_eq!(a.fingerprint(), c.fingerprint());
        assert_ne!(a.fingerprint(), b.fingerprint());
        assert_eq!(a.node_of(first_from(7)), Some(Node(first_from(5).0)));
        assert!(a.lost().iter().eq([6, 7].map(first_from)));
    }

    #[test]
    fn jobs_that_cannot_meet_are_told_why() {
        let mut ours = job(0, "any", true);
        assert_eq!(ours.admits(&ours), Ok(()));
        assert_eq!(ours.admits(&job(3, "any", false)), Err(MergeError::Numbers));
        assert_eq!(ours.admits(&job(4, "any", true)), Err(MergeError::Shared));
        assert_eq!(
            ours.admits(&job(4, "here", false)),
            Err(MergeError::Networks("any".into(), "here".into()))
        );
        let theirs = job(4, "any", false);
        ours.merge(&theirs).and_then(|()| ours.merge(&theirs.ended())).unwrap();
        assert_eq!(
            [ours.admits(&theirs), theirs.admits(&ours)],
            [Err(MergeError::Numbers), Err(MergeError::Numbers)]
        );
        assert_eq!(ours.vacancy(2, [3, 7, 8]), Some(first_from(8)));
    }
}
