//! The table of this rank's communicators, windows and files, and of who still uses each.
//!
//! A slot with no object is a *placeholder*. Protocols keep there what has come for an id that this rank has yet
//! to make. Each protocol has its own state for a slot in a [`PerObject`].

use std::collections::hash_map::Entry;
use std::sync::Arc;

use outrigger_proto::Id;
use outrigger_proto::snapshot::Ordinal;
use rustc_hash::FxHashMap;

use crate::base::object::{Object, ObjectSpec, Slot, flag};

#[derive(Default)]
pub(super) struct ObjectEntry {
    object: Option<Arc<Object>>,
    /// Handles and pending operations.
    pub users: u32,
    /// How many of them are persistent requests.
    persistent: u32,
    /// Counts the collectives that have taken a tag.
    collectives: u32,
    /// How many of its dead members the program has acknowledged.
    pub acknowledged: u32,
}

pub(crate) struct Objects {
    table: Vec<ObjectEntry>,
    by_id: FxHashMap<Id, Slot>,
    /// The last one that was found.
    recent: (Id, Slot),
    vacant: Vec<Slot>,
    /// Those that have lost their last user, and are yet to be freed.
    unused: Vec<Slot>,
    placeholders: usize,
}

impl Objects {
    pub(super) fn new() -> Objects {
        Objects {
            table: vec![ObjectEntry { users: 1, ..ObjectEntry::default() }],
            by_id: FxHashMap::default(),
            recent: (Id::ROOT, Slot::NONE),
            vacant: Vec::new(),
            unused: Vec::new(),
            placeholders: 0,
        }
    }

    #[inline(always)]
    pub(super) fn entry(&mut self, slot: Slot) -> &mut ObjectEntry {
        &mut self.table[slot.0 as usize]
    }

    /// `None` for a placeholder, a vacant slot and [`Slot::NONE`].
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<&Arc<Object>> {
        self.table[slot.0 as usize].object.as_ref()
    }

    #[inline(always)]
    pub fn object(&self, slot: Slot) -> &Arc<Object> {
        self.get(slot).expect("the slot has an object")
    }

    /// Whether the slot has an object with any of these [`flag`]s.
    #[inline]
    pub fn has(&self, slot: Slot, flags: u32) -> bool {
        self.get(slot).is_some_and(|object| object.has(flags))
    }

    #[inline(always)]
    pub fn find(&mut self, id: Id) -> Option<Slot> {
        if self.recent.0 != id {
            self.recent = (id, *self.by_id.get(&id)?);
        }
        Some(self.recent.1)
    }

    /// As [`Objects::find`], but not a placeholder.
    pub fn find_open(&mut self, id: Id) -> Option<Slot> {
        self.find(id).filter(|&slot| self.get(slot).is_some())
    }

    /// The slot of `id`, which starts as a placeholder.
    pub fn find_or_add(&mut self, id: Id) -> Slot {
        match self.by_id.entry(id) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.placeholders += 1;
                *entry.insert(self.vacant.pop().unwrap_or_else(|| {
                    self.table.push(ObjectEntry::default());
                    Slot(self.table.len() as u32 - 1)
                }))
            }
        }
    }

    /// Makes the object `id`, with one user. It takes over its placeholder.
    #[inline]
    pub fn open(&mut self, id: Id, spec: ObjectSpec) -> Arc<Object> {
        let slot = self.find_or_add(id);
        let (object, entry) = (Arc::new(Object::new(id, slot, spec)), self.entry(slot));
        assert!(entry.object.is_none(), "two objects have one id");
        (entry.object, entry.users) = (Some(object.clone()), 1);
        self.placeholders -= 1;
        object
    }

    /// Empties a slot for which no protocol has any state left.
    pub fn remove(&mut self, id: Id, slot: Slot) -> Option<Arc<Object>> {
        self.by_id.remove(&id);
        self.recent = (Id::ROOT, Slot::NONE);
        self.vacant.push(slot);
        let object = std::mem::take(self.entry(slot)).object;
        self.placeholders -= usize::from(object.is_none());
        object
    }

    #[inline(always)]
    pub fn add_user(&mut self, slot: Slot) {
        self.entry(slot).users += 1;
    }

    #[inline(always)]
    pub fn remove_user(&mut self, slot: Slot) {
        let entry = self.entry(slot);
        entry.users -= 1;
        if entry.users == 0 {
            self.unused.push(slot);
        }
    }

    #[inline(always)]
    pub fn has_unused(&self) -> bool {
        !self.unused.is_empty()
    }

    /// An object that has lost its last user. The caller frees it.
    #[inline]
    pub fn next_unused(&mut self) -> Option<Slot> {
        self.unused.pop()
    }

    pub fn add_persistent_user(&mut self, slot: Slot) {
        self.add_user(slot);
        self.entry(slot).persistent += 1;
    }

    pub fn remove_persistent_user(&mut self, object: &Object) {
        if !object.has(flag::DISCONNECTING) {
            self.entry(object.slot).persistent -= 1;
            self.remove_user(object.slot);
        }
    }

    /// Lets the object be freed although it has persistent requests. The caller has a handle.
    pub fn void_persistent_users(&mut self, object: &Object) {
        object.set(flag::DISCONNECTING, true);
        let entry = self.entry(object.slot);
        entry.users -= std::mem::take(&mut entry.persistent);
    }

    /// The tag of the object's next collective. Persistent ones have tags of their own, which they keep.
    #[inline]
    pub fn next_tag(&mut self, slot: Slot, is_persistent: bool) -> i32 {
        let count = &mut self.entry(slot).collectives;
        *count = count.wrapping_add(1);
        -1 - ((*count % Ordinal::MODULUS) | (u32::from(is_persistent) << 29)) as i32
    }

    /// How many of the object's collectives have taken a tag.
    pub fn tags_taken(&self, slot: Slot) -> u32 {
        self.table[slot.0 as usize].collectives % Ordinal::MODULUS
    }

    /// What [`Objects::tags_taken`] was once a collective had taken this tag. `None` for any other tag, or a persistent one.
    pub fn count_of_tag(tag: i32) -> Option<u32> {
        u32::try_from(!tag).ok().filter(|&count| count < Ordinal::MODULUS)
    }

    /// For the end of the process. No object is found by its id after this.
    pub fn drop_index(&mut self) {
        self.by_id = FxHashMap::default();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.table.iter().filter_map(|entry| entry.object.as_ref())
    }

    pub fn placeholder_count(&self) -> usize {
        self.placeholders
    }

    pub fn placeholders(&self) -> impl Iterator<Item = (Id, Slot)> {
        self.by_id.iter().map(|(&id, &slot)| (id, slot)).filter(|&(_, slot)| self.get(slot).is_none())
    }
}

/// A protocol's own state for each slot. It starts as the default, and the protocol resets it at a free.
#[derive(Default)]
pub(crate) struct PerObject<T>(Vec<T>);

impl<T: Default> PerObject<T> {
    #[inline(always)]
    pub fn at(&mut self, slot: Slot) -> &mut T {
        let index = slot.0 as usize;
        if index >= self.0.len() {
            return self.grow_to(index);
        }
        &mut self.0[index]
    }

    #[cold]
    fn grow_to(&mut self, index: usize) -> &mut T {
        self.0.resize_with(index + 1, T::default);
        &mut self.0[index]
    }

    /// `None` if the slot has never had any state.
    #[inline(always)]
    pub fn existing(&mut self, slot: Slot) -> Option<&mut T> {
        self.0.get_mut(slot.0 as usize)
    }

    pub fn get(&self, slot: Slot) -> Option<&T> {
        self.0.get(slot.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }
}
