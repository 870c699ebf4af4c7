//! Handles: the small integers by which a C program names objects.
//!
//! A lookup takes no lock. It yields a reference that lasts until the handle is freed, which MPI
//! forbids a program to do while one of its calls is still reading the handle.

mod shared;
mod table;

use std::marker::PhantomData;

use outrigger::{Class, Error, Result};

pub use self::shared::Shared;
use self::table::{CAPACITY, PREDEFINED};
pub use self::table::{Reserved, Table};

/// A kind of object that has handles.
pub trait Kind: Sized + 'static {
    /// From 1 to 15. It is part of each handle, so that one of another kind finds nothing.
    const NUMBER: u32;
    /// The class of the error for a handle that names nothing.
    const CLASS: Class;
    /// The kind's constants, of which the first is its null handle.
    const NAMES: &[(usize, &str)];

    fn table() -> &'static Table<Self>;
}

/// Objects that some of the ABI's constants name. Each enters its table on first use.
pub trait Predefined: Kind {
    fn predefined(_handle: usize) -> Option<Self> {
        None
    }
}

#[repr(transparent)]
pub struct Handle<K>(usize, PhantomData<fn() -> K>);

impl<K> Handle<K> {
    pub const fn new(value: usize) -> Self {
        Handle(value, PhantomData)
    }

    pub const fn value(self) -> usize {
        self.0
    }
}

impl<K: Predefined> Handle<K> {
    pub const NULL: Self = Handle::new(K::NAMES[0].0);

    /// The handle that a pointer argument holds, or the null one.
    ///
    /// # Safety
    /// The pointer is null or readable.
    #[inline(always)]
    pub unsafe fn at(pointer: *const Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { pointer.as_ref() }.copied().unwrap_or(Self::NULL)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    #[inline(always)]
    pub fn is_predefined(self) -> bool {
        self.0 < PREDEFINED
    }

    /// Sets a handle aside for an object that is yet to be made.
    #[inline(always)]
    pub fn reserve() -> Result<Reserved<'static, K>> {
        K::table().reserve(K::NUMBER).ok_or_else(exhausted)
    }

    #[inline(always)]
    pub fn insert(object: K) -> Result<Self> {
        let reserved = Self::reserve()?;
        let handle = Handle::new(reserved.handle());
        reserved.fill(object);
        Ok(handle)
    }

    /// The object. The reference must not be used once the handle has been freed.
    #[inline(always)]
    pub fn get<'a>(self) -> Result<&'a K> {
        match K::table().find(self.0) {
            // SAFETY: slots never move, and this one keeps its object until the program frees the handle.
            Some(object) => Ok(unsafe { object.as_ref() }),
            None => self.define(),
        }
    }

    #[cold]
    fn define<'a>(self) -> Result<&'a K> {
        let object = self.is_predefined().then(|| K::predefined(self.0)).flatten();
        K::table().define(self.0, object.ok_or_else(|| self.invalid())?);
        self.get()
    }

    /// Frees a handle that the program made.
    #[inline(always)]
    pub fn remove(self) -> Result<K> {
        let object = if self.is_predefined() { None } else { K::table().remove(self.0) };
        object.ok_or_else(|| self.invalid())
    }

    /// The error for a handle that a call cannot use.
    #[cold]
    pub fn invalid(self) -> Error {
        let detail = match K::NAMES.iter().find(|(value, _)| *value == self.0) {
            Some((_, name)) => format!("{name} cannot be used here"),
            None => format!("handle {:#x} has been freed, is still being made, or never was one", self.0),
        };
        Error::new(K::CLASS, detail)
    }
}

#[cold]
fn exhausted() -> Error {
    Error::new(Class::NoMem, format!("a process can hold only {CAPACITY} handles of one kind"))
}

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Handle<K> {}

impl<K> PartialEq for Handle<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
