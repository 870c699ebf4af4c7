//! Attribute keys with C callbacks, and the attributes of any kind of object.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use outrigger::attribute::WeakKeyval;
use outrigger::window::{Flavor, Window};
use outrigger::{Attributes, Class, Comm, Datatype, Error, Keyval, Result};

use super::languages::to_int;
use crate::arg::Out;
use crate::c::*;
use crate::codes::{LAST_USED, returned};
use crate::handle::{Handle, Handled, Shared};

type CopyFn<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
type DeleteFn<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize, usize) -> c_int;

/// What calls a key's functions if they are another language's. Each gets the function, the handle and
/// the key, and the kind of value before the value.
#[repr(C)]
pub struct Proxies {
    copy: unsafe extern "C-unwind" fn(
        usize,
        c_int,
        c_int,
        usize,
        c_int,
        usize,
        *mut usize,
        *mut c_int,
    ) -> c_int,
    delete: unsafe extern "C-unwind" fn(usize, c_int, c_int, c_int, usize, usize) -> c_int,
}

/// The kind of value that a proxy passes on as it is.
const AS_IT_IS: c_int = 0;

/// A kind of object that has attributes.
pub trait Holder: Handled {
    fn attributes(&self) -> &Attributes<Self>;

    /// Runs a callback with the object's handle.
    fn with_handle(&self, callback: impl FnOnce(Handle<Self>) -> c_int) -> Result<c_int>;

    /// The value of an attribute that MPI defines, if `keyval` is one of those.
    fn builtin(&self, _keyval: c_int) -> Option<usize> {
        None
    }
}

impl Holder for Datatype {
    fn attributes(&self) -> &Attributes<Datatype> {
        self.attributes()
    }

    fn with_handle(&self, callback: impl FnOnce(Handle<Datatype>) -> c_int) -> Result<c_int> {
        self.lend(callback)
    }
}

impl Holder for Comm {
    fn attributes(&self) -> &Attributes<Comm> {
        self.attributes()
    }

    fn with_handle(&self, callback: impl FnOnce(Handle<Comm>) -> c_int) -> Result<c_int> {
        Ok(callback(Handle::of(self.owner())))
    }

    /// Each value is the address of an int.
    fn builtin(&self, keyval: c_int) -> Option<usize> {
        static SLOTS: LazyLock<c_int> = LazyLock::new(|| outrigger::universe_size().unwrap_or(1) as c_int);
        static APPNUM: LazyLock<c_int> = LazyLock::new(|| outrigger::program_number().unwrap_or(0) as c_int);
        let value: *const c_int = match keyval {
            MPI_TAG_UB => &outrigger::MAX_TAG,
            MPI_HOST => &MPI_PROC_NULL,
            MPI_IO => &MPI_ANY_SOURCE,
            MPI_WTIME_IS_GLOBAL => &0,
            MPI_APPNUM => &*APPNUM,
            MPI_UNIVERSE_SIZE => &*SLOTS,
            MPI_LASTUSEDCODE => LAST_USED.as_ptr(),
            _ => return None,
        };
        Some(value as usize)
    }
}

impl Holder for Window {
    fn attributes(&self) -> &Attributes<Window> {
        self.attributes()
    }

    fn with_handle(&self, callback: impl FnOnce(Handle<Window>) -> c_int) -> Result<c_int> {
        Ok(callback(Handle::of(self.owner())))
    }

    /// Each value but the base is the address of an integer. An int is the low half of a `usize`.
    fn builtin(&self, keyval: c_int) -> Option<usize> {
        let value: *const c_int = match (keyval, self.flavor()) {
            (MPI_WIN_BASE, _) => self.local().base.cast(),
            (MPI_WIN_SIZE, Flavor::Dynamic) => ptr::from_ref::<Aint>(&0).cast(),
            (MPI_WIN_SIZE, _) => ptr::from_ref(&self.own_part().bytes).cast(),
            (MPI_WIN_DISP_UNIT, _) => ptr::from_ref(&self.own_part().unit).cast(),
            (MPI_WIN_CREATE_FLAVOR, Flavor::Create) => &MPI_WIN_FLAVOR_CREATE,
            (MPI_WIN_CREATE_FLAVOR, Flavor::Allocate) => &MPI_WIN_FLAVOR_ALLOCATE,
            (MPI_WIN_CREATE_FLAVOR, Flavor::Shared) => &MPI_WIN_FLAVOR_SHARED,
            (MPI_WIN_CREATE_FLAVOR, Flavor::Dynamic) => &MPI_WIN_FLAVOR_DYNAMIC,
            (MPI_WIN_MODEL, _) => &MPI_WIN_UNIFIED,
            _ => return None,
        };
        Some(value as usize)
    }
}

