//! The relay's part in a repair: it seats replacements, and vacates the seats of those that have died.
//!
//! A neighbour may still read a dead rank's rings, board and pool. So a seat is wiped only once each has released it or
//! has gone, and no device uses its memory.

use std::collections::BTreeSet;

use outrigger_proto::restart::{RepairRequest, Verdict};
use outrigger_proto::shm::LocalRank;
use outrigger_proto::{Id, Proc};

use super::Traffic;
use crate::relay::messages::RelayEvent;
use crate::relay::port::Port;

#[derive(Default)]
pub(super) struct Seats {
    /// The dead replacements that have their seats, each with the neighbours that have yet to release it.
    vacating: Vec<(Proc, BTreeSet<Proc>)>,
    /// Those that have left without dying.
    finished: BTreeSet<Proc>,
    /// The repairs that the head is known to have heard of.
    repairs: BTreeSet<Id>,
}

impl Seats {
    pub fn release(&mut self, by: Proc, dead: Proc) {
        self.vacating
            .iter_mut()
            .filter(|(proc, _)| *proc == dead)
            .for_each(|(_, users)| _ = users.remove(&by));
    }

    pub fn note_finished(&mut self, proc: Proc) {
        self.finished.insert(proc);
        self.vacating.iter_mut().for_each(|(_, users)| _ = users.remove(&proc));
    }
}

impl Traffic {
    /// The seat must be vacant, and no later than the first that has never been used.
    pub fn seat(&mut self, proc: Proc) {
        let seat = LocalRank(self.local(proc));
        // A neighbour's stray write may have spoilt it meanwhile.
        self.memory.segment.vacate(seat);
        self.memory.segment.occupy(seat, proc);
        let port = Port::new(proc, self.memory.segment.block(seat)).expect("the seat is vacant");
        match self.ports.get_mut(seat.0) {
            Some(former) => *former = port,
            None => self.ports.push(port),
        }
        self.seats.vacating.iter_mut().for_each(|(_, users)| _ = users.insert(proc));
        self.server.admit(proc);
        self.protocol.admit(proc);
        self.raise(RelayEvent::Seated(proc));
    }

    pub(super) fn take_repair_request(&mut self, request: Box<RepairRequest>) -> Result<(), String> {
        if !request.is_sound(&self.placement) {
            return Err("a malformed request for a repair".into());
        }
        if self.seats.repairs.insert(request.repair) {
            self.raise(RelayEvent::Repair(request));
        }
        Ok(())
    }

    pub fn take_verdict(&mut self, verdict: &Verdict) {
        verdict.replacements().iter().for_each(|it| self.placement.note_replacement(it.proc, it.original));
        self.seats.repairs.extend(self.procs.among(&verdict.members).next().map(|_| verdict.repair));
        self.protocol.take_verdict(verdict);
    }

    /// All live ranks are being told of this death.
    pub(super) fn note_death(&mut self, dead: Proc) {
        self.ports.iter_mut().for_each(|port| port.quotas.forget(dead));
        self.seats.vacating.iter_mut().for_each(|(_, users)| _ = users.remove(&dead));
        if self.procs.spares.contains(&dead.0) {
            let procs = self.ports.iter().map(|port| port.proc);
            let users =
                procs.filter(|&proc| !self.dead.contains(proc) && !self.seats.finished.contains(&proc));
            self.seats.vacating.push((dead, users.collect()));
        }
    }

    #[inline]
    pub(super) fn vacate_seats(&mut self) {
        if self.seats.vacating.is_empty() {
            return;
        }
        let (pools, procs) = (&self.memory.pools, &self.procs);
        let seat = |proc| procs.seat(proc).expect("it is of this node");
        let is_free =
            |(dead, users): &mut (Proc, BTreeSet<Proc>)| users.is_empty() && pools.is_dead(seat(*dead));
        for (dead, _) in self.seats.vacating.extract_if(.., is_free) {
            self.server.forget(dead);
            pools.forget(seat(dead));
            pools.vacate(seat(dead));
            self.memory.segment.vacate(seat(dead));
            self.events.push_back(RelayEvent::Vacated(dead));
        }
    }
}
