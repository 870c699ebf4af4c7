//! Collects the snapshots of this node's ranks for `outrigger status`, without ever blocking on a rank.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use mio::Registry;
use outrigger_proto::Proc;
use outrigger_proto::shm::{LocalRank, Question};
use rustix::process::Pid;

use super::rank::{Attachment, Rank};
use super::source::Source;
use super::world::World;
use crate::job::{Condition, NodeSnapshot, RankSnapshot};
use crate::os::socket_names::SocketNames;
use crate::relay::Memory;
use crate::status::socket::{StatusAnswer, StatusSocket};

/// How long the ranks have to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The same, if the head wants the answers for a report of its own.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(3);

/// How often we look for their answers.
const PAUSE: Duration = Duration::from_millis(2);

/// The questions that have been put to the ranks, and their answers so far.
struct Collection {
    /// By rank.
    questions: Vec<Question>,
    conditions: Vec<Condition>,
    next_look: Instant,
    deadline: Instant,
    is_for_head: bool,
    wants_stacks: bool,
}

pub struct SnapshotCollector {
    /// The fields of a node's snapshot that do not change.
    pub template: NodeSnapshot,
    memory: Rc<Memory>,
    status_socket: StatusSocket,
    round: Option<Collection>,
    /// The direct lanes, each as this node's rank and its peer.
    lanes: BTreeSet<(Proc, Proc)>,
}

impl SnapshotCollector {
    pub fn new(
        template: NodeSnapshot,
        memory: Rc<Memory>,
        socket_names: &SocketNames,
        registry: &Registry,
    ) -> io::Result<SnapshotCollector> {
        Ok(SnapshotCollector {
            template,
            memory,
            status_socket: StatusSocket::open(socket_names, registry, Source::StatusSocket.into())?,
            round: None,
            lanes: BTreeSet::new(),
        })
    }

    /// Turns to the job's next MPI program.
    pub fn follow(&mut self, world: &World) {
        (self.template.placement, self.memory) = (world.spec.placement().clone(), world.memory.clone());
        if self.round.is_some() {
            self.start(false);
        }
    }

    pub fn note_lane(&mut self, rank: Proc, peer: Proc, is_open: bool) {
        _ = if is_open { self.lanes.insert((rank, peer)) } else { self.lanes.remove(&(rank, peer)) };
    }

    /// Takes an event of the status socket.
    pub fn accept(&mut self, registry: &Registry) {
        if self.status_socket.accept(&[self.template.node], registry) {
            self.start(false);
        }
    }

    pub fn start(&mut self, is_for_head: bool) {
        let deadline = self.round.as_ref().map_or(Instant::now() + ANSWER_TIMEOUT, |round| round.deadline);
        self.ask(is_for_head, false, deadline);
    }

    pub fn inquire(&mut self, wants_stacks: bool) {
        self.ask(true, wants_stacks, Instant::now() + INQUIRY_TIMEOUT);
    }

    /// Asks the ranks anew, so that no answer is older than the last question.
    fn ask(&mut self, is_for_head: bool, wants_stacks: bool, deadline: Instant) {
        let wants_stacks = wants_stacks || self.round.as_ref().is_some_and(|round| round.wants_stacks);
        let ask = |local| {
            let block = self.memory.segment.block(LocalRank(local));
            let question = block.snapshot_page().ask(wants_stacks);
            block.progress_doorbell().inner.ring();
            question
        };
        let questions: Vec<_> = (0..self.memory.segment.ranks()).map(ask).collect();
        let next_look = Instant::now() + PAUSE;
        let is_for_head = is_for_head || self.round.as_ref().is_some_and(|round| round.is_for_head);
        let conditions = vec![Condition::Silent; questions.len()];
        self.round =
            Some(Collection { questions, conditions, next_look, deadline, is_for_head, wants_stacks });
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.round.as_ref().map(|round| round.next_look.saturating_duration_since(Instant::now()))
    }

    /// Looks for answers. Once all ranks have answered or the time is up, it sends the snapshot to the
    /// socket's clients, and returns it if the head has asked.
    pub fn poll(&mut self, ranks: &[Rank], registry: &Registry) -> Option<NodeSnapshot> {
        let round = self.round.as_mut().filter(|round| round.next_look <= Instant::now())?;
        round.next_look = Instant::now() + PAUSE;
        let mut is_complete = true;
        for (local, (rank, condition)) in ranks.iter().zip(&mut round.conditions).enumerate() {
            if matches!(condition, Condition::Silent) {
                let block = self.memory.segment.block(LocalRank(local));
                let answer = || block.snapshot_page().read(round.questions[local]);
                *condition = (rank.end().map(Condition::Ended))
                    .or_else(|| (rank.attachment == Attachment::Expected).then_some(Condition::Unattached))
                    .or_else(|| (block.open().load(Relaxed) == 0).then_some(Condition::Finalized))
                    .or_else(|| answer().map(Box::new).map(Condition::Answered))
                    .or_else(|| rank.pid().filter(|&pid| is_stopped(pid)).map(|_| Condition::Stopped))
                    .unwrap_or(Condition::Silent);
                is_complete &= !matches!(condition, Condition::Silent);
            }
        }
        let round = self.round.take_if(|round| is_complete || round.deadline <= Instant::now())?;
        let procs = self.template.placement.numbers_on(self.template.node);
        let facts = |(local, (rank, condition)): (usize, (&Rank, _))| {
            let proc = procs.original_in(LocalRank(local)).unwrap_or(rank.proc);
            let lanes =
                self.lanes.range((proc, Proc(0))..=(proc, Proc(u32::MAX))).map(|&(_, peer)| peer).collect();
            RankSnapshot { proc, pid: rank.pid(), condition, lanes }
        };
        let [sent, received] = self.memory.published();
        let part = NodeSnapshot {
            taken: SystemTime::now(),
            shared_bytes: self.memory.resident_bytes(),
            local_bytes: self.memory.bytes_moved(),
            sent,
            received,
            checkpoints: self.memory.checkpoints().into(),
            ranks: ranks.iter().zip(round.conditions).enumerate().map(facts).collect(),
            ..self.template.clone()
        };
        self.status_socket.answer(part.node, &StatusAnswer::Node(Box::new(part.clone())), registry);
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
