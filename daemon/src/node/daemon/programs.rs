//! Going from one MPI program to the next, when a wrapper runs several in turn.
//!
//! ```text
//! daemon                                         head
//!   a rank wants to attach again              ->
//!                                             <-  prepare, to all daemons
//!   all ranks have left: the new address      ->
//!                                             <-  every node's address, once all live ones have sent theirs
//! ```
//!
//! The ranks that have come early wait in `MPI_Init` meanwhile.

use std::{io, mem};

use super::Daemon;
use crate::job::Report;
use crate::lanes::NodeAddress;
use crate::node::next_world::NextWorld;
use crate::node::rank::Attachment;
use crate::node::world::PendingWorld;
use crate::relay::RelayRequest;

impl Daemon<'_> {
    pub(super) fn advance_programs(&mut self) -> io::Result<()> {
        if !self.next.is_due(&self.ranks) {
            return Ok(());
        }
        match mem::take(&mut self.next) {
            NextWorld::Prepared(pending, peers) => self.start_next(*pending, &peers.unwrap_or_default())?,
            NextWorld::Leaving => {
                let pending = PendingWorld::new(self.world.spec.next(), self.registry)?;
                self.report(&Report::ReadyForNext(pending.address.clone()));
                self.next = NextWorld::Prepared(Box::new(pending), None);
            }
            _ => {
                self.report(&Report::NextProgram);
                self.next = NextWorld::Requested;
            }
        }
        Ok(())
    }

    fn start_next(&mut self, pending: PendingWorld, peers: &[NodeAddress]) -> io::Result<()> {
        self.announce_end();
        self.world = pending.start(peers, self.registry)?;
        self.snapshots.follow(&self.world);
        self.dead_nodes.iter().for_each(|&node| self.world.relay.request(RelayRequest::NodeDead(node)));
        for local in 0..self.world.procs.originals.len() {
            let rank = &mut self.ranks[local];
            rank.attachment = Attachment::Expected;
            if let Some(caller) = rank.next.take() {
                self.admit(local, caller);
            } else if rank.end().is_some() {
                // In a fault-tolerant job, it is a dead rank of this program too.
                rank.attachment = Attachment::Leaving;
                self.world
                    .relay
                    .request(RelayRequest::Detach { proc: self.world.proc(local), has_failed: true });
                if !self.world.spec.fault_tolerant {
                    let rank = self.ranks[local].number;
                    let cause = format!("rank {rank} has ended, and other ranks start another MPI program");
                    self.report(&Report::Failed { status: 1, cause });
                }
            }
        }
        self.take_orders()
    }
}
