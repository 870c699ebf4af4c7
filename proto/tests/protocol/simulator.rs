//! Random jobs: ranks send notices, post, free and depart in any order that their contract allows,
//! while nodes, lanes and the head suffer [`Faults`]. In one run of four they are several jobs that meet.
//!
//! `OUTRIGGER_SEEDS` picks the runs: one seed such as `17`, or a range such as `0..100000`.

use std::ops::Range;

use fastrand::Rng;
use outrigger_proto::control::{ExchangeKey, NoticeKind, Submission};
use outrigger_proto::protocol::Departure;
use outrigger_proto::universe::first_from;
use outrigger_proto::{Id, Members, Node, Placement, Proc};

use crate::faults::Faults;
use crate::lineage::{Lineage, Step};
use crate::network::{Network, News};
use crate::oracle::Oracle;
use crate::{freed, id, notice, post, span};

const STEP_LIMIT: u32 = 200_000;

#[test]
fn random_jobs_keep_every_promise() {
    for seed in seeds() {
        if std::panic::catch_unwind(|| Job::new(seed).run()).is_err() {
            panic!(
                "replay with: OUTRIGGER_SEEDS={seed} cargo test -p outrigger-proto --test protocol random_jobs"
            );
        }
    }
}

pub fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("OUTRIGGER_SEEDS") else { return 0..500 };
    let number = |text: &str| text.parse::<u64>().expect("OUTRIGGER_SEEDS is a number or FROM..TO");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

/// Named by its place in [`Job::families`].
struct Family {
    members: Members,
    count: u32,
    parent: Option<Id>,
}

struct Exchange {
    key: ExchangeKey,
    members: Members,
    /// A member that never posts, as after a revoke.
    quitter: Option<Proc>,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Post {
        exchange: usize,
    },
    /// Holds the object until the exchange has ended.
    Await {
        exchange: usize,
    },
    Notify {
        family: usize,
    },
    Free {
        family: usize,
        serial: u32,
    },
    Depart(Departure),
    Send(Node),
    Lineage(Step),
    /// With the job of that rank.
    Meet(Proc),
}

struct Job {
    rng: Rng,
    network: Network,
    oracle: Oracle,
    faults: Faults,
    lineage: Lineage,
    families: Vec<Family>,
    exchanges: Vec<Exchange>,
    /// What the live ranks have yet to do, in no order.
    tasks: Vec<(Proc, Task)>,
    jobs: Vec<Placement>,
    /// Some rank has been told of all jobs, so objects may span them.
    are_joined: bool,
}

fn one_job(rng: &mut Rng) -> (Placement, Vec<Placement>) {
    let nodes = rng.u32(1..=12);
    let placement = Placement::even(rng.u32(nodes.div_ceil(2)..=3 * nodes), nodes);
    (placement.clone(), vec![placement])
}

/// All of them end to end, and each.
fn several_jobs(rng: &mut Rng) -> (Placement, Vec<Placement>) {
    let (mut nodes, mut jobs) = (Vec::<Node>::new(), Vec::new());
    for _ in 0..rng.u32(2..=4) {
        let (count, before) = (rng.u32(1..=4), nodes.last().map_or(0, |last| last.0 + 1));
        let job =
            Placement::even(rng.u32(count..=2 * count), count).starting_at(first_from(nodes.len() as u32));
        nodes.extend(job.range().map(|proc| Node(before + job.node_of(Proc(proc)).0)));
        jobs.push(job);
    }
    (Placement::of_ranks(&nodes).starting_at(first_from(0)), jobs)
}

impl Job {
    fn new(seed: u64) -> Job {
        let mut rng = Rng::with_seed(seed);
        let (placement, jobs) = if seed % 4 == 3 { several_jobs(&mut rng) } else { one_job(&mut rng) };
        let (nodes, procs) = (placement.nodes(), placement.range());
        let mut network = Network::of_jobs(placement, &jobs, rng.u32(1..=4), rng.u64(..));
        let faults = Faults::plan(&mut rng, nodes, jobs.len());
        network.start_heartbeats(faults.lease);
        let (oracle, lineage) = (Oracle::new(procs.clone()), Lineage::new(Members::default()));
        let (families, exchanges, tasks) = Default::default();
        let are_joined = jobs.len() == 1;
        let mut job =
            Job { rng, network, oracle, faults, lineage, families, exchanges, tasks, jobs, are_joined };
        let world = crate::members(procs.clone());
        job.plan_meetings();
        job.plan_lineage(&world);
        for _ in 0..job.rng.u32(..=2 * nodes) {
            job.tasks.push((Proc(job.rng.u32(procs.clone())), Task::Send(Node(job.rng.u32(..nodes)))));
        }
        for _ in 0..job.rng.u32(1..=4) {
            job.plan_family(&world);
        }
        for serial in 0..job.rng.u64(..=4) {
            job.plan_exchange(serial, &world);
        }
        let mortality = [0.0, 0.0, 0.1, 0.1, 0.5, 0.8, 1.0][job.rng.usize(..7)];
        for proc in world.iter() {
            if job.rng.f64() < mortality {
                let how = if job.rng.u8(..4) == 0 { Departure::Finished } else { Departure::Died };
                job.tasks.push((proc, Task::Depart(how)));
            }
        }
        job
    }

