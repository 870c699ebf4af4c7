//! Floods notices over the tree pruned to their members.
//!
//! A node passes on only ids that it has not seen, and to no peer that it heard them from. What it
//! has seen it keeps, with the members, until the object is retired everywhere or has no live member.
//! A claim can name retired ids, so it lives and goes with its parent.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use rustc_hash::FxHashMap;

use super::departures::Departures;
use super::frame::FlushOutput;
use super::tree::{Peer, Tree};
use crate::control::{Completion, Notice, NoticeKind};
use crate::{Id, Members, Span};

#[derive(Debug, Default)]
pub(super) struct Notices {
    revokes: Flood,
    hurries: Flood,
    /// By parent.
    claims: BTreeMap<Id, Flood>,
    /// The parents whose claims have fresh ids.
    claimed: Vec<Id>,
}

/// The notices of one kind, as ranges of [`Id::bits`].
#[derive(Debug, Default)]
struct Flood {
    seen: RangeMap<u128, Members>,
    /// The part of `seen` that came since the last flush.
    fresh: RangeMap<u128, Members>,
    /// Who is known to have fresh ids already.
    heard: FxHashMap<Peer, RangeSet<u128>>,
}

impl Notices {
    pub fn record(&mut self, from: Peer, Notice { kind, ids, members }: Notice) {
        let flood = match kind {
            NoticeKind::Revoke => &mut self.revokes,
            NoticeKind::Hurry => &mut self.hurries,
            NoticeKind::Claim { parent } => {
                let flood = self.claims.entry(parent).or_default();
                if flood.fresh.is_empty() {
                    self.claimed.push(parent);
                }
                flood
            }
        };
        flood.record(from, ids.bits(), &members);
    }

    /// Takes a notice that a repair has brought to all nodes, less what is about `forgotten` objects.
    pub fn adopt(&mut self, tree: &Tree, notice: &Notice, forgotten: &RangeSet<u128>) {
        let parts = match notice.kind {
            NoticeKind::Claim { parent } if forgotten.contains(&parent.bits()) => vec![],
            NoticeKind::Claim { .. } => vec![notice.ids],
            _ => forgotten.gaps(&notice.ids.bits()).flat_map(Span::covering).collect(),
        };
        for ids in parts {
            for peer in tree.edges().iter().map(|edge| Peer::Node(edge.node)).chain([Peer::Job]) {
                self.record(peer, Notice { ids, ..notice.clone() });
            }
        }
    }

    pub fn all(&self) -> Vec<Notice> {
        let claims = self.claims.iter().map(|(&parent, flood)| (NoticeKind::Claim { parent }, flood));
        let floods = [(NoticeKind::Revoke, &self.revokes), (NoticeKind::Hurry, &self.hurries)];
        let mut all = Vec::new();
        for (kind, flood) in floods.into_iter().chain(claims) {
            for (ids, members) in flood.seen.iter() {
                all.extend(Span::covering(ids.clone()).map(|ids| Notice {
                    kind,
                    ids,
                    members: members.clone(),
                }));
            }
        }
        all
    }

    pub fn spread(&mut self, tree: &Tree, departures: &Departures, out: &mut FlushOutput) {
        self.revokes.spread(NoticeKind::Revoke, tree, departures, out);
        for parent in self.claimed.drain(..) {
            if let Some(flood) = self.claims.get_mut(&parent) {
                flood.spread(NoticeKind::Claim { parent }, tree, departures, out);
            }
        }
        self.hurries.spread(NoticeKind::Hurry, tree, departures, out);
    }

    pub fn retire(&mut self, ids: Span) {
        for flood in [&mut self.revokes, &mut self.hurries] {
            if !flood.seen.is_empty() {
                flood.seen.remove(ids.bits());
            }
        }
        self.claims.extract_if(ids.first()..Id::from_bits(ids.bits().end), |_, _| true).for_each(drop);
    }

    /// Keeps only the notices whose members are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&Members) -> bool) {
        for flood in [&mut self.revokes, &mut self.hurries].into_iter().chain(self.claims.values_mut()) {
            let unwanted = flood.seen.iter().filter(|(_, members)| !wanted(members));
            for ids in unwanted.map(|(ids, _)| ids.clone()).collect::<Vec<_>>() {
                flood.seen.remove(ids);
            }
        }
        self.claims.retain(|_, flood| !flood.seen.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.revokes.seen.is_empty() && self.hurries.seen.is_empty() && self.claims.is_empty()
    }
}

impl Flood {
    fn record(&mut self, from: Peer, ids: Range<u128>, members: &Members) {
        for new in self.seen.gaps(&ids).collect::<Vec<_>>() {
            self.seen.insert(new.clone(), members.clone());
            self.fresh.insert(new, members.clone());
        }
        if self.fresh.overlaps(&ids) {
            self.heard.entry(from).or_default().insert(ids);
        }
    }

    fn spread(&mut self, kind: NoticeKind, tree: &Tree, departures: &Departures, out: &mut FlushOutput) {
        let heard = std::mem::take(&mut self.heard);
        let nothing = RangeSet::new();
        for (ids, members) in std::mem::take(&mut self.fresh) {
            let nodes = tree.edges_toward(&members).map(|edge| Peer::Node(edge.node));
            for peer in nodes.chain(departures.live_here(tree, &members).map(Peer::Rank)) {
                for ids in heard.get(&peer).unwrap_or(&nothing).gaps(&ids).flat_map(Span::covering) {
                    let notice = Notice { kind, ids, members: members.clone() };
                    match peer {
                        Peer::Node(node) => out.frame(node).notices.push(notice),
                        Peer::Rank(proc) => out.complete(proc, &Completion::Notice(notice)),
                        Peer::Job => {}
                    }
                }
            }
        }
    }
}
