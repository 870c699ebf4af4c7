//! Collectives that a member has not entered, or has entered as another one.
//!
//! A member may leave a collective before the others do, as the root of a broadcast does. So it is missing only if its
//! counters show that it has not come so far.

use std::collections::BTreeMap;
use std::rc::Rc;

use outrigger_proto::snapshot::{Awaits, Ordinal};
use rustc_hash::FxHashSet;

use super::{LONG, details, first_few, stalled};
use crate::status::overview::{Finding, JobStatus, Operation, Participation, RankStatus};
use crate::status::rank_set::RankSet;
use crate::status::words::Plain;

/// So many different collectives on one object are compared.
const COMPARED: usize = 16;

/// The ranks that wait in one collective.
struct Gathering<'a> {
    /// One of them, and its operation.
    first: (&'a RankStatus, &'a Operation),
    collective: &'a Participation,
    ranks: RankSet,
    /// Those whose calls they wait for in their present steps.
    awaited: RankSet,
    seen: FxHashSet<*const RankSet>,
}

impl Gathering<'_> {
    /// `None` if the rank does not tell.
    fn is_reached_by(&self, rank: &RankStatus) -> Option<bool> {
        let counters = &rank.details.as_ref()?.counters;
        let (_, counters) = counters.iter().find(|(object, _)| *object == self.collective.object)?;
        Some(self.collective.ordinal.is_reached(counters))
    }

    /// Whether the two can't both be right: they have the same ordinal, or each has left the other out.
    fn contradicts(&self, other: &Gathering<'_>) -> bool {
        self.collective.ordinal == other.collective.ordinal
            || (self.is_reached_by(other.first.0), other.is_reached_by(self.first.0))
                == (Some(false), Some(false))
    }

    fn missing(&self, job: &JobStatus) -> RankSet {
        let has_reached = |member| job.rank(member).and_then(|rank| self.is_reached_by(rank));
        let is_missing = |&member: &u32| {
            !self.ranks.contains(member)
                && has_reached(member).map_or(self.awaited.contains(member), |it| !it)
        };
        self.collective.members.iter().filter(is_missing).collect()
    }

    /// The members that are waited for, but have left the collective.
    fn gone(&self, job: &JobStatus) -> RankSet {
        let is_ours = |operation: &Operation| {
            let ours = (self.collective.object, self.collective.ordinal);
            operation.collective.as_ref().is_some_and(|theirs| (theirs.object, theirs.ordinal) == ours)
        };
        let has_left = |rank: &&RankStatus| {
            self.is_reached_by(rank) == Some(true)
                && rank.details.as_ref().is_some_and(|details| {
                    let waits = details.waits.iter().chain(&details.polls).map(|wait| &wait.on);
                    let mut lists = waits.chain([&details.pending]);
                    // One that is not seen in any may be at work in this one.
                    !details.waits.is_empty()
                        && lists.all(|list| {
                            list.count == list.operations.len() as u64 && !list.operations.iter().any(is_ours)
                        })
                })
        };
        let is_quiet = self.first.0.details.as_ref().is_some_and(|details| details.quiet >= LONG);
        let awaited = self.awaited.iter().filter(|_| is_quiet).filter_map(|member| job.rank(member));
        awaited.filter(has_left).map(|rank| rank.rank).collect()
    }

    fn name(&self) -> String {
        let Operation { what, on, .. } = self.first.1;
        format!("{} on {}", Plain(what), Plain(on.as_deref().unwrap_or("an object that is being made")))
    }
}

