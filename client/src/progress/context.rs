//! The engine's part of each object: its queues, its counts, and who still uses it.
//!
//! A context with no object is a placeholder. It holds what has arrived for an id that this rank has
//! yet to make.

use std::collections::hash_map::Entry;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use outrigger_proto::Id;
use rustc_hash::FxHashMap;

use super::exchange::Sequences;
use super::lineage::Offspring;
use super::matching::Queue;
use super::tags::TagCounts;
use super::{Cx, Engine};
use crate::base::object::{Draft, Handle, Object, flag};
use crate::mpi::window::Exposed;

const SPARE_PASTS: usize = 256;

/// A place in the table of contexts.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Slot(u32);

impl Slot {
    /// For operations on no object.
    pub const NONE: Slot = Slot(0);
}

#[derive(Default)]
pub(super) struct Context {
    pub object: Option<Arc<Object>>,
    /// Handles and pending operations.
    pub users: u32,
    /// How many of them are persistent requests.
    standing: u32,
    /// Counts the collectives that have drawn a tag.
    pub collectives: u32,
    /// How many of its dead members the program has acknowledged.
    pub acknowledged: u32,
    /// The program's messages, and the library's.
    pub queues: [Queue; 2],
    pub past: Option<Box<Past>>,
    pub window: Option<Arc<Exposed>>,
}

/// What others may still ask about after this rank has freed the object.
#[derive(Default)]
pub(super) struct Past {
    pub sequences: Sequences,
    pub offspring: Offspring,
    /// By the keys of their scopes.
    pub tags: FxHashMap<Id, TagCounts>,
    /// Allocations in the pool that others may still touch.
    pub held: Vec<u64>,
}

impl Past {
    pub fn has_children(&self) -> bool {
        !self.offspring.is_empty() || self.sequences.has_split()
    }

    pub fn matters(&self) -> bool {
        self.has_children() || self.sequences.has_pins() || !self.held.is_empty()
    }
}

impl Context {
    #[inline(always)]
    pub fn object(&self) -> &Arc<Object> {
        self.object.as_ref().expect("the context is no placeholder")
    }
}

pub(super) struct Contexts {
    table: Vec<Context>,
    by_id: FxHashMap<Id, Slot>,
    /// The last one that was found.
    recent: (Id, Slot),
    vacant: Vec<Slot>,
    /// Those that have lost their last user, and are yet to be freed.
    pub unused: Vec<Slot>,
    pub placeholders: usize,
    /// Blank ones. Pasts end in batches, which are more than the allocator keeps at hand.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spare_pasts: Vec<Box<Past>>,
}

impl Contexts {
    pub fn new() -> Contexts {
        Contexts {
            table: vec![Context { users: 1, ..Context::default() }],
            by_id: FxHashMap::default(),
            recent: (Id::ROOT, Slot::NONE),
            vacant: Vec::new(),
            unused: Vec::new(),
            placeholders: 0,
            spare_pasts: Vec::new(),
        }
    }

    #[inline]
    pub fn past(&mut self, slot: Slot) -> &mut Past {
        self.table[slot.0 as usize].past.get_or_insert_with(|| self.spare_pasts.pop().unwrap_or_default())
    }

    /// Takes a past that has no pins and holds nothing.
    pub fn recycle(&mut self, mut past: Box<Past>) {
        if self.spare_pasts.len() < SPARE_PASTS {
            past.sequences.reset();
            (past.offspring, past.tags) = Default::default();
            self.spare_pasts.push(past);
        }
    }

    #[inline(always)]
    pub fn find(&mut self, id: Id) -> Option<Slot> {
        if self.recent.0 != id {
            self.recent = (id, *self.by_id.get(&id)?);
        }
        Some(self.recent.1)
    }

