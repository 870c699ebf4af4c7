//! Combines the posts of an exchange, by saturation of the tree pruned to its members.
//!
//! A node reports over an edge once it awaits no one else, and delivers once it awaits no one. A
//! side with no posts sends no report: its members are all gone, and their departures say so. A side
//! with posts reports no later than its last departure. So every node counts the same posts, and no
//! report reaches a node that has ended the exchange.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::Violation;
use super::departures::Departures;
use super::frame::{FlushOutput, Report};
use super::history::{History, HistoryEntry};
use super::ledger::Ledger;
use super::repair::Knowledge;
use super::tree::{Peer, Tree};
use crate::control::{Completion, ExchangeKey, Posts};
use crate::split::{self, Excerpts};
use crate::{Id, Members, Node, Proc, Span};

#[derive(Debug, Default)]
pub(super) struct Exchanges {
    open: BTreeMap<ExchangeKey, Exchange>,
    /// Those that may have something to do.
    ready: Vec<ExchangeKey>,
}

#[derive(Debug)]
struct Exchange {
    members: Members,
    /// The live ranks and sides that are yet to be heard.
    awaited: Vec<Peer>,
    heard: Vec<(Peer, Posts)>,
    /// The neighbours that are yet to be told.
    untold: Vec<Node>,
}

impl Exchanges {
    pub fn record(
        &mut self,
        from: Peer,
        key: ExchangeKey,
        members: Members,
        posts: Posts,
        tree: &Tree,
        departures: &Departures,
    ) -> Result<(), Violation> {
        let id = key.id;
        let exchange = match self.open.entry(key) {
            Entry::Occupied(open) if open.get().members != members => {
                return Err(Violation::MembersDiffer(id));
            }
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let exchange = Exchange::new(members, tree, departures);
                if !exchange.awaited.contains(&from) {
                    return Err(Violation::NotMember);
                }
                vacant.insert(exchange)
            }
        };
        let place = exchange.awaited.iter().position(|&peer| peer == from);
        exchange.awaited.swap_remove(place.ok_or(Violation::PostedTwice(id))?);
        exchange.heard.push((from, posts));
        if exchange.awaited.len() <= 1 {
            self.ready.push(key);
        }
        Ok(())
    }

    /// Stops waiting for those who are gone.
    pub fn drop_departed(&mut self, tree: &Tree, departures: &Departures) {
        for (&key, Exchange { members, awaited, .. }) in &mut self.open {
            awaited.retain(|&peer| match peer {
                Peer::Rank(proc) => !departures.is_gone(proc),
                Peer::Node(node) => {
                    tree.edge_to(node).is_ok_and(|edge| departures.any_live_beyond(edge, members))
                }
                Peer::Job => false,
            });
            self.ready.push(key);
        }
    }

    /// Starts all exchanges again on a new tree, from the posts of this node's live ranks. Those that
    /// some survivor has ended end alike here, and their outcomes go to `owed`.
    pub fn restart(
        &mut self,
        known: &Knowledge,
        tree: &Tree,
        departures: &Departures,
        owed: &mut Vec<(Proc, Completion)>,
    ) {
        for (key, Exchange { members, heard, .. }) in std::mem::take(self).open {
            for (from, posts) in heard {
                let Peer::Rank(proc) = from else { continue };
                if let Some((_, posts)) = known.decisions.get(&key) {
                    owed.push((proc, Completion::Exchanged { key, posts: posts.clone() }));
                } else if !departures.is_gone(proc) && !known.retired.contains_key(&key.id.bits()) {
                    // It was admitted once, so it is again.
                    let _ = self.record(from, key, members.clone(), posts, tree, departures);
                }
            }
        }
    }

    pub fn advance(
        &mut self,
        tree: &Tree,
        departures: &Departures,
        ledger: &Ledger,
        history: &mut History,
        out: &mut FlushOutput,
    ) {
        for key in self.ready.drain(..) {
            let Entry::Occupied(mut open) = self.open.entry(key) else { continue };
            open.get_mut().report(key, ledger, out);
            if open.get().awaited.is_empty()
                && let ended = open.remove()
                && tree.has_any_of(&ended.members)
            {
                let posts = ended.deliver(key, departures, out);
                if tree.shares(&ended.members) {
                    history.record(HistoryEntry::Decided { key, members: ended.members, posts });
                }
            }
        }
    }

    /// Drops the exchanges on these objects, which some member left without posting.
    pub fn retire(&mut self, ids: Span) {
        let first = |id| ExchangeKey { id, sequence: 0, serial: 0 };
        self.open
            .extract_if(first(ids.first())..first(Id::from_bits(ids.bits().end)), |_, _| true)
            .for_each(drop);
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}