    fn plan_meetings(&mut self) {
        self.rng.shuffle(&mut self.jobs);
        for late in 1..self.jobs.len() {
            let [a, b] = [self.rng.usize(..late), late].map(|job| Proc(self.rng.u32(self.jobs[job].range())));
            self.tasks.extend([(a, Task::Meet(b)), (b, Task::Meet(a))]);
        }
    }

    fn subgroup(&mut self, of: &Members) -> Members {
        let job = self.jobs[self.rng.usize(..self.jobs.len())].range();
        let within: Members = of.within(job).collect();
        let of = if self.rng.bool() || within.is_empty() { of } else { &within };
        let size = if self.rng.bool() { self.rng.usize(1..=of.len()) } else { self.rng.usize(2..=4) };
        self.rng.choose_multiple(of.iter(), size).into_iter().collect()
    }

    fn any_object(&mut self) -> Option<(Id, Members)> {
        let family = self.rng.choice(0..self.families.len())?;
        let Family { members, count, .. } = &self.families[family];
        Some((id(family as u64, self.rng.u32(..count)), members.clone()))
    }

    fn plan_family(&mut self, world: &Members) {
        let (family, parent) = (self.families.len(), self.any_object().filter(|_| self.rng.bool()));
        let members = self.subgroup(parent.as_ref().map_or(world, |(_, members)| members));
        let count = self.rng.u32(1..=6);
        for proc in members.iter() {
            self.tasks.extend((0..count).map(|serial| (proc, Task::Free { family, serial })));
            self.tasks.extend((0..self.rng.u8(..3)).map(|_| (proc, Task::Notify { family })));
        }
        self.families.push(Family { members, count, parent: parent.map(|(id, _)| id) });
    }

    fn plan_lineage(&mut self, world: &Members) {
        let members = self.subgroup(world);
        for proc in members.iter() {
            let revoke = (self.rng.u8(..8) == 0).then_some(Step::RevokeParent);
            let steps = [Step::Duplicate; 3].into_iter().chain(revoke).chain([Step::Free]);
            self.tasks.extend(steps.map(|step| (proc, Task::Lineage(step))));
        }
        self.lineage = Lineage::new(members);
    }

    fn plan_exchange(&mut self, serial: u64, world: &Members) {
        let (id, members, quitter) = match self.any_object().filter(|_| self.rng.u8(..4) > 0) {
            Some((id, members)) => {
                let quitter = members.iter().nth(self.rng.usize(..2 * members.len()));
                (id, members, quitter)
            }
            // A constructor with no parent: no one frees this id.
            None => (Id::ROOT, self.subgroup(world), None),
        };
        let exchange = self.exchanges.len();
        for proc in members.iter().filter(|&proc| Some(proc) != quitter) {
            self.tasks.push((proc, Task::Post { exchange }));
            if self.rng.bool() {
                self.tasks.push((proc, Task::Await { exchange }));
            }
        }
        let key = ExchangeKey { id, sequence: self.rng.u8(..2), serial };
        self.exchanges.push(Exchange { key, members, quitter });
    }

    fn run(mut self) {
        let network_share = [0.2, 0.5, 0.8, 0.95][self.rng.usize(..4)];
        for _ in 0..STEP_LIMIT {
            // Faults are spread among the ranks' steps, and over the frames that follow the last of them.
            let (faults, tasks) = (self.faults.planned.len(), self.tasks.len());
            let is_ready = |&(proc, task): &_| self.is_ready(proc, task);
            let is_idle = faults == 0 && (tasks == 0 || !self.are_joined && !self.tasks.iter().any(is_ready));
            let news = if is_idle && self.faults.is_calm(&self.network) {
                return self.check_end();
            } else if is_idle || self.rng.f64() < network_share {
                self.network.step().expect("the head never stops ticking")
            } else if let turn = self.rng.usize(..faults + tasks + 10)
                && turn < faults + tasks
            {
                if turn < faults {
                    self.faults.planned.swap_remove(turn).strike(&mut self.network);
                } else {
                    self.step_rank(turn - faults);
                }
                self.network.take_news()
            } else {
                continue;
            };
            news.into_iter().for_each(|news| self.take(news));
        }
        panic!("the job does not end");
    }