    /// The context of `id`, which starts as a placeholder.
    pub fn find_or_add(&mut self, id: Id) -> Slot {
        match self.by_id.entry(id) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.placeholders += 1;
                *entry.insert(self.vacant.pop().unwrap_or_else(|| {
                    self.table.push(Context::default());
                    Slot(self.table.len() as u32 - 1)
                }))
            }
        }
    }

    /// Forgets a context whose queues are empty.
    pub fn remove(&mut self, id: Id, slot: Slot) -> (Option<Arc<Object>>, Option<Box<Past>>) {
        self.by_id.remove(&id);
        self.recent = (Id::ROOT, Slot::NONE);
        self.vacant.push(slot);
        self.placeholders -= usize::from(self[slot].object.is_none());
        let context = &mut self[slot];
        (context.collectives, context.acknowledged, context.window) = (0, 0, None);
        (context.object.take(), context.past.take())
    }

    #[inline(always)]
    pub fn unuse(&mut self, slot: Slot) {
        self[slot].users -= 1;
        if self[slot].users == 0 {
            self.unused.push(slot);
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.table.iter().filter_map(|context| context.object.as_ref())
    }

    /// Those that hold the program's messages.
    pub fn programs_queues(&self) -> impl Iterator<Item = &Queue> {
        self.table.iter().map(|context| &context.queues[0])
    }

    pub fn shrink_queues(&mut self) {
        self.table.iter_mut().flat_map(|context| &mut context.queues).for_each(Queue::shrink);
    }

    pub fn ids(&self) -> impl Iterator<Item = (Id, Slot)> {
        self.by_id.iter().map(|(&id, &slot)| (id, slot))
    }
}

impl Index<Slot> for Contexts {
    type Output = Context;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Context {
        &self.table[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Contexts {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Context {
        &mut self.table[slot.0 as usize]
    }
}

impl Engine {
    /// Makes the object `id`, which takes over what has arrived for it.
    pub fn open(&mut self, id: Id, draft: Draft) -> Handle {
        let slot = self.contexts.find_or_add(id);
        let object = Arc::new(Object::new(id, slot, draft));
        let context = &mut self.contexts[slot];
        assert!(context.object.is_none(), "two objects have one id");
        (context.object, context.users) = (Some(object.clone()), 1);
        self.contexts.placeholders -= 1;
        self.inherit_troubles(&object);
        Handle::counted(object)
    }

    /// Another handle for an object that has one, or a pending operation.
    pub fn share(&mut self, slot: Slot) -> Handle {
        self.contexts[slot].users += 1;
        Handle::counted(self.contexts[slot].object().clone())
    }

    pub fn stand_by(&mut self, slot: Slot) {
        self.contexts[slot].users += 1;
        self.contexts[slot].standing += 1;
    }

    pub fn stand_down(&mut self, object: &Object) {
        if !object.has(flag::LEAVING) {
            self.contexts[object.slot].standing -= 1;
            self.contexts.unuse(object.slot);
        }
    }

    /// Lets the object be freed although it has persistent requests. The caller has a handle.
    pub(super) fn dismiss_standing(&mut self, object: &Object) {
        object.set(flag::LEAVING, true);
        let context = &mut self.contexts[object.slot];
        context.users -= std::mem::take(&mut context.standing);
    }

    /// The tag of the object's next collective. Persistent ones have tags of their own, which they keep.
    #[inline]
    pub fn draw_tag(&mut self, slot: Slot, persistent: bool) -> i32 {
        let count = &mut self.contexts[slot].collectives;
        *count = count.wrapping_add(1);
        -1 - ((*count % (1 << 29)) | (u32::from(persistent) << 29)) as i32
    }

    /// Has this rank serve others' accesses to a window, until it is freed.
    pub fn expose(&mut self, slot: Slot, window: Arc<Exposed>) {
        self.contexts[slot].window = Some(window);
    }

    pub fn exposed(&mut self, id: Id) -> Option<&Arc<Exposed>> {
        let slot = self.contexts.find(id)?;
        self.contexts[slot].window.as_ref()
    }

    /// Whether a send is pending on an object for which `wanted` holds.
    pub fn is_sending_on(&self, wanted: impl Fn(&Object) -> bool) -> bool {
        self.ops.pending().any(|(_, op)| {
            matches!(op.state, super::State::Sending(_))
                && self.contexts[op.slot].object.as_deref().is_some_and(&wanted)
        })
    }
}

impl Cx {
    /// Gives up a handle.
    #[inline]
    pub(super) fn release(self, slot: Slot) {
        let mut engine = self.engine();
        engine.contexts.unuse(slot);
        let has_reported = engine.free_unused();
        drop(engine);
        // A loop that only makes and frees objects must still learn which have been retired.
        if has_reported {
            self.progress_without_callbacks();
        }
    }
}
