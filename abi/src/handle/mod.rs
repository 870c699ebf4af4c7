//! Handles: the small integers by which a C program names objects.
//!
//! A lookup takes no lock. It yields a reference that lasts until the handle is freed, which MPI
//! forbids a program to do while one of its calls is still reading the handle.

#[cfg(openmpi)]
pub mod address;
#[cfg(openmpi)]
pub mod objects;
mod pending;
mod request;
mod shared;
mod table;

use std::marker::PhantomData;
use std::mem::transmute_copy;
use std::sync::atomic::Ordering::Relaxed;

use outrigger::errhandler::Owner;
use outrigger::{Class, Error, Result};

pub use self::pending::Pending;
pub use self::request::Held;
pub use self::shared::Shared;
use self::table::{CAPACITY, KIND_SHIFT, is_predefined};
pub use self::table::{Reserved, Table};

/// A kind of object that has handles.
pub trait Kind: Sized + 'static {
    /// What holds its handles in C.
    type Word: Copy + Send + Sync;
    /// From 1 to 13. It is part of each handle, so that one of another kind finds nothing.
    const NUMBER: u32;
    /// The class of the error for a handle that names nothing.
    const CLASS: Class;
    /// The kind's constants, of which the first is its null handle.
    const NAMES: &[(usize, &str)];
    #[cfg(openmpi)]
    const OBJECTS: &[address::Address];

    fn table() -> &'static Table<Self>;
}

/// What handles need to know of the objects themselves.
pub trait Handled: Kind {
    /// The object that one of the ABI's constants names. It enters the table on first use.
    fn predefined(_handle: usize) -> Option<Self> {
        None
    }

    /// The holder of its error handler, if it has one of its own. The holder is told the handle.
    #[inline(always)]
    fn holder(&self) -> Option<&Owner> {
        None
    }

    /// The holder of the error handler of the null handle, if that has one.
    fn null_holder() -> Option<&'static Owner> {
        None
    }
}

#[repr(transparent)]
pub struct Handle<K: Kind>(K::Word, PhantomData<fn() -> K>);

const _: () = assert!(cfg!(target_endian = "little"), "a word is the start of a `usize`");

impl<K: Kind> Handle<K> {
    #[inline(always)]
    pub const fn new(value: usize) -> Self {
        #[cfg(openmpi)]
        if size_of::<K::Word>() == size_of::<address::Address>() {
            // SAFETY: only that word is so wide.
            return Handle(unsafe { transmute_copy(&address::Address::of(K::OBJECTS, value)) }, PhantomData);
        }
        // SAFETY: a word is an integer, and no wider than the value.
        Handle(unsafe { transmute_copy(&value) }, PhantomData)
    }

    /// Its number, which is also Fortran's handle.
    #[inline(always)]
    pub fn value(self) -> usize {
        // SAFETY: a word is a `u32`, or else the ABI's wide one.
        unsafe {
            if size_of::<K::Word>() == size_of::<u32>() {
                transmute_copy::<_, u32>(&self.0) as usize
            } else {
                #[cfg(openmpi)]
                return transmute_copy::<_, address::Address>(&self.0).number();
                #[cfg(not(openmpi))]
                transmute_copy(&self.0)
            }
        }
    }
}

impl<K: Handled> Handle<K> {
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
        is_predefined(self.value())
    }

    /// Whether it has the form of a handle that the program made, which may have been freed since.
    pub fn is_of_kind(self) -> bool {
        self.value() >> KIND_SHIFT == K::NUMBER as usize && !self.is_predefined()
    }

    /// Sets a handle aside for an object that is yet to be made.
    #[inline(always)]
    pub fn reserve() -> Result<Reserved<K>> {
        K::table().reserve(K::NUMBER).ok_or_else(exhausted)
    }

    #[inline(always)]
    pub fn insert(object: K) -> Result<Self> {
        let reserved = Self::reserve()?;
        let handle = Handle::new(reserved.handle());
        reserved.fill(handle.introduce(object));
        Ok(handle)
    }

    /// Gives one of the ABI's constants its object.
    pub fn define(self, object: K) {
        K::table().define(self.value(), self.introduce(object));
    }

    #[inline(always)]
    fn introduce(self, object: K) -> K {
        if let Some(owner) = object.holder() {
            owner.foreign().store(self.value() + 1, Relaxed);
        }
        object
    }

    /// The handle of an error handler's holder, or the null one if the program has not been given any.
    pub fn of(owner: &Owner) -> Self {
        owner.foreign().load(Relaxed).checked_sub(1).map_or(Self::NULL, Handle::new)
    }

    /// The object. The reference must not be used once the handle has been freed.
    #[inline(always)]
    pub fn get<'a>(self) -> Result<&'a K> {
        loop {
            if let Some(object) = self.find() {
                return Ok(object);
            }
            self.define_predefined()?;
        }
    }

    /// As [`Handle::get`], but a predefined object is found only once that has been called.
    #[inline(always)]
    pub fn find<'a>(self) -> Option<&'a K> {
        // SAFETY: slots never move, and this one keeps its object until the program frees the handle.
        K::table().find(self.value()).map(|object| unsafe { object.as_ref() })
    }

    /// As [`Handle::get`], for a request, which MPI lets only one call at a time change, or a new object.
    #[inline(always)]
    pub fn get_mut<'a>(self) -> Option<&'a mut K> {
        // SAFETY: as for `get`, and no other call is using the object.
        K::table().find(self.value()).map(|mut object| unsafe { object.as_mut() })
    }

    #[cold]
    fn define_predefined(self) -> Result<()> {
        let object = self.is_predefined().then(|| K::predefined(self.value())).flatten();
        object.map(|object| self.define(object)).ok_or_else(|| self.invalid())
    }

    /// Frees a handle that the program made.
    #[inline(always)]
    pub fn remove(self) -> Result<K> {
        let object = if self.is_predefined() { None } else { K::table().remove(self.value()) };
        object.ok_or_else(|| self.invalid())
    }

    /// The object's name. MPI gives the null handle the name of its constant.
    pub fn name_by(self, name: impl FnOnce(&K) -> String) -> Result<String> {
        if self.is_null() { Ok(K::NAMES[0].1.to_owned()) } else { self.get().map(name) }
    }

    /// The error for a handle that a call cannot use.
    #[cold]
    pub fn invalid(self) -> Error {
        let detail = match K::NAMES.iter().find(|(value, _)| *value == self.value()) {
            Some((_, name @ ("MPI_COMM_WORLD" | "MPI_COMM_SELF")))
                if K::table().find(self.value()).is_none() =>
            {
                format!("{name} exists only between MPI_Init and MPI_Finalize")
            }
            Some((_, name)) => format!("{name} cannot be used here"),
            None => {
                format!("handle {:#x} has been freed, is still being made, or never was one", self.value())
            }
        };
        Error::new(K::CLASS, detail)
    }
}

#[cold]
fn exhausted() -> Error {
    Error::new(Class::NoMem, format!("a process can hold only {CAPACITY} handles of one kind"))
}

impl<K: Kind> Clone for Handle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: Kind> Copy for Handle<K> {}

impl<K: Kind> PartialEq for Handle<K> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}
