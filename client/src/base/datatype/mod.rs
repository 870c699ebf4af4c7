//! Datatypes: where in memory the bytes of a message lie, and what they mean.
//!
//! A slice of [`Plain`] values needs no datatype. For other layouts, build one, commit it, and pass it to
//! [`Data::typed`](crate::Data::typed) or [`Room::typed`](crate::Room::typed):
//!
//! ```
//! use outrigger::{Data, Datatype, Plain};
//!
//! // One column of a matrix of 3 rows and 4 columns, stored by rows.
//! let column = Datatype::vector(3, 1, 4, f64::datatype())?;
//! column.commit();
//! assert_eq!((column.size(), column.extent()), (3 * 8, 9 * 8));
//!
//! let matrix = [0.0_f64; 12];
//! let third_column = Data::typed(&matrix[2..], 1, &column)?;
//! assert!(Data::typed(&matrix[4..], 1, &column).is_err());
//! # Ok::<(), outrigger::Error>(())
//! ```
//!
//! An *item* is one instance of a datatype, which is what a count counts. The *packed stream* of some items is
//! their data in the order of the type map, with no gaps. A *run* is a contiguous range of bytes. A constructor
//! whose result would not fit an address space gives [`Class::Arg`](crate::Class).

// A datatype's type map never changes. `map` summarises it, `layout` says where its bytes are, and `recipe`
// keeps the constructor's arguments, from which `signature` finds the basic types. Predefined datatypes are
// never freed, so they have no reference count for threads to contend on.
mod array;
mod construct;
mod copy;
mod external32;
mod layout;
mod map;
mod matching;
mod named;
mod plain;
mod portable;
mod recipe;
mod signature;
#[cfg(test)]
mod tests;

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

pub use array::{Distribution, Order};
pub use matching::TypeClass;
pub use named::Named;
pub use outrigger_proto::reduce::Element;
pub use plain::Plain;
pub use recipe::{Combiner, Contents, Envelope, Integer};

use self::map::{Bounds, Map};
use self::recipe::Recipe;
use crate::ForeignWord;
use crate::base::attribute::Attributes;

/// An MPI datatype. Clones are the same datatype, and only they compare equal.
#[derive(PartialEq, Eq, Hash)]
pub struct Datatype(NonNull<Definition>);

// SAFETY: it is an `Arc<Definition>` or a `&'static Definition`, and `Definition` is `Send` and `Sync`.
unsafe impl Send for Datatype {}
// SAFETY: as above.
unsafe impl Sync for Datatype {}

/// What a [`Datatype`] points to. The fields that every message reads come first, in one cache line.
#[repr(C)]
struct Definition {
    /// Whether this lives in an `Arc`.
    is_counted: bool,
    committed: AtomicBool,
    named: Option<Named>,
    element: Option<Element>,
    bounds: Bounds,
    map: Map,
    recipe: Recipe,
    /// `None` until the program sets one.
    name: Mutex<Option<String>>,
    attributes: Attributes<Datatype>,
    foreign: ForeignWord,
}

impl Definition {
    const fn new(
        map: Map,
        bounds: Bounds,
        recipe: Recipe,
        named: Option<Named>,
        is_counted: bool,
    ) -> Definition {
        Definition {
            is_counted,
            committed: AtomicBool::new(!is_counted),
            named,
            element: if let Some(basic) = map.basic { Some(basic.element()) } else { None },
            bounds,
            map,
            recipe,
            name: Mutex::new(None),
            attributes: Attributes::new(),
            foreign: ForeignWord::new(),
        }
    }
}

/// Drops the datatypes that it was built from in a loop, since a chain of constructors may be too long for the
/// stack.
impl Drop for Definition {
    fn drop(&mut self) {
        let mut olds = mem::take(&mut self.recipe.datatypes);
        while let Some(old) = olds.pop().map(ManuallyDrop::new) {
            // SAFETY: a counted datatype's pointer is from `Arc::into_raw`, and `old` gives up its count.
            let shared = old.inner().is_counted.then(|| unsafe { Arc::from_raw(old.0.as_ptr()) });
            if let Some(mut last) = shared.and_then(Arc::into_inner) {
                olds.append(&mut last.recipe.datatypes);
            }
        }
    }
}

impl Datatype {
    fn from_inner(inner: Definition) -> Datatype {
        if inner.is_counted {
            Datatype(NonNull::new(Arc::into_raw(Arc::new(inner)).cast_mut()).expect("an Arc is not null"))
        } else {
            Datatype(NonNull::from_mut(Box::leak(Box::new(inner))))
        }
    }

