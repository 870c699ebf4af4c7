//! Attribute keys with C callbacks, and the attributes of any kind of object.

mod callbacks;

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use outrigger::attribute::WeakKeyval;
use outrigger::window::{Flavor, Window};
use outrigger::{Attributes, Class, Comm, Datatype, Error, Keyval, Result};

use self::callbacks::KeyCallbacks;
pub use self::callbacks::Proxies;
use crate::arg::Out;
use crate::c::*;
use crate::codes;
use crate::handle::{Handle, Handled, Shared};
use crate::object::Key;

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
            MPI_LASTUSEDCODE => {
                codes::reserve_predefined();
                outrigger::codes::last_class().as_ptr()
            }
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

/// What a [`Key`] holds. A freed key keeps its number while it has attributes, since the program may still delete those.
struct Entry<K> {
    keyval: WeakKeyval<K>,
    until_freed: Mutex<Option<Keyval<K>>>,
}

/// Frees a key's number when its callbacks are dropped.
struct KeyNumber(Handle<Key>);

impl Drop for KeyNumber {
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
    let (number, held_number) = (reserved.handle() as c_int, KeyNumber(Handle::new(reserved.handle())));
    let (proxies, cells) = (OnceLock::new(), Default::default());
    let callbacks = Arc::new(KeyCallbacks { copy, delete, state, number, proxies, cells });
    let (for_copy, for_delete) = (callbacks.clone(), callbacks.clone());
    let keyval = Keyval::new(
        move |object: &K, _, value| for_copy.copy(object, value),
        move |object: &K, _, value| {
            let _ = &held_number;
            for_delete.delete(object, value)
        },
    );
    reserved.fill(Key {
        entry: Box::new(Entry { keyval: keyval.downgrade(), until_freed: Mutex::new(Some(keyval)) }),
        callbacks,
    });
    out.set(number)
}

fn callbacks<'a>(keyval: c_int) -> Result<&'a KeyCallbacks> {
    let Key { callbacks, .. } = Handle::new(keyval as usize).get()?;
    Ok(callbacks.downcast_ref().expect("`create_keyval` makes every key"))
}

pub fn set_proxies(keyval: c_int, proxies: Proxies) -> Result<()> {
    let set = callbacks(keyval)?.proxies.set(proxies);
    set.map_err(|_| Error::new(Class::Keyval, "the key already has a language"))
}

/// Whether the number was a key's, which has been freed and has no attribute left.
fn is_gone(keyval: c_int) -> bool {
    let handle = Handle::<Key>::new(keyval as usize);
    handle.is_of_kind() && handle.get().is_err()
}

/// Libraries free a key through more than one copy of its number, and other MPIs let them.
pub fn free_keyval<K: Holder>(keyval: Out<c_int>) -> Result<()> {
    if !is_gone(keyval.get()) {
        let held =
            entry::<K>(keyval.get())?.until_freed.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(held);
    }
    keyval.set(MPI_KEYVAL_INVALID)
}

pub fn set_attr<K: Holder>(object: &K, keyval: c_int, value: *mut c_void) -> Result<()> {
    object.attributes().set(object, &find(keyval)?, value as usize)
}

/// In MPICH's ABI, Fortran's number for a key of MPI's is one more than C's, and gives the value in place of
/// its address.
fn builtin_in_fortran<K: Holder>(object: &K, keyval: c_int) -> Option<usize> {
    builtin_integer(object, cfg!(mpich).then_some(keyval.wrapping_sub(1))?)
}

/// The value of an attribute that MPI defines, as Fortran sees it.
pub fn builtin_integer<K: Holder>(object: &K, keyval: c_int) -> Option<usize> {
    // SAFETY: the holder has given the address of an integer of this type.
    object.builtin(keyval).map(|address| unsafe {
        match keyval {
            MPI_WIN_BASE => address,
            MPI_WIN_SIZE => *(address as *const usize),
            _ => *(address as *const c_int) as usize,
        }
    })
}

pub fn get_attr<K: Holder>(
    object: &K,
    keyval: c_int,
    value: Out<*mut c_void>,
    flag: Out<c_int>,
) -> Result<()> {
    let found = match object.builtin(keyval).or_else(|| builtin_in_fortran(object, keyval)) {
        None if cfg!(mpich) && is_gone(keyval) => None,
        None => object.attributes().get(&find(keyval)?),
        builtin => builtin,
    };
    flag.set(found.is_some())?;
    found.map_or(Ok(()), |found| value.set(found as *mut c_void))
}

/// As [`set_attr`], for Fortran.
pub fn set_integer<K: Holder>(object: &K, keyval: c_int, integer: *mut c_void) -> Result<()> {
    let (key, cells) = (find(keyval)?, &callbacks(keyval)?.cells);
    let cell = cells.insert(integer as usize);
    object.attributes().set(object, &key, cell).inspect_err(|_| cells.remove(cell))
}

/// As [`get_attr`], for Fortran.
pub fn get_integer<K: Holder>(
    object: &K,
    keyval: c_int,
    value: Out<*mut c_void>,
    flag: Out<c_int>,
) -> Result<()> {
    get_attr(object, keyval, value, flag)?;
    let cells = (flag.get() != 0).then(|| callbacks(keyval).ok()).flatten().map(|it| &it.cells);
    let integer = cells.and_then(|cells| cells.get(value.get() as usize));
    integer.map_or(Ok(()), |integer| value.set(integer as *mut c_void))
}

pub fn delete_attr<K: Holder>(object: &K, keyval: c_int) -> Result<()> {
    object.attributes().delete(object, &find(keyval)?)
}
