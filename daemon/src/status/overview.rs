//! Joins the daemons' answers, job by job. The fields of these types are those of `--json`, so they must keep
//! their names.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use outrigger_proto::snapshot::{self, Sample, Snapshot};
use outrigger_proto::{Members, Node, Proc};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::query::Gathered;
use super::socket::{StandingSnapshot, StatusAnswer};
use crate::job::{Condition, NodeSnapshot, RankSnapshot};
use crate::lanes::{Counts, JobId};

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
    /// The nodes that have answered.
    pub nodes: Vec<NodeStatus>,
    pub ranks: Vec<RankStatus>,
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
}

#[derive(Clone, Copy, PartialEq, Serialize)]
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
    /// The ranks to which it has direct lanes, as in "0,4-7".
    pub lanes: String,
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
}

#[derive(Serialize)]
pub struct Wait {
    /// In seconds since 1970.
    pub since: f64,
    pub seconds: f64,
    #[serde(flatten)]
    pub on: Operations,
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
    /// Ranks of the job, as in `0,4-7`.
    pub peers: String,
    pub any_peer: bool,
    pub tag: Option<i32>,
}

fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).unwrap_or_default().as_millis() as f64 / 1e3
}

/// Ascending numbers, as in `0,4-7`.
pub fn ranges(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

impl Overview {
    pub fn of(Gathered { answers, mut warnings }: Gathered) -> Overview {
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
        let mut jobs: Vec<_> =
            parts.into_values().map(|parts| JobStatus::of(&Vec::from_iter(parts.into_values()))).collect();
        jobs.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        Overview { standing, jobs, warnings }
    }
}

fn ranks_of(part: &NodeSnapshot) -> impl Iterator<Item = (Proc, &RankSnapshot)> {
    part.placement.procs_on(part.node).map(Proc).zip(&part.ranks)
}

/// For each exchange, the ranks that are seen to be in it.
type Entered = FxHashMap<u64, Members>;

impl JobStatus {
    /// There is at least one part.
    fn of(parts: &[NodeSnapshot]) -> JobStatus {
        let snapshots = || {
            parts.iter().flat_map(ranks_of).filter_map(|(proc, facts)| match &facts.condition {
                Condition::Answered(snapshot) => Some((proc, snapshot)),
                _ => None,
            })
        };
        let mut entered = Entered::default();
        for (proc, Snapshot { waits, pending, .. }) in snapshots() {
            let activities = waits.iter().flat_map(|wait| &wait.on.first).chain(&pending.first);
            activities
                .filter_map(|activity| activity.exchange)
                .for_each(|key| entered.entry(key).or_default().insert(proc));
        }
        let mut ranks = Vec::new();
        for part in parts {
            ranks.extend(ranks_of(part).map(|(proc, facts)| RankStatus::of(proc, facts, part, &entered)));
        }
        ranks.sort_by_key(|rank| rank.rank);
        let dead = ranks.iter().filter(|rank| rank.state == RankState::Dead).count() as u64;
        let node = |part: &NodeSnapshot| NodeStatus {
            node: part.node.0,
            host: part.host.clone(),
            daemon: part.pid,
            standing_daemon: part.standing,
            shared_bytes: part.shared_bytes,
            local_bytes: part.local_bytes,
            sent: part.sent,
            received: part.received,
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
            nodes: parts.iter().map(node).collect(),
            ranks,
        }
    }
}

impl RankStatus {
    fn of(proc: Proc, facts: &RankSnapshot, part: &NodeSnapshot, entered: &Entered) -> RankStatus {
        let mut lanes: Vec<_> = facts.lanes.iter().map(|&peer| part.placement.rank_of(peer)).collect();
        lanes.sort_unstable();
        let rank = |state| RankStatus {
            lanes: ranges(&lanes),
            rank: part.placement.rank_of(proc),
            node: part.node.0,
            pid: facts.pid,
            state,
            end: None,
            details: None,
        };
        let operations = |sample: &Sample<snapshot::Activity>| Operations {
            count: sample.count,
            operations: sample.first.iter().map(|activity| Operation::of(activity, part, entered)).collect(),
        };
        let wait = |snapshot::Wait { since, on }: &snapshot::Wait| Wait {
            since: seconds(UNIX_EPOCH, *since),
            seconds: seconds(*since, part.taken),
            on: operations(on),
        };
        match &facts.condition {
            Condition::Unattached => rank(RankState::Starting),
            Condition::Stopped => rank(RankState::Stopped),
            Condition::Silent => rank(RankState::Silent),
            Condition::Finalized => {
                RankStatus { end: Some("has finalized MPI".into()), ..rank(RankState::Finished) }
            }
            Condition::Ended(end) => RankStatus {
                end: Some(end.to_string()),
                ..rank(if end.is_death() { RankState::Dead } else { RankState::Finished })
            },
            &Condition::Answered(Snapshot {
                communicators,
                windows,
                files,
                revoked,
                ref pending,
                ref waits,
                ..
            }) => RankStatus {
                details: Some(RankDetails {
                    communicators,
                    windows,
                    files,
                    revoked,
                    pending: operations(pending),
                    waits: waits.iter().map(wait).collect(),
                }),
                ..rank(if waits.is_empty() { RankState::Running } else { RankState::Waiting })
            },
        }
    }
}

impl Operation {
    fn of(activity: &snapshot::Activity, part: &NodeSnapshot, entered: &Entered) -> Operation {
        let present = activity.exchange.and_then(|key| entered.get(&key));
        let peers = activity.peers.within(part.placement.range());
        let absent = peers.filter(|&peer| !present.is_some_and(|present| present.contains(peer)));
        let mut ranks: Vec<_> = absent.map(|peer| part.placement.rank_of(peer)).collect();
        ranks.sort_unstable();
        Operation {
            what: activity.what.clone(),
            on: activity.object.clone(),
            peers: ranges(&ranks),
            any_peer: activity.is_wildcard,
            tag: activity.tag,
        }
    }
}
