//! The Rust types that can be sent and received as they are.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use super::{Datatype, Named};

/// A type with a datatype that describes it.
///
/// # Safety
/// Every pattern of bits must be a valid value. The datatype must be committed, have the type's size
/// as its extent, and describe only bytes that are inside the type and not padding.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    fn datatype() -> &'static Datatype;

    /// The items that one value makes as a buffer. An array is its elements, as a slice is.
    #[doc(hidden)]
    #[inline]
    fn elements() -> (&'static Datatype, usize) {
        (Self::datatype(), 1)
    }
}

macro_rules! plain {
    ($($rust:ty => $named:ident,)*) => {$(
        const _: () = assert!(size_of::<$rust>() == Named::$named.element().size());

        // SAFETY: a number has no padding and no invalid values, and the sizes agree.
        unsafe impl Plain for $rust {
            #[inline]
            fn datatype() -> &'static Datatype {
                Datatype::named(Named::$named)
            }
        }
    )*};
}

plain! {
    i8 => Int8,
    i16 => Int16,
    i32 => Int32,
    i64 => Int64,
    i128 => Integer16,
    isize => Aint,
    u8 => Uint8,
    u16 => Uint16,
    u32 => Uint32,
    u64 => Uint64,
    usize => UnsignedLong,
    f32 => Float,
    f64 => Double,
}

// SAFETY: an array is its elements, one extent apart, and adds no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    #[inline]
    fn elements() -> (&'static Datatype, usize) {
        (T::datatype(), N)
    }

    fn datatype() -> &'static Datatype {
        // A static in a generic function is shared by all its instances, hence the map.
        static ARRAYS: RwLock<BTreeMap<TypeId, &'static Datatype>> = RwLock::new(BTreeMap::new());

        if let Some(datatype) =
            ARRAYS.read().unwrap_or_else(PoisonError::into_inner).get(&TypeId::of::<Self>())
        {
            return datatype;
        }
        let datatype = Datatype::contiguous(N, T::datatype()).expect("a Rust type fits in memory");
        datatype.commit();
        let mut arrays = ARRAYS.write().unwrap_or_else(PoisonError::into_inner);
        arrays.entry(TypeId::of::<Self>()).or_insert_with(|| Box::leak(Box::new(datatype)))
    }
}
