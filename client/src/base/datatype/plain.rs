//! The Rust types that can be sent and received as they are.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use rangemap::RangeSet;

use super::{Datatype, Named};

/// A type whose values can be sent and received as they are, with the datatype that describes it. Numbers and
/// arrays of `Plain` types are. A structure may be too:
///
/// ```
/// use std::mem::offset_of;
/// use std::sync::LazyLock;
///
/// use outrigger::{Data, Datatype, Plain};
///
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Sample {
///     sensor: u8,
///     value: f64,
/// }
///
/// // SAFETY: any bits make valid fields, and the datatype describes just those.
/// unsafe impl Plain for Sample {
///     fn datatype() -> &'static Datatype {
///         static DATATYPE: LazyLock<Datatype> = LazyLock::new(|| {
///             let offsets = [offset_of!(Sample, sensor), offset_of!(Sample, value)].map(|at| at as isize);
///             let fields = [u8::datatype().clone(), f64::datatype().clone()];
///             Datatype::structure(&[1, 1], &offsets, &fields).inspect(Datatype::commit).unwrap()
///         });
///         &DATATYPE
///     }
/// }
///
/// let samples = [Sample { sensor: 1, value: 0.5 }];
/// assert!(Data::typed(&samples, 1, u8::datatype()).is_ok());
/// assert!(Data::typed(&samples, 2, u8::datatype()).is_err(), "the second byte is padding");
/// ```
///
/// The library treats every byte that the datatype leaves out as padding, and never reads or writes it.
///
/// # Safety
/// Every pattern of bits must be a valid value. The datatype must be the same at every call, be committed, have the
/// type's size as its extent, and describe only bytes that are inside the type and not padding.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// The datatype of one value.
    fn datatype() -> &'static Datatype;

    /// The items that one value makes as a buffer. An array is its elements, as a slice is.
    #[doc(hidden)]
    #[inline]
    fn elements() -> (&'static Datatype, usize) {
        (Self::datatype(), 1)
    }
}

impl Datatype {
    /// Whether all bytes of `count` items lie in the data of an array of `T`s, and none in their padding. The items lie
    /// inside the array, and are counted from its start.
    #[inline]
    pub(crate) fn avoids_padding_of<T: Plain>(&self, count: usize) -> bool {
        let value = T::elements().0;
        let is_dense = value.size() == value.extent() as usize && value.contiguous_offset(1).is_some();
        is_dense || self == value || self.lies_in_data_of(value, count)
    }

    #[inline(never)]
    fn lies_in_data_of(&self, value: &Datatype, count: usize) -> bool {
        let (period, mut data, mut lies_in_data) = (value.extent(), RangeSet::new(), true);
        // Two values, as a run may go on from one into the next. One that goes further is refused.
        value.runs(2, 0, 2 * value.size(), |offset, length| data.insert(offset..offset + length as isize));
        // Items that are whole values apart all lie alike.
        let count = if self.extent() % period == 0 { count.min(1) } else { count };
        self.runs(count, 0, count * self.size(), |offset, length| {
            let start = offset % period;
            lies_in_data &= data.get(&start).is_some_and(|run| start + length as isize <= run.end);
        });
        lies_in_data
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
