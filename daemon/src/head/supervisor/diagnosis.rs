//! Tells the user why the job is stuck, when its time limit passes or all its nodes are blocked, and where ranks have crashed.
//!
//! A report takes an *inquiry*: the head asks the daemons for their snapshots, and goes on serving the job meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use outrigger_proto::stack::Crash;
use outrigger_proto::{Node, Proc};

use super::Head;
use crate::job::{NodeSnapshot, Order};
use crate::options::DiagnosisOptions;
use crate::status::backtrace::Backtraces;
use crate::status::report::JobReport;

/// How long the daemons have to answer. They give up on their ranks sooner.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// An inquiry asks the job's first nodes, until it has so many ranks. That bounds the head's memory.
const MOST_RANKS: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Stall,
    TimeLimit,
}

struct Inquiry {
    occasion: Occasion,
    awaited: BTreeSet<Node>,
    answers: BTreeMap<Node, NodeSnapshot>,
    has_lost_answer: bool,
    deadline: Instant,
}

pub(super) struct Diagnosis {
    wants_stacks: bool,
    /// `None` once the user has been told of a stall, or if that is not wanted.
    stall: Option<Duration>,
    /// The nodes whose ranks have all been blocked for that long, or are dead.
    blocked: BTreeSet<Node>,
    /// If all nodes are blocked but the job may yet go on: when to ask again, and the pause until then, which doubles.
    retry: Option<(Instant, Duration)>,
    inquiry: Option<Inquiry>,
    backtraces: Backtraces,
}

impl Diagnosis {
    pub fn new(options: &DiagnosisOptions) -> Diagnosis {
        Diagnosis {
            wants_stacks: options.get_stack_traces,
            stall: options.stall(),
            blocked: BTreeSet::new(),
            retry: None,
            inquiry: None,
            backtraces: Backtraces::default(),
        }
    }

    /// When [`Head::diagnose`] has something to do, though no report comes.
    pub fn due(&self) -> Option<Instant> {
        self.inquiry.as_ref().map(|inquiry| inquiry.deadline).or(self.retry.map(|(due, _)| due))
    }

    pub fn note_blocked(&mut self, node: Node, is_blocked: bool) {
        if is_blocked {
            self.blocked.insert(node);
        } else {
            self.blocked.remove(&node);
            self.retry = None;
        }
    }

    pub fn note_dead(&mut self, node: Node) {
        self.blocked.insert(node);
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.has_lost_answer |= inquiry.awaited.remove(&node);
        }
    }

    pub fn take_answer(&mut self, node: Node, answer: &NodeSnapshot) {
        if let Some(inquiry) = &mut self.inquiry
            && inquiry.awaited.remove(&node)
        {
            inquiry.answers.insert(node, answer.clone());
        }
    }
}

impl Head {
    /// For when the time limit has passed.
    pub(super) fn report_and_end(&mut self) {
        let is_reporting =
            self.diagnosis.inquiry.as_ref().is_some_and(|it| it.occasion == Occasion::TimeLimit);
        if self.is_running_mpi() && !is_reporting {
            self.inquire(Occasion::TimeLimit);
        } else {
            self.ask_to_end(Signal::SIGTERM);
        }
    }

    fn is_running_mpi(&self) -> bool {
        self.outcome.has_attached() && !self.outcome.is_over() && self.grace.is_none()
    }

    fn inquire(&mut self, occasion: Occasion) {
        let first = self.placement.first().0;
        let is_among_first = |&node: &Node| self.placement.procs_on(node).start - first < MOST_RANKS;
        let nodes = (0..self.placement.nodes()).map(Node).take_while(is_among_first);
        let awaited: BTreeSet<_> =
            nodes.filter(|node| self.daemons[node.0 as usize].link.is_some()).collect();
        let order =
            Order::Inquire { wants_stacks: occasion == Occasion::TimeLimit && self.diagnosis.wants_stacks };
        awaited.iter().for_each(|&node| self.order_node(node, &order));
        let (answers, deadline) = (BTreeMap::new(), Instant::now() + ANSWER_TIMEOUT);
        self.diagnosis.inquiry =
            Some(Inquiry { occasion, awaited, answers, has_lost_answer: false, deadline });
    }

    /// Starts an inquiry if all nodes are blocked, and ends one that has its answers or is overdue.
    pub(super) fn diagnose(&mut self) -> io::Result<()> {
        let (is_running, diagnosis) = (self.is_running_mpi(), &mut self.diagnosis);
        let is_blocked = diagnosis.blocked.len() == self.daemons.len();
        let stall = diagnosis.stall.filter(|_| is_running && is_blocked);
        let is_over =
            |inquiry: &mut Inquiry| inquiry.awaited.is_empty() || inquiry.deadline <= Instant::now();
        diagnosis.retry = diagnosis.retry.filter(|_| stall.is_some());
        let Some(inquiry) = diagnosis.inquiry.take_if(is_over) else {
            let is_due = || diagnosis.retry.is_none_or(|(due, _)| due <= Instant::now());
            if stall.is_some() && diagnosis.inquiry.is_none() && is_due() {
                self.inquire(Occasion::Stall);
            }
            return Ok(());
        };
        let is_complete = inquiry.awaited.is_empty() && !inquiry.has_lost_answer;
        let wants_stacks = diagnosis.wants_stacks;
        let report = || JobReport::of(inquiry.answers.into_values(), wants_stacks);
        match (inquiry.occasion, stall) {
            (Occasion::TimeLimit, _) => {
                self.outcome.take_lines().iter().try_for_each(|line| self.say(line))?;
                if let Some(report) = report() {
                    self.say(&format!("what the job was doing:\n{}", report.states()))?;
                    wants_stacks.then(|| self.say(&format!("stacks:\n{}", report.stacks()))).transpose()?;
                }
                self.ask_to_end(Signal::SIGTERM);
            }
            (Occasion::Stall, Some(stall)) => {
                match report().filter(|report| is_complete && report.is_stuck(stall)) {
                    Some(report) => {
                        (diagnosis.stall, diagnosis.retry) = (None, None);
                        self.say(&format!(
                        "all ranks have been blocked in MPI for {stall:?} with nothing in flight; the job is left running:\n{}",
                        report.states()
                    ))?;
                    }
                    None => {
                        let pause = diagnosis.retry.map_or(stall, |(_, pause)| 2 * pause);
                        diagnosis.retry = Some((Instant::now() + pause, pause));
                    }
                }
            }
            (Occasion::Stall, None) => {}
        }
        Ok(())
    }

    pub(super) fn tell_of_crash(&mut self, proc: Proc, crash: &Crash) -> io::Result<()> {
        if self.outcome.is_over() {
            return Ok(());
        }
        self.outcome.take_lines().iter().try_for_each(|line| self.say(line))?;
        let text = self.diagnosis.backtraces.describe(self.placement.rank_of(proc), crash);
        text.map_or(Ok(()), |text| self.say(&text))
    }
}
