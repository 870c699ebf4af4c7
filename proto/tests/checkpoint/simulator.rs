//! Random jobs: ranks save, delete and load on overlapping communicators, while those are revoked, ranks and nodes die,
//! and replacements start. After each spell of faults the job runs until nothing is left to do.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use outrigger_proto::checkpoint::{
    CheckpointLimits, CheckpointReply, CheckpointRequest, Contribution, PartId, RequestId, SaveId,
    SaveVerdict,
};
use outrigger_proto::{Id, Node, Proc};

use crate::cluster::{Cluster, Lane};
use crate::oracle::{Oracle, Read, Save, Time, part};

const NAMES: [&str; 2] = ["a", "b"];
const STEP_LIMIT: Time = 200_000;

pub fn limits(memory: u64, window: u64, degree: u32) -> CheckpointLimits {
    CheckpointLimits { memory, window, degree }
}

struct Comm {
    members: Vec<usize>,
    has_fault: bool,
}

enum Awaited {
    Region(usize),
    /// With whether the rank has cancelled the save.
    Verdict(usize, bool),
    Part(Read),
}

struct Rank {
    node: Node,
    is_dead: bool,
    calls: VecDeque<usize>,
    awaited: BTreeMap<RequestId, Awaited>,
    replies: VecDeque<(RequestId, CheckpointReply)>,
}

#[derive(Clone, Copy)]
enum Step {
    Deliver(Lane),
    Flush(Node),
    Call(usize),
    TakeReply(usize),
    Cancel(usize, RequestId),
}

pub struct Job {
    rng: Rng,
    now: Time,
    cluster: Cluster,
    oracle: Oracle,
    ranks: Vec<Rank>,
    comms: Vec<Comm>,
    is_memory_short: bool,
    /// Since all copies were last restored.
    node_deaths: u32,
    /// The lanes to this node, or from it, are slow.
    slow: Node,
    last_replies: Vec<CheckpointReply>,
}

impl Job {
    pub fn new(seed: u64) -> Job {
        let mut rng = Rng::with_seed(seed);
        let (nodes, is_memory_short) = (rng.u32(1..=6), rng.u32(..4) == 0);
        let memory = if is_memory_short { rng.u64(2..12) * 4096 } else { u64::MAX };
        let cluster = Cluster::new(nodes, limits(memory, rng.u64(8..64), rng.u32(1..=3)));
        let (oracle, ranks, comms, last_replies) = Default::default();
        let mut job = Job {
            rng,
            now: 0,
            cluster,
            oracle,
            ranks,
            comms,
            is_memory_short,
            node_deaths: 0,
            slow: Node(0),
            last_replies,
        };
        (0..job.rng.u32(1..=6)).for_each(|_| job.start_rank());
        job
    }

    pub fn run(mut self) {
        for _ in 0..4 {
            for _ in 0..self.rng.u32(50..400) {
                self.disturb();
                self.step();
            }
            self.drain();
            self.node_deaths *= u32::from(self.is_memory_short);
        }
        for (name, rank) in NAMES.into_iter().flat_map(|name| (0..4).map(move |rank| (name, rank))) {
            self.last_replies.clear();
            self.live_ranks().into_iter().for_each(|reader| self.read(reader, name, rank, 0));
            self.drain();
            assert!(
                self.last_replies.windows(2).all(|pair| pair[0] == pair[1]),
                "ranks see different versions"
            );
        }
        self.comms.push(Comm { members: self.live_ranks(), has_fault: false });
        NAMES.into_iter().for_each(|name| self.start_save(self.comms.len() - 1, name, true));
        self.drain();
        for (node, daemon) in &self.cluster.daemons {
            let is_empty = self.cluster.memory[node.0 as usize].borrow().is_empty();
            assert!(is_empty && daemon.usage()[0] == 0, "memory is left after all has been deleted");
        }
    }

    fn drain(&mut self) {
        while self.step() {
            assert!(self.now < STEP_LIMIT, "the job does not come to rest");
        }
        assert!(self.ranks.iter().all(|rank| rank.is_dead || rank.awaited.is_empty()), "a call hangs");
        assert!(self.cluster.daemons.values().all(|daemon| daemon.is_settled()), "a daemon holds leftovers");
    }

