//! What the ranks may be told, judged only by what all of them have done and been told, and when.

use outrigger_proto::checkpoint::{CheckpointReply, SaveVerdict};

pub type Time = u64;

/// A save or a deletion. It goes by its place in [`Oracle::saves`], which is also the length of its parts.
pub struct Save {
    pub name: &'static str,
    pub comm: usize,
    pub size: u32,
    pub is_deletion: bool,
    pub started: Time,
    pub verdict: Option<SaveVerdict>,
    /// When a rank first saw that it had taken effect.
    pub seen: Option<Time>,
    /// When a member first cancelled it, or died.
    pub faulted: Option<Time>,
    /// A rank has been shown that it has not taken effect, and never will.
    pub has_failed: bool,
    /// Two nodes have died with no time to restore copies in between.
    pub may_be_lost: bool,
}

#[derive(Clone, Copy)]
pub struct Read {
    pub name: &'static str,
    pub rank: u32,
    pub room: u64,
    pub settles: bool,
    pub started: Time,
}

#[derive(Default)]
pub struct Oracle {
    pub saves: Vec<Save>,
}

pub fn part(save: usize, rank: u32) -> Vec<u8> {
    (0..save).map(|at| (save * 31 + rank as usize * 7 + at) as u8).collect()
}

impl Oracle {
    pub fn decided(&mut self, save: usize, verdict: SaveVerdict, now: Time) {
        let own = &mut self.saves[save];
        assert_eq!(*own.verdict.get_or_insert(verdict), verdict, "members are told different things");
        if verdict <= SaveVerdict::Deleted {
            assert_eq!(verdict == SaveVerdict::Deleted, own.is_deletion);
            self.saw(save, now);
        } else {
            self.rule_out(save);
        }
    }

    fn saw(&mut self, save: usize, now: Time) {
        assert!(!self.saves[save].has_failed, "a save has taken effect after it had failed");
        self.saves[save].seen.get_or_insert(now);
    }

    fn rule_out(&mut self, save: usize) {
        assert!(self.saves[save].seen.is_none(), "a save has failed that had taken effect");
        self.saves[save].has_failed = true;
    }

    /// Whether `earlier` can only take effect before `later`. `None` is the start of the job.
    fn precedes(&self, earlier: Option<usize>, later: usize) -> bool {
        earlier.is_none_or(|earlier| {
            let (first, second) = (&self.saves[earlier], &self.saves[later]);
            first.comm == second.comm && earlier < later
                || first.seen.is_some_and(|seen| seen < second.started)
        })
    }

    pub fn read(&mut self, read: Read, reply: CheckpointReply, now: Time) {
        let named: Vec<_> =
            (0..self.saves.len()).filter(|&save| self.saves[save].name == read.name).collect();
        let is_stale = |version| {
            let was_seen = |save: usize| self.saves[save].seen.is_some_and(|seen| seen < read.started);
            named.iter().any(|&newer| was_seen(newer) && self.precedes(version, newer))
        };
        let explains = |version: Option<usize>| {
            let save = version.map(|save| &self.saves[save]);
            match (reply, save.filter(|save| !save.is_deletion)) {
                _ if save.is_some_and(|save| save.has_failed) => false,
                (CheckpointReply::NoName, None) => true,
                (CheckpointReply::NoRank(size), Some(save)) => size == save.size && read.rank >= size,
                (CheckpointReply::Lost, Some(save)) => save.may_be_lost && read.rank < save.size,
                (CheckpointReply::Found { bytes, .. }, Some(save)) => {
                    version == Some(bytes as usize) && read.rank < save.size
                }
                _ => false,
            }
        };
        let versions = named.iter().copied().map(Some).chain([None]);
        let versions: Vec<_> = versions.filter(|&version| explains(version) && !is_stale(version)).collect();
        assert!(!versions.is_empty(), "no version that may be the newest explains {reply:?}");
        let [version] = versions[..] else { return };
        version.into_iter().for_each(|save| self.saw(save, now));
        for save in named {
            let had_faulted = self.saves[save].faulted.is_some_and(|time| time < read.started);
            if read.settles && had_faulted && self.precedes(version, save) {
                self.rule_out(save);
            }
        }
    }
}