    #[inline(always)]
    fn inner(&self) -> &Definition {
        // SAFETY: it is static, or this value holds one of its counts.
        unsafe { self.0.as_ref() }
    }

    /// `MPI_Type_size`: the bytes of data in one item, without its gaps.
    #[inline]
    pub fn size(&self) -> usize {
        self.inner().bounds.size
    }

    /// The lower bound of `MPI_Type_get_extent`: the offset at which an item starts.
    #[inline]
    pub fn lb(&self) -> isize {
        self.inner().bounds.lb
    }

    /// The extent of `MPI_Type_get_extent`: the bytes from one item to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.inner().bounds.extent
    }

    /// The lower bound of `MPI_Type_get_true_extent`: the offset of an item's lowest byte of data.
    #[inline]
    pub fn true_lb(&self) -> isize {
        self.inner().bounds.true_lb
    }

    /// The bytes from an item's lowest byte of data to the end of its highest, whatever resizing has set.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.inner().bounds.true_extent
    }

    /// The offset of the data of `count` items, if it lies in memory as it would be packed: in order, with no
    /// gap.
    #[inline]
    pub fn contiguous_offset(&self, count: usize) -> Option<isize> {
        (count <= self.inner().bounds.contiguous_items).then(|| self.true_lb())
    }

    /// The offset of the lowest byte of `count` items, and the length from there to the end of the
    /// highest. `None` if they would not fit an address space.
    #[inline]
    pub fn span(&self, count: usize) -> Option<(isize, usize)> {
        if count == 0 || self.size() == 0 {
            return Some((0, 0));
        }
        let last = isize::try_from(count - 1).ok()?.checked_mul(self.extent())?;
        let length = self.true_extent().checked_add(last.checked_abs()?)?;
        Some((self.true_lb().checked_add(last.min(0))?, length as usize))
    }

    /// The predefined datatype from which all of this one is built, if there is just one.
    #[inline]
    pub fn basic(&self) -> Option<&'static Datatype> {
        self.inner().map.basic.map(Datatype::named)
    }

    /// The representation of [`Datatype::basic`].
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.inner().element
    }

    /// Which named predefined datatype this is, if any. A duplicate of one is not named.
    #[inline]
    pub fn as_named(&self) -> Option<Named> {
        self.inner().named
    }

    /// Whether a program may not free it: it is named, or one of the Fortran 90 types.
    #[inline]
    pub fn is_predefined(&self) -> bool {
        !self.inner().is_counted
    }

    /// Whether it may be used in communication. A predefined datatype always may.
    #[inline]
    pub fn is_committed(&self) -> bool {
        self.inner().committed.load(Relaxed)
    }

    /// `MPI_Type_commit`: allows its use in communication. It costs nothing, as the constructor has done all
    /// the work.
    pub fn commit(&self) {
        self.inner().committed.store(true, Relaxed);
    }

    /// `MPI_Type_get_name`. Until one is set, a named datatype has its name in C, and any other has the empty
    /// string.
    pub fn name(&self) -> String {
        let name = self.inner().name.lock().unwrap_or_else(PoisonError::into_inner);
        name.as_deref().or(self.as_named().map(Named::name)).unwrap_or_default().to_owned()
    }

    /// `MPI_Type_set_name`. The name also appears in error messages.
    pub fn set_name(&self, name: &str) {
        *self.inner().name.lock().unwrap_or_else(PoisonError::into_inner) = Some(name.to_owned());
    }

    /// Its attributes. Whoever frees the datatype clears them, since a destructor runs no callback.
    pub fn attributes(&self) -> &Attributes<Datatype> {
        &self.inner().attributes
    }

    /// Where a language binding keeps its handle for the datatype. It starts as 0.
    #[inline]
    pub fn foreign(&self) -> &ForeignWord {
        &self.inner().foreign
    }
}

impl Clone for Datatype {
    #[inline]
    fn clone(&self) -> Datatype {
        if self.inner().is_counted {
            // SAFETY: the pointer is from `Arc::into_raw`, and `self` keeps the count above zero.
            unsafe { Arc::increment_strong_count(self.0.as_ptr()) };
        }
        Datatype(self.0)
    }
}

impl Drop for Datatype {
    #[inline]
    fn drop(&mut self) {
        if self.inner().is_counted {
            // SAFETY: the pointer is from `Arc::into_raw`, and `self` gives up its count.
            unsafe { Arc::decrement_strong_count(self.0.as_ptr()) };
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name().as_str() {
            "" => write!(out, "a {:?} datatype of {} bytes", self.envelope().combiner, self.size()),
            name => out.write_str(name),
        }
    }
}
