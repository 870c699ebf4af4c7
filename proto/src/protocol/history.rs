//! What has ended here, but perhaps not yet everywhere: decisions and retirements.
//!
//! If a node dies, another may still have to be told of them. They need no acknowledgement of their
//! own. Whatever ends at one node ends at all once the frames then on their way have come, and edges
//! keep their order, so it is enough to send a *round* after them. A round floods the tree, and each
//! node learns the *floor*: the latest round that all have reached. Only a node whose floor has caught
//! up starts another. An entry of round r is therefore known everywhere at a floor of r + 2.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::frame::FlushOutput;
use super::tree::Tree;
use crate::control::{ExchangeKey, Posts};
use crate::{Members, Node, Span};

/// With so many entries and posts in one round, the next does not wait for a tick.
const CROWDED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum HistoryEntry {
    Decided { key: ExchangeKey, members: Members, posts: Posts },
    Retired { ids: Span, members: Members },
}

/// What one side of an edge tells the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Rounds {
    latest: u64,
    floor: u64,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// Each with its round, in order.
    entries: VecDeque<(u64, HistoryEntry)>,
    weight: usize,
    round: u64,
    /// The round that this node wants to reach.
    goal: u64,
    sides: Vec<SideRounds>,
    /// Something has changed since the last flush.
    has_changed: bool,
}

#[derive(Debug)]
struct SideRounds {
    node: Node,
    heard: Rounds,
    told: Rounds,
}

impl HistoryEntry {
    pub fn members(&self) -> &Members {
        let (HistoryEntry::Decided { members, .. } | HistoryEntry::Retired { members, .. }) = self;
        members
    }
}

impl History {
    /// The rounds start afresh on each tree.
    pub fn new(tree: &Tree) -> History {
        let side = |node| SideRounds { node, heard: Rounds::default(), told: Rounds::default() };
        History { sides: tree.edges().iter().map(|edge| side(edge.node)).collect(), ..History::default() }
    }

    pub fn record(&mut self, entry: HistoryEntry) {
        self.weight += match &entry {
            HistoryEntry::Decided { posts, .. } => 1 + posts.len(),
            HistoryEntry::Retired { .. } => 1,
        };
        self.entries.push_back((self.round, entry));
        if self.weight >= CROWDED {
            self.hurry();
        }
    }

    /// Asks for the rounds that let all present entries go. False if there are none.
    pub fn hurry(&mut self) -> bool {
        let Some(&(round, _)) = self.entries.back() else { return false };
        (self.goal, self.weight, self.has_changed) = (round.saturating_add(2), 0, true);
        true
    }

    pub fn hear(&mut self, from: Node, rounds: Rounds) {
        if let Some(side) = self.sides.iter_mut().find(|side| side.node == from) {
            (side.heard, self.has_changed) = (rounds, true);
        }
    }

    /// Comes last in a flush, so that a round never overtakes what it is to follow.
    pub fn advance(&mut self, out: &mut FlushOutput, mut on_forgotten: impl FnMut(HistoryEntry)) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        self.round = self.sides.iter().map(|side| side.heard.latest).fold(self.round, u64::max);
        while self.round < self.goal && self.floor(None) == self.round {
            self.round += 1;
        }
        for place in 0..self.sides.len() {
            let rounds = Rounds { latest: self.round, floor: self.floor(Some(self.sides[place].node)) };
            let SideRounds { node, heard, told } = &mut self.sides[place];
            if rounds.floor > told.floor || rounds.latest > told.latest.max(heard.latest) {
                (*told, out.frame(*node).rounds) = (rounds, Some(rounds));
            }
        }
        let floor = self.floor(None);
        while let Some((_, entry)) = self.entries.pop_front_if(|(round, _)| floor.saturating_sub(*round) >= 2)
        {
            on_forgotten(entry);
        }
    }

    fn floor(&self, except: Option<Node>) -> u64 {
        let sides = self.sides.iter().filter(|side| Some(side.node) != except);
        sides.map(|side| side.heard.floor).fold(self.round, u64::min)
    }

    pub fn entries(&self) -> impl Iterator<Item = &HistoryEntry> {
        self.entries.iter().map(|(_, entry)| entry)
    }
}
