//! Says what ranks are doing, with one line for all that are in the same state.
//!
//! Ranks are in the same state if they wait for the same kinds of operation, on objects of the same names, at the same place in
//! the program. Their peers, tags and times may differ.

use std::collections::BTreeSet;
use std::rc::Rc;

use outrigger_proto::snapshot::Awaits;
use rustc_hash::FxHashMap;

use super::overview::{JobStatus, Operation, Operations, RankState, RankStatus, Wait};
use super::rank_set::RankSet;
use super::sources;
use super::words::{Plain, Seconds, count};
use crate::symbols::SourceLocation;

/// Up to so many peers of an operation are told by their distances from the rank.
const NEIGHBOURS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Manner {
    Waits,
    Polls,
    /// The rank does neither, and has operations under way.
    Pending,
}

/// Operations that are told as one. An object that has no name is told by its kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct OperationKind<'a> {
    what: &'a str,
    on: Option<&'a str>,
    any_peer: bool,
}

/// One thread's part of a state.
struct Clause<'a> {
    manner: Manner,
    wait: Option<&'a Wait>,
    operations: &'a Operations,
}

type ClauseKey<'a> = (Manner, Option<&'a SourceLocation>, BTreeSet<OperationKind<'a>>);

/// The kind of an object whose label is not a name, as in `window 1a2b3c4d`.
fn unnamed_kind(label: &str) -> Option<&str> {
    let (kind, id) = label.split_once(' ')?;
    let is_id = id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && ["communicator", "window", "file"].contains(&kind)).then_some(kind)
}

fn kind_of(operation: &Operation) -> OperationKind<'_> {
    let on = operation.on.as_deref().map(|label| unnamed_kind(label).unwrap_or(label));
    OperationKind { what: &operation.what, on, any_peer: operation.any_peer }
}

impl<'a> Clause<'a> {
    fn all_of(rank: &'a RankStatus) -> Vec<Clause<'a>> {
        let Some(details) = &rank.details else { return Vec::new() };
        let of = |manner| move |wait: &'a Wait| Clause { manner, wait: Some(wait), operations: &wait.on };
        let mut clauses: Vec<_> = details
            .waits
            .iter()
            .map(of(Manner::Waits))
            .chain(details.polls.iter().map(of(Manner::Polls)))
            .collect();
        if clauses.is_empty() && details.pending.count > 0 {
            clauses.push(Clause { manner: Manner::Pending, wait: None, operations: &details.pending });
        }
        clauses
    }

    fn key(&self) -> ClauseKey<'a> {
        let site = self.wait.and_then(|wait| wait.stack.call_site());
        (self.manner, site, self.operations.operations.iter().map(kind_of).collect())
    }
}

/// Ranks in the same state, in the order of their first ones. Each comes with its clauses.
fn groups<'a>(
    ranks: impl IntoIterator<Item = &'a RankStatus>,
) -> Vec<Vec<(&'a RankStatus, Vec<Clause<'a>>)>> {
    let (mut places, mut groups) = (FxHashMap::default(), Vec::new());
    for rank in ranks {
        let clauses = Clause::all_of(rank);
        let is_also_computing =
            rank.state == RankState::Waiting && rank.details.iter().any(|it| it.is_computing);
        let key = (rank.state, &rank.end, is_also_computing, Vec::from_iter(clauses.iter().map(Clause::key)));
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push((rank, clauses));
    }
    groups
}

/// At most `limit` lines for these ranks, and one more that counts the rest.
pub fn of<'a>(job: &JobStatus, ranks: impl IntoIterator<Item = &'a RankStatus>, limit: usize) -> Vec<String> {
    let groups = groups(ranks);
    let mut lines: Vec<_> = groups.iter().take(limit).map(|group| line(job, group)).collect();
    let rest: RankSet = groups.iter().skip(limit).flatten().map(|(rank, _)| rank.rank).collect();
    if !rest.is_empty() {
        let states = count((groups.len() - limit) as u64, "other state");
        lines.push(format!("{} {} in {states}", rest.named(), rest.either("is", "are")));
    }
    lines
}

/// What one rank is doing, without its number.
pub fn state_of(job: &JobStatus, rank: &RankStatus) -> String {
    predicate(job, &[(rank, Clause::all_of(rank))])
}

