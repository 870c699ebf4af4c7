//! Joins the daemons' answers, job by job. The fields of these types are those of `--json`, so they must keep
//! their names.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use outrigger_proto::snapshot::{self, Activity, Awaits, Counters, Difference, Ordinal, Sample, Snapshot};
use outrigger_proto::stack::CodeAddress;
use outrigger_proto::{Members, Node, Placement, Proc};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::query::Gathered;
use super::rank_set::{Peers, RankSet};
use super::socket::{StandingSnapshot, StatusAnswer};
use super::sources::{CallStack, Sources};
use crate::job::{CheckpointUsage, Condition, NodeSnapshot, RankSnapshot};
use crate::lanes::{Counts, JobId};
use crate::symbols::SourceLocation;

#[derive(Serialize)]
pub struct Overview {
    pub standing: Vec<StandingSnapshot>,
    pub jobs: Vec<JobStatus>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct JobStatus {
    pub id: String,
    pub program: String,
    pub size: u32,
    pub node_count: u32,
    pub fault_tolerant: bool,
    pub seconds: f64,
    pub deaths: u64,
    /// The most objects that any rank has had revoked.
    pub revokes: u64,
    pub diagnosis: Vec<Finding>,
    /// The nodes that have answered.
    pub nodes: Vec<NodeStatus>,
    pub ranks: Vec<RankStatus>,
}

/// One reason why a job may be stuck.
#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// The ranks to look at.
    pub ranks: RankSet,
    pub summary: String,
    /// What those involved are doing.
    pub details: Vec<String>,
}

#[derive(Serialize)]
pub struct NodeStatus {
    pub node: u32,
    pub host: String,
    pub daemon: u32,
    pub standing_daemon: Option<u32>,
    pub shared_bytes: u64,
    pub local_bytes: u64,
    pub sent: Counts,
    pub received: Counts,
    pub checkpoints: CheckpointUsage,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&str")]
pub enum RankState {
    Starting,
    Running,
    Waiting,
    Stopped,
    Silent,
    Finished,
    Dead,
}

impl RankState {
    pub const ALL: [RankState; 7] = {
        use RankState::*;
        [Starting, Running, Waiting, Stopped, Silent, Finished, Dead]
    };
}

impl From<RankState> for &str {
    fn from(state: RankState) -> &'static str {
        ["starting", "running", "waiting", "stopped", "silent", "finished", "dead"][state as usize]
    }
}

#[derive(Serialize)]
pub struct RankStatus {
    pub rank: u32,
    pub node: u32,
    pub pid: Option<u32>,
    pub state: RankState,
    /// How it has ended.
    pub end: Option<String>,
    /// The ranks to which it has direct lanes.
    pub lanes: RankSet,
    /// Only a rank that has answered has these.
    #[serde(flatten)]
    pub details: Option<RankDetails>,
}

#[derive(Serialize)]
pub struct RankDetails {
    pub communicators: u64,
    pub windows: u64,
    pub files: u64,
    pub revoked: u64,
    pub pending: Operations,
    pub waits: Vec<Wait>,
    pub polls: Vec<Wait>,
    pub unexpected: u64,
    pub unexpected_bytes: u64,
    /// For how many seconds its waits have had nothing to do.
    #[serde(skip)]
    pub quiet: f64,
    /// These three are as in the [`Snapshot`].
    #[serde(skip)]
    pub counters: Vec<(u64, Counters)>,
    #[serde(skip)]
    pub is_computing: bool,
    #[serde(skip)]
    pub may_be_woken: bool,
    /// Those of the threads that neither wait nor poll, each with the number of threads that share it.
    #[serde(skip)]
    pub stacks: Vec<(u32, Rc<CallStack>)>,
}

