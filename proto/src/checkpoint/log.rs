//! The log that decides saves, and gives all nodes the same decisions in the same order.
//!
//! Votes go up a tree of the live nodes. The root proposes a round of decisions, and once every node has acknowledged
//! it, has them apply it. So the nodes are at most one round apart. After a death the new tree finds the last round that
//! any survivor has, proposes it again, and votes afresh.

use super::Breach;
use super::membership::LiveNodes;
use super::messages::{LogMessage, Round, SaveId, SaveVerdict, Tally, Votes};
use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq)]
enum LogPhase {
    /// The children's last rounds are awaited.
    Recovering,
    /// Their acknowledgements are.
    Proposing,
    /// The next word comes from above, or this is the root.
    Idle,
}

#[derive(Debug)]
pub(super) struct CommitLog {
    parent: Option<Node>,
    children: Vec<Node>,
    phase: LogPhase,
    awaited: Vec<Node>,
    /// A round has been applied since the last death, so what is still undecided may be voted on.
    pub is_open: bool,
    pub latest: Round,
    pub applied: u64,
    /// In the root, all votes on undecided saves. Elsewhere, those that are yet to go up.
    pub votes: Votes,
    /// Rounds for the owner to apply, and messages for it to send.
    pub decided: Vec<Round>,
    pub outbox: Vec<(Node, LogMessage)>,
}

impl Votes {
    pub fn add(&mut self, save: SaveId, new: Tally) {
        let Some(tally) = self.tallies.get_mut(&save) else {
            self.tallies.insert(save, new);
            return;
        };
        let call = |tally: &Tally| (tally.size, tally.verdict == SaveVerdict::Deleted);
        let is_same_call = tally.name == new.name && call(tally) == call(&new);
        tally.verdict = if is_same_call { tally.verdict.max(new.verdict) } else { SaveVerdict::Mismatch };
        for (node, ranks) in new.homes {
            let known = tally.homes.entry(node).or_default();
            *known = known.union(&ranks);
        }
    }
}

impl Tally {
    fn is_complete(&self) -> bool {
        self.homes.values().map(|ranks| ranks.len()).sum::<usize>() >= self.size as usize
    }
}

impl CommitLog {
    pub fn new(nodes: &LiveNodes) -> CommitLog {
        CommitLog {
            parent: nodes.parent(),
            children: nodes.children(),
            phase: LogPhase::Idle,
            awaited: Vec::new(),
            is_open: true,
            latest: Round::default(),
            applied: 0,
            votes: Votes::default(),
            decided: Vec::new(),
            outbox: Vec::new(),
        }
    }

    /// Starts again on the tree of the survivors.
    pub fn recover(&mut self, nodes: &LiveNodes) {
        (self.parent, self.children) = (nodes.parent(), nodes.children());
        (self.phase, self.awaited) = (LogPhase::Recovering, self.children.clone());
        (self.is_open, self.votes) = (false, Votes::default());
    }

    /// The round that this node has, but that others may still lack.
    fn pending(&self) -> Option<&Round> {
        (self.applied < self.latest.number).then_some(&self.latest)
    }

    pub fn is_deciding(&self, save: SaveId) -> bool {
        self.pending().is_some_and(|round| round.decisions.contains_key(&save))
    }

    /// Whether another node may have a newer version of `name` already.
    pub fn is_changing(&self, name: &str) -> bool {
        self.pending().is_some_and(|round| round.decisions.values().flatten().any(|tally| tally.name == name))
    }

    /// Every live node has the round with this number.
    pub fn apply_up_to(&mut self, number: u64) {
        if self.pending().is_some_and(|round| round.number <= number) {
            self.applied = self.latest.number;
            self.decided.push(self.latest.clone());
        }
    }

    fn adopt(&mut self, round: Round) -> Result<(), Breach> {
        if round.number > self.latest.number + 1 {
            return Err(Breach("a round has been skipped"));
        }
        if round.number > self.latest.number {
            self.apply_up_to(self.latest.number);
            self.latest = round;
        }
        Ok(())
    }