    fn live_ranks(&self) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&rank| !self.ranks[rank].is_dead).collect()
    }

    fn any_node(&mut self) -> Node {
        *self.rng.choice(self.cluster.daemons.keys()).unwrap()
    }

    fn start_rank(&mut self) {
        let (node, (calls, awaited, replies)) = (self.any_node(), Default::default());
        self.ranks.push(Rank { node, is_dead: false, calls, awaited, replies });
    }

    fn disturb(&mut self) {
        let (live, name) = (self.live_ranks(), NAMES[usize::from(self.rng.u32(..4) == 0)]);
        let rank = live[self.rng.usize(..live.len())];
        match self.rng.u32(..400) {
            0..14 => {
                if self.comms.last().is_none_or(|comm| comm.has_fault) || self.rng.u32(..3) == 0 {
                    let mut members = live;
                    self.rng.shuffle(&mut members);
                    members.truncate(self.rng.usize(1..=members.len()));
                    self.comms.push(Comm { members, has_fault: false });
                }
                let is_deletion = self.rng.u32(..8) == 0;
                self.start_save(self.comms.len() - 1, name, is_deletion);
            }
            14..40 => {
                let (part, room) = (self.rng.u32(..3), [0, 5, u64::MAX, u64::MAX][self.rng.usize(..4)]);
                self.read(rank, name, part, room);
            }
            40..42 => self.comms.last_mut().into_iter().for_each(|comm| comm.has_fault = true),
            42..44 => {
                self.cluster.daemon(self.ranks[rank].node).depart(Proc(rank as u32), true);
                self.bury(rank);
            }
            44 if self.cluster.daemons.len() > 1 => {
                let node = self.any_node();
                self.cluster.kill(node, &mut self.rng);
                let lost: Vec<_> = live.into_iter().filter(|&rank| self.ranks[rank].node == node).collect();
                lost.into_iter().for_each(|rank| self.bury(rank));
                self.node_deaths += 1;
                self.oracle.saves.iter_mut().for_each(|save| save.may_be_lost |= self.node_deaths > 1);
            }
            45..50 => self.slow = self.any_node(),
            _ => {}
        }
    }

    /// Its replacement begins with a load, and each survivor's shrink is followed by one.
    fn bury(&mut self, rank: usize) {
        self.ranks[rank].is_dead = true;
        self.comms.iter_mut().for_each(|comm| comm.has_fault |= comm.members.contains(&rank));
        for save in self.oracle.saves.iter_mut().filter(|save| self.comms[save.comm].members.contains(&rank))
        {
            save.faulted.get_or_insert(self.now);
        }
        self.start_rank();
        self.now += 1;
        self.read(self.ranks.len() - 1, NAMES[0], 0, u64::MAX);
    }

    fn start_save(&mut self, comm: usize, name: &'static str, is_deletion: bool) {
        let members = &self.comms[comm].members;
        members.iter().for_each(|&member| self.ranks[member].calls.push_back(self.oracle.saves.len()));
        let (size, started) = (members.len() as u32, self.now);
        let (verdict, seen, faulted, has_failed, may_be_lost) = Default::default();
        self.oracle.saves.push(Save {
            name,
            comm,
            size,
            is_deletion,
            started,
            verdict,
            seen,
            faulted,
            has_failed,
            may_be_lost,
        });
    }

    fn submit(&mut self, rank: usize, id: RequestId, request: CheckpointRequest) {
        self.cluster.daemon(self.ranks[rank].node).submit(Proc(rank as u32), id, request).unwrap();
    }

    fn ask(&mut self, rank: usize, id: RequestId, request: CheckpointRequest, awaited: Awaited) {
        self.ranks[rank].awaited.insert(id, awaited);
        self.submit(rank, id, request);
    }

    fn read(&mut self, reader: usize, name: &'static str, rank: u32, room: u64) {
        let (id, settles) = (self.rng.u64(..), self.rng.bool());
        let awaited = Awaited::Part(Read { name, rank, room, settles, started: self.now });
        self.ask(reader, id, CheckpointRequest::Read { name: name.into(), rank, room, settles }, awaited);
    }

    fn part_id(&self, save: usize, member: usize) -> PartId {
        let comm = self.oracle.saves[save].comm;
        let rank = self.comms[comm].members.iter().position(|&other| other == member).unwrap() as u32;
        PartId { save: SaveId { comm: Id::ROOT.mix(comm as u64), serial: save as u64 }, rank }
    }

    fn join(&mut self, rank: usize, id: RequestId, save: usize, contribution: Contribution) {
        let (Save { name, size, .. }, part) = (&self.oracle.saves[save], self.part_id(save, rank));
        let request = CheckpointRequest::Join { name: name.to_string(), part, size: *size, contribution };
        self.ask(rank, id, request, Awaited::Verdict(save, false));
    }

    fn has_fault(&self, save: usize) -> bool {
        self.comms[self.oracle.saves[save].comm].has_fault
    }

    fn possible_steps(&self) -> Vec<Step> {
        let mut steps: Vec<_> = self.cluster.busy_lanes().map(Step::Deliver).collect();
        let daemons = self.cluster.daemons.iter();
        steps.extend(daemons.filter(|(_, daemon)| daemon.has_input()).map(|(&node, _)| Step::Flush(node)));
        for (number, rank) in self.ranks.iter().enumerate().filter(|(_, rank)| !rank.is_dead) {
            let is_in_call = rank.awaited.values().any(|awaited| matches!(awaited, Awaited::Region(_)));
            steps.extend((!is_in_call && !rank.calls.is_empty()).then_some(Step::Call(number)));
            steps.extend((!rank.replies.is_empty()).then_some(Step::TakeReply(number)));
            let must_cancel =
                |awaited: &Awaited| matches!(*awaited, Awaited::Verdict(save, false) if self.has_fault(save));
            steps.extend(
                rank.awaited
                    .iter()
                    .filter(|(_, awaited)| must_cancel(awaited))
                    .map(|(&id, _)| Step::Cancel(number, id)),
            );
        }
        steps
    }

    /// False if there is nothing to do.
    fn step(&mut self) -> bool {
        self.now += 1;
        let steps = self.possible_steps();
        let is_slow = |step: &Step| match *step {
            Step::Deliver((to, from, _)) => [to, from].contains(&self.slow),
            Step::Cancel(..) => true,
            _ => false,
        };
        let picks: Vec<_> = (0..4).filter_map(|_| self.rng.choice(&steps).copied()).collect();
        let Some(&step) = picks.iter().find(|step| !is_slow(step)).or(picks.first()) else { return false };
        match step {
            Step::Deliver(lane) => self.cluster.deliver(lane),
            Step::Flush(node) => {
                for (proc, id, reply) in self.cluster.flush(node) {
                    let rank = &mut self.ranks[proc.0 as usize];
                    assert!(!rank.is_dead, "a dead rank is answered");
                    rank.replies.push_back((id, reply));
                }
            }
            Step::Call(rank) => self.call(rank),
            Step::TakeReply(rank) => self.take_reply(rank),
            Step::Cancel(rank, id) => {
                let Some(&Awaited::Verdict(save, _)) = self.ranks[rank].awaited.get(&id) else {
                    unreachable!()
                };
                self.oracle.saves[save].faulted.get_or_insert(self.now);
                self.ask(
                    rank,
                    id,
                    CheckpointRequest::Cancel(self.part_id(save, rank)),
                    Awaited::Verdict(save, true),
                );
            }
        }
        true
    }

    fn call(&mut self, rank: usize) {
        let (save, id) = (self.ranks[rank].calls.pop_front().unwrap(), self.rng.u64(..));
        if self.has_fault(save) && self.rng.bool() {
            self.oracle.decided(save, SaveVerdict::Aborted, self.now);
        } else if self.oracle.saves[save].is_deletion {
            self.join(rank, id, save, Contribution::Deletion);
        } else {
            let (name, part) = (self.oracle.saves[save].name.into(), self.part_id(save, rank));
            self.ask(
                rank,
                id,
                CheckpointRequest::Reserve { name, rank: part.rank, bytes: save as u64 },
                Awaited::Region(save),
            );
        }
    }

    fn take_reply(&mut self, rank: usize) {
        let (id, reply) = self.ranks[rank].replies.pop_front().unwrap();
        let memory = self.cluster.memory[self.ranks[rank].node.0 as usize].clone();
        match (self.ranks[rank].awaited.remove(&id).expect("a reply comes twice"), reply) {
            (Awaited::Region(save), CheckpointReply::Reserved(region)) => {
                let data = part(save, self.part_id(save, rank).rank);
                memory.borrow_mut().get_mut(&region.position).unwrap()[..data.len()].copy_from_slice(&data);
                self.join(rank, id, save, Contribution::Part);
            }
            (Awaited::Region(save), CheckpointReply::NoRoom) => {
                self.join(rank, id, save, Contribution::NoRoom)
            }
            (Awaited::Verdict(save, _), CheckpointReply::Decided(verdict)) => {
                let has_cause = match verdict {
                    SaveVerdict::Saved | SaveVerdict::Deleted => true,
                    SaveVerdict::NoRoom => self.is_memory_short,
                    SaveVerdict::Mismatch => false,
                    SaveVerdict::Aborted => self.has_fault(save),
                };
                assert!(has_cause, "a save ends as {verdict:?} for no reason");
                self.oracle.decided(save, verdict, self.now);
            }
            (Awaited::Part(read), _) => {
                self.oracle.read(read, reply, self.now);
                self.last_replies.push(reply);
                if let CheckpointReply::Found { bytes, region } = reply {
                    let wanted = bytes.min(read.room) as usize;
                    let found = region
                        .map_or(Vec::new(), |region| memory.borrow()[&region.position][..wanted].into());
                    assert_eq!(
                        found,
                        part(bytes as usize, read.rank)[..wanted],
                        "a part has the wrong bytes"
                    );
                    self.submit(rank, id, CheckpointRequest::Release);
                }
            }
            _ => panic!("{reply:?} answers another request"),
        }
    }
}
