//! The handles of objects whose nonblocking constructors have not been completed.
//!
//! Such a handle names nothing, but it takes an error handler, since mpi4py sets one at once.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use outrigger::Result;
use outrigger::errhandler::Errhandler;

use super::{Handle, Handled, Reserved};

/// By handle, the error handler that each object is to get.
static HANDLERS: Mutex<BTreeMap<usize, Option<Errhandler>>> = Mutex::new(BTreeMap::new());

fn handlers() -> MutexGuard<'static, BTreeMap<usize, Option<Errhandler>>> {
    HANDLERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it frees the handle.
pub struct Pending<K: 'static>(Listing, Reserved<K>);

/// Removes the handle's entry from [`HANDLERS`] when it is dropped.
struct Listing(usize);

impl Drop for Listing {
    fn drop(&mut self) {
        handlers().remove(&self.0);
    }
}

impl<K: Handled> Pending<K> {
    pub fn new() -> Result<Self> {
        let reserved = Handle::reserve()?;
        handlers().insert(reserved.handle(), None);
        Ok(Pending(Listing(reserved.handle()), reserved))
    }

    pub fn handle(&self) -> Handle<K> {
        Handle::new(self.1.handle())
    }

    pub fn fill(self, object: K) {
        let handle = self.handle();
        let handler = handlers().remove(&handle.value()).flatten();
        if let Some((holder, handler)) = object.holder().zip(handler) {
            holder.set_errhandler(handler);
        }
        drop(self.0);
        self.1.fill(handle.introduce(object));
    }

    /// Keeps a handler for the object, and tells whether the handle is pending.
    pub fn set_errhandler(handle: Handle<K>, handler: &Errhandler) -> bool {
        handlers().get_mut(&handle.value()).map(|kept| *kept = Some(handler.clone())).is_some()
    }
}
