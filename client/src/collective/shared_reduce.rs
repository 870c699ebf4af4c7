//! The reductions of an array of numbers, as a pipeline: each segment goes up every node's
//! [shared tree](super::shared_tree), then among the leaders by messages, and for an allreduce down the trees again.
//! While the leaders are busy with one segment, their nodes combine the next.

use super::levels::Levels;
use super::ranks::{counts_differ, go_on};
use super::reduction::segments;
use super::shared_tree::SharedTree;
use super::slots::PoolSlots;
use super::{Reduction, Team, allreduce, reduce};
use crate::Result;
use crate::base::buffer::Buffer;

/// A rank fills one slot while another is being read.
const SLOTS: usize = 2;

/// On one node a segment is to stay in the cache. Among more, each pays for more steps between them.
fn segment_bytes(levels: &Levels<'_>) -> usize {
    (128 << 10) * levels.nodes().min(4)
}

/// The way up the tree, as one rank goes it.
struct Ascent<'a, 's> {
    tree: &'a SharedTree<'s>,
    reduction: &'a Reduction,
    slots: PoolSlots<'s>,
    /// Whether children are told when their slots have been read.
    answers: bool,
    outcome: Result<()>,
}

impl<'s> Ascent<'_, 's> {
    /// Combines `ours` with the children's segments, always in the same order.
    async fn combine(&mut self, ours: &Buffer<'s>, out: &Buffer<'s>) -> Result<()> {
        let mut so_far = ours;
        for &child in &self.tree.children {
            let note = self.tree.receive_note(child).await?;
            if note.bytes() == ours.bytes() {
                self.reduction.apply_builtin(so_far, &self.tree.items(note, ours.datatype())?, out);
                so_far = out;
            } else {
                self.outcome = Err(counts_differ());
            }
            if self.answers {
                self.tree.answer(&[child]).await?;
            }
        }
        so_far.copy_to(out)
    }

    /// The same into the slot of this turn, which the parent must have read.
    async fn pass_up(&mut self, parent: usize, turn: usize, ours: &Buffer<'s>) -> Result<()> {
        let slot = self.tree.take_slot((&mut self.slots, turn), ours.bytes(), ours)?;
        self.combine(ours, &self.tree.items(slot, ours.datatype())?).await?;
        self.tree.send_note(&[parent], slot).await
    }
}

/// The root has a `result`.
pub(super) async fn to_root<'s>(
    team: Team<'s>,
    root: usize,
    data: &Buffer<'s>,
    result: Option<&Buffer<'s>>,
    reduction: &Reduction,
) -> Result<()> {
    let (levels, schedule) = (Levels::of(team, Some(root)), team.schedule());
    let tree = SharedTree::new(levels.node, levels.leader, data.bytes()).await?;
    let slots = PoolSlots::new(schedule, SLOTS);
    let mut ascent = Ascent { tree: &tree, reduction, slots, answers: true, outcome: Ok(()) };
    let (mut unanswered, mut scratch) = (0, None);
    for (turn, (first, count)) in segments(data, segment_bytes(&levels)).enumerate() {
        let ours = data.part(first, count);
        if let Some(parent) = tree.parent {
            if unanswered == SLOTS {
                tree.await_answers(&[parent]).await?;
            } else {
                unanswered += 1;
            }
            ascent.pass_up(parent, turn, &ours).await?;
            continue;
        }
        let total = reduce::room_for_total(schedule, result, &mut scratch, first, &ours)?;
        ascent.combine(&ours, &total).await?;
        if let Some(leaders) = levels.leaders {
            let step = reduce::tree(leaders, levels.root_node, &total, Some(&total), reduction).await;
            go_on(&mut ascent.outcome, step)?;
        }
    }
    for _ in 0..unanswered {
        tree.await_answers(tree.parent.as_slice()).await?;
    }
    ascent.slots.free();
    ascent.outcome
}

/// Only the last segment needs answers. The total of a segment shows that its operands have been read. And a rank passes
/// a segment up only once its subtree has read the total of the last but one.
pub(super) async fn to_all<'s>(
    team: Team<'s>,
    data: &Buffer<'s>,
    result: &Buffer<'s>,
    reduction: &Reduction,
) -> Result<()> {
    let (levels, schedule) = (Levels::of(team, None), team.schedule());
    let tree = SharedTree::new(levels.node, levels.leader, data.bytes()).await?;
    let (slots, mut totals) = (PoolSlots::new(schedule, SLOTS), PoolSlots::new(schedule, SLOTS));
    let mut ascent = Ascent { tree: &tree, reduction, slots, answers: false, outcome: Ok(()) };
    let turns = || segments(data, segment_bytes(&levels)).enumerate();
    let mut ahead = turns();
    for (turn, (first, count)) in turns() {
        let room = result.part(first, count);
        let Some(parent) = tree.parent else {
            ascent.combine(&data.part(first, count), &room).await?;
            if let Some(leaders) = levels.leaders {
                go_on(&mut ascent.outcome, allreduce::by_messages(leaders, &room, reduction).await)?;
            }
            if !tree.children.is_empty() {
                let slot = tree.take_slot((&mut totals, turn), room.bytes(), &room)?;
                room.copy_to(&tree.items(slot, room.datatype())?)?;
                tree.send_note(&tree.children, slot).await?;
            }
            continue;
        };
        for (turn, (first, count)) in ahead.by_ref().take(if turn == 0 { SLOTS } else { 1 }) {
            ascent.pass_up(parent, turn, &data.part(first, count)).await?;
        }
        let mut note = tree.receive_note(parent).await?;
        if tree.is_relay {
            note = tree.relay((&mut totals, turn), note, &room)?;
        }
        tree.send_note(&tree.children, note).await?;
        let total = tree.items(note, room.datatype())?;
        go_on(
            &mut ascent.outcome,
            if total.count() == count { total.copy_to(&room) } else { Err(counts_differ()) },
        )?;
    }
    tree.await_answers(&tree.children).await?;
    tree.answer(tree.parent.as_slice()).await?;
    ascent.slots.free();
    totals.free();
    ascent.outcome
}
