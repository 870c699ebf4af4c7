//! What keeps an object in the engine. When its last handle and its last pending operation are gone, this rank has
//! freed it.

use std::ops::Deref;
use std::sync::Arc;

use super::{Guard, change, enter};
use crate::base::object::{Object, flag};
use crate::{Result, ensure};

/// One of the users that the engine counts for an object.
pub struct Handle(Arc<Object>);

impl Handle {
    /// The engine has counted this user already.
    #[inline]
    pub(super) fn counted(object: Arc<Object>) -> Handle {
        Handle(object)
    }

    /// The object, with no hold on its slot.
    pub(crate) fn object(&self) -> &Arc<Object> {
        &self.0
    }

    /// Another handle. Inside the engine, use [`Engine::share`](super::Engine::share).
    pub(crate) fn share(&self) -> Handle {
        enter().share(self.slot)
    }
}

impl Deref for Handle {
    type Target = Object;

    #[inline(always)]
    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        Guard::drop_handle(self.slot);
    }
}

/// A persistent request's hold on its object. It is a [`Handle`], but one that an `ifree` does not wait for.
pub(crate) struct PersistentHold(Arc<Object>);

impl PersistentHold {
    pub fn new(handle: &Handle) -> PersistentHold {
        enter().objects.add_persistent_user(handle.slot);
        PersistentHold(handle.0.clone())
    }

    pub fn handle(&self) -> Result<Handle> {
        let mut guard = enter();
        ensure!(!self.0.has(flag::DISCONNECTING), Comm, "the request's communicator has been disconnected");
        Ok(guard.share(self.0.slot))
    }
}

impl Drop for PersistentHold {
    fn drop(&mut self) {
        change(|engine| engine.objects.remove_persistent_user(&self.0));
    }
}
