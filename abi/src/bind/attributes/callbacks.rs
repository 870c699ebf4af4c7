//! A key's callbacks, and the values that Fortran sets under it.
//!
//! C reads such a value as the address of an integer. So the integer is kept in a cell, and the attribute's
//! value is the cell's address.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::transmute;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use outrigger::Result;

use super::Holder;
use crate::bind::languages::to_int;
use crate::codes::returned;
use crate::handle::Handle;

type CopyFn<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize, usize, *mut usize, *mut c_int) -> c_int;
type DeleteFn<K> = unsafe extern "C-unwind" fn(Handle<K>, c_int, usize, usize) -> c_int;

/// What calls a key's functions if they are another language's. Each gets the function, the handle and
/// the key, and the kind of value before the value.
#[repr(C)]
pub struct Proxies {
    pub copy: unsafe extern "C-unwind" fn(
        usize,
        c_int,
        c_int,
        usize,
        c_int,
        usize,
        *mut usize,
        *mut c_int,
    ) -> c_int,
    pub delete: unsafe extern "C-unwind" fn(usize, c_int, c_int, c_int, usize, usize) -> c_int,
}

const NO_FUNCTION: usize = 0;
/// The kind of value that a proxy passes on as it is.
const AS_IT_IS: c_int = 0;

pub struct KeyCallbacks {
    pub copy: usize,
    pub delete: usize,
    pub state: usize,
    pub number: c_int,
    pub proxies: OnceLock<Proxies>,
    pub cells: Cells,
}

/// By their addresses.
#[derive(Default)]
pub struct Cells(Mutex<BTreeMap<usize, Box<usize>>>);

impl Cells {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Box<usize>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the address of a new cell.
    pub fn insert(&self, integer: usize) -> usize {
        let mut cell = Box::new(integer);
        let address = (&raw mut *cell).expose_provenance();
        self.lock().insert(address, cell);
        address
    }

    /// The integer, if the value is a cell's address.
    pub fn get(&self, value: usize) -> Option<usize> {
        self.lock().get(&value).map(|cell| **cell)
    }

    pub fn remove(&self, value: usize) {
        self.lock().remove(&value);
    }
}

impl KeyCallbacks {
    /// As in MPICH, the callbacks of any language get the integer that Fortran has set.
    pub fn copy<K: Holder>(&self, object: &K, value: usize) -> Result<Option<usize>> {
        let &KeyCallbacks { copy, state, number, .. } = self;
        let (integer, mut copied, mut flag) = (self.cells.get(value), 0, 0);
        match copy {
            NO_FUNCTION => return Ok(None),
            #[cfg(not(any(mpich, openmpi)))]
            crate::c::MPI_DUP_FN => {
                return Ok(Some(integer.map_or(value, |integer| self.cells.insert(integer))));
            }
            _ => {}
        }
        // SAFETY: the program gave a function of this type.
        returned(object.with_handle(|handle| unsafe {
            let (value, copied, flag) = (integer.unwrap_or(value), &raw mut copied, &raw mut flag);
            match self.proxies.get() {
                Some(by) => (by.copy)(copy, to_int(handle), number, state, AS_IT_IS, value, copied, flag),
                None => transmute::<usize, CopyFn<K>>(copy)(handle, number, state, value, copied, flag),
            }
        })?)?;
        Ok((flag != 0).then(|| if integer.is_some() { self.cells.insert(copied) } else { copied }))
    }

    pub fn delete<K: Holder>(&self, object: &K, value: usize) -> Result<()> {
        let &KeyCallbacks { delete, state, number, .. } = self;
        if delete != NO_FUNCTION {
            let value = self.cells.get(value).unwrap_or(value);
            // SAFETY: the program gave a function of this type.
            returned(object.with_handle(|handle| unsafe {
                match self.proxies.get() {
                    Some(by) => (by.delete)(delete, to_int(handle), number, AS_IT_IS, value, state),
                    None => transmute::<usize, DeleteFn<K>>(delete)(handle, number, value, state),
                }
            })?)?;
        }
        self.cells.remove(value);
        Ok(())
    }
}