/// What a key's number names: an [`Entry`] for one kind of object.
pub struct Key {
    entry: Box<dyn Any + Send + Sync>,
    #[cfg(mpich)]
    proxies: Arc<OnceLock<Proxies>>,
}

/// A freed key keeps its number while it has attributes, since the program may still delete those.
struct Entry<K> {
    keyval: WeakKeyval<K>,
    until_freed: Mutex<Option<Keyval<K>>>,
}

/// Frees a key's number when its callbacks are dropped.
struct Number(Handle<Key>);

impl Drop for Number {
    fn drop(&mut self) {
        drop(self.0.remove());
    }
}

fn entry<'a, K: Holder>(keyval: c_int) -> Result<&'a Entry<K>> {
    let Key { entry, .. } = Handle::new(keyval as usize).get()?;
    entry.downcast_ref().ok_or_else(|| Error::new(Class::Keyval, "the key is for another kind of object"))
}

fn find<K: Holder>(keyval: c_int) -> Result<Keyval<K>> {
    entry(keyval)?.keyval.upgrade().ok_or_else(|| Class::Keyval.into())
}

pub fn create_keyval<K: Holder>(
    copy: Callback,
    delete: Callback,
    out: Out<c_int>,
    state: *mut c_void,
) -> Result<()> {
    let (copy, delete, state) = (copy as usize, delete as usize, state as usize);
    let reserved = Handle::<Key>::reserve()?;
    let (number, lease) = (reserved.handle() as c_int, Number(Handle::new(reserved.handle())));
    let proxies = Arc::new(OnceLock::<Proxies>::new());
    let (for_copy, for_delete) = (proxies.clone(), proxies.clone());
    let keyval = Keyval::new(
        move |object: &K, _, value| match copy {
            MPI_NULL_COPY_FN => Ok(None),
            #[cfg(not(mpich))]
            MPI_DUP_FN => Ok(Some(value)),
            _ => {
                let (mut copied, mut flag) = (0, 0);
                // SAFETY: the program gave a function of this type.
                returned(object.with_handle(|handle| unsafe {
                    let (copied, flag) = (&raw mut copied, &raw mut flag);
                    match for_copy.get() {
                        Some(by) => {
                            (by.copy)(copy, to_int(handle), number, state, AS_IT_IS, value, copied, flag)
                        }
                        None => {
                            transmute::<usize, CopyFn<K>>(copy)(handle, number, state, value, copied, flag)
                        }
                    }
                })?)?;
                Ok((flag != 0).then_some(copied))
            }
        },
        move |object: &K, _, value| {
            let _ = &lease;
            if delete == MPI_NULL_DELETE_FN {
                return Ok(());
            }
            // SAFETY: the program gave a function of this type.
            returned(object.with_handle(|handle| unsafe {
                match for_delete.get() {
                    Some(by) => (by.delete)(delete, to_int(handle), number, AS_IT_IS, value, state),
                    None => transmute::<usize, DeleteFn<K>>(delete)(handle, number, value, state),
                }
            })?)
        },
    );
    reserved.fill(Key {
        entry: Box::new(Entry { keyval: keyval.downgrade(), until_freed: Mutex::new(Some(keyval)) }),
        #[cfg(mpich)]
        proxies,
    });
    out.set(number)
}

#[cfg(mpich)]
pub fn set_proxies(keyval: c_int, proxies: Proxies) -> Result<()> {
    let key = Handle::<Key>::new(keyval as usize).get()?;
    key.proxies.set(proxies).map_err(|_| Error::new(Class::Keyval, "the key already has a language"))
}

pub fn free_keyval<K: Holder>(keyval: Out<c_int>) -> Result<()> {
    let held = entry::<K>(keyval.get())?.until_freed.lock().unwrap_or_else(PoisonError::into_inner).take();
    held.ok_or_else(|| Error::new(Class::Keyval, "the key has been freed"))?;
    keyval.set(MPI_KEYVAL_INVALID)
}

pub fn set_attr<K: Holder>(object: &K, keyval: c_int, value: *mut c_void) -> Result<()> {
    object.attributes().set(object, &find(keyval)?, value as usize)
}

pub fn get_attr<K: Holder>(
    object: &K,
    keyval: c_int,
    value: Out<*mut c_void>,
    flag: Out<c_int>,
) -> Result<()> {
    let found = match object.builtin(keyval) {
        None => object.attributes().get(&find(keyval)?),
        builtin => builtin,
    };
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.set(found as *mut c_void))
}

pub fn delete_attr<K: Holder>(object: &K, keyval: c_int) -> Result<()> {
    object.attributes().delete(object, &find(keyval)?)
}