#[derive(Serialize)]
pub struct Wait {
    /// In seconds since 1970.
    pub since: f64,
    pub seconds: f64,
    #[serde(flatten)]
    pub on: Operations,
    /// Where the program has called MPI.
    pub site: Option<WaitSite>,
    #[serde(skip)]
    pub is_any: bool,
    #[serde(skip)]
    pub stack: Rc<CallStack>,
}

#[derive(Serialize)]
pub struct WaitSite {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub object: String,
    pub address: u64,
}

impl WaitSite {
    fn of(SourceLocation { function, line, object, address }: &SourceLocation) -> WaitSite {
        let ((file, line), object) = (line.clone().unzip(), object.to_string_lossy().into_owned());
        WaitSite { function: function.clone(), file, line, object, address: *address }
    }
}

#[derive(Serialize)]
pub struct Operations {
    pub count: u64,
    /// The first few.
    pub operations: Vec<Operation>,
}

#[derive(Serialize)]
pub struct Operation {
    pub what: String,
    pub on: Option<String>,
    pub peers: Peers,
    pub any_peer: bool,
    pub tag: Option<i32>,
    #[serde(skip)]
    pub bytes: Option<u64>,
    /// [`Awaits::Other`] if it has a peer in another job.
    #[serde(skip)]
    pub awaits: Awaits,
    #[serde(skip)]
    pub near_miss: Option<Unmatched>,
    #[serde(skip)]
    pub collective: Option<Participation>,
}

/// As a [`snapshot::NearMiss`], from a rank of the job.
pub struct Unmatched {
    pub differs: Difference,
    pub on: String,
    pub from: u32,
    pub tag: i32,
    pub bytes: u64,
}

/// As a [`snapshot::Collective`], among the ranks of the job.
pub struct Participation {
    pub object: u64,
    pub members: Rc<RankSet>,
    pub ordinal: Ordinal,
}

fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).unwrap_or_default().as_millis() as f64 / 1e3
}

impl Overview {
    /// Without `sources`, no stack is read. No job has a diagnosis yet.
    pub fn of(Gathered { answers, mut warnings }: Gathered, mut sources: Option<&mut Sources>) -> Overview {
        let (mut standing, mut parts) = (Vec::new(), BTreeMap::<JobId, BTreeMap<Node, NodeSnapshot>>::new());
        for answer in answers {
            match answer {
                StatusAnswer::Standing(daemon) => standing.push(daemon),
                // A node may answer both by itself and through its head.
                StatusAnswer::Node(part) => drop(parts.entry(part.job).or_default().insert(part.node, *part)),
            }
        }
        for (job, parts) in &mut parts {
            match parts.values().find(|part| !part.is_abridged).map(|part| part.placement.clone()) {
                Some(whole) => parts
                    .values_mut()
                    .filter(|part| part.is_abridged)
                    .for_each(|part| part.placement = whole.clone()),
                None => warnings.push(format!(
                    "the first nodes of job {job} are silent, so its ranks are numbered host by host"
                )),
            }
        }
        standing.sort_by(|one, other| one.socket.cmp(&other.socket));
        let job = |parts: BTreeMap<_, _>| {
            JobStatus::of(&Vec::from_iter(parts.into_values()), sources.as_deref_mut())
        };
        let mut jobs: Vec<_> = parts.into_values().map(job).collect();
        jobs.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        Overview { standing, jobs, warnings }
    }
}

fn ranks_of(part: &NodeSnapshot) -> impl Iterator<Item = (Proc, &RankSnapshot)> {
    part.ranks.iter().map(|facts| (facts.proc, facts))
}

