//! Attribute caching: values that a program hangs on an object, under keys that carry callbacks.
//!
//! No lock is held while a callback runs or a key is dropped, so callbacks may use the same store.
//! An attribute stays readable during its delete callback, which runs once however many ask for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use once_cell::race::OnceBox;

use crate::Result;

type AttributeCallback<T, R> = Box<dyn Fn(&T, &Keyval<T>, usize) -> Result<R> + Send + Sync>;

/// A key for attributes of objects of type `T`. It lives until its last clone and attribute are gone.
pub struct Keyval<T>(Arc<Callbacks<T>>);

struct Callbacks<T> {
    copy: AttributeCallback<T, Option<usize>>,
    delete: AttributeCallback<T, ()>,
}

impl<T> Keyval<T> {
    /// Both callbacks get the object, the key and the value. `copy` runs when the object is
    /// duplicated, and returns the duplicate's value, if it is to have one.
    pub fn new(
        copy: impl Fn(&T, &Keyval<T>, usize) -> Result<Option<usize>> + Send + Sync + 'static,
        delete: impl Fn(&T, &Keyval<T>, usize) -> Result<()> + Send + Sync + 'static,
    ) -> Keyval<T> {
        Keyval(Arc::new(Callbacks { copy: Box::new(copy), delete: Box::new(delete) }))
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn downgrade(&self) -> WeakKeyval<T> {
        WeakKeyval(Arc::downgrade(&self.0))
    }
}

/// Finds a key for as long as it lives, without keeping it alive.
pub struct WeakKeyval<T>(Weak<Callbacks<T>>);

impl<T> WeakKeyval<T> {
    pub fn upgrade(&self) -> Option<Keyval<T>> {
        self.0.upgrade().map(Keyval)
    }
}

impl<T> Clone for Keyval<T> {
    fn clone(&self) -> Self {
        Keyval(Arc::clone(&self.0))
    }
}

impl<T> PartialEq for Keyval<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Keyval<T> {}

impl<T> fmt::Debug for Keyval<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Keyval({:p})", self.0)
    }
}

/// The attributes of one object. Dropping them runs no callback; [`Attributes::clear`] does.
pub struct Attributes<T>(OnceBox<Mutex<Store<T>>>);

struct Store<T> {
    /// By serial number, so in the order in which they were set.
    entries: BTreeMap<u64, Attribute<T>>,
    /// The address of each entry's key, with its serial number. Of a key's entries, all but the newest
    /// are leaving.
    by_key: BTreeSet<(usize, u64)>,
    serials: u64,
}

struct Attribute<T> {
    keyval: Keyval<T>,
    value: usize,
    /// Its delete callback is running.
    leaving: bool,
}

impl<T> Store<T> {
    fn push(&mut self, keyval: Keyval<T>, value: usize) {
        self.serials += 1;
        self.by_key.insert((keyval.address(), self.serials));
        self.entries.insert(self.serials, Attribute { keyval, value, leaving: false });
    }

    fn newest(&self, keyval: &Keyval<T>) -> Option<u64> {
        let key = keyval.address();
        self.by_key.range((key, 0)..=(key, u64::MAX)).next_back().map(|&(_, serial)| serial)
    }

    fn staying(&self, keyval: &Keyval<T>) -> Option<u64> {
        self.newest(keyval).filter(|serial| !self.entries[serial].leaving)
    }

    fn last_staying(&self) -> Option<u64> {
        self.entries.iter().rfind(|(_, entry)| !entry.leaving).map(|(&serial, _)| serial)
    }
}

/// An attribute whose delete callback is running. Dropping this settles it, also if the callback unwinds.
struct Leaving<'a, T> {
    attributes: &'a Attributes<T>,
    keyval: Keyval<T>,
    serial: u64,
    is_deleted: bool,
}

