//! Places for single results.

use std::ffi::c_int;
use std::ptr::NonNull;

use outrigger::{Class, Error, Group, Result};

use super::{convert, present};
use crate::c::{Aint, Count, MPI_UNDEFINED};
use crate::handle::{Handle, Handled, Shared};

/// A variable of the program. Its setters return `Ok`, so that a binding can end in one.
#[derive(Clone, Copy)]
pub struct Out<T>(NonNull<T>);

// SAFETY: the program keeps the variable for the library until the request completes, on any thread.
unsafe impl<T> Send for Out<T> {}

/// Where a call stores a new handle, or nulls one that it frees.
pub type New<K> = Out<Handle<K>>;

/// An integer variable whose width depends on which twin was called.
pub enum OutNumber {
    Narrow(Out<c_int>),
    Wide(Out<Count>),
}

convert! {
    [T] (pointer: *mut T, name) -> Out<T> { present(pointer, name).map(Out) }
    [T] (pointer: *mut T, _) -> Option<Out<T>> { Ok(NonNull::new(pointer).map(Out)) }
    (pointer: *mut c_int, name) -> OutNumber { Out::from_c(pointer, name).map(OutNumber::Narrow) }
    (pointer: *mut Count, name) -> OutNumber { Out::from_c(pointer, name).map(OutNumber::Wide) }
    (pointer: *mut Aint, name) -> OutNumber { OutNumber::from_c(pointer.cast::<Count>(), name) }
}

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn set(&self, value: impl Into<T>) -> Result<()> {
        // SAFETY: the conversion's promise.
        unsafe { self.0.write(value.into()) };
        Ok(())
    }

    /// The value of an argument that is an input too.
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the conversion's promise.
        unsafe { self.0.read() }
    }
}

impl Out<c_int> {
    #[inline(always)]
    pub fn set_size(&self, size: usize) -> Result<()> {
        self.set(c_int::try_from(size).map_err(|_| too_large(size))?)
    }

    /// Stores `MPI_UNDEFINED` for `None`, and for what does not fit.
    #[inline(always)]
    pub fn set_or_undefined(&self, size: Option<usize>) -> Result<()> {
        self.set(size.and_then(|size| c_int::try_from(size).ok()).unwrap_or(MPI_UNDEFINED))
    }
}

impl<K: Handled> Out<Handle<K>> {
    /// Stores a new handle for an object.
    #[inline(always)]
    pub fn put(&self, object: impl Into<K>) -> Result<()> {
        self.set(Handle::insert(object.into())?)
    }

    /// Frees the handle, and leaves the null one.
    #[inline(always)]
    pub fn take(&self) -> Result<K> {
        let object = self.get().remove()?;
        self.set(Handle::NULL).map(|()| object)
    }
}

impl Out<Handle<Group>> {
    /// As [`Out::put`], but an empty group is `MPI_GROUP_EMPTY`, and one that has a handle keeps that.
    pub fn put_group(&self, group: Group) -> Result<()> {
        if group.is_empty() || group.session() == 0 { self.set(group.hold()?) } else { self.put(group) }
    }
}

impl OutNumber {
    pub fn get(&self) -> Count {
        match self {
            OutNumber::Narrow(out) => out.get().into(),
            OutNumber::Wide(out) => out.get(),
        }
    }

    #[inline]
    pub fn set(&self, value: isize) -> Result<()> {
        match self {
            OutNumber::Narrow(out) => out.set(c_int::try_from(value).map_err(|_| too_large(value as usize))?),
            OutNumber::Wide(out) => out.set(value as Count),
        }
    }

    #[inline]
    pub fn set_size(&self, size: usize) -> Result<()> {
        self.set(isize::try_from(size).map_err(|_| too_large(size))?)
    }

    /// As [`Out::set_or_undefined`].
    #[inline]
    pub fn set_or_undefined(&self, size: Option<usize>) -> Result<()> {
        match self {
            OutNumber::Narrow(out) => out.set_or_undefined(size),
            OutNumber::Wide(out) => out.set(size.map_or(MPI_UNDEFINED.into(), |size| size as Count)),
        }
    }
}

#[cold]
fn too_large(size: usize) -> Error {
    Error::new(Class::ValueTooLarge, format!("{size} does not fit an int; use the call's _c form"))
}