fn line(job: &JobStatus, group: &[(&RankStatus, Vec<Clause<'_>>)]) -> String {
    let ranks: RankSet = group.iter().map(|(rank, _)| rank.rank).collect();
    // That is where a debugger would be of use.
    let process = match group {
        [(rank @ RankStatus { pid: Some(pid), end: None, .. }, _)] if rank.state != RankState::Waiting => {
            format!(" (process {pid} on {})", Plain(job.host_of(rank)))
        }
        _ => String::new(),
    };
    format!("{}{process} {}", ranks.named(), predicate(job, group))
}

fn predicate(job: &JobStatus, group: &[(&RankStatus, Vec<Clause<'_>>)]) -> String {
    let either = |singular, plural| if group.len() == 1 { singular } else { plural };
    let (is, has, (first, clauses)) = (either("is", "are"), either("has", "have"), &group[0]);
    let describe = |(index, clause): (usize, &Clause<'_>)| {
        let same: Vec<_> = group.iter().map(|(rank, clauses)| (rank.rank, &clauses[index])).collect();
        let (manner, site, kinds) = clause.key();
        let site = site.map(|site| format!(", called from {}", sources::describe(site))).unwrap_or_default();
        let operations = operations(job.size, &same, &kinds);
        let shortest = same.iter().filter_map(|(_, it)| Some(it.wait?.seconds)).fold(f64::MAX, f64::min);
        match manner {
            Manner::Waits => format!("{has} waited {} in {operations}{site}", Seconds(shortest)),
            Manner::Polls => format!("{} {operations}{site}", either("keeps testing", "keep testing")),
            Manner::Pending => format!("{is} running, with {operations}"),
        }
    };
    let mut parts: Vec<_> = clauses.iter().enumerate().map(describe).collect();
    match (first.state, &first.end) {
        (RankState::Waiting, _) if first.details.iter().any(|details| details.is_computing) => {
            parts.push(format!("{is} running in another thread"))
        }
        _ if !parts.is_empty() => {}
        (state, Some(end)) => {
            parts.push(format!("{is} {}: {} {}", <&str>::from(state), either("it", "each"), Plain(end)))
        }
        (RankState::Starting, _) => parts.push(format!("{has} not initialized MPI")),
        (RankState::Stopped, _) => parts.push(format!("{is} stopped by a signal or a debugger")),
        (RankState::Silent, _) => parts.push("did not answer in time".into()),
        _ => parts.push(format!("{is} running")),
    }
    parts.join("; and ")
}

/// The operations of one clause, which each of several ranks has.
fn operations(size: u32, clauses: &[(u32, &Clause<'_>)], kinds: &BTreeSet<OperationKind<'_>>) -> String {
    let describe = |&kind: &OperationKind<'_>| {
        let by_rank = clauses.iter().map(|(rank, clause)| {
            (*rank, clause.operations.operations.iter().filter(|it| kind_of(it) == kind).collect())
        });
        operation(size, kind, &Vec::from_iter(by_rank))
    };
    let untold = |(_, clause): &(u32, &Clause<'_>)| {
        clause.operations.count.saturating_sub(clause.operations.operations.len() as u64)
    };
    let more = clauses.iter().map(untold).max().filter(|&more| more > 0 || kinds.is_empty());
    let parts: Vec<_> =
        kinds.iter().map(describe).chain(more.map(|more| count(more, "more operation"))).collect();
    parts.join(if clauses[0].1.wait.is_some_and(|wait| wait.is_any) { " or " } else { " and " })
}

fn operation(size: u32, kind: OperationKind<'_>, by_rank: &[(u32, Vec<&Operation>)]) -> String {
    let all = || by_rank.iter().flat_map(|(_, operations)| operations);
    let tags: RankSet = all().filter_map(|operation| operation.tag?.try_into().ok()).collect();
    let mut notes = Vec::from_iter(
        (!tags.is_empty()).then(|| format!("{} {}", tags.either("tag", "tags"), tags.brief())),
    );
    notes.extend(all().any(|operation| operation.awaits == Awaits::FlowControl).then(|| "paused".into()));
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    let labels: BTreeSet<_> = all().filter_map(|operation| operation.on.as_deref()).collect();
    let on = match (labels.first(), kind.on) {
        (_, Some(kind)) if labels.len() > 1 => format!(" on {}", count(labels.len() as u64, kind)),
        (Some(label), _) => format!(" on {}", Plain(label)),
        (None, _) => String::new(),
    };
    format!("{}{notes}{on}{}", Plain(kind.what), peers(size, kind.any_peer, by_rank))
}

fn peers(size: u32, any_peer: bool, by_rank: &[(u32, Vec<&Operation>)]) -> String {
    let distances = |(rank, operations): &(u32, Vec<&Operation>)| {
        let peers = operations.iter().flat_map(|operation| operation.peers.all.iter()).take(NEIGHBOURS + 1);
        let ahead = peers.map(|peer| (i64::from(peer) - i64::from(*rank)).rem_euclid(size.into()));
        BTreeSet::from_iter(
            ahead.map(|ahead| if 2 * ahead > size.into() { ahead - i64::from(size) } else { ahead }),
        )
    };
    let (first, mut union, mut seen) = (&by_rank[0], RankSet::default(), BTreeSet::new());
    for operation in by_rank.iter().flat_map(|(_, operations)| operations) {
        if by_rank.len() == 1 {
            union.add(&operation.peers.set());
        } else if seen.insert(Rc::as_ptr(&operation.peers.all)) {
            union.add(&operation.peers.all);
        }
    }
    let pointers = |all: &[&Operation]| BTreeSet::from_iter(all.iter().map(|it| Rc::as_ptr(&it.peers.all)));
    let are_equal = by_rank.iter().all(|(_, operations)| pointers(operations) == pointers(&first.1));
    let common = distances(first);
    match union.iter().nth(1) {
        _ if union.is_empty() => String::new(),
        Some(_) if any_peer => format!(" for any of {}", union.named()),
        _ if are_equal => format!(" for {}", union.named()),
        _ if common.len() <= NEIGHBOURS && by_rank.iter().all(|rank| distances(rank) == common) => {
            let peers: Vec<_> = common.iter().map(|distance| format!("r{distance:+}")).collect();
            format!(", each rank r for {}", peers.join(" and "))
        }
        _ => format!(", between them for {}", union.named()),
    }
}
