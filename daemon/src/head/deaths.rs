//! The head as the judge of nodes: it grants leases, and tells all daemons of each death in one order.

use std::io;
use std::time::Duration;

use outrigger_proto::detector::{Judge, Renewal, Ruling};
use outrigger_proto::{Node, Proc};
use rustc_hash::FxHashMap;

use super::Head;
use crate::job::{Exit, Order, Stream};
use crate::os::{Pulse, children};
use crate::timeouts::{Ticker, Timeouts};

/// There is one from when the daemons of a job of several nodes have been introduced to each other.
pub struct Court {
    judge: Judge,
    ticker: Ticker,
    timeouts: Timeouts,
    /// How lanes broke, by the node that said so and its peer.
    breaks: FxHashMap<(Node, Node), String>,
    /// Why a daemon is about to exit.
    causes: FxHashMap<Node, String>,
}

impl Court {
    /// A job `has_pulses` if it spans hosts.
    pub fn new(nodes: u32, timeouts: Timeouts, has_pulses: bool) -> Court {
        let ticker = timeouts.ticker();
        let lease = if has_pulses { timeouts.remote_lease() } else { ticker.lease };
        Court {
            judge: Judge::new(nodes, lease).with_patience(timeouts.lane_patience()),
            ticker,
            timeouts,
            breaks: FxHashMap::default(),
            causes: FxHashMap::default(),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.ticker.time_left()
    }

    pub fn lane_broke(&mut self, node: Node, peer: Node, cause: String) {
        self.judge.broken(node, peer);
        self.breaks.entry((node, peer)).or_insert(cause);
    }

    pub fn leaving(&mut self, node: Node, cause: String) {
        self.causes.insert(node, cause);
    }

    pub fn lease_lost(&mut self, node: Node) {
        let cause = || format!("heard nothing from mpiexec for {:?}", self.timeouts.lease);
        self.causes.entry(node).or_insert_with(cause);
    }
}

impl Head {
    pub(super) fn renew(&mut self, node: Node, renewal: &Renewal) {
        if let Some(grant) = self.court.as_mut().and_then(|court| court.judge.renew(node, renewal)) {
            self.order_node(node, &Order::Grant(grant));
        }
    }

    /// Carries out the rulings that are due.
    pub(super) fn hold_court(&mut self) -> io::Result<()> {
        let Some(Court { judge, ticker, .. }) = &mut self.court else { return Ok(()) };
        if !ticker.take_tick() {
            return Ok(());
        }
        for (node, daemon) in (0..).map(Node).zip(&self.daemons) {
            let silence = daemon.pulse.as_ref().filter(|_| judge.is_quiet(node)).and_then(Pulse::silence);
            if silence > Some(Pulse::LAG) {
                judge.out_of_reach(node);
            }
        }
        for ruling in judge.tick() {
            let Some(Court { timeouts, breaks, causes, .. }) = &mut self.court else { break };
            match ruling {
                Ruling::Dead(node) => {
                    causes.entry(node).or_insert_with(|| format!("was silent for {:?}", timeouts.lease));
                    self.daemons[node.0 as usize].pid.into_iter().for_each(children::kill);
                    self.bury(node)?;
                }
                Ruling::Evict { node, peer } => {
                    let how = breaks.get(&(node, peer)).or(breaks.get(&(peer, node)));
                    let how = how.map_or("no answer", String::as_str);
                    causes
                        .insert(node, format!("lost its connection to {} ({how})", self.verdict.place(peer)));
                    self.daemons[node.0 as usize].pulse = None;
                    self.order_node(node, &Order::Evict);
                }
            }
        }
        Ok(())
    }

    /// A daemon has closed its link, which it does by exiting, or has outstayed its lease.
    pub(super) fn bury(&mut self, node: Node) -> io::Result<()> {
        let daemon = &mut self.daemons[node.0 as usize];
        (daemon.link, daemon.pulse) = (None, None);
        let exit = daemon.reap(self.verdict.is_over())?;
        self.daemons_cleaned_up &= exit == Exit::Code(0);
        let cause = self.court.as_mut().and_then(|court| {
            court.judge.closed(node);
            court.causes.remove(&node)
        });
        let cause = cause.unwrap_or_else(|| exit.to_string());
        if self.verdict.is_over() {
            return Ok(());
        }
        for proc in self.placement.procs_on(node).map(Proc) {
            self.output.write(proc, Stream::Stdout, Vec::new())?;
            self.output.write(proc, Stream::Stderr, Vec::new())?;
        }
        // Before the introductions, the others would wait for its address.
        self.verdict.node_died(node, &cause, self.court.is_some());
        if !self.verdict.is_over() {
            self.order_all(&Order::Bury(node));
            self.stop_awaiting(node);
            self.finalized(node);
        }
        Ok(())
    }
}
