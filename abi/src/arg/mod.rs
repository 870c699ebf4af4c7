//! Arguments on their way in and results on their way out.
//!
//! The type of a binding's parameter picks its conversion, and so its checks. A converted value is
//! trusted as far as MPI lets the library trust the program, and only until the call returns; an
//! output of a nonblocking call, until its request completes.

mod array;
mod blocks;
mod buffer;
mod choice;
mod form;
mod later;
mod number;
mod output;
mod status;
mod text;

use std::ptr::NonNull;

use outrigger::{Class, Error, Result};

pub use self::array::{Array, Outs};
pub use self::blocks::{Blocks, Integers};
pub use self::buffer::{Buffer, bytes};
pub use self::choice::Choice;
pub use self::form::Form;
pub use self::later::Later;
pub use self::number::{Descriptor, OrUndefined, Tag};
pub use self::output::{New, Out, OutNumber};
pub use self::status::{Statuses, rank_of};
pub use self::text::{Text, Words, unescaped, write_text};
use crate::handle::{Handle, Handled, Kind};
use crate::object;

pub trait FromC<C>: Sized {
    /// Converts the argument called `name`.
    ///
    /// # Safety
    /// A pointer is null, one of the ABI's constants, or valid for what MPI says of the argument.
    unsafe fn from_c(value: C, name: &'static str) -> Result<Self>;
}

/// Implements [`FromC`] with an expression that may rely on its promise.
macro_rules! convert {
    ($($([$($generics:tt)*])? ($value:tt: $from:ty, $name:tt) -> $to:ty $body:block)*) => {$(
        impl$(<$($generics)*>)? $crate::arg::FromC<$from> for $to {
            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn from_c($value: $from, $name: &'static str) -> outrigger::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { $body }
            }
        }
    )*};
}
pub(crate) use convert;

convert! {
    [T] (pointer: *const T, _) -> *const T { Ok(pointer) }
    [T] (pointer: *mut T, _) -> *mut T { Ok(pointer) }
    [K: Kind] (handle: Handle<K>, _) -> Handle<K> { Ok(handle) }
    [K: Handled] (handle: Handle<K>, _) -> &K { handle.get() }
    [N] (function: object::UserFunction<N>, _) -> object::UserFunction<N> { Ok(function) }
    (handle: Handle<object::Datatype>, _) -> object::Datatype { handle.get().cloned() }
    (handle: Handle<object::Errhandler>, _) -> object::Errhandler { handle.get().cloned() }

    // Hints: a copy of an info object, or none for `MPI_INFO_NULL`.
    (handle: Handle<object::Info>, _) -> outrigger::Info {
        Ok(if handle.is_null() { outrigger::Info::new() } else { handle.get()?.lock().clone() })
    }
}

#[inline(always)]
fn present<T>(pointer: *mut T, name: &'static str) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| null(name))
}

#[cold]
pub fn null(name: &str) -> Error {
    Error::new(Class::Arg, format!("{name} is a null pointer"))
}
