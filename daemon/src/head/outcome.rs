//! How the job ends. It is told how ranks and nodes have ended, and decides what the user is told, when the
//! job is over, and its exit status.
//!
//! Once the job is over, nothing changes the outcome, so the ranks that are then killed do not count. Nor do
//! those that die after the job has been asked to end, and their deaths cut no other rank's grace period
//! short.

use nix::sys::signal::Signal;
use outrigger_proto::{Node, Placement, Proc};

use crate::job::{End, Stage, abort_status};
use crate::os::Exit;

/// How a spawned job has ended. Its head leaves that in its standard input, in place of the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SpawnEnd {
    /// It ended before the spawn had succeeded, so its parents have had an error.
    NotStarted,
    Finished,
    Aborted,
    /// All its ranks have died, or its head has.
    Died,
}

pub struct Outcome {
    placement: Placement,
    /// For each node.
    places: Vec<String>,
    fault_tolerant: bool,
    running: u32,
    /// How many of them each node has.
    running_on: Vec<u32>,
    attached: bool,
    /// Ranks that exited 0 unattached. They turn out to have died if another rank attaches.
    absent: Vec<(Proc, End)>,
    /// The first non-zero status that counts, and `None` while no rank's status does.
    status: Option<u8>,
    first_death: Option<u8>,
    over: bool,
    /// The job has been asked to end, and its ranks have the grace period.
    is_interrupted: bool,
    /// A signal that has reached a part of the job, and is yet to be passed on to the rest.
    signal: Option<Signal>,
    is_aborted: bool,
    /// All tasks of srun have finalized, so Slurm may kill a daemon at any time.
    is_released: bool,
    lines: Vec<String>,
}

