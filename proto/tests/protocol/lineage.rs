//! Ranks that duplicate one parent until a fault stops them, each after a different number of children.
//!
//! They follow the library's rule against orphans: claim what you have made, and revoke what another
//! claims and you can no longer make. Whether that suffices depends on what the protocols deliver.

use std::collections::BTreeMap;

use outrigger_proto::control::{Completion, NoticeKind, Submission};
use outrigger_proto::{Members, Proc, Span};

use crate::oracle::Oracle;
use crate::{freed, id, notice, revoke, span};

const PARENT: u64 = 100;
const CHILDREN: u64 = 101;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Duplicate,
    RevokeParent,
    /// The parent and all children.
    Free,
}

#[derive(Default)]
struct Member {
    made: u32,
    /// The most children that another has claimed, and how many of those have been seen to.
    claimed: u32,
    answered: u32,
    is_frozen: bool,
    has_freed: bool,
}

pub struct Lineage {
    members: Members,
    ranks: BTreeMap<Proc, Member>,
}

impl Lineage {
    pub fn new(members: Members) -> Lineage {
        Lineage { ranks: members.iter().map(|proc| (proc, Member::default())).collect(), members }
    }

    /// Returns what the rank submits.
    pub fn step(&mut self, proc: Proc, step: Step) -> Vec<Submission> {
        let Lineage { members, ranks } = self;
        let rank = ranks.get_mut(&proc).unwrap();
        match step {
            _ if rank.has_freed => vec![],
            Step::Duplicate => {
                rank.made += u32::from(!rank.is_frozen);
                vec![]
            }
            Step::RevokeParent => [vec![revoke(span(PARENT, 0..1), members)], rank.freeze(members)].concat(),
            Step::Free => {
                rank.has_freed = true;
                let children = (rank.made > 0).then(|| freed(span(CHILDREN, 0..rank.made), members));
                let last = children.into_iter().chain([freed(span(PARENT, 0..1), members)]);
                rank.freeze(members).into_iter().chain(last).collect()
            }
        }
    }

    /// Returns what the rank submits.
    pub fn told(&mut self, proc: Proc, completion: &Completion) -> Vec<Submission> {
        let Some(rank) = self.ranks.get_mut(&proc) else { return vec![] };
        let is_trouble = match completion {
            Completion::Died(dead) => self.members.contains(*dead),
            Completion::Notice(notice) if notice.kind == (NoticeKind::Claim { parent: id(PARENT, 0) }) => {
                rank.claimed = rank.claimed.max(notice.ids.first().serial() + notice.ids.count() as u32);
                false
            }
            Completion::Notice(notice) => notice.ids == Span::one(id(PARENT, 0)),
            _ => false,
        };
        if is_trouble || rank.is_frozen { rank.freeze(&self.members) } else { vec![] }
    }

    pub fn check_end(&self, oracle: &Oracle) {
        let live = || self.ranks.iter().filter(|(proc, _)| oracle.is_live(**proc));
        let by_all = self.ranks.values().map(|rank| rank.made).min().unwrap_or(0);
        let by_the_live = live().map(|(_, rank)| rank.made).min().unwrap_or(0);
        for (&proc, rank) in live() {
            let is_revoked = |serial| oracle.knows_revoked(proc, id(CHILDREN, serial));
            assert!((by_the_live..rank.made).all(is_revoked), "{proc:?} is left with an orphan");
            assert!(!(0..by_all).any(is_revoked), "a child that all have made is revoked");
        }
    }
}

impl Member {
    fn freeze(&mut self, members: &Members) -> Vec<Submission> {
        let mut submissions = Vec::new();
        if !std::mem::replace(&mut self.is_frozen, true) && self.made > 0 {
            let claim =
                notice(NoticeKind::Claim { parent: id(PARENT, 0) }, span(CHILDREN, 0..self.made), members);
            submissions.push(Submission::Notices(vec![claim]));
        }
        let unmade = self.made.max(self.answered)..self.claimed;
        if !unmade.is_empty() {
            self.answered = unmade.end;
            let orphans = span(CHILDREN, unmade);
            submissions.extend([revoke(orphans, members), freed(orphans, members)]);
        }
        submissions
    }
}
