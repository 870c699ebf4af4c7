//! Attribute caching: values that a program attaches to an object, under keys that carry callbacks.
//!
//! No lock is held while a callback runs or a key is dropped, so callbacks may use the same object's
//! attributes. An attribute stays readable during its delete callback, which runs once however many threads
//! delete it.
//!
//! ```
//! use outrigger::{Datatype, Keyval, Plain};
//!
//! // A duplicate gets the original's value plus one, and deleting needs no work.
//! let generation = Keyval::new(|_, _, value| Ok(Some(value + 1)), |_, _, _| Ok(()));
//! let pair = Datatype::contiguous(2, f64::datatype())?;
//! pair.attributes().set(&pair, &generation, 1)?;
//! assert_eq!(pair.dup()?.attributes().get(&generation), Some(2));
//! # Ok::<(), outrigger::Error>(())
//! ```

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
    /// `MPI_Comm_create_keyval` and its like. Both callbacks get the object, the key and the value.
    ///
    /// `copy` runs when the object is duplicated, and returns the duplicate's value, if it is to have one.
    /// `delete` runs when the value is replaced or deleted, or the object is freed.
    pub fn new(
        copy: impl Fn(&T, &Keyval<T>, usize) -> Result<Option<usize>> + Send + Sync + 'static,
        delete: impl Fn(&T, &Keyval<T>, usize) -> Result<()> + Send + Sync + 'static,
    ) -> Keyval<T> {
        Keyval(Arc::new(Callbacks { copy: Box::new(copy), delete: Box::new(delete) }))
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// A reference that does not keep the key alive.
    pub fn downgrade(&self) -> WeakKeyval<T> {
        WeakKeyval(Arc::downgrade(&self.0))
    }
}

/// Finds a key for as long as it lives, without keeping it alive.
pub struct WeakKeyval<T>(Weak<Callbacks<T>>);

impl<T> WeakKeyval<T> {
    /// The key, unless its last clone and its last attribute are gone.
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
    /// The address of each entry's key, with its serial number. Of a key's entries, all but the newest are
    /// being deleted.
    by_key: BTreeSet<(usize, u64)>,
    serials: u64,
}

struct Attribute<T> {
    keyval: Keyval<T>,
    value: usize,
    /// Its delete callback is running.
    is_being_deleted: bool,
}

impl<T> Store<T> {
    fn push(&mut self, keyval: Keyval<T>, value: usize) {
        self.serials += 1;
        self.by_key.insert((keyval.address(), self.serials));
        self.entries.insert(self.serials, Attribute { keyval, value, is_being_deleted: false });
    }

    fn newest(&self, keyval: &Keyval<T>) -> Option<u64> {
        let key = keyval.address();
        self.by_key.range((key, 0)..=(key, u64::MAX)).next_back().map(|&(_, serial)| serial)
    }

    fn newest_live(&self, keyval: &Keyval<T>) -> Option<u64> {
        self.newest(keyval).filter(|serial| !self.entries[serial].is_being_deleted)
    }

    fn last_live(&self) -> Option<u64> {
        self.entries.iter().rfind(|(_, entry)| !entry.is_being_deleted).map(|(&serial, _)| serial)
    }
}

/// An attribute whose delete callback is running. Dropping this removes the attribute, or restores it if the
/// callback has failed or unwound and no newer value has been set.
struct Deletion<'a, T> {
    attributes: &'a Attributes<T>,
    keyval: Keyval<T>,
    serial: u64,
    is_deleted: bool,
}

impl<T> Drop for Deletion<'_, T> {
    fn drop(&mut self) {
        let mut store = self.attributes.lock();
        if self.is_deleted || store.newest(&self.keyval) != Some(self.serial) {
            store.by_key.remove(&(self.keyval.address(), self.serial));
            store.entries.remove(&self.serial);
        } else {
            store.entries.entry(self.serial).and_modify(|entry| entry.is_being_deleted = false);
        }
    }
}

impl<T> Attributes<T> {
    /// No attributes. It allocates nothing until one is set.
    pub const fn new() -> Self {
        Attributes(OnceBox::new())
    }

    /// Whether no attribute is set, so that freeing the object would run no callback.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none() || self.lock().entries.is_empty()
    }

    /// `MPI_Comm_get_attr` and its like: the value under `keyval`, if one is set.
    pub fn get(&self, keyval: &Keyval<T>) -> Option<usize> {
        self.0.get()?;
        let store = self.lock();
        store.newest(keyval).map(|serial| store.entries[&serial].value)
    }

    /// `MPI_Comm_set_attr` and its like. `object` is the one that has these attributes, and is passed to
    /// callbacks. Any former value is deleted first, and stays if its callback fails.
    pub fn set(&self, object: &T, keyval: &Keyval<T>, value: usize) -> Result<()> {
        loop {
            self.delete(object, keyval)?;
            let mut store = self.lock();
            // Another thread may have set the key since, and its value is owed a callback too.
            if store.newest_live(keyval).is_none() {
                store.push(keyval.clone(), value);
                return Ok(());
            }
        }
    }

    /// `MPI_Comm_delete_attr` and its like: deletes the attribute, if it is set. If its callback fails, it
    /// stays.
    pub fn delete(&self, object: &T, keyval: &Keyval<T>) -> Result<()> {
        self.delete_one(object, |store| store.newest_live(keyval)).map(drop)
    }

    /// Deletes all attributes, the last set first. It stops at the first callback that fails.
    #[inline]
    pub fn clear(&self, object: &T) -> Result<()> {
        while self.0.get().is_some() && self.delete_one(object, Store::last_live)? {}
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
        let live_key = |entry: &Attribute<T>| (!entry.is_being_deleted).then(|| entry.keyval.clone());
        let keyvals: Vec<_> = self.lock().entries.values().filter_map(live_key).collect();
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
        entry.is_being_deleted = true;
        let (keyval, value) = (entry.keyval.clone(), entry.value);
        drop(store);

        let mut deletion = Deletion { attributes: self, keyval, serial, is_deleted: false };
        (deletion.keyval.0.delete)(object, &deletion.keyval, value)?;
        deletion.is_deleted = true;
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
