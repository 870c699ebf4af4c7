//! Attribute caching: values that a program hangs on an object, under keys that carry callbacks.
//!
//! No lock is held while a callback runs or a key is dropped, so callbacks may use the same store.
//! An attribute stays readable during its delete callback, which runs once however many ask for it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use once_cell::race::OnceBox;

use crate::Result;

type Callback<T, R> = Box<dyn Fn(&T, &Keyval<T>, usize) -> Result<R> + Send + Sync>;

/// A key for attributes of objects of type `T`. It lives until its last clone and attribute are gone.
pub struct Keyval<T>(Arc<Callbacks<T>>);

struct Callbacks<T> {
    copy: Callback<T, Option<usize>>,
    delete: Callback<T, ()>,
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
    /// In the order in which they were set. A key has at most one entry that is not leaving.
    entries: Vec<Entry<T>>,
    serials: u64,
}

struct Entry<T> {
    keyval: Keyval<T>,
    value: usize,
    serial: u64,
    /// Its delete callback is running.
    leaving: bool,
}

impl<T> Store<T> {
    fn push(&mut self, keyval: Keyval<T>, value: usize) {
        self.serials += 1;
        self.entries.push(Entry { keyval, value, serial: self.serials, leaving: false });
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
        self.lock().entries.iter().rfind(|entry| entry.keyval == *keyval).map(|entry| entry.value)
    }

    /// Deletes any former value first. If its callback fails, that value stays.
    pub fn set(&self, object: &T, keyval: &Keyval<T>, value: usize) -> Result<()> {
        loop {
            self.delete(object, keyval)?;
            let mut store = self.lock();
            // Another thread may have set the key since, and its value is owed a callback too.
            if !store.entries.iter().any(|entry| entry.keyval == *keyval && !entry.leaving) {
                store.push(keyval.clone(), value);
                return Ok(());
            }
        }
    }

    /// Deletes the attribute, if it is set. If its callback fails, it stays.
    pub fn delete(&self, object: &T, keyval: &Keyval<T>) -> Result<()> {
        self.delete_last(object, |other| other == keyval).map(drop)
    }

    /// Deletes all attributes, the last set first. It stops at the first callback that fails.
    #[inline]
    pub fn clear(&self, object: &T) -> Result<()> {
        while self.0.get().is_some() && self.delete_last(object, |_| true)? {}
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
        let staying = |entry: &Entry<T>| (!entry.leaving).then(|| entry.keyval.clone());
        let keyvals: Vec<_> = self.lock().entries.iter().filter_map(staying).collect();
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

    /// Deletes the newest attribute whose key is `wanted`, and tells whether there was one.
    fn delete_last(&self, object: &T, wanted: impl Fn(&Keyval<T>) -> bool) -> Result<bool> {
        let mut store = self.lock();
        let Some(entry) = store.entries.iter_mut().rfind(|entry| !entry.leaving && wanted(&entry.keyval))
        else {
            return Ok(false);
        };
        entry.leaving = true;
        let (keyval, value, serial) = (entry.keyval.clone(), entry.value, entry.serial);
        drop(store);

        let outcome = (keyval.0.delete)(object, &keyval, value);

        let mut store = self.lock();
        let replaced = store.entries.iter().any(|entry| entry.keyval == keyval && !entry.leaving);
        store.entries.retain_mut(|entry| {
            if entry.serial != serial {
                return true;
            }
            entry.leaving = false;
            outcome.is_err() && !replaced
        });
        drop(store);
        outcome.map(|()| true)
    }

    fn lock(&self) -> MutexGuard<'_, Store<T>> {
        let store = self.0.get_or_init(|| Box::new(Mutex::new(Store { entries: Vec::new(), serials: 0 })));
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