    fn take(&mut self, news: News) {
        match news {
            News::Told(to, completion) => {
                let answers = self.lineage.told(to, &completion);
                self.oracle.delivered(to, completion);
                self.are_joined |= self.oracle.jobs_met(to) + 1 == self.jobs.len();
                answers.into_iter().for_each(|submission| self.submit(to, submission));
            }
            News::Lost(node) => {
                self.faults.check_loss(node);
                let procs = self.network.placement.procs_on(node);
                self.tasks.retain(|(owner, _)| !procs.contains(&owner.0));
                self.oracle.lost(procs);
            }
        }
    }

    fn check_end(&self) {
        if !self.are_joined {
            let has_lost_one = self.network.placement.range().any(|proc| !self.oracle.is_live(Proc(proc)));
            return assert!(has_lost_one, "the jobs never meet");
        }
        self.oracle.check_end();
        self.lineage.check_end(&self.oracle);
        self.faults.check_end(&self.network);
        assert!(self.network.is_settled(), "a node still holds state");
    }

    fn step_rank(&mut self, place: usize) {
        let (proc, task) = self.tasks[place];
        if !self.is_ready(proc, task) {
            return;
        }
        self.tasks.swap_remove(place);
        match task {
            Task::Post { exchange } => {
                let Exchange { key, members, .. } = &self.exchanges[exchange];
                let post = post(*key, members, self.rng.u8(..3));
                self.submit(proc, post);
            }
            Task::Await { .. } => {}
            Task::Notify { family } => self.notify(proc, family),
            Task::Free { family, serial } => self.free_from(proc, family, serial),
            Task::Depart(how) => {
                self.tasks.retain(|&(owner, _)| owner != proc);
                self.oracle.departed(proc, how);
                self.network.depart(proc, how);
            }
            Task::Send(to) => self.network.send_payload(self.network.placement.node_of(proc), to),
            Task::Meet(other) => {
                self.oracle.met();
                self.network.meet(proc, other);
            }
            Task::Lineage(step) => {
                self.lineage
                    .step(proc, step)
                    .into_iter()
                    .for_each(|submission| self.submit(proc, submission));
            }
        }
    }

    fn is_ready(&self, proc: Proc, task: Task) -> bool {
        match task {
            _ if !self.are_joined && self.spans_jobs(task) => false,
            Task::Await { exchange } => {
                let Exchange { key, quitter, .. } = self.exchanges[exchange];
                self.oracle.has_outcome(proc, key)
                    || quitter.is_some_and(|quitter| self.oracle.is_live(quitter))
            }
            Task::Free { family, serial } => !self.tasks.iter().any(|&(owner, task)| {
                matches!(task, Task::Post { exchange } | Task::Await { exchange }
                    if owner == proc && self.exchanges[exchange].key.id == id(family as u64, serial))
            }),
            _ => true,
        }
    }

    fn spans_jobs(&self, task: Task) -> bool {
        let members = match task {
            Task::Post { exchange } | Task::Await { exchange } => &self.exchanges[exchange].members,
            Task::Notify { family } | Task::Free { family, .. } => &self.families[family].members,
            Task::Lineage(_) | Task::Send(_) => return true,
            Task::Depart(_) | Task::Meet(_) => return false,
        };
        !self.jobs.iter().any(|job| members.within(job.range()).count() == members.len())
    }

    /// Submits a notice about a random part of the family, unless the rank has freed its subject.
    fn notify(&mut self, proc: Proc, family: usize) {
        let Family { members, count, parent } = &self.families[family];
        let end = self.rng.u32(1..=*count);
        let (kind, start) = match (self.rng.u8(..4), *parent) {
            (0 | 1, Some(parent)) => (NoticeKind::Claim { parent }, 0),
            (2, _) => (NoticeKind::Hurry, self.rng.u32(..end)),
            _ => (NoticeKind::Revoke, self.rng.u32(..end)),
        };
        let ids = span(family as u64, start..end);
        let is_too_late = match kind {
            NoticeKind::Claim { parent } => self.oracle.has_freed(proc, parent),
            _ => ids.ids().any(|id| self.oracle.has_freed(proc, id)),
        };
        if !is_too_late {
            self.submit(proc, Submission::Notices(vec![notice(kind, ids, members)]));
        }
    }

    /// Frees one object, and perhaps some that follow it.
    fn free_from(&mut self, proc: Proc, family: usize, start: u32) {
        let mut end = start + 1;
        while self.rng.bool()
            && let next = (Task::Free { family, serial: end })
            && let Some(place) = self.tasks.iter().position(|&task| task == (proc, next))
            && self.is_ready(proc, next)
        {
            self.tasks.swap_remove(place);
            end += 1;
        }
        self.submit(proc, freed(span(family as u64, start..end), &self.families[family].members));
    }

    fn submit(&mut self, proc: Proc, submission: Submission) {
        self.oracle.submitted(proc, &submission);
        self.network.submit(proc, submission);
    }
}
