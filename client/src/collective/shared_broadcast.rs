//! The long broadcast, as one pipeline: down a binary tree of the nodes' leaders by messages, and down each node's
//! [shared tree](super::shared_tree). A leader receives into the slot that its node then reads.
//!
//! The root alone decides how long the data is. Between nodes, the first segment that is not full ends it.

use std::collections::VecDeque;

use super::Team;
use super::levels::Levels;
use super::ranks::NONE;
use super::shared_tree::{SharedTree, family};
use super::slots::PoolSlots;
use crate::base::buffer::Buffer;
use crate::{Class, Datatype, Error, Result};

/// A segment stays in the cache between being written and being read.
const SEGMENT_BYTES: usize = 128 << 10;
/// Between nodes it is longer, as each costs a message.
const REMOTE_SEGMENT_BYTES: usize = 256 << 10;
/// So many segments are under way from one rank's slots.
const SLOTS: usize = 4;

pub(super) async fn broadcast<'s>(team: Team<'s>, root: usize, buffer: &Buffer<'s>) -> Result<()> {
    let Levels { node, leader, leaders, root_node, by_node } = Levels::of(team, Some(root));
    let segment = if by_node.is_some() { REMOTE_SEGMENT_BYTES } else { SEGMENT_BYTES };
    let tree = SharedTree::new(node, leader, buffer.bytes()).await?;
    let (above, below) = leaders.map_or((None, 0..0), |leaders| {
        family(leaders.wrap(leaders.rank() + leaders.size() - root_node), leaders.size(), 2)
    });
    let (is_root, has_slots) = (team.rank() == root, tree.parent.is_none() || tree.is_relay);
    let (mut slots, mut outcome) = (PoolSlots::new(team.schedule(), SLOTS), Ok(()));
    // For each slot that is in use, the sends from it to other nodes.
    let mut in_use = VecDeque::new();
    for turn in 0.. {
        let position = turn * segment;
        if let Some(sends) = in_use.pop_front_if(|_| turn >= SLOTS) {
            tree.await_answers(&tree.children).await?;
            sends.await?;
        }
        let note = match (tree.parent, leaders.zip(above)) {
            (Some(parent), _) if tree.is_relay => {
                tree.relay((&mut slots, turn), tree.receive_note(parent).await?, buffer)?
            }
            (Some(parent), _) => tree.receive_note(parent).await?,
            (None, Some((leaders, above))) => {
                let slot = tree.take_slot((&mut slots, turn), segment.min(buffer.bytes()), buffer)?;
                let (from, room) = (leaders.wrap(above + root_node), tree.items(slot, Datatype::byte())?);
                let bytes = match leaders.receive_some(from, &room).await {
                    Err(error) if error.class() == Class::Truncate => {
                        outcome = Err(error);
                        room.bytes()
                    }
                    received => received?,
                };
                SharedTree::filled(slot, bytes, bytes < segment)
            }
            (None, None) => {
                let bytes = segment.min(buffer.bytes() - position);
                let slot = tree.take_slot((&mut slots, turn), bytes, buffer)?;
                buffer.pack_into(position, &tree.items(slot, Datatype::byte())?);
                let is_all = position + bytes == buffer.bytes();
                SharedTree::filled(slot, bytes, bytes < segment || is_all && by_node.is_none())
            }
        };
        let data = tree.items(note, Datatype::byte())?;
        if has_slots {
            let leaders = leaders.unwrap_or(node);
            in_use.push_back(
                leaders.transfer(below.clone().map(|place| (leaders.wrap(place + root_node), &data)), NONE),
            );
        }
        tree.send_note(&tree.children, note).await?;
        if !is_root {
            // A buffer that is too short is this rank's error, and leaves no other waiting.
            let bytes = data.bytes().min(buffer.bytes().saturating_sub(position));
            buffer.unpack_from(position.min(buffer.bytes()), &data.part(0, bytes));
            if bytes < data.bytes() {
                let detail =
                    format!("{} bytes came for a buffer of {}", position + data.bytes(), buffer.bytes());
                outcome = Err(Error::new(Class::Truncate, detail));
            }
        }
        if !has_slots {
            tree.await_answers(&tree.children).await?;
        }
        tree.answer(tree.parent.as_slice()).await?;
        if note.is_last() {
            break;
        }
    }
    for sends in in_use {
        tree.await_answers(&tree.children).await?;
        sends.await?;
    }
    slots.free();
    outcome
}
