//! Carries out what [`Restarts`](outrigger_proto::restart::Restarts) decides.

use std::io;

use outrigger_proto::restart::{RepairRequest, Restart, RestartAction};
use outrigger_proto::{Node, Proc};

use super::Head;
use crate::job::{End, Order};

impl Head {
    pub(super) fn request_repair(&mut self, request: RepairRequest) {
        let obstacle = match () {
            () if self.in_step => {
                Some("only mpiexec can start a replacement, and this job has another launcher")
            }
            () if self.outcome.is_ending() => Some("the job is ending"),
            () => None,
        };
        self.restarts.request(request, obstacle);
    }

    pub(super) fn replaced(&mut self, restart: Restart, proc: Proc) {
        self.restarts.started(restart, proc);
        self.outcome.started(proc);
    }

    pub(super) fn not_replaced(&mut self, node: Node, restart: Restart, cause: &str) {
        let (rank, place) = (self.placement.rank_of(restart.original), self.outcome.place(node));
        self.restarts.failed(node, restart, format!("can't start rank {rank} on {place}: {cause}"));
    }

    pub(super) fn rank_ended(&mut self, proc: Proc, end: End) {
        if self.restarts.ended(proc) {
            let original = self.placement.original_of(proc);
            self.exit_codes.iter_mut().for_each(|codes| codes.ended(original, end.exit.status()));
            self.outcome.ended(proc, end);
        } else {
            self.outcome.forget(proc);
        }
    }

    pub(super) fn advance_repairs(&mut self) -> io::Result<()> {
        for action in self.restarts.take_actions() {
            match action {
                RestartAction::Start(node, restart) => {
                    // Another node's own ranks are bound to its CPUs already.
                    let home = self.placement.node_of(restart.original);
                    let is_free = node == home || self.placement.procs_on(node).is_empty();
                    let place = (restart.original.0 - self.placement.procs_on(home).start) as usize;
                    let cpus = self.daemons[home.0 as usize].rank_cpus.get(place).filter(|_| is_free);
                    self.order_node(node, &Order::Replace(restart, cpus.cloned().unwrap_or_default()));
                }
                RestartAction::Announce(verdict) => {
                    if let Err(cause) = &verdict.outcome {
                        self.say(&format!("a repair has failed: {cause}"))?;
                    }
                    self.order_all(&Order::Verdict(verdict));
                }
            }
        }
        Ok(())
    }
}
