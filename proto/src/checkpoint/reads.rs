//! Probes and loads.
//!
//! A read waits while its name is in a round that has not been applied. So once any node has seen a version, no read
//! that starts later gets an older one.

use std::rc::Rc;

use super::memory::Allocation;
use super::messages::{CheckpointReply, PartId, SaveId};
use super::transfers::Purpose;
use super::{Checkpoints, Requester};
use crate::Proc;

/// The next round may have been proposed already. The one after it gathers the vetoes of all nodes, and the third
/// decides on them.
const ROUNDS_TO_SETTLE: u64 = 3;

pub(super) struct PendingRead {
    pub requester: Requester,
    name: String,
    rank: u32,
    pub room: u64,
    settling: Settling,
    /// The version whose part its holder has turned out not to have.
    pub missed: Option<SaveId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Settling {
    Wanted,
    UntilRound(u64),
    Done,
}

impl PendingRead {
    pub fn new(requester: Requester, name: String, rank: u32, room: u64, settles: bool) -> PendingRead {
        let settling = if settles { Settling::Wanted } else { Settling::Done };
        PendingRead { requester, name, rank, room, settling, missed: None }
    }

    /// A death has wiped out the votes.
    pub fn settle_again(&mut self) {
        if self.settling != Settling::Done {
            self.settling = Settling::Wanted;
        }
    }
}

impl Checkpoints {
    pub(super) fn serve_reads(&mut self) {
        for mut read in std::mem::take(&mut self.reads) {
            match read.settling {
                Settling::Wanted if self.log.is_open => {
                    self.log.votes.wanted_round = self.log.latest.number + ROUNDS_TO_SETTLE;
                    read.settling = Settling::UntilRound(self.log.votes.wanted_round);
                }
                Settling::UntilRound(round) if self.log.applied >= round => read.settling = Settling::Done,
                _ => {}
            }
            if read.settling != Settling::Done || self.log.is_changing(&read.name) {
                self.reads.push(read);
            } else {
                self.serve_read(read);
            }
        }
    }

    fn serve_read(&mut self, read: PendingRead) {
        let Some((save, version)) = self.versions.get(&read.name) else {
            return self.reply(read.requester, CheckpointReply::NoName);
        };
        let id = PartId { save: *save, rank: read.rank };
        if let Some(part) = self.parts.get(&id) {
            return self.lend(&read, Some(part.region.clone()), part.bytes);
        }
        let home = version.homes.iter().find(|(_, ranks)| ranks.contains(Proc(read.rank)));
        match home.map(|(&home, _)| self.nodes.first_live(home)) {
            None => self.reply(read.requester, CheckpointReply::NoRank(version.size)),
            Some(holder) if holder == self.nodes.me || read.missed == Some(id.save) => {
                self.reply(read.requester, CheckpointReply::Lost)
            }
            Some(holder) => self.fetch(holder, id, Purpose::Read(read)),
        }
    }

    pub(super) fn lend(&mut self, read: &PendingRead, region: Option<Rc<Allocation>>, bytes: u64) {
        let region = region.filter(|_| bytes.min(read.room) > 0);
        let address = region.as_ref().map(|region| region.address());
        self.reply(read.requester, CheckpointReply::Found { bytes, region: address });
        self.loans.extend(region.map(|region| (read.requester, (region, bytes))));
    }

    pub(super) fn drop_reads_of(&mut self, proc: Proc) {
        self.reads.retain(|read| read.requester.0 != proc);
        self.stop_fetching(|_, purpose| matches!(purpose, Purpose::Read(read) if read.requester.0 == proc));
        self.actions
            .retain(|action| !matches!(action, super::CheckpointAction::Reply(to, ..) if *to == proc));
    }
}
