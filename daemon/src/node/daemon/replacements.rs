//! The daemon's part in a repair: it finds each replacement a seat, starts it, and kills it if the repair fails.

use std::collections::VecDeque;
use std::time::Instant;

use outrigger_proto::restart::{RepairRequest, Restart, Verdict};
use outrigger_proto::shm::LocalRank;
use outrigger_proto::{Id, Proc};

use super::Daemon;
use crate::error::explain;
use crate::job::Report;
use crate::os::Cpus;
use crate::relay::RelayRequest;

#[derive(Default)]
pub struct Replacements {
    /// Those that have no seat yet, each with its CPUs and the time at which it stops waiting.
    waiting: VecDeque<(Restart, Cpus, Instant)>,
    /// The dead replacements whose seats are vacant.
    vacated: Vec<Proc>,
}

impl Replacements {
    pub fn note_vacancy(&mut self, dead: Proc) {
        self.vacated.push(dead);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|&(.., deadline)| deadline)
    }
}

impl Daemon<'_> {
    pub(super) fn request_repair(&mut self, request: Box<RepairRequest>) {
        // Every daemon decides this alike.
        match self.world.spec.number {
            0 => self.report(&Report::Repair(request)),
            _ => {
                let cause =
                    "a replacement would start its wrapper anew, which has run another MPI program before";
                self.world.relay.request(RelayRequest::Verdict(request.refuse(cause.into())));
            }
        }
    }

    /// A seat may be about to become vacant, so it waits for one for as long as a node may be silent.
    pub(super) fn replace(&mut self, restart: Restart, cpus: Cpus) {
        self.replacements.waiting.push_back((
            restart,
            cpus,
            Instant::now() + self.world.spec.relay_spec.timeouts.lease,
        ));
        self.start_replacements();
    }

    pub(super) fn start_replacements(&mut self) {
        while let Some(deadline) = self.replacements.deadline() {
            let number = self.free_number();
            if number.is_none() && Instant::now() < deadline {
                return;
            }
            let (restart, cpus, _) = self.replacements.waiting.pop_front().expect("one waits");
            let full = "it has no room for another replacement; free the communicators, windows and files that have dead members";
            if let Err(cause) =
                number.ok_or(full.into()).and_then(|proc| self.start_replacement(proc, restart, &cpus))
            {
                self.report(&Report::NotReplaced(restart, cause));
            }
        }
    }

    /// The next number of the first seat that is vacant.
    fn free_number(&self) -> Option<Proc> {
        let has_ended = |&&dead: &&Proc| self.ranks[self.world.local(dead)].end().is_some();
        let next = self
            .replacements
            .vacated
            .iter()
            .filter(has_ended)
            .filter_map(|&dead| self.world.procs.successor(dead));
        let used = next.min_by_key(|&proc| self.world.local(proc));
        used.or_else(|| self.world.procs.first_in(LocalRank(self.ranks.len())))
    }

    fn start_replacement(&mut self, proc: Proc, restart: Restart, cpus: &[usize]) -> Result<(), String> {
        let (Some(starter), Some(uplink)) = (&mut self.starter, &mut self.uplink) else {
            return Err("its daemon has not started the ranks".into());
        };
        self.world.spec.placement().note_replacement(proc, restart.original);
        let mut rank =
            starter.start_replacement(proc, cpus, uplink, self.registry).map_err(|error| explain(&error))?;
        rank.restart = Some(restart);
        let (local, originals) = (self.world.local(proc), self.world.procs.originals.len());
        self.profile.iter_mut().for_each(|profile| profile.seat(local, rank.number, self.ranks.get(local)));
        self.replacements.vacated.retain(|&dead| self.world.local(dead) != local);
        if local < self.ranks.len() {
            (self.ranks[local], self.world.replacements[local - originals]) = (rank, proc);
        } else {
            self.ranks.push(rank);
            self.world.replacements.push(proc);
        }
        self.world.relay.request(RelayRequest::Seat(proc));
        Ok(())
    }

    /// Others may send to it from the verdict on, so the head hears of it only once the relay is ready.
    pub(super) fn report_seated(&mut self, proc: Proc) {
        let restart = self.ranks[self.world.local(proc)].restart;
        restart.into_iter().for_each(|restart| self.report(&Report::Replaced(restart, proc)));
    }

    pub(super) fn take_verdict(&mut self, verdict: Verdict) {
        let placement = self.world.spec.placement();
        verdict.replacements().iter().for_each(|it| placement.note_replacement(it.proc, it.original));
        if let Err(cause) = &verdict.outcome {
            self.abandon(verdict.repair, cause);
        }
        self.world.relay.request(RelayRequest::Verdict(verdict));
    }

    fn abandon(&mut self, repair: Id, cause: &str) {
        let started = self.ranks.iter().filter(|rank| rank.restart.is_some_and(|it| it.repair == repair));
        started.for_each(|rank| rank.kill());
        for waiting in std::mem::take(&mut self.replacements.waiting) {
            match waiting.0.repair == repair {
                true => self.report(&Report::NotReplaced(waiting.0, cause.into())),
                false => self.replacements.waiting.push_back(waiting),
            }
        }
    }
}
