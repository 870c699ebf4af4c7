//! Finds why a job may be stuck, from what its ranks have answered.
//!
//! The ranks answer at slightly different times, and a message may be on its way. So a wait counts only once it has lasted
//! for a while. The time taken is in proportion to the job's size.

mod collectives;
mod cycles;
mod messages;

use self::collectives::Troubles;
use super::lines;
use super::overview::{Finding, JobStatus, Operation, RankStatus, Wait};
use super::rank_set::RankSet;

/// In seconds.
const LONG: f64 = 0.5;
/// So many findings of one kind are told.
const FINDINGS: usize = 3;
/// So many states are told of each party to a finding.
const LINES: usize = 4;

/// The likeliest causes come first.
pub fn of(job: &JobStatus) -> Vec<Finding> {
    let named = |findings: &[Finding]| {
        let mut ranks = RankSet::default();
        findings.iter().for_each(|finding| ranks.add(&finding.ranks));
        ranks
    };
    let collectives = Troubles::of(job);
    let mut findings = collectives.mismatches(job);
    findings.extend(messages::near_misses(job));
    findings.extend(cycles::find(job));
    findings.extend(messages::held_back(job));
    findings.extend(messages::spinning(job));
    findings.extend(collectives.absences(job, &named(&findings)));
    findings.extend(messages::awaited(job, &named(&findings)));
    findings
}

/// The rank's long waits, and its polls.
fn stalls(rank: &RankStatus) -> impl Iterator<Item = &Wait> {
    let long = |wait: &&Wait| wait.seconds >= LONG;
    rank.details.iter().flat_map(move |details| details.waits.iter().filter(long).chain(&details.polls))
}

/// The operations of all ranks' [`stalls`].
fn stalled(job: &JobStatus) -> impl Iterator<Item = (&RankStatus, &Operation)> {
    let operations =
        |rank| stalls(rank).flat_map(|wait| &wait.on.operations).map(move |operation| (rank, operation));
    job.ranks.iter().flat_map(operations)
}

/// What the ranks of each party are doing.
fn details(job: &JobStatus, parties: &[&RankSet]) -> Vec<String> {
    let states = |party: &&RankSet| lines::of(job, party.iter().filter_map(|rank| job.rank(rank)), LINES);
    parties.iter().flat_map(states).collect()
}

/// The first few. The last of those tells how many more there are.
fn first_few<T>(all: Vec<T>, describe: impl FnMut(T) -> Finding) -> Vec<Finding> {
    let more = all.len().saturating_sub(FINDINGS);
    let mut findings: Vec<_> = all.into_iter().take(FINDINGS).map(describe).collect();
    if let Some(last) = findings.last_mut().filter(|_| more > 0) {
        last.details.push(format!("(and {more} more findings like these)"));
    }
    findings
}
