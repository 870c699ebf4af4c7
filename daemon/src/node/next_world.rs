//! How far this node has come toward the next MPI program that its ranks' wrappers run.

use mio::event::Event;

use super::rank::{Attachment, Rank};
use super::world::PendingWorld;
use crate::job::Stage;
use crate::lanes::NodeAddress;

/// The steps toward the next program, in order.
#[derive(Default)]
pub enum NextWorld {
    #[default]
    Unwanted,
    /// A rank wants to attach again. The head is not told yet, as the rank may turn out to have died in the
    /// last program.
    Wanted,
    /// The head has been told.
    Requested,
    /// The head has ordered it, and ranks are still leaving the present program.
    Leaving,
    /// The new world is ready, and waits for the addresses of all nodes.
    Prepared(Box<PendingWorld>, Option<Vec<NodeAddress>>),
}

impl NextWorld {
    pub fn want(&mut self) {
        if matches!(self, NextWorld::Unwanted) {
            *self = NextWorld::Wanted;
        }
    }

    pub fn prepare(&mut self) {
        *self = NextWorld::Leaving;
    }

    pub fn introduce(&mut self, addresses: Vec<NodeAddress>) {
        if let NextWorld::Prepared(_, peers) = self {
            *peers = Some(addresses);
        }
    }

    /// See [`PendingWorld::notify`].
    pub fn notify(&mut self, event: &Event) -> bool {
        if let NextWorld::Prepared(pending, _) = self { pending.notify(event) } else { false }
    }

    /// Whether it can take a step.
    pub fn is_due(&self, ranks: &[Rank]) -> bool {
        match self {
            NextWorld::Unwanted | NextWorld::Requested => false,
            NextWorld::Wanted => ranks
                .iter()
                .any(|rank| rank.next.is_some() && rank.attachment == Attachment::Left(Stage::Finalized)),
            // One that has died in the program may have a wrapper that is yet to be killed.
            NextWorld::Leaving => ranks.iter().all(|rank| match rank.attachment {
                Attachment::Left(stage) => stage == Stage::Finalized || rank.end().is_some(),
                _ => false,
            }),
            NextWorld::Prepared(_, peers) => peers.is_some(),
        }
    }
}
