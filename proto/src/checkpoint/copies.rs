//! Second copies.
//!
//! Only the first live node from a part's home asks for a copy, and it asks the next live one. So if that first node
//! lacks a part, no node has it, and no table of holders is needed.

use std::rc::Rc;

use super::Checkpoints;
use super::memory::Allocation;
use super::messages::{FrameBody, PartId};
use super::transfers::Purpose;
use crate::Node;

pub(super) struct Part {
    pub name: String,
    pub home: Node,
    pub region: Rc<Allocation>,
    pub bytes: u64,
    pub copy: SecondCopy,
}

/// How far this node has come in having a part copied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SecondCopy {
    Wanted,
    Asked(Node),
    Kept(Node),
    /// The other node had no room.
    Refused,
    /// This is the second copy, or there is no other node.
    Needless,
}

impl Part {
    pub fn new(name: String, home: Node, region: Rc<Allocation>, bytes: u64) -> Part {
        Part { name, home, region, bytes, copy: SecondCopy::Wanted }
    }
}

impl Checkpoints {
    pub(super) fn add_part(&mut self, id: PartId, part: Part) {
        self.parts.insert(id, part);
        self.uncopied.insert(id);
    }

    pub(super) fn ask_for_copies(&mut self) {
        while let Some(id) = self.uncopied.pop_first() {
            let Some(part) = self.parts.get(&id) else { continue };
            let (name, home, is_saved) = (part.name.clone(), part.home, self.is_newest(&part.name, id.save));
            let is_first = home == self.nodes.me || is_saved && self.nodes.first_live(home) == self.nodes.me;
            let to = self.nodes.successor().filter(|_| is_first);
            self.set_copy(id, to.map_or(SecondCopy::Needless, SecondCopy::Asked));
            if let Some(to) = to {
                self.send(to, FrameBody::Keep { part: id, name, home, is_saved });
            }
        }
    }

    fn set_copy(&mut self, id: PartId, copy: SecondCopy) {
        self.parts.entry(id).and_modify(|part| part.copy = copy);
    }

    pub(super) fn keep(&mut self, from: Node, id: PartId, name: String, home: Node, is_saved: bool) {
        // A version that has been replaced meanwhile needs no answer, as the sender is about to drop it too.
        if !is_saved || self.is_newest(&name, id.save) {
            self.fetch(from, id, Purpose::Copy { name, home });
        }
    }

    pub(super) fn take_kept(&mut self, from: Node, id: PartId, had_room: bool) {
        if self.parts.get(&id).is_some_and(|part| part.copy == SecondCopy::Asked(from)) {
            self.set_copy(id, if had_room { SecondCopy::Kept(from) } else { SecondCopy::Refused });
            self.refused.extend((!had_room).then_some(id));
        }
    }

    pub(super) fn discard_copy(&mut self, id: PartId) {
        self.stop_copying(|other| other == id);
        self.parts.remove(&id);
    }

    /// A decision may have made room for the copies of saved parts.
    pub(super) fn ask_again_for_refused_copies(&mut self) {
        for id in std::mem::take(&mut self.refused) {
            if self.parts.get(&id).is_some_and(|part| self.is_newest(&part.name, id.save)) {
                self.set_copy(id, SecondCopy::Wanted);
                self.uncopied.insert(id);
            }
        }
    }

    /// After a death: finds the parts that may need a new copy, and the saves that have lost a member.
    pub(super) fn find_lost_copies(&mut self) {
        for (&id, part) in &mut self.parts {
            if !matches!(part.copy, SecondCopy::Asked(to) | SecondCopy::Kept(to) if !self.nodes.is_dead(to)) {
                part.copy = SecondCopy::Wanted;
                self.uncopied.insert(id);
            }
            let is_saved = self.versions.get(&part.name).is_some_and(|(newest, _)| *newest == id.save);
            if !is_saved && self.nodes.is_dead(part.home) {
                self.orphans.insert(id.save);
            }
        }
    }
}
