//! Puts the daemons' answers together, job by job. These types are the form of `--json`.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use outrigger_proto::snapshot::{self, Sample, Snapshot};
use outrigger_proto::{Members, Node, Proc};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::desk::{Answer, Condition, Part, RankFacts, Standing};
use super::gather::Gathered;
use crate::fabric::{Counts, JobId};

#[derive(Serialize)]
pub struct Picture {
    pub standing: Vec<Standing>,
    pub jobs: Vec<Job>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Job {
    pub id: String,
    pub program: String,
    pub size: u32,
    pub node_count: u32,
    pub fault_tolerant: bool,
    pub seconds: f64,
    pub deaths: u64,
    /// The most objects that any rank has had revoked.
    pub revokes: u64,
    /// Those that have answered.
    pub nodes: Vec<NodeStatus>,
    pub ranks: Vec<Rank>,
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
pub enum State {
    Starting,
    Running,
    Waiting,
    Stopped,
    Silent,
    Finished,
    Dead,
}

impl State {
    pub const ALL: [State; 7] = {
        use State::*;
        [Starting, Running, Waiting, Stopped, Silent, Finished, Dead]
    };
}

impl From<State> for &str {
    fn from(state: State) -> &'static str {
        ["starting", "running", "waiting", "stopped", "silent", "finished", "dead"][state as usize]
    }
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub node: u32,
    pub pid: Option<u32>,
    pub state: State,
    /// How it has ended.
    pub end: Option<String>,
    /// Of a rank that has answered.
    #[serde(flatten)]
    pub inside: Option<Inside>,
}

#[derive(Serialize)]
pub struct Inside {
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

impl Picture {
    pub fn of(Gathered { answers, warnings }: Gathered) -> Picture {
        let (mut standing, mut parts) = (Vec::new(), BTreeMap::<JobId, BTreeMap<Node, Part>>::new());
        for answer in answers {
            match answer {
                Answer::Standing(daemon) => standing.push(daemon),
                // A node may answer both by itself and through its head.
                Answer::Part(part) => drop(parts.entry(part.job).or_default().insert(part.node, *part)),
            }
        }
        standing.sort_by(|one, other| one.socket.cmp(&other.socket));
        let mut jobs: Vec<_> =
            parts.into_values().map(|parts| Job::of(&Vec::from_iter(parts.into_values()))).collect();
        jobs.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        Picture { standing, jobs, warnings }
    }
}

fn ranks_of(part: &Part) -> impl Iterator<Item = (Proc, &RankFacts)> {
    part.placement.procs_on(part.node).map(Proc).zip(&part.ranks)
}

/// For each exchange, the ranks that are seen to be in it.
type Entered = FxHashMap<u64, Members>;

impl Job {
    /// There is at least one part.
    fn of(parts: &[Part]) -> Job {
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
            ranks.extend(ranks_of(part).map(|(proc, facts)| Rank::of(proc, facts, part, &entered)));
        }
        ranks.sort_by_key(|rank| rank.rank);
        let dead = ranks.iter().filter(|rank| rank.state == State::Dead).count() as u64;
        let node = |part: &Part| NodeStatus {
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
        Job {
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

impl Rank {
    fn of(proc: Proc, facts: &RankFacts, part: &Part, entered: &Entered) -> Rank {
        let rank = |state| Rank {
            rank: part.placement.rank_of(proc),
            node: part.node.0,
            pid: facts.pid,
            state,
            end: None,
            inside: None,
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
            Condition::Unattached => rank(State::Starting),
            Condition::Stopped => rank(State::Stopped),
            Condition::Silent => rank(State::Silent),
            Condition::Finalized => Rank { end: Some("has finalized MPI".into()), ..rank(State::Finished) },
            Condition::Ended(end) => Rank {
                end: Some(end.to_string()),
                ..rank(if end.is_death() { State::Dead } else { State::Finished })
            },
            &Condition::Answered(Snapshot {
                communicators,
                windows,
                files,
                revoked,
                ref pending,
                ref waits,
                ..
            }) => Rank {
                inside: Some(Inside {
                    communicators,
                    windows,
                    files,
                    revoked,
                    pending: operations(pending),
                    waits: waits.iter().map(wait).collect(),
                }),
                ..rank(if waits.is_empty() { State::Running } else { State::Waiting })
            },
        }
    }
}

impl Operation {
    fn of(activity: &snapshot::Activity, part: &Part, entered: &Entered) -> Operation {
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
