//! Saves and deletions, from a member's joining to the decision.
//!
//! A node votes for a member once its part has a second copy, and vetoes the save if the member cancels or dies. A
//! member is told nothing before the decision, so all that are told are told the same.

use std::collections::BTreeMap;

use super::copies::{Part, SecondCopy};
use super::messages::{CheckpointReply, Contribution, FrameBody, PartId, SaveId, SaveVerdict, Tally};
use super::{Breach, Checkpoints, Requester};
use crate::{Members, Proc};

/// A member of an undecided save.
pub(super) struct Voter {
    /// `None` once it is gone.
    requester: Option<Requester>,
    name: String,
    size: u32,
    contribution: Contribution,
    is_cancelled: bool,
    has_voted: bool,
    has_vetoed: bool,
}

impl Voter {
    pub fn depart(&mut self, proc: Proc, has_died: bool) {
        if self.requester.take_if(|(own, _)| *own == proc).is_some() {
            self.is_cancelled |= has_died;
        }
    }

    pub fn vote_again(&mut self) {
        (self.has_voted, self.has_vetoed) = (false, false);
    }
}

fn parts_of(save: SaveId) -> std::ops::RangeInclusive<PartId> {
    PartId { save, rank: 0 }..=PartId { save, rank: u32::MAX }
}

impl Checkpoints {
    pub(super) fn join(
        &mut self,
        requester: Requester,
        name: String,
        id: PartId,
        size: u32,
        contribution: Contribution,
    ) -> Result<(), Breach> {
        if id.rank >= size || size > 1 << 31 || self.voters.contains_key(&id) || self.parts.contains_key(&id)
        {
            return Err(Breach("a rank has joined a save twice, or is no member"));
        }
        let loan = self.loans.remove(&requester);
        if contribution == Contribution::Part {
            let (region, bytes) = loan.ok_or(Breach("a part has no region"))?;
            self.add_part(id, Part::new(name.clone(), self.nodes.me, region, bytes));
        }
        let (requester, is_cancelled, has_voted, has_vetoed) = (Some(requester), false, false, false);
        self.voters
            .insert(id, Voter { requester, name, size, contribution, is_cancelled, has_voted, has_vetoed });
        Ok(())
    }

    pub(super) fn cancel(&mut self, from: Proc, id: PartId) {
        if let Some(voter) = self.voters.get_mut(&id) {
            voter.is_cancelled |= voter.requester.is_some_and(|(proc, _)| proc == from);
        }
    }

    pub(super) fn vote(&mut self) {
        for save in std::mem::take(&mut self.orphans) {
            if !self.log.is_deciding(save) {
                self.log.votes.vetoes.insert(save);
            }
        }
        let mut oldest = BTreeMap::new();
        for (id, voter) in &mut self.voters {
            // A communicator's saves of one name take effect in the order of the calls.
            let is_next = *oldest.entry((id.save.comm, &voter.name)).or_insert(id.save) == id.save;
            if self.log.is_deciding(id.save) {
                continue;
            }
            if voter.is_cancelled && !std::mem::replace(&mut voter.has_vetoed, true) {
                self.log.votes.vetoes.insert(id.save);
            }
            if !is_next || voter.has_voted || voter.is_cancelled {
                continue;
            }
            let verdict = match (voter.contribution, self.parts.get(id).map(|part| part.copy)) {
                (Contribution::Deletion, _) => SaveVerdict::Deleted,
                (_, None | Some(SecondCopy::Refused)) => SaveVerdict::NoRoom,
                (_, Some(SecondCopy::Kept(_) | SecondCopy::Needless)) => SaveVerdict::Saved,
                (_, Some(SecondCopy::Wanted | SecondCopy::Asked(_))) => continue,
            };
            voter.has_voted = true;
            let homes = [(self.nodes.me, Members::one(Proc(id.rank)))].into();
            self.log.votes.add(id.save, Tally { name: voter.name.clone(), size: voter.size, verdict, homes });
        }
    }

    pub(super) fn apply_decided(&mut self) {
        for (save, tally) in
            std::mem::take(&mut self.log.decided).into_iter().flat_map(|round| round.decisions)
        {
            let verdict = tally.as_ref().map_or(SaveVerdict::Aborted, |tally| tally.verdict);
            match tally {
                Some(tally) if verdict <= SaveVerdict::Deleted => self.replace_version(save, tally),
                _ => self.discard_save(save),
            }
            let voters: Vec<_> = self.voters.extract_if(parts_of(save), |_, _| true).collect();
            for requester in voters.into_iter().filter_map(|(_, voter)| voter.requester) {
                self.reply(requester, CheckpointReply::Decided(verdict));
            }
            self.orphans.remove(&save);
            self.ask_again_for_refused_copies();
        }
    }

    fn replace_version(&mut self, save: SaveId, tally: Tally) {
        let (name, is_saved) = (tally.name.clone(), tally.verdict == SaveVerdict::Saved);
        let old = if is_saved {
            self.versions.insert(name.clone(), (save, tally))
        } else {
            self.versions.remove(&name)
        };
        let mut spares = BTreeMap::new();
        if let Some((old, _)) = old {
            self.stop_copying(|id| id.save == old);
            let parts = self.parts.extract_if(parts_of(old), |_, _| true);
            spares.extend(parts.filter(|_| is_saved).map(|(id, part)| (id.rank, part.region)));
        }
        self.budget.set_spares(&name, spares);
    }

    /// A veto may be late, and then has no effect on a version that has been saved.
    fn discard_save(&mut self, save: SaveId) {
        let parts = self.parts.range(parts_of(save)).filter(|(_, part)| !self.is_newest(&part.name, save));
        for id in parts.map(|(&id, _)| id).collect::<Vec<_>>() {
            // The other node may have applied this round before it was asked for the copy.
            if let Some(SecondCopy::Asked(to) | SecondCopy::Kept(to)) =
                self.parts.remove(&id).map(|part| part.copy)
            {
                self.send(to, FrameBody::Discard(id));
            }
        }
    }
}