impl<T> Drop for Leaving<'_, T> {
    fn drop(&mut self) {
        let mut store = self.attributes.lock();
        if self.is_deleted || store.newest(&self.keyval) != Some(self.serial) {
            store.by_key.remove(&(self.keyval.address(), self.serial));
            store.entries.remove(&self.serial);
        } else {
            store.entries.entry(self.serial).and_modify(|entry| entry.leaving = false);
        }
    }
}

impl<T> Attributes<T> {
    pub const fn new() -> Self {
        Attributes(OnceBox::new())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none() || self.lock().entries.is_empty()
    }

    pub fn get(&self, keyval: &Keyval<T>) -> Option<usize> {
        self.0.get()?;
        let store = self.lock();
        store.newest(keyval).map(|serial| store.entries[&serial].value)
    }

    /// Deletes any former value first. If its callback fails, that value stays.
    pub fn set(&self, object: &T, keyval: &Keyval<T>, value: usize) -> Result<()> {
        loop {
            self.delete(object, keyval)?;
            let mut store = self.lock();
            // Another thread may have set the key since, and its value is owed a callback too.
            if store.staying(keyval).is_none() {
                store.push(keyval.clone(), value);
                return Ok(());
            }
        }
    }

    /// Deletes the attribute, if it is set. If its callback fails, it stays.
    pub fn delete(&self, object: &T, keyval: &Keyval<T>) -> Result<()> {
        self.delete_one(object, |store| store.staying(keyval)).map(drop)
    }

    /// Deletes all attributes, the last set first. It stops at the first callback that fails.
    #[inline]
    pub fn clear(&self, object: &T) -> Result<()> {
        while self.0.get().is_some() && self.delete_one(object, Store::last_staying)? {}
        Ok(())
    }

    /// Runs the copy callbacks for a duplicate of `object`, whose still empty store is `into`.
    ///
    /// It stops at the first that fails; the caller then clears `into` and discards the duplicate.
    #[inline]
    pub fn copy_to(&self, object: &T, into: &Attributes<T>) -> Result<()> {
        if self.0.get().is_none() { Ok(()) } else { self.copy_each(object, into) }
    }

    fn copy_each(&self, object: &T, into: &Attributes<T>) -> Result<()> {
        let staying = |entry: &Attribute<T>| (!entry.leaving).then(|| entry.keyval.clone());
        let keyvals: Vec<_> = self.lock().entries.values().filter_map(staying).collect();
        for keyval in keyvals {
            // An earlier callback may have changed or deleted this one's attribute.
            if let Some(value) = self.get(&keyval)
                && let Some(copy) = (keyval.0.copy)(object, &keyval, value)?
            {
                into.lock().push(keyval, copy);
            }
        }
        Ok(())
    }

    /// Deletes the attribute whose serial number `choose` gives, and tells whether there was one.
    fn delete_one(&self, object: &T, choose: impl Fn(&Store<T>) -> Option<u64>) -> Result<bool> {
        let mut store = self.lock();
        let Some(serial) = choose(&store) else { return Ok(false) };
        let entry = store.entries.get_mut(&serial).expect("it was chosen from the store");
        entry.leaving = true;
        let (keyval, value) = (entry.keyval.clone(), entry.value);
        drop(store);

        let mut leaving = Leaving { attributes: self, keyval, serial, is_deleted: false };
        (leaving.keyval.0.delete)(object, &leaving.keyval, value)?;
        leaving.is_deleted = true;
        Ok(true)
    }

    fn lock(&self) -> MutexGuard<'_, Store<T>> {
        let empty = || Store { entries: BTreeMap::new(), by_key: BTreeSet::new(), serials: 0 };
        let store = self.0.get_or_init(|| Box::new(Mutex::new(empty())));
        store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Default for Attributes<T> {
    fn default() -> Self {
        Attributes::new()
    }
}

impl<T> fmt::Debug for Attributes<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Attributes").finish_non_exhaustive()
    }
}
