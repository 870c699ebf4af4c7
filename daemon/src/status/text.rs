//! The overview as a person reads it.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::lines;
use super::overview::{JobStatus, NodeStatus, Overview, RankDetails, RankStatus};
use super::rank_set::RankSet;
use super::words::{Plain, Seconds, count};

/// More nodes than this are summed up.
const NODE_LINES: usize = 4;
/// The ranks of any further states share a line.
const STATE_LINES: usize = 16;

pub struct Listing<'a> {
    pub overview: &'a Overview,
    /// Whether each node and each rank has a line of its own.
    pub has_each_rank: bool,
}

impl Display for Listing<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Overview { standing, jobs, warnings } = self.overview;
        for daemon in standing {
            let (pid, socket) = (daemon.pid, Plain(&daemon.socket));
            let (jobs, peers) = (count(daemon.jobs as u64, "job"), count(daemon.peers as u64, "peer"));
            let draining = if daemon.is_draining { ", draining" } else { "" };
            writeln!(
                out,
                "standing daemon {pid} at {socket}: {jobs} now, {} so far, {peers}{draining}",
                daemon.jobs_served
            )?;
        }
        if jobs.is_empty() {
            writeln!(out, "no jobs")?;
        }
        for (place, job) in jobs.iter().enumerate() {
            out.write_str(if place + standing.len() > 0 { "\n" } else { "" })?;
            self.write_job(job, out)?;
        }
        warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", Plain(warning)))
    }
}

impl Listing<'_> {
    fn write_job(&self, job: &JobStatus, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "job {}: {}", job.id, Plain(&job.program))?;
        write!(out, "{}", DiagnosisText(job))?;
        let (ranks, nodes, age) =
            (count(job.size, "rank"), count(job.node_count, "node"), Seconds(job.seconds));
        let tolerant = if job.fault_tolerant { ", fault tolerant" } else { "" };
        let (deaths, revokes) = (count(job.deaths, "death"), count(job.revokes, "revoke"));
        writeln!(out, "  {ranks} on {nodes}{tolerant}, running for {age}, {deaths}, {revokes}")?;
        if self.has_each_rank || job.nodes.len() <= NODE_LINES {
            job.nodes.iter().try_for_each(|node| writeln!(out, "  {node}"))?;
        } else {
            let sums = job.nodes.iter().map(bytes_of).fold([0; 4], |sums: [u64; 4], bytes| {
                std::array::from_fn(|index| sums[index].saturating_add(bytes[index]))
            });
            writeln!(out, "  {} together: {}", count(job.nodes.len() as u64, "node"), traffic(sums))?;
        }
        write_checkpoints(job, out)?;
        if !self.has_each_rank {
            return States(job).fmt(out);
        }
        write_unseen(job, out)?;
        writeln!(out, "  RANK NODE      PID COMMS  WINS FILES PENDING  STATE")?;
        job.ranks
            .iter()
            .try_for_each(|rank| writeln!(out, "{}  {}", row(rank), lines::state_of(job, rank)))?;
        let mut with_lanes = job.ranks.iter().filter(|rank| !rank.lanes.is_empty()).peekable();
        if with_lanes.peek().is_some() {
            writeln!(out, "  RANK HAS DIRECT LANES TO")?;
        }
        with_lanes.try_for_each(|rank| writeln!(out, "{:6} {}", rank.rank, rank.lanes))
    }
}

/// A job's diagnosis.
pub struct DiagnosisText<'a>(pub &'a JobStatus);

impl Display for DiagnosisText<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.diagnosis.iter().try_for_each(|finding| {
            writeln!(out, "  * {}", finding.summary)?;
            finding.details.iter().try_for_each(|line| writeln!(out, "      {line}"))
        })
    }
}

/// What all of a job's ranks are doing.
pub struct States<'a>(pub &'a JobStatus);

impl Display for States<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write_unseen(self.0, out)?;
        lines::of(self.0, &self.0.ranks, STATE_LINES).iter().try_for_each(|line| writeln!(out, "  {line}"))
    }
}

fn write_checkpoints(job: &JobStatus, out: &mut Formatter<'_>) -> fmt::Result {
    let fullest = job.nodes.iter().max_by_key(|node| node.checkpoints.bytes);
    let Some(NodeStatus { node, checkpoints: most, .. }) = fullest.filter(|node| node.checkpoints.bytes > 0)
    else {
        return Ok(());
    };
    let (bytes, parts) = job.nodes.iter().fold((0_u64, 0_u64), |(bytes, parts), node| {
        (bytes.saturating_add(node.checkpoints.bytes), parts.saturating_add(node.checkpoints.parts))
    });
    let [bytes, used, limit] = [bytes, most.bytes, most.limit].map(ByteSize);
    writeln!(
        out,
        "  checkpoints: {bytes} for {}; node {node} holds most, {used} of {limit}",
        count(parts, "part")
    )
}

fn write_unseen(job: &JobStatus, out: &mut Formatter<'_>) -> fmt::Result {
    let is_unseen = |number: &u32| job.nodes.binary_search_by_key(number, |node| node.node).is_err();
    let unseen: RankSet = (0..job.node_count).filter(is_unseen).collect();
    if unseen.is_empty() {
        return Ok(());
    }
    let (nodes, numbers) = (unseen.either("node", "nodes"), unseen.brief());
    writeln!(
        out,
        "  no word from {nodes} {numbers}: dead, stuck, or seen only by `outrigger status` where mpiexec runs"
    )
}

fn bytes_of(node: &NodeStatus) -> [u64; 4] {
    [node.shared_bytes, node.local_bytes, node.sent.bytes, node.received.bytes]
}

fn traffic(bytes: [u64; 4]) -> String {
    let [shared, local, sent, received] = bytes.map(ByteSize);
    format!("{shared} shared, {local} moved within, {sent} sent, {received} received")
}

impl Display for NodeStatus {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "node {} on {}, daemon {}", self.node, Plain(&self.host), self.daemon)?;
        self.standing_daemon.iter().try_for_each(|pid| write!(out, " with standing daemon {pid}"))?;
        write!(out, ": {}", traffic(bytes_of(self)))
    }
}

fn row(status: &RankStatus) -> String {
    let cell = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
    let of = |count: fn(&RankDetails) -> u64| cell(status.details.as_ref().map(count));
    let (comms, windows) = (of(|details| details.communicators), of(|details| details.windows));
    let (files, pending) = (of(|details| details.files), of(|details| details.pending.count));
    let (rank, node, pid) = (status.rank, status.node, cell(status.pid.map(u64::from)));
    format!("{rank:6} {node:4} {pid:>8} {comms:>5} {windows:>5} {files:>5} {pending:>7}")
}
