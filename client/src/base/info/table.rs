//! Entries that are found by key and by number, each in at most a logarithmic time.
//!
//! A removed entry leaves a hole, until half of the slots are holes. A Fenwick tree counts the entries.

use std::iter::successors;
use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub(super) struct Table {
    slots: Vec<InfoSlot>,
    /// The index of each key's slot.
    by_key: FxHashMap<Arc<str>, usize>,
}

#[derive(Clone)]
struct InfoSlot {
    entry: Option<(Arc<str>, String)>,
    /// The entries in the [`width`] slots that end with this one.
    count: usize,
}

fn width(index: usize) -> usize {
    1 << index.trailing_ones()
}

impl Table {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.slots[*self.by_key.get(key)?].entry.as_ref().map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        match self.by_key.get(key).and_then(|&index| self.slots[index].entry.as_mut()) {
            Some((_, old)) => value.clone_into(old),
            None => self.push((key.into(), value.to_owned())),
        }
    }

    fn push(&mut self, entry: (Arc<str>, String)) {
        let index = self.slots.len();
        let before: usize = (0..index.trailing_ones()).map(|bit| self.slots[index - (1 << bit)].count).sum();
        self.by_key.insert(Arc::clone(&entry.0), index);
        self.slots.push(InfoSlot { entry: Some(entry), count: before + 1 });
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        let (index, slots) = (self.by_key.remove(key)?, self.slots.len());
        let (_, value) = self.slots[index].entry.take()?;
        let covering = successors(Some(index), |&index| Some(index + width(index)));
        covering.take_while(|&index| index < slots).for_each(|index| self.slots[index].count -= 1);
        if self.len() < slots / 2 {
            mem::take(self)
                .slots
                .into_iter()
                .filter_map(|slot| slot.entry)
                .for_each(|entry| self.push(entry));
        }
        Some(value)
    }

    /// # Panics
    /// If there are not so many entries.
    pub fn nth(&self, number: usize) -> (&str, &str) {
        let index = if self.len() == self.slots.len() { number } else { self.index_of(number) };
        let (key, value) = self.slots[index].entry.as_ref().expect("the counts lead to an entry");
        (key, value)
    }

    fn index_of(&self, mut number: usize) -> usize {
        let mut index = 0;
        for step in (0..=self.slots.len().ilog2()).rev().map(|bit| 1 << bit) {
            if let Some(slot) = self.slots.get(index + step - 1).filter(|slot| slot.count <= number) {
                (index, number) = (index + step, number - slot.count);
            }
        }
        index
    }
}
