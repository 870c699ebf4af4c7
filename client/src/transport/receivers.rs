//! The receiving ends of all transports, and the ring of control messages from the daemon.

use outrigger_proto::control::Completion;
use outrigger_proto::shm::{Inbox, LocalRank, Record};

use super::relay::InboundRing;
use super::remote::Remote;
use super::shm::{NeighbourRings, SharedMemory};
use super::{Sink, Transport};
use crate::base::process::{Process, corrupt};

pub(crate) struct Receivers {
    process: &'static Process,
    neighbours: NeighbourRings,
    inbound: InboundRing,
    inbox: Inbox,
}

impl Receivers {
    pub fn new(process: &'static Process) -> Receivers {
        Receivers {
            process,
            neighbours: NeighbourRings::new(process),
            inbound: InboundRing::new(process),
            inbox: Inbox::unlimited(process.block.completion_ring().reader().expect("a ring has one reader")),
        }
    }

    /// Hands `sink` up to `budget` records from each sender. True if there were any. After an
    /// [alert](super::Alerts) it reads all that neighbours have sent, as the reason may lie behind any number of messages.
    #[inline(always)]
    pub fn poll(&mut self, budget: usize, is_alerted: bool, sink: &mut impl Sink) -> bool {
        if is_alerted {
            self.neighbours.find_senders();
        }
        SharedMemory::poll(&mut self.neighbours, if is_alerted { usize::MAX } else { budget }, sink)
            | Remote::poll(&mut self.inbound, budget, sink)
    }

    /// Whether a neighbour's ring is empty. `None` if it has never sent anything.
    #[inline(always)]
    pub fn is_empty(&self, neighbour: LocalRank) -> Option<bool> {
        self.neighbours.is_empty(neighbour)
    }

    /// Shows `take` a neighbour's next record, and leaves it there if that returns `None`. If it `must_spin`, it first
    /// waits some microseconds for one.
    #[inline(always)]
    pub fn take_next_if<T>(
        &mut self,
        neighbour: LocalRank,
        must_spin: bool,
        take: impl FnOnce(Record<'_>) -> Option<T>,
    ) -> Option<T> {
        self.neighbours.take_next_if(neighbour, must_spin, take)
    }

    /// Lets go of the ring from a dead neighbour. False while one of its messages lies in its slots.
    pub fn forget(&mut self, neighbour: LocalRank) -> bool {
        let is_free = !self.neighbours.has_loans(neighbour);
        if is_free {
            self.neighbours.forget(neighbour);
        }
        is_free
    }

    /// Whether the daemon has a control message for this rank.
    #[inline(always)]
    pub fn has_completion(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn next_completion(&mut self) -> Option<Completion> {
        self.inbox.receive().unwrap_or_else(|how| corrupt(how))
    }

    /// Wakes the daemon if it has found its ring of control messages full.
    #[inline(always)]
    pub fn wake_stalled_daemon(&self) {
        if self.inbox.take_stalled() {
            self.process.wake_daemon();
        }
    }

    /// From now on, records may come from other jobs.
    pub fn open_relay(&mut self) {
        self.inbound.open();
    }
}
