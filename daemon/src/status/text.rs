//! The overview as a person reads it.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::overview::{
    JobStatus, NodeStatus, Operation, Operations, Overview, RankDetails, RankState, RankStatus, ranges,
};

/// A user's text, which must not steer the terminal or start a line.
struct Plain<'a>(&'a str);

impl Display for Plain<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|char| if char.is_control() { char.escape_debug().fmt(out) } else { char.fmt(out) })
    }
}

struct Seconds(f64);

impl Display for Seconds {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.0 as u64 {
            ..60 => write!(out, "{:.1} s", self.0),
            whole @ ..3600 => write!(out, "{} min {} s", whole / 60, whole % 60),
            whole => write!(out, "{} h {} min", whole / 3600, whole / 60 % 60),
        }
    }
}

fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Display for Overview {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for daemon in &self.standing {
            let (pid, socket) = (daemon.pid, Plain(&daemon.socket));
            let (jobs, peers) = (count(daemon.jobs as u64, "job"), count(daemon.peers as u64, "peer"));
            let draining = if daemon.is_draining { ", draining" } else { "" };
            writeln!(
                out,
                "standing daemon {pid} at {socket}: {jobs} now, {} so far, {peers}{draining}",
                daemon.jobs_served
            )?;
        }
        if self.jobs.is_empty() {
            writeln!(out, "no jobs")?;
        }
        for (place, job) in self.jobs.iter().enumerate() {
            write!(out, "{}{job}", if place + self.standing.len() > 0 { "\n" } else { "" })?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", Plain(warning)))
    }
}

impl Display for JobStatus {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "job {}: {}", self.id, Plain(&self.program))?;
        let (ranks, nodes, age) =
            (count(self.size, "rank"), count(self.node_count, "node"), Seconds(self.seconds));
        let tolerant = if self.fault_tolerant { ", fault tolerant" } else { "" };
        let (deaths, revokes) = (count(self.deaths, "death"), count(self.revokes, "revoke"));
        writeln!(out, "  {ranks} on {nodes}{tolerant}, running for {age}, {deaths}, {revokes}")?;
        self.nodes.iter().try_for_each(|node| writeln!(out, "  {node}"))?;
        let is_unseen = |number: &u32| self.nodes.binary_search_by_key(number, |node| node.node).is_err();
        let unseen: Vec<_> = (0..self.node_count).filter(is_unseen).collect();
        if !unseen.is_empty() {
            let nodes = if unseen.len() == 1 { "node" } else { "nodes" };
            writeln!(
                out,
                "  no word from {nodes} {}: dead, stuck, or seen only where mpiexec runs",
                ranges(&unseen)
            )?;
        }
        writeln!(out, "  RANK NODE      PID COMMS  WINS FILES PENDING  STATE")?;
        self.ranks.iter().try_for_each(|rank| writeln!(out, "{rank}"))?;
        let mut with_lanes = self.ranks.iter().filter(|rank| !rank.lanes.is_empty()).peekable();
        if with_lanes.peek().is_some() {
            writeln!(out, "  RANK HAS DIRECT LANES TO")?;
        }
        with_lanes.try_for_each(|rank| writeln!(out, "{:6} {}", rank.rank, rank.lanes))
    }
}

impl Display for NodeStatus {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "node {} on {}, daemon {}", self.node, Plain(&self.host), self.daemon)?;
        self.standing_daemon.iter().try_for_each(|pid| write!(out, " with standing daemon {pid}"))?;
        let [shared, local, sent, received] =
            [self.shared_bytes, self.local_bytes, self.sent.bytes, self.received.bytes].map(ByteSize);
        write!(out, ": {shared} shared, {local} moved within, {sent} sent, {received} received")
    }
}

impl Display for RankStatus {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let cell = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
        let of = |count: fn(&RankDetails) -> u64| cell(self.details.as_ref().map(count));
        let (comms, windows) = (of(|details| details.communicators), of(|details| details.windows));
        let (files, pending) = (of(|details| details.files), of(|details| details.pending.count));
        let (rank, node, pid) = (self.rank, self.node, cell(self.pid.map(u64::from)));
        let counts = format!("{rank:6} {node:4} {pid:>8} {comms:>5} {windows:>5} {files:>5} {pending:>7}  ");
        let next_line = format!("\n{:1$}", "", counts.len());
        out.write_str(&counts)?;
        match (&self.details, &self.end, self.state) {
            (Some(details), _, RankState::Waiting) => {
                let waits = details.waits.iter().map(|wait| {
                    format!("has waited {} in {}", Seconds(wait.seconds), list(&wait.on, &next_line))
                });
                out.write_str(&waits.collect::<Vec<_>>().join(&next_line))
            }
            (Some(RankDetails { pending, .. }), ..) if pending.count > 0 => {
                write!(out, "running, with {}", list(pending, &next_line))
            }
            (_, Some(end), state) => write!(out, "{}: it {}", <&str>::from(state), Plain(end)),
            (.., RankState::Starting) => out.write_str("has not initialized MPI"),
            (.., RankState::Stopped) => out.write_str("stopped by a signal or a debugger"),
            (.., RankState::Silent) => out.write_str("did not answer in time"),
            (.., state) => out.write_str(state.into()),
        }
    }
}

fn list(all: &Operations, next_line: &str) -> String {
    let more = all.count.saturating_sub(all.operations.len() as u64);
    let rest = (more > 0 || all.count == 0).then(|| count(more, "more operation"));
    let parts: Vec<_> = all.operations.iter().map(Operation::to_string).chain(rest).collect();
    parts.join(&format!("{next_line}  and "))
}

impl Display for Operation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        Plain(&self.what).fmt(out)?;
        self.tag.iter().try_for_each(|tag| write!(out, " (tag {tag})"))?;
        self.on.iter().try_for_each(|object| write!(out, " on {}", Plain(object)))?;
        match (self.peers.as_str(), self.peers.contains([',', '-']), self.any_peer) {
            ("", ..) => Ok(()),
            (peer, false, _) => write!(out, " for rank {peer}"),
            (peers, true, false) => write!(out, " for ranks {peers}"),
            (peers, true, true) => write!(out, " for any of ranks {peers}"),
        }
    }
}