impl JobStatus {
    /// There is at least one part.
    fn of(parts: &[NodeSnapshot], sources: Option<&mut Sources>) -> JobStatus {
        let snapshots = || {
            parts.iter().flat_map(ranks_of).filter_map(|(proc, facts)| match &facts.condition {
                Condition::Answered(snapshot) => Some((proc, &**snapshot)),
                _ => None,
            })
        };
        let mut entered = FxHashMap::<u64, FxHashSet<Proc>>::default();
        for (proc, Snapshot { waits, polls, pending, .. }) in snapshots() {
            let activities = waits.iter().chain(polls).flat_map(|wait| &wait.on.first).chain(&pending.first);
            activities
                .filter_map(|activity| activity.exchange)
                .for_each(|key| _ = entered.entry(key).or_default().insert(proc));
        }
        let mut reader =
            SnapshotReader { placement: &parts[0].placement, entered, sets: FxHashMap::default(), sources };
        let mut ranks = Vec::new();
        for part in parts {
            ranks.extend(ranks_of(part).map(|(proc, facts)| reader.rank(proc, facts, part)));
        }
        let dead = ranks.iter().filter(|rank| rank.state == RankState::Dead).count() as u64;
        // A replacement stands for the dead processes that had its rank.
        ranks.sort_by_key(|rank| (rank.rank, rank.state == RankState::Dead));
        ranks.dedup_by_key(|rank| rank.rank);
        let node = |part: &NodeSnapshot| NodeStatus {
            node: part.node.0,
            host: part.host.clone(),
            daemon: part.pid,
            standing_daemon: part.standing,
            shared_bytes: part.shared_bytes,
            local_bytes: part.local_bytes,
            sent: part.sent,
            received: part.received,
            checkpoints: part.checkpoints,
        };
        let first = &parts[0];
        JobStatus {
            id: first.job.to_string(),
            program: first.program.clone(),
            size: first.placement.procs(),
            node_count: first.placement.nodes(),
            fault_tolerant: first.fault_tolerant,
            seconds: seconds(first.started, first.taken),
            deaths: snapshots().map(|(_, snapshot)| snapshot.deaths).fold(dead, u64::max),
            revokes: snapshots().map(|(_, snapshot)| snapshot.revoked).fold(0, u64::max),
            diagnosis: Vec::new(),
            nodes: parts.iter().map(node).collect(),
            ranks,
        }
    }

    /// `None` if its node has not answered.
    pub fn rank(&self, number: u32) -> Option<&RankStatus> {
        self.ranks.binary_search_by_key(&number, |rank| rank.rank).ok().map(|index| &self.ranks[index])
    }

    pub fn host_of(&self, rank: &RankStatus) -> &str {
        self.nodes
            .binary_search_by_key(&rank.node, |node| node.node)
            .map_or("", |index| &self.nodes[index].host)
    }
}

/// Turns the snapshots of a job's processes into the statuses of its ranks.
struct SnapshotReader<'a> {
    placement: &'a Placement,
    /// For each exchange, the processes that are seen to be in it.
    entered: FxHashMap<u64, FxHashSet<Proc>>,
    /// All ranks that name the same processes share one set, so that a wide job takes no quadratic time.
    sets: FxHashMap<(&'a Members, Option<u64>), Rc<RankSet>>,
    sources: Option<&'a mut Sources>,
}

impl<'a> SnapshotReader<'a> {
    fn rank(&mut self, proc: Proc, facts: &'a RankSnapshot, part: &NodeSnapshot) -> RankStatus {
        let (placement, rank) = (&part.placement, part.placement.rank_of(proc));
        let (state, end, details) = match &facts.condition {
            Condition::Unattached => (RankState::Starting, None, None),
            Condition::Stopped => (RankState::Stopped, None, None),
            Condition::Silent => (RankState::Silent, None, None),
            Condition::Finalized => (RankState::Finished, Some("has finalized MPI".into()), None),
            Condition::Ended(end) if end.is_death() => (RankState::Dead, Some(end.to_string()), None),
            Condition::Ended(end) => (RankState::Finished, Some(end.to_string()), None),
            Condition::Answered(snapshot) => {
                let state = if snapshot.waits.is_empty() { RankState::Running } else { RankState::Waiting };
                (state, None, Some(self.details(rank, snapshot, part.taken)))
            }
        };
        let lanes = facts.lanes.iter().map(|&peer| placement.rank_of(peer)).collect();
        RankStatus { rank, node: part.node.0, pid: facts.pid, state, end, lanes, details }
    }