enum Trouble<'a> {
    Mismatch(Vec<Gathering<'a>>),
    Missing(Gathering<'a>, RankSet),
    Gone(Gathering<'a>, RankSet),
}

/// At most one for each object.
pub struct Troubles<'a>(Vec<Trouble<'a>>);

impl<'a> Troubles<'a> {
    pub fn of(job: &'a JobStatus) -> Troubles<'a> {
        let mut troubles: Vec<_> = gatherings(job).filter_map(|all| trouble(job, all)).collect();
        troubles.sort_by_key(|trouble| match trouble {
            Trouble::Mismatch(all) => all[0].first.0.rank,
            Trouble::Gone(gathering, _) | Trouble::Missing(gathering, _) => gathering.first.0.rank,
        });
        Troubles(troubles)
    }

    pub fn mismatches(&self, job: &JobStatus) -> Vec<Finding> {
        let all = self.0.iter().filter(|trouble| !matches!(trouble, Trouble::Missing(..)));
        first_few(all.collect(), |trouble| describe(job, trouble))
    }

    /// It is no news that ranks which have been `named` for another reason have not finalized.
    pub fn absences(&self, job: &JobStatus, named: &RankSet) -> Vec<Finding> {
        let is_news = |trouble: &&Trouble<'_>| {
            matches!(trouble, Trouble::Missing(gathering, ranks)
                if gathering.first.1.what != "finalize" || ranks.iter().all(|rank| !named.contains(rank)))
        };
        first_few(self.0.iter().filter(is_news).collect(), |trouble| describe(job, trouble))
    }
}

/// Those of each object.
fn gatherings(job: &JobStatus) -> impl Iterator<Item = Vec<Gathering<'_>>> {
    let mut objects = BTreeMap::<u64, BTreeMap<(Ordinal, &str), Gathering<'_>>>::new();
    for (rank, operation) in stalled(job) {
        let Some(collective) = &operation.collective else { continue };
        let gathering =
            objects.entry(collective.object).or_default().entry((collective.ordinal, &operation.what));
        let gathering = gathering.or_insert_with(|| {
            let (ranks, awaited, seen) = Default::default();
            Gathering { first: (rank, operation), collective, ranks, awaited, seen }
        });
        gathering.ranks.extend([rank.rank]);
        if operation.awaits == Awaits::Call && gathering.seen.insert(Rc::as_ptr(&operation.peers.all)) {
            gathering.awaited.add(&operation.peers.all);
        }
    }
    objects.into_values().map(|all| all.into_values().take(COMPARED).collect())
}

/// Of the collectives on one object, the later ones wait only because the first does.
fn trouble<'a>(job: &JobStatus, mut all: Vec<Gathering<'a>>) -> Option<Trouble<'a>> {
    let is_contradicted =
        |index: usize| (0..all.len()).any(|other| other != index && all[index].contradicts(&all[other]));
    let contradicted: Vec<_> = (0..all.len()).map(is_contradicted).collect();
    if contradicted.contains(&true) {
        let mut flags = contradicted.into_iter();
        all.retain(|_| flags.next() == Some(true));
        all.sort_by_key(|gathering| gathering.first.0.rank);
        return Some(Trouble::Mismatch(all));
    }
    let is_first =
        |one: &Gathering<'_>| all.iter().all(|other| one.is_reached_by(other.first.0) != Some(false));
    let first = all.swap_remove(all.iter().position(is_first)?);
    match (first.missing(job), first.gone(job)) {
        (_, gone) if !gone.is_empty() => Some(Trouble::Gone(first, gone)),
        (missing, _) if !missing.is_empty() => Some(Trouble::Missing(first, missing)),
        _ => None,
    }
}

fn describe(job: &JobStatus, trouble: &Trouble<'_>) -> Finding {
    match trouble {
        Trouble::Mismatch(all) => {
            let call = |it: &Gathering<'_>| format!("{} in {}", it.ranks.named(), Plain(&it.first.1.what));
            let object = all[0].first.1.on.as_deref().unwrap_or("one object");
            let is_one_call = all.iter().all(|gathering| gathering.first.1.what == all[0].first.1.what);
            let how =
                if is_one_call { "a collective with different arguments" } else { "different collectives" };
            let calls = Vec::from_iter(all.iter().map(call)).join(", ");
            let fewest = all.iter().map(|gathering| &gathering.ranks).min_by_key(|ranks| ranks.len());
            Finding {
                kind: "mismatch",
                ranks: fewest.cloned().unwrap_or_default(),
                summary: format!("ranks have called {how} on {}: {calls}", Plain(object)),
                details: details(job, &Vec::from_iter(all.iter().map(|gathering| &gathering.ranks))),
            }
        }
        Trouble::Missing(gathering, ranks) => Finding {
            kind: "missing",
            summary: format!(
                "{} {} missing from {}",
                ranks.named(),
                ranks.either("is", "are"),
                gathering.name()
            ),
            details: details(job, &[ranks, &gathering.ranks]),
            ranks: ranks.clone(),
        },
        Trouble::Gone(gathering, ranks) => Finding {
            kind: "mismatch",
            summary: format!(
                "{} {} gone past {}, so must have called another collective in its place, or with other arguments",
                ranks.named(),
                ranks.either("has", "have"),
                gathering.name(),
            ),
            details: details(job, &[ranks, &gathering.ranks]),
            ranks: ranks.clone(),
        },
    }
}
