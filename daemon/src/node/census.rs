//! Finds out for `outrigger status` what this node's ranks are doing, without ever waiting for one.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use mio::Registry;
use outrigger_proto::shm::LocalRank;
use rustix::process::Pid;

use super::memory::Memory;
use super::rank::{Rank, Turn};
use super::source::Source;
use super::world::World;
use crate::status::desk::{Answer, Condition, Desk, Part, RankFacts};
use crate::venue::Venue;

/// How long the ranks have to answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often we look for their answers.
const PAUSE: Duration = Duration::from_millis(2);

struct Round {
    /// By rank.
    questions: Vec<u64>,
    conditions: Vec<Condition>,
    next_look: Instant,
    deadline: Instant,
    is_for_head: bool,
}

pub struct Census {
    /// What does not change.
    pub blank: Part,
    memory: Rc<Memory>,
    desk: Desk,
    round: Option<Round>,
}

impl Census {
    pub fn new(blank: Part, memory: Rc<Memory>, venue: &Venue, registry: &Registry) -> io::Result<Census> {
        Ok(Census { blank, memory, desk: Desk::open(venue, registry, Source::Desk.into())?, round: None })
    }

    /// Turns to the job's next MPI program.
    pub fn follow(&mut self, world: &World) {
        (self.blank.placement, self.memory) = (world.terms.placement().clone(), world.memory.clone());
        if self.round.is_some() {
            self.start(false);
        }
    }

    /// Takes an event of the desk.
    pub fn attend(&mut self, registry: &Registry) {
        if self.desk.attend(&[self.blank.node], registry) {
            self.start(false);
        }
    }

    /// Asks the ranks anew, so that no answer is older than the last question.
    pub fn start(&mut self, is_for_head: bool) {
        let ask = |local| {
            let block = self.memory.segment.block(LocalRank(local));
            let question = block.snapshot_page().ask();
            block.progress_doorbell().inner.ring();
            question
        };
        let questions: Vec<_> = (0..self.memory.segment.ranks()).map(ask).collect();
        let now = Instant::now();
        let deadline = self.round.as_ref().map_or(now + PATIENCE, |round| round.deadline);
        let is_for_head = is_for_head || self.round.as_ref().is_some_and(|round| round.is_for_head);
        let conditions = vec![Condition::Silent; questions.len()];
        self.round = Some(Round { questions, conditions, next_look: now + PAUSE, deadline, is_for_head });
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.round.as_ref().map(|round| round.next_look.saturating_duration_since(Instant::now()))
    }

    /// Tells the visitors once all ranks have answered or the time is up, and returns what the head is due.
    pub fn conclude(&mut self, ranks: &[Rank], registry: &Registry) -> Option<Part> {
        let round = self.round.as_mut().filter(|round| round.next_look <= Instant::now())?;
        round.next_look = Instant::now() + PAUSE;
        let mut is_complete = true;
        for (local, (rank, condition)) in ranks.iter().zip(&mut round.conditions).enumerate() {
            if matches!(condition, Condition::Silent) {
                let block = self.memory.segment.block(LocalRank(local));
                let answer = || block.snapshot_page().read(round.questions[local]);
                *condition = (rank.end().map(Condition::Ended))
                    .or_else(|| (rank.turn == Turn::Expected).then_some(Condition::Unattached))
                    .or_else(|| (block.open().load(Relaxed) == 0).then_some(Condition::Finalized))
                    .or_else(|| answer().map(Condition::Answered))
                    .or_else(|| rank.pid().filter(|&pid| is_stopped(pid)).map(|_| Condition::Stopped))
                    .unwrap_or(Condition::Silent);
                is_complete &= !matches!(condition, Condition::Silent);
            }
        }
        let round = self.round.take_if(|round| is_complete || round.deadline <= Instant::now())?;
        let facts = |(rank, condition): (&Rank, _)| RankFacts { pid: rank.pid(), condition };
        let [sent, received] = self.memory.published();
        let part = Part {
            taken: SystemTime::now(),
            shared_bytes: self.memory.resident_bytes(),
            local_bytes: self.memory.bytes_moved(),
            sent,
            received,
            ranks: ranks.iter().zip(round.conditions).map(facts).collect(),
            ..self.blank.clone()
        };
        self.desk.tell(part.node, &Answer::Part(Box::new(part.clone())), registry);
        round.is_for_head.then_some(part)
    }
}

/// What a process that we did not start calls itself.
pub fn program_of(pid: Pid) -> String {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(line.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn is_stopped(pid: u32) -> bool {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The state follows the program's name, which is in brackets and may hold any.
    matches!(stat.rsplit(|&byte| byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}