    fn details(&mut self, rank: u32, snapshot: &'a Snapshot, now: SystemTime) -> RankDetails {
        let [waits, polls] = [&snapshot.waits, &snapshot.polls].map(|waits| {
            let wait = |wait: &'a snapshot::Wait| {
                let stack = self.stack(snapshot, &wait.stack);
                Wait {
                    since: seconds(UNIX_EPOCH, wait.since),
                    seconds: seconds(wait.since, now),
                    on: self.operations(rank, &wait.on),
                    site: stack.call_site().map(WaitSite::of),
                    is_any: wait.is_any,
                    stack,
                }
            };
            waits.iter().map(wait).collect()
        });
        RankDetails {
            communicators: snapshot.communicators,
            windows: snapshot.windows,
            files: snapshot.files,
            revoked: snapshot.revoked,
            pending: self.operations(rank, &snapshot.pending),
            waits,
            polls,
            unexpected: snapshot.unexpected,
            unexpected_bytes: snapshot.unexpected_bytes,
            quiet: snapshot.quiet_since.map_or(0.0, |since| seconds(since, now)),
            counters: snapshot.counters.clone(),
            is_computing: snapshot.is_computing,
            may_be_woken: snapshot.may_be_woken,
            stacks: snapshot
                .stacks
                .iter()
                .map(|(count, frames)| (*count, self.stack(snapshot, frames)))
                .collect(),
        }
    }

    fn stack(&mut self, snapshot: &Snapshot, frames: &[CodeAddress]) -> Rc<CallStack> {
        let read = |sources: &mut &mut Sources| sources.call_stack(&snapshot.code, snapshot.library, frames);
        self.sources.as_mut().map(read).unwrap_or_default()
    }

    fn operations(&mut self, rank: u32, sample: &'a Sample<Activity>) -> Operations {
        let operations = sample.first.iter().map(|activity| self.operation(rank, activity)).collect();
        Operations { count: sample.count, operations }
    }

    fn operation(&mut self, rank: u32, activity: &'a Activity) -> Operation {
        let (job, hull) = (self.placement.range(), activity.peers.hull());
        let is_in_job = job.start <= hull.start && hull.end <= job.end;
        let near_miss = activity.near_miss.as_ref().filter(|miss| self.placement.contains(miss.from));
        Operation {
            what: activity.what.clone(),
            on: activity.object.clone(),
            peers: Peers {
                all: self.set(&activity.peers, activity.exchange),
                except: activity.is_wildcard.then_some(rank),
            },
            any_peer: activity.is_wildcard,
            tag: activity.tag,
            bytes: activity.bytes,
            awaits: if is_in_job { activity.awaits } else { Awaits::Other },
            near_miss: near_miss.map(|miss| Unmatched {
                differs: miss.differs,
                on: miss.object.clone(),
                from: self.placement.rank_of(miss.from),
                tag: miss.tag,
                bytes: miss.bytes,
            }),
            collective: activity.collective.as_ref().map(|collective| Participation {
                object: collective.object,
                members: self.set(&collective.members, None),
                ordinal: collective.ordinal,
            }),
        }
    }

    /// The ranks of those `members` that are in the job, and are not seen to have entered the `exchange`.
    fn set(&mut self, members: &'a Members, exchange: Option<u64>) -> Rc<RankSet> {
        let present = exchange.and_then(|key| self.entered.get(&key));
        let absent = |proc: &Proc| !present.is_some_and(|present| present.contains(proc));
        let ranks =
            || members.within(self.placement.range()).filter(absent).map(|proc| self.placement.rank_of(proc));
        self.sets.entry((members, exchange)).or_insert_with(|| Rc::new(ranks().collect())).clone()
    }
}
