//! Pools what the surviving nodes know, after the tree has closed over a dead one or taken in another job.
//!
//! Frames of the old tree may be lost, so each node offers what it keeps for its own members. The
//! offers saturate the new tree, as posts do, and an edge carries only what concerns its far side.
//! A node that has heard all sides knows of its objects all that any survivor knew.

use std::collections::BTreeMap;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use super::Violation;
use super::history::HistoryEntry;
use super::tree::{Tree, admit_procs};
use crate::control::{ExchangeKey, Notice, NoticeKind, Posts};
use crate::{Members, Node, Span};

/// What one side of an edge knows. It is the first thing that the edge carries in an epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub notices: Vec<Notice>,
    pub history: Vec<HistoryEntry>,
    pub born: Members,
    pub died: Members,
    /// Whether dead or finished.
    pub gone: Members,
}

/// The union of some digests.
#[derive(Debug, Default)]
pub(super) struct Knowledge {
    notices: BTreeMap<NoticeKind, RangeMap<u128, Members>>,
    pub decisions: BTreeMap<ExchangeKey, (Members, Posts)>,
    pub retired: RangeMap<u128, Members>,
    pub born: Members,
    pub died: Members,
    pub gone: Members,
}

#[derive(Debug)]
pub(super) struct Repair {
    known: Knowledge,
    unheard: Vec<Node>,
    untold: Vec<Node>,
}

impl Digest {
    pub fn check(&self, known: &Members) -> Result<(), Violation> {
        let members = self.notices.iter().map(|notice| &notice.members);
        let mut sets = members
            .chain(self.history.iter().map(HistoryEntry::members))
            .chain([&self.born, &self.died, &self.gone]);
        sets.try_for_each(|procs| admit_procs(known, procs))
    }
}

impl Knowledge {
    fn add(&mut self, Digest { notices, history, born, died, gone }: Digest) {
        for Notice { kind, ids, members } in notices {
            self.notices.entry(kind).or_default().insert(ids.bits(), members);
        }
        for entry in history {
            match entry {
                HistoryEntry::Decided { key, members, posts } => {
                    drop(self.decisions.insert(key, (members, posts)))
                }
                HistoryEntry::Retired { ids, members } => self.retired.insert(ids.bits(), members),
            }
        }
        self.born = self.born.union(&born);
        (self.died, self.gone) = (self.died.union(&died), self.gone.union(&gone));
    }

    /// The part that is about objects whose members are `wanted`.
    pub fn digest(&self, wanted: impl Fn(&Members) -> bool) -> Digest {
        let spans = |ranges: &RangeMap<u128, Members>| -> Vec<(Span, Members)> {
            let ranges = ranges.iter().filter(|(_, members)| wanted(members));
            ranges
                .flat_map(|(ids, members)| Span::covering(ids.clone()).map(|ids| (ids, members.clone())))
                .collect()
        };
        let notices = self.notices.iter().flat_map(|(&kind, ranges)| {
            spans(ranges).into_iter().map(move |(ids, members)| Notice { kind, ids, members })
        });
        let decided = self.decisions.iter().filter(|(_, (members, _))| wanted(members)).map(
            |(&key, (members, posts))| HistoryEntry::Decided {
                key,
                members: members.clone(),
                posts: posts.clone(),
            },
        );
        let retired =
            spans(&self.retired).into_iter().map(|(ids, members)| HistoryEntry::Retired { ids, members });
        Digest {
            notices: notices.collect(),
            history: decided.chain(retired).collect(),
            born: self.born.clone(),
            died: self.died.clone(),
            gone: self.gone.clone(),
        }
    }
}

impl Repair {
    pub fn new(tree: &Tree, own: Digest) -> Repair {
        let neighbours: Vec<_> = tree.edges().iter().map(|edge| edge.node).collect();
        let mut known = Knowledge::default();
        known.add(own);
        Repair { known, unheard: neighbours.clone(), untold: neighbours }
    }

    pub fn hear(&mut self, from: Node, digest: Digest) -> Result<(), Violation> {
        let place = self.unheard.iter().position(|&node| node == from);
        self.unheard.swap_remove(place.ok_or(Violation::OutOfTurn(from))?);
        self.known.add(digest);
        Ok(())
    }

    /// The digests for those neighbours that wait for no one else to be heard.
    pub fn due(&mut self, tree: &Tree) -> Vec<(Node, Digest)> {
        let Repair { known, unheard, untold } = self;
        let due = untold.extract_if(.., |node| unheard.iter().all(|other| other == node));
        due.filter_map(|node| tree.edge_to(node).ok())
            .map(|edge| (edge.node, known.digest(|members| edge.beyond(members).next().is_some())))
            .collect()
    }

    pub fn has_heard_all(&self) -> bool {
        self.unheard.is_empty()
    }

    pub fn into_knowledge(self) -> Knowledge {
        self.known
    }
}