impl Exchange {
    fn new(members: Members, tree: &Tree, departures: &Departures) -> Exchange {
        let mut awaited: Vec<_> = departures.live_here(tree, &members).map(Peer::Rank).collect();
        let mut untold = Vec::new();
        for edge in tree.edges_toward(&members) {
            untold.push(edge.node);
            if departures.any_live_beyond(edge, &members) {
                awaited.push(Peer::Node(edge.node));
            }
        }
        Exchange { members, heard: Vec::with_capacity(awaited.len()), awaited, untold }
    }

    /// Sides with no live member are told too: they may hold posts, which only this lets them drop.
    fn report(&mut self, key: ExchangeKey, ledger: &Ledger, out: &mut FlushOutput) {
        let Exchange { members, awaited, heard, untold } = self;
        for node in untold.extract_if(.., |node| awaited.iter().all(|&peer| peer == Peer::Node(*node))) {
            let posts = merge(key, heard.iter().filter(|(from, _)| *from != Peer::Node(node)));
            if !posts.is_empty() {
                let after_freed = ledger.has_told(node, key.id);
                out.frame(node).reports.push(Report { key, members: members.clone(), posts, after_freed });
            }
        }
    }

    fn deliver(&self, key: ExchangeKey, departures: &Departures, out: &mut FlushOutput) -> Posts {
        let posts = merge(key, self.heard.iter());
        let posters = self.heard.iter().filter_map(|(from, own)| match (*from, &own[..]) {
            (Peer::Rank(proc), [(own, _)]) if !departures.is_gone(proc) => Some((proc, own)),
            _ => None,
        });
        if key.sequence == split::SEQUENCE
            && posters.clone().next().is_some()
            && let Some(excerpts) = Excerpts::of(&posts, &self.members)
        {
            let mut by_colour: Vec<_> = posters.map(|(proc, own)| (split::colour_of(own), proc)).collect();
            by_colour.sort_unstable();
            for same in by_colour.chunk_by(|a, b| a.0 == b.0) {
                let result = Completion::Exchanged { key, posts: excerpts.for_colour(same[0].0) };
                out.share_result(same.iter().map(|&(_, proc)| proc), &result);
            }
            return posts;
        }
        let completion = Completion::Exchanged { key, posts };
        out.share_result(posters.map(|(proc, _)| proc), &completion);
        let Completion::Exchanged { posts, .. } = completion else { unreachable!("it was made just above") };
        posts
    }
}

/// One entry for each value, in the order of the values: the same whatever order the parts came in. Those of a split are
/// combined further.
fn merge<'a>(key: ExchangeKey, parts: impl Iterator<Item = &'a (Peer, Posts)>) -> Posts {
    let (mut posts, mut merged) = (parts.flat_map(|(_, posts)| posts).collect(), Posts::new());
    if key.sequence == split::SEQUENCE {
        split::combine(&mut posts, &mut merged);
    }
    // The parts are sorted already, which the stable sort makes use of.
    posts.sort_by(|a, b| a.0.cmp(&b.0));
    merged.extend(posts.chunk_by(|a, b| a.0 == b.0).map(|same| match same {
        [one] => (*one).clone(),
        _ => (same[0].0.clone(), Members::union_of(same.iter().map(|(_, posters)| posters))),
    }));
    merged
}
