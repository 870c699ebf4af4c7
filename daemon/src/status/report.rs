//! What the head prints of its own job, from the snapshots that its daemons have sent.

use std::time::Duration;

use super::overview::{JobStatus, Overview, RankState, RankStatus};
use super::query::Gathered;
use super::socket::StatusAnswer;
use super::sources::Sources;
use super::{backtrace, diagnosis, text};
use crate::job::NodeSnapshot;

pub struct JobReport(JobStatus);

impl JobReport {
    /// `None` if no node has answered.
    pub fn of(parts: impl Iterator<Item = NodeSnapshot>, has_stacks: bool) -> Option<JobReport> {
        let answers = parts.map(|part| StatusAnswer::Node(Box::new(part))).collect();
        let gathered = Gathered { answers, warnings: Vec::new() };
        let mut job = Overview::of(gathered, Some(&mut Sources::new(has_stacks))).jobs.pop()?;
        job.diagnosis = diagnosis::of(&job);
        Some(JobReport(job))
    }

    /// Whether some rank waits, and none that has answered can go on by itself or has had anything to do for so long.
    pub fn is_stuck(&self, time: Duration) -> bool {
        let is_blocked = |rank: &RankStatus| match (&rank.details, rank.state) {
            (Some(details), RankState::Waiting) => {
                details.quiet >= time.as_secs_f64()
                    && !(details.is_computing || details.may_be_woken)
                    && details.polls.is_empty()
            }
            (_, state) => matches!(state, RankState::Finished | RankState::Dead),
        };
        self.0.ranks.iter().all(is_blocked)
            && self.0.ranks.iter().any(|rank| rank.state == RankState::Waiting)
    }

    /// The diagnosis, and the states of all ranks.
    pub fn states(&self) -> String {
        format!("{}{}", text::DiagnosisText(&self.0), text::States(&self.0)).trim_end().into()
    }

    pub fn stacks(&self) -> String {
        backtrace::of_all_ranks(&self.0)
    }
}
