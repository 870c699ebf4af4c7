//! What one flush tells one neighbour, and the outbox that gathers it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Output;
use super::history::Rounds;
use super::repair::Digest;
use crate::control::{Completion, ExchangeKey, Notice, Posts};
use crate::{Members, Node, Proc, Span, Universe};

/// A batch for the control lane. It speaks for all processes on its sender's side of the edge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// The fingerprint of the sender's universe. It tells which tree the frame belongs to.
    pub(super) epoch: u64,
    /// In the first frame of an epoch.
    pub(super) universe: Option<Box<Universe>>,
    pub(super) digest: Option<Box<Digest>>,
    pub(super) notices: Vec<Notice>,
    pub(super) reports: Vec<Report>,
    /// Objects that every live member on this side has freed.
    pub(super) freed: Vec<(Span, Members)>,
    /// Spare numbers that have been given out.
    pub(super) born: Members,
    pub(super) died: Members,
    pub(super) finished: Members,
    pub(super) rounds: Option<Rounds>,
}

/// All that one side of an edge posted in an exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    pub key: ExchangeKey,
    pub members: Members,
    pub posts: Posts,
    /// An earlier frame had `key.id` as freed, so the receiver may have retired it. That happens when
    /// a member frees the object without posting, and then departs.
    pub after_freed: bool,
}

/// Passes completions on at once, and holds frames until the flush ends.
pub(super) struct FlushOutput<'a> {
    output: &'a mut dyn Output,
    frames: BTreeMap<Node, Frame>,
}

impl<'a> FlushOutput<'a> {
    pub fn new(output: &'a mut dyn Output) -> FlushOutput<'a> {
        FlushOutput { output, frames: BTreeMap::new() }
    }

    pub fn frame(&mut self, to: Node) -> &mut Frame {
        self.frames.entry(to).or_default()
    }

    pub fn complete(&mut self, to: Proc, completion: &Completion) {
        self.output.complete(to, completion);
    }

    pub fn died(&mut self, proc: Proc) {
        self.output.died(proc);
    }

    pub fn share_result(&mut self, mut to: impl Iterator<Item = Proc>, result: &Completion) {
        self.output.share_result(&mut to, result);
    }

    pub fn send_frames(self, epoch: u64) {
        for (to, frame) in self.frames {
            self.output.send(to, Frame { epoch, ..frame });
        }
    }
}
