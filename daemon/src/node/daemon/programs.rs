//! Going from one MPI program to the next, when a wrapper runs several in turn.
//!
//! ```text
//! daemon                                         head
//!   a rank wants to attach again              ->
//!                                             <-  vacate, to all daemons
//!   all ranks have left: the draft's address  ->
//!                                             <-  every node's address, once all live ones have sent theirs
//! ```
//!
//! The ranks that have come early wait in `MPI_Init` meanwhile.

use std::{io, mem};

use mio::event::Event;

use super::Daemon;
use crate::fabric::Address;
use crate::job::{Report, Stage};
use crate::node::carrier::Request;
use crate::node::rank::{Rank, Turn};
use crate::node::world::Draft;

/// How far the next program has come.
#[derive(Default)]
pub enum Next {
    #[default]
    Unwanted,
    /// A rank waits for it, and may yet be found to have died in the last.
    Wanted,
    Requested,
    Vacating,
    Drafted(Box<Draft>, Option<Vec<Address>>),
}

impl Next {
    pub fn want(&mut self) {
        if matches!(self, Next::Unwanted) {
            *self = Next::Wanted;
        }
    }

    pub fn vacate(&mut self) {
        *self = Next::Vacating;
    }

    pub fn introduce(&mut self, addresses: Vec<Address>) {
        if let Next::Drafted(_, peers) = self {
            *peers = Some(addresses);
        }
    }

    /// See [`Draft::notify`].
    pub fn notify(&mut self, event: &Event) -> bool {
        if let Next::Drafted(draft, _) = self { draft.notify(event) } else { false }
    }

    /// Whether it can take a step.
    pub fn is_due(&self, ranks: &[Rank]) -> bool {
        match self {
            Next::Unwanted | Next::Requested => false,
            Next::Wanted => {
                ranks.iter().any(|rank| rank.next.is_some() && rank.turn == Turn::Left(Stage::Finalized))
            }
            // One that has died in the program may have a wrapper that is yet to be killed.
            Next::Vacating => ranks.iter().all(|rank| match rank.turn {
                Turn::Left(stage) => stage == Stage::Finalized || rank.end().is_some(),
                _ => false,
            }),
            Next::Drafted(_, peers) => peers.is_some(),
        }
    }
}

impl Daemon<'_> {
    pub(super) fn advance_programs(&mut self) -> io::Result<()> {
        if !self.next.is_due(&self.ranks) {
            return Ok(());
        }
        match mem::take(&mut self.next) {
            Next::Drafted(draft, peers) => self.start_next(*draft, &peers.unwrap_or_default())?,
            Next::Vacating => {
                let draft = Draft::new(self.world.terms.next(), self.registry)?;
                self.report(&Report::Vacant(draft.address.clone()));
                self.next = Next::Drafted(Box::new(draft), None);
            }
            _ => {
                self.report(&Report::NextProgram);
                self.next = Next::Requested;
            }
        }
        Ok(())
    }

    fn start_next(&mut self, draft: Draft, peers: &[Address]) -> io::Result<()> {
        self.take_leave();
        self.world = draft.start(peers, self.registry)?;
        self.census.follow(&self.world);
        self.buried.iter().for_each(|&node| self.world.service.request(Request::Bury(node)));
        for local in 0..self.ranks.len() {
            let rank = &mut self.ranks[local];
            rank.turn = Turn::Expected;
            if let Some(caller) = rank.next.take() {
                self.admit(local, caller);
            } else if rank.end().is_some() {
                // In a fault-tolerant job, it is a dead rank of this program too.
                rank.turn = Turn::Leaving;
                self.world
                    .service
                    .request(Request::Detach { proc: self.world.proc(local), has_failed: true });
                if !self.world.terms.fault_tolerant {
                    let rank = self.world.rank_number(local);
                    let cause = format!("rank {rank} has ended, and other ranks start another MPI program");
                    self.report(&Report::Failed { status: 1, cause });
                }
            }
        }
        Ok(())
    }
}