impl Outcome {
    pub fn new(placement: Placement, places: Vec<String>, fault_tolerant: bool) -> Outcome {
        Outcome {
            running: placement.procs(),
            running_on: (0..placement.nodes())
                .map(|node| placement.procs_on(Node(node)).len() as u32)
                .collect(),
            placement,
            places,
            fault_tolerant,
            attached: false,
            absent: Vec::new(),
            status: None,
            first_death: None,
            over: false,
            is_interrupted: false,
            signal: None,
            is_aborted: false,
            is_released: false,
            lines: Vec::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.over || self.running == 0
    }

    /// Whether any rank has initialized MPI.
    pub fn has_attached(&self) -> bool {
        self.attached
    }

    /// Whether it is over other than by the end of its last rank.
    pub fn is_cut_short(&self) -> bool {
        self.over
    }

    /// Whether it is over, or has been asked to end.
    pub fn is_ending(&self) -> bool {
        self.is_over() || self.is_interrupted
    }

    pub fn status(&self) -> u8 {
        self.status.or(self.first_death.filter(|_| self.absent.is_empty())).unwrap_or(0)
    }

    /// What the user has yet to be told.
    pub fn take_lines(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    pub fn attached(&mut self) {
        self.attached = true;
        for (proc, end) in std::mem::take(&mut self.absent) {
            self.died(proc, &end);
        }
    }

    pub fn ended(&mut self, proc: Proc, end: End) {
        if self.is_over() {
            return;
        }
        if end.is_death() || end.stage == Stage::Unattached && self.attached {
            self.died(proc, &end);
        } else if end.stage == Stage::Unattached {
            self.absent.push((proc, end));
        } else {
            self.count(end.exit.status());
        }
        self.forget(proc);
    }

    /// A replacement has started. It keeps no job going that is over.
    pub fn started(&mut self, proc: Proc) {
        if !self.is_over() {
            self.running += 1;
            self.running_on[self.placement.node_of(proc).0 as usize] += 1;
        }
    }

    /// A process has ended that has no say.
    pub fn forget(&mut self, proc: Proc) {
        if !self.is_over() {
            self.running -= 1;
            self.running_on[self.placement.node_of(proc).0 as usize] -= 1;
        }
    }

    /// The node's daemon has gone, and its ranks with it. `cause` continues "the daemon on …".
    pub fn node_died(&mut self, node: Node, cause: &str, can_be_outlived: bool) {
        let daemon = format!("the daemon on {} {cause}", self.place(node));
        let lost = self.running_on[node.0 as usize];
        if (self.is_interrupted || self.is_released) && can_be_outlived {
            self.running -= lost.min(self.running);
        } else if !(self.fault_tolerant && can_be_outlived) {
            self.end(1, Some(format!("{daemon}; ending the job")));
        } else if !self.is_over() {
            self.running -= lost;
            self.first_death = self.first_death.or((lost > 0).then_some(1));
            let ranks = if lost == 1 { "1 rank has".into() } else { format!("{lost} ranks have") };
            let next = if self.running > 0 { "; the job goes on" } else { "" };
            self.lines.push(format!("{daemon}; {ranks} died with it{next}"));
        }
    }

    pub fn release(&mut self) {
        self.is_released = true;
    }

    pub fn spawn_end(&self) -> SpawnEnd {
        match self.status {
            _ if self.is_aborted => SpawnEnd::Aborted,
            Some(_) if !self.over && !self.is_interrupted => SpawnEnd::Finished,
            _ => SpawnEnd::Died,
        }
    }

    /// A job that this one has spawned counts as one more rank, but that its death never ends this one.
    pub fn spawned_ended(&mut self, status: u8, spawn_end: SpawnEnd) {
        if self.over
            || spawn_end == SpawnEnd::NotStarted
            || spawn_end == SpawnEnd::Died && self.fault_tolerant
        {
            return;
        }
        self.count(status);
        if spawn_end == SpawnEnd::Aborted {
            self.lines.push("a spawned job was aborted; ending the job".into());
            (self.over, self.is_aborted) = (true, true);
        }
    }

    /// The job is asked to end, perhaps after its last rank.
    pub fn interrupt(&mut self, status: u8, line: String) {
        if !self.over && !std::mem::replace(&mut self.is_interrupted, true) {
            self.count(status);
            self.lines.push(line);
        }
    }

    /// A daemon has been asked to end. A fault-tolerant job outlives that, as it does the node's death.
    pub fn node_signalled(&mut self, node: Node, signal: Signal) {
        if !self.fault_tolerant {
            let line = format!("the daemon on {} got {signal}; ending the job", self.place(node));
            self.interrupt(Exit::Signal(signal as i32).status(), line);
            self.signal = Some(signal);
        }
    }

    pub fn take_signal(&mut self) -> Option<Signal> {
        self.signal.take()
    }

    /// The grace period is over.
    pub fn kill(&mut self, line: Option<String>) {
        self.lines.extend(line);
        self.over = true;
    }

    pub fn aborted(&mut self, proc: Proc, code: i32) {
        let line = format!("{} aborted the job with code {code}", self.rank(proc));
        self.is_aborted |= !self.is_over();
        self.end(abort_status(code), Some(line));
    }

    /// Ends the job, unless it is over already.
    pub fn end(&mut self, status: u8, line: Option<String>) {
        if !self.is_over() {
            self.count(status);
            self.lines.extend(line);
            self.over = true;
        }
    }

    /// Names the place where a node runs.
    pub fn place(&self, node: Node) -> String {
        self.places[node.0 as usize].clone()
    }

    fn rank(&self, proc: Proc) -> String {
        format!("rank {} on {}", self.placement.rank_of(proc), self.place(self.placement.node_of(proc)))
    }

    fn died(&mut self, proc: Proc, end: &End) {
        let (status, rank) = (end.exit.status().max(1), self.rank(proc));
        if self.is_interrupted {
            let is_expected =
                matches!(end.exit, Exit::Code(_) | Exit::Unknown) || end.exit.ending_signal().is_some();
            self.lines.extend((!is_expected).then(|| format!("{rank} {end}")));
        } else if let Some(signal) = end.exit.ending_signal().filter(|_| !self.fault_tolerant) {
            // A batch system is signalling all processes, and has come to this one first.
            self.interrupt(status, format!("{rank} {end}; ending the job"));
            self.signal = Signal::try_from(signal.as_raw()).ok();
        } else if !self.fault_tolerant {
            self.end(status, Some(format!("{rank} {end}; ending the job")));
        } else if !self.is_over() {
            self.first_death.get_or_insert(status);
            let next = if self.running > 1 { "; the job goes on" } else { "" };
            self.lines.push(format!("{rank} {end}{next}"));
        }
    }

    fn count(&mut self, status: u8) {
        self.status = self.status.filter(|&first| first != 0).or(Some(status));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Stage::{Finalized, Open, Unattached};
    use crate::os::Exit::{Code, Signal};

    /// An MPI job of three ranks, of which the first ones have ended so.
    fn after(fault_tolerant: bool, ends: &[(Exit, Stage)]) -> Outcome {
        let mut outcome = Outcome::new(Placement::even(3, 1), vec!["host".into()], fault_tolerant);
        outcome.attached();
        for (proc, (exit, stage)) in (0..).zip(ends.iter().cloned()) {
            outcome.ended(Proc(proc), End { exit, stage });
        }
        outcome
    }

    fn summary(mut outcome: Outcome) -> (bool, u8, usize) {
        (outcome.is_over(), outcome.status(), outcome.take_lines().len())
    }

    #[test]
    fn a_failure_after_finalizing_only_sets_the_status() {
        assert_eq!(summary(after(false, &[(Code(3), Finalized), (Code(4), Finalized)])), (false, 3, 0));
        assert_eq!(summary(after(false, &[(Code(3), Finalized), (Signal(9), Open)])), (true, 3, 1));
    }

    #[test]
    fn leaving_mpi_open_is_a_death_and_later_ends_have_no_say() {
        assert_eq!(summary(after(false, &[(Code(0), Open), (Signal(9), Open)])), (true, 1, 1));
    }

    #[test]
    fn a_rank_that_never_attached_has_died_once_another_attaches() {
        let mut outcome = Outcome::new(Placement::even(2, 1), vec!["host".into()], false);
        outcome.ended(Proc(0), End { exit: Code(0), stage: Unattached });
        assert!(!outcome.is_over());
        outcome.attached();
        assert_eq!(summary(outcome), (true, 1, 1));
        assert_eq!(summary(after(false, &[(Code(0), Unattached)])), (true, 1, 1));
    }

    #[test]
    fn survivors_give_the_status_or_else_the_first_death() {
        let with_last = |last| summary(after(true, &[(Signal(9), Open), (Code(2), Open), last]));
        assert_eq!(with_last((Code(0), Finalized)), (true, 0, 2));
        assert_eq!(with_last((Code(5), Finalized)), (true, 5, 2));
        assert_eq!(with_last((Code(5), Open)), (true, 137, 3));
    }

    #[test]
    fn a_dead_node_takes_only_its_running_ranks_and_only_a_fault_tolerant_job_outlives_it() {
        for (fault_tolerant, after_death, at_last) in
            [(true, (false, 0), (true, 0, 1)), (false, (true, 1), (true, 1, 1))]
        {
            let mut outcome = Outcome::new(Placement::even(3, 2), vec!["host".into(); 2], fault_tolerant);
            outcome.ended(Proc(0), End { exit: Code(0), stage: Finalized });
            outcome.node_died(Node(0), "was killed", true);
            assert_eq!((outcome.is_over(), outcome.status()), after_death);
            outcome.ended(Proc(2), End { exit: Code(0), stage: Finalized });
            assert_eq!(summary(outcome), at_last);
        }
    }

    #[test]
    fn a_spawned_job_counts_as_a_rank_whose_death_ends_nothing() {
        for (fault_tolerant, spawn_end, expected) in [
            (false, SpawnEnd::NotStarted, (false, 0, 0)),
            (false, SpawnEnd::Died, (false, 255, 0)),
            (true, SpawnEnd::Died, (false, 0, 0)),
            (true, SpawnEnd::Finished, (false, 255, 0)),
            (true, SpawnEnd::Aborted, (true, 255, 1)),
        ] {
            let mut outcome = after(fault_tolerant, &[]);
            outcome.spawned_ended(255, spawn_end);
            assert_eq!(summary(outcome), expected, "{spawn_end:?}");
        }
    }

    #[test]
    fn a_rank_that_dies_of_a_signal_to_end_leaves_the_others_their_grace() {
        let mut outcome = after(false, &[(Signal(libc::SIGTERM), Open), (Code(1), Open)]);
        assert_eq!(outcome.take_signal().map(|signal| signal as i32), Some(libc::SIGTERM));
        assert_eq!(summary(outcome), (false, 143, 1));
    }

    #[test]
    fn an_abort_ends_a_fault_tolerant_job_and_succeeds_only_with_code_0() {
        for (code, status) in [(0, 0), (7, 7), (256, 1), (-1, 255)] {
            let mut outcome = after(true, &[(Signal(9), Open)]);
            outcome.aborted(Proc(1), code);
            assert_eq!(summary(outcome), (true, status, 2));
        }
    }
}