    /// Takes a message from a node that knows of the same deaths.
    pub fn receive(&mut self, from: Node, message: LogMessage) -> Result<(), Breach> {
        let (is_parent, is_awaited) = (self.parent == Some(from), self.awaited.contains(&from));
        match (message, self.phase) {
            (LogMessage::Recover(round), LogPhase::Recovering) if is_awaited => {
                self.adopt(round)?;
                self.awaited.retain(|&child| child != from);
            }
            (LogMessage::Acknowledge, LogPhase::Proposing) if is_awaited => {
                self.awaited.retain(|&child| child != from)
            }
            (LogMessage::Vote(votes), _) if self.children.contains(&from) => {
                votes.tallies.into_iter().for_each(|(save, tally)| self.votes.add(save, tally));
                self.votes.vetoes.extend(votes.vetoes);
                self.votes.wanted_round = self.votes.wanted_round.max(votes.wanted_round);
            }
            (LogMessage::Propose(round), LogPhase::Idle) if is_parent => {
                self.adopt(round)?;
                self.propose();
            }
            (LogMessage::Apply, LogPhase::Idle) if is_parent => self.apply(),
            _ => return Err(Breach("a message of the log is out of turn")),
        }
        Ok(())
    }

    fn propose(&mut self) {
        (self.phase, self.awaited) = (LogPhase::Proposing, self.children.clone());
        self.outbox.extend(self.children.iter().map(|&to| (to, LogMessage::Propose(self.latest.clone()))));
    }

    fn apply(&mut self) {
        self.apply_up_to(self.latest.number);
        self.is_open = true;
        self.outbox.extend(self.children.iter().map(|&to| (to, LogMessage::Apply)));
    }

    /// Takes the next step, once this node's own votes have been added. True if the owner must look again.
    pub fn advance(&mut self) -> bool {
        let Some(parent) = self.parent else { return self.lead() };
        // Votes go ahead of the acknowledgement, so none on a decided save reaches the root after its round.
        if self.votes != Votes::default() {
            self.outbox.push((parent, LogMessage::Vote(std::mem::take(&mut self.votes))));
        }
        if self.awaited.is_empty() {
            match std::mem::replace(&mut self.phase, LogPhase::Idle) {
                LogPhase::Recovering => self.outbox.push((parent, LogMessage::Recover(self.latest.clone()))),
                LogPhase::Proposing => self.outbox.push((parent, LogMessage::Acknowledge)),
                LogPhase::Idle => {}
            }
        }
        false
    }

    fn lead(&mut self) -> bool {
        if !self.awaited.is_empty() {
            return false;
        }
        let Votes { tallies, vetoes, wanted_round } = &mut self.votes;
        match self.phase {
            LogPhase::Recovering => self.propose(),
            LogPhase::Proposing => {
                for save in self.latest.decisions.keys() {
                    tallies.remove(save);
                    vetoes.remove(save);
                }
                self.phase = LogPhase::Idle;
                self.apply();
            }
            LogPhase::Idle => {
                let mut round = Round { number: self.latest.number + 1, ..Round::default() };
                round.decisions.extend(std::mem::take(vetoes).into_iter().map(|save| (save, None)));
                let complete = tallies.extract_if(.., |_, tally| tally.is_complete());
                round.decisions.extend(complete.map(|(save, tally)| (save, Some(tally))));
                if round.decisions.is_empty() && *wanted_round < round.number {
                    return false;
                }
                self.latest = round;
                self.propose();
            }
        }
        true
    }

    pub fn is_settled(&self) -> bool {
        let has_no_votes = self.votes.tallies.is_empty() && self.votes.vetoes.is_empty();
        self.is_open && self.phase == LogPhase::Idle && self.pending().is_none() && has_no_votes
    }
}
